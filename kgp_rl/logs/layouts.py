"""From a wide or a tall export to one table, with a column for each tag and one for the time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.quality import marked, marks_of, quality_columns
from kgp_rl.logs.sheet import normal
from kgp_rl.logs.text import text_of
from kgp_rl.logs.times import is_time_of_day, read_times

TIME = -1
"""The label of the table's column of seconds. Each tag's column is labelled by its number."""
MOST_TAGS = 10_000
"""A column with more different cells does not hold the names of tags."""
DATES = ("date", "day", "datum")
"""The titles of a column of dates that goes with a time of day."""
VALUES = ("value", "val", "reading", "wert")
"""The titles of a tall export's column of values."""


@dataclass
class Tags:
    """The named tags of a log. The index of `table` is each row's line in the file."""

    cells: Cells
    table: pd.DataFrame
    names: list[str]
    places: list[int]
    """The column of `cells` with each tag's values."""
    time: int | None
    """The column of `cells` with the times, or with the first tag's."""
    unit_assumed: bool = False
    """Whether the times were plain numbers that were taken for seconds."""


def listed(names: Any) -> list[Any]:
    """A list, from None, one name or several."""
    if names is None:
        return []
    return list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def read_tags(source: Any, names: list[Any], config: LogConfig) -> Tags:
    """Read the log as a wide one or, if it lacks a column for one of the `names`, as a tall one."""
    groups = config.time.values() if isinstance(config.time, Mapping) else [config.time]
    times = [name for group in groups for name in listed(group)]
    given = names + list(dict.fromkeys(times))
    if len(set(map(str, given))) < len(given):
        raise InputError(f"A column is named twice among {given}. Name each once.")
    if not times and (config.sampling or config.time_format or config.time_unit):
        raise InputError("sampling, time_format and time_unit need the time's column, as time.")
    if isinstance(source, np.ndarray):
        source = pd.DataFrame(source)
    if not isinstance(source, pd.DataFrame):
        source = text_of(source, config)
    try:
        cells = Cells(source, given, least=2 if len(given) > 2 else 1)
        places = [cells.place_of(name) for name in names]
    except InputError:
        tall = _tall(source, names, times, config)
        if tall:
            return tall
        raise
    return _wide(cells, names, places, config)


def _wide(cells: Cells, names: list[Any], places: list[int], config: LogConfig) -> Tags:
    """A column for each tag. A tag's clock is the columns that hold its times."""
    clocks = [_clock(cells, name, p, config) for name, p in zip(names, places, strict=True)]
    cells.load([*places, *(place for clock in clocks for place in clock)])
    values = _marked_values(cells, places, config)
    parts = []
    assumed = False
    for clock in dict.fromkeys(clocks):
        if clock:
            seconds, assumed = read_times(cells, list(clock), config)
        else:
            seconds = pd.Series(np.arange(len(cells.lines), dtype=float), cells.lines)
        on_clock = {j: column for j, column in enumerate(values) if clocks[j] == clock}
        parts.append(pd.DataFrame({TIME: seconds} | on_clock))
    table = pd.concat(parts)[[TIME, *range(len(names))]]
    titles = [
        name if isinstance(name, str) else cells.titles[p]
        for name, p in zip(names, places, strict=True)
    ]
    return Tags(cells, table, titles, places, clocks[0][-1] if clocks[0] else None, assumed)


def _clock(cells: Cells, name: Any, place: int, config: LogConfig) -> tuple[int, ...]:
    """A tag may have times of its own: by a mapping, or where the time's title comes again."""
    time = config.time.get(name) if isinstance(config.time, Mapping) else config.time
    if config.time is not None and time is None:
        raise InputError(f"time names no column for {name}. Give each tag its own.")
    return tuple(_time_places(cells, listed(time), place))


def _marked_values(cells: Cells, places: list[int], config: LogConfig) -> list[pd.Series]:
    """The numbers in those columns of a wide log, with BAD where their quality is not good."""
    marks = quality_columns(cells, listed(config.quality), "quality")
    marks = [mark for mark in marks if mark not in places]
    return [
        marked(cells, values, marks_of(cells, marks, place, bool(config.quality)))
        for place, values in zip(places, cells.numbers(places), strict=True)
    ]


def _tall(source: Any, names: list[Any], times: list[Any], config: LogConfig) -> Tags | None:
    """Rows of (tag, time, value). None if no column holds any of the names."""
    try:
        cells = Cells(source, times or ["tag", *VALUES], 1)
        cells.load(range(len(cells.titles)))
    except InputError:
        return None
    for place in range(len(cells.titles)):
        tags = _tags_in(cells, place, names).dropna()
        if len(tags):
            break
    else:
        return None
    tall = f"The log is tall, with tags in {cells.titles[place]}"
    for j, name in enumerate(names):
        if not (tags == j).any():
            present = cells.text(place).unique().tolist()[:30]
            raise InputError(f"{tall}, and has no tag {name!r}. It has {present}.")
    if not times:
        raise InputError(f"{tall}. Name the column of its times, as time.")
    clock = _time_places(cells, times, len(cells.titles))
    marks = quality_columns(cells, listed(config.quality), "quality|status")
    value_place = _value_place(cells, config, taken=[place, *clock, *marks])
    values = marked(cells, cells.numbers([value_place], tags.index)[0], marks)
    seconds, assumed = read_times(cells, clock, config)
    by_tag = {j: values.where(tags == j) for j in range(len(names))}
    table = pd.DataFrame({TIME: seconds[tags.index]} | by_tag)
    return Tags(cells, table, list(map(str, names)), [value_place] * len(names), clock[-1], assumed)


def _value_place(cells: Cells, config: LogConfig, taken: list[int]) -> int:
    """A tall log's column of values: the one named, the one so titled, or the only one left."""
    if config.value is None:
        places = [place for place in range(len(cells.titles)) if place not in taken]
    else:
        places = cells.places(config.value)
    places = [place for place in places if normal(cells.titles[place]) in VALUES] or places
    if len(places) != 1:
        raise InputError(
            f"Name the column with the values of this tall log, as value. It has {cells.titles}."
        )
    return places[0]


def _tags_in(cells: Cells, place: int, names: list[Any]) -> pd.Series:
    """For each row, the number of the name that the column holds, or NaN."""
    numbers = {normal(name): j for j, name in enumerate(names) if isinstance(name, str)}
    exact = {name: j for j, name in enumerate(names)}
    text = cells.text(place)
    found = text.unique() if text.nunique() <= MOST_TAGS else []
    return text.map({tag: exact.get(tag, numbers.get(normal(tag), np.nan)) for tag in found})


def _time_places(cells: Cells, time: list[Any], before: int) -> list[int]:
    """The columns named in `time`, after any column of dates that a time of day needs.

    Of several columns with one title, a tag has the nearest `before` its own.
    """
    found = []
    for name in time:
        earlier = [place for place in cells.places(name) if place < before]
        found.append(earlier[-1] if earlier else cells.place_of(name))
    dates = [p for p, title in enumerate(cells.titles) if normal(title) in DATES and p not in found]
    split = len(found) == len(dates) == 1 and is_time_of_day(cells, found[0])
    return dates + found if split else found
