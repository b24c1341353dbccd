"""From a wide or a tall export to one table, with a column for each tag and one for the time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kgp_rl.core.task import LogConfig
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells
from kgp_rl.logs.quality import marked, marks_of, quality_columns
from kgp_rl.logs.sheet import normal
from kgp_rl.logs.text import text_of
from kgp_rl.logs.times import is_time_of_day, read_times

TIME = -1
"""The label of the table's column of seconds. The tags' are their numbers."""
MOST_TAGS = 10_000
DATES, VALUES = ("date", "day", "datum"), ("value", "val", "reading", "wert")


@dataclass
class Tags:
    """The table's index is each row's line."""

    cells: Cells
    table: pd.DataFrame
    names: list[str]
    places: list[int]
    """The column of `cells` with each tag's values."""
    time: int | None
    """That with the times, or the first tag's."""
    unit_assumed: bool = False


def listed(names: Any) -> list[Any]:
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def read_tags(source: Any, names: list[Any], config: LogConfig) -> Tags:
    own_times = isinstance(config.time, Mapping)
    times = [
        t for own in (config.time.values() if own_times else [config.time]) for t in listed(own)
    ]
    if len(set(map(str, given := names + list(dict.fromkeys(times))))) < len(given):
        raise InputError(f"A column is named twice among {given}. Name each once.")
    if not times and (config.sampling or config.time_format or config.time_unit):
        raise InputError("sampling, time_format and time_unit need the time's column, as time.")
    source = pd.DataFrame(source) if isinstance(source, np.ndarray) else source
    source = source if isinstance(source, pd.DataFrame) else text_of(source, config)
    try:
        cells = Cells(source, given, min(len(given) - 1, 2) or 1)
        places = [cells.place_of(name) for name in names]
    except InputError:
        if tall := _tall(source, names, times, config):
            return tall
        raise
    return _wide(cells, names, places, config)


def _wide(cells: Cells, names: list[Any], places: list[int], config: LogConfig) -> Tags:
    """Tags may have times of their own: by a mapping, or where the time's title comes again."""
    clocks = []
    for name, place in zip(names, places, strict=True):
        time = config.time.get(name) if isinstance(config.time, Mapping) else config.time
        if config.time is not None and time is None:
            raise InputError(f"time names no column for {name}. Give each tag its own.")
        clocks.append(tuple(_time_places(cells, listed(time), place)))
    cells.load([*places, *(p for own in clocks for p in own)])
    columns = [
        p for p in quality_columns(cells, listed(config.quality), "quality") if p not in places
    ]
    marks = [marks_of(cells, columns, place, bool(config.quality)) for place in places]
    values = cells.numbers(places)
    parts = []
    assumed = False
    for clock in dict.fromkeys(clocks):
        own = {
            j: marked(cells, values[j], marks[j]) for j in range(len(names)) if clocks[j] == clock
        }
        counted = pd.Series(np.arange(len(cells.lines), dtype=float), cells.lines), False
        seconds, assumed = read_times(cells, list(clock), config) if clock else counted
        parts.append(pd.DataFrame({TIME: seconds} | own))
    table = pd.concat(parts)[[TIME, *range(len(names))]]
    titles = [
        name if isinstance(name, str) else cells.titles[p]
        for name, p in zip(names, places, strict=True)
    ]
    return Tags(cells, table, titles, places, clocks[0][-1] if clocks[0] else None, assumed)


def _tall(source: Any, names: list[Any], times: list[Any], config: LogConfig) -> Tags | None:
    """Rows of (tag, time, value). None if no column holds any of the names."""
    try:
        cells = Cells(source, times or ["tag", *VALUES], 1)
        cells.load(everything := range(len(cells.titles)))
    except InputError:
        return None
    for place in everything:
        if (tags := _tags_in(cells, place, names)).notna().any():
            break
    else:
        return None
    tall = f"The log is tall, with tags in {cells.titles[place]}"
    for name in (name for j, name in enumerate(names) if not (tags == j).any()):
        raise InputError(
            f"{tall}, and has no tag {name!r}. It has {cells.text(place).unique().tolist()[:30]}."
        )
    if not times:
        raise InputError(f"{tall}. Name the column of its times, as time.")
    clock = _time_places(cells, times, len(cells.titles))
    tags = tags.dropna()
    marks = quality_columns(cells, listed(config.quality), "quality|status")
    others = [p for p in everything if p not in (place, *clock, *marks)]
    valued = cells.places(config.value) if config.value is not None else others
    valued = [p for p in valued if normal(cells.titles[p]) in VALUES] or valued
    if len(valued) != 1:
        raise InputError(
            f"Name the column with the values of this tall log, as value. It has {cells.titles}."
        )
    values = marked(cells, cells.numbers(valued, tags.index)[0], marks)
    seconds, assumed = read_times(cells, clock, config)
    table = pd.DataFrame(
        {TIME: seconds[tags.index]} | {j: values.where(tags == j) for j in range(len(names))}
    )
    return Tags(cells, table, list(map(str, names)), valued * len(names), clock[-1], assumed)


def _tags_in(cells: Cells, place: int, names: list[Any]) -> pd.Series:
    """For each row, the number of the name that the column holds, or NaN."""
    numbers = {normal(name): j for j, name in enumerate(names) if isinstance(name, str)}
    exact = {name: j for j, name in enumerate(names)}
    text = cells.text(place)
    found = text.unique() if text.nunique() <= MOST_TAGS else []
    return text.map({tag: exact.get(tag, numbers.get(normal(tag), np.nan)) for tag in found})


def _time_places(cells: Cells, time: list[Any], before: int) -> list[int]:
    """Of several columns with one title, a tag has the nearest `before` its own."""
    places = [max((p for p in cells.places(name) if p < before), default=None) for name in time]
    found = [cells.place_of(name) if p is None else p for name, p in zip(time, places, strict=True)]
    dates = [p for p, title in enumerate(cells.titles) if normal(title) in DATES and p not in found]
    split = len(found) == len(dates) == 1 and is_time_of_day(cells, found[0])
    return dates + found if split else found
