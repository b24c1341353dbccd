"""A log's times, as seconds from its first."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgp_rl.core.arrays import Array
from kgp_rl.core.task import TIME_UNITS, LogConfig
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells

DAY = TIME_UNITS["d"]
NUMBER = r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?"
CLOCK = r"\d+:\d\d(:\d\d)?([.,]\d+)?"
DURATION = r"-?\d+ days?,?( \+?\d+:\d\d:\d\d(\.\d+)?)?|P[\dTDHMS.]+|[\d.]+ ?(ms|s|sec|min|h)"
COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
EPOCH, SPREADSHEET = (6e8, 4e9), (3e4, 7e4)
"""The years from about 1990 to 2090: in seconds since 1970, and in days since 1900."""
SPELLINGS = {"ns": "ns", "us": "[uµ]s", "ms": "ms(ec)?|millis(econds)?", "s": "s|sec(ond)?s?"}
SPELLINGS |= {"min": "min(ute)?s?", "h": "h|hrs?|hours?", "d": "d|days"}
ASK_FOR_UNIT = "Give time_unit (log.time_unit): " + ", ".join(TIME_UNITS)


class Times(NamedTuple):
    seconds: pd.Series
    """NaN for a row with no time, such as one of units."""
    assumed: bool = False
    """Whether they were plain numbers, with nothing to show their unit."""


def read_times(cells: Cells, places: list[int], config: LogConfig) -> Times:
    """From one column, or from several that are read as one, such as a date and a time of day.

    All columns of one log count from the same moment.
    """
    last = places[-1]
    if len(places) == 1 and cells.kind(last) in "Mm":
        return Times(_seconds(cells.column(last)))
    text = cells.text(last)
    text = text[text.str.contains(r"\d") & (text != cells.titles[last].strip())]
    if not len(text):
        raise InputError(f"The log's column {cells.titles[last]} holds no times.")
    first = text.iloc[0]
    form = config.time_format
    if len(places) == 1 and not form:
        if re.fullmatch(NUMBER, first) and text.str.fullmatch(NUMBER).all():
            if config.time_unit or not (form := _compact(text)):
                return _plain(cells, last, text.index, config)
        elif re.fullmatch(f"{CLOCK}|{DURATION}", first):
            return Times(_durations(cells, last, text).reindex(cells.lines))
    for place in reversed(places[:-1]):
        date = cells.text(place)[text.index].str.removesuffix(" 00:00:00")
        if not form and date.str.fullmatch(r"\d{5}").all():
            date = pd.to_datetime(date.astype(int), unit="D", origin="1899-12-30").astype(str)
        text = date + " " + text.str.removeprefix("0 days ")
    return Times(_dates(cells, last, text, form).reindex(cells.lines))


def is_time_of_day(cells: Cells, place: int) -> bool:
    text = cells.text(place).iloc[:20]
    return bool(text.str.fullmatch(rf"\s*{CLOCK}( ?[AaPp][Mm])?\s*").any())


def _seconds(times: pd.Series) -> pd.Series:
    """From 2020, which keeps microseconds in a float."""
    if times.dtype.kind == "M":
        times = times - pd.Timestamp(2020, 1, 1, tz=times.dt.tz and "UTC")
    return times.dt.total_seconds()


def _plain(cells: Cells, place: int, lines: pd.Index, config: LogConfig) -> Times:
    """The unit is given, stands in the title, or shows in the numbers' size. Else it is seconds."""
    (numbers,) = cells.numbers([place], lines)
    title = cells.titles[place].strip()
    size = numbers.median()
    distinct = np.unique(numbers)
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else 1
    named = (
        u
        for u, words in SPELLINGS.items()
        if re.search(rf"(^|[\s_\[(/])({words})[\])]?$", title, re.I)
    )
    epoch = (u for u in ("s", "ms", "us", "ns") if EPOCH[0] < size * TIME_UNITS[u] < EPOCH[1])
    unit = config.time_unit or next(named, None) or next(epoch, None)
    if not unit and SPREADSHEET[0] < size < SPREADSHEET[1] and step < 0.05:
        as_seconds, as_days = (abs(float(f"{x:.2g}") / x - 1) < 1e-3 for x in (step, step * DAY))
        if not (as_seconds or as_days or abs(round(step * DAY) / (step * DAY) - 1) < 0.02):
            cells.refuse(
                lines[0], place, f"may be seconds, or a spreadsheet's days. {ASK_FOR_UNIT}"
            )
        unit = None if as_seconds else "d"
    seconds = numbers * TIME_UNITS[unit or "s"]
    seconds = seconds.round(2) if unit == "d" else seconds  # a day's fraction is never exact
    return Times(seconds.reindex(cells.lines), assumed=not unit)


def _compact(text: pd.Series) -> str | None:
    """The format of dates that are written as one number."""
    form = COMPACT.get(len(text.iloc[0])) if re.fullmatch(r"(19|20)\d+", text.iloc[0]) else None
    return (
        form if form and pd.to_datetime(text, format=form, errors="coerce").notna().all() else None
    )


def _durations(cells: Cells, place: int, text: pd.Series) -> pd.Series:
    """Times of day too. Where those fall by over half a day, midnight has passed."""
    clock = re.fullmatch(CLOCK, text.iloc[0])
    if clock:
        text = text.str.replace(",", ".").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        text = text.str.replace(r"^(\d+:\d\d\.)", r"0:\1", regex=True)
    seconds = pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    for line in seconds.index[seconds.isna()][:1]:
        cells.refuse(line, place, "is not a time like the others")
    steps = seconds.diff()
    return seconds + DAY * (steps < -DAY / 2).cumsum() * bool(clock and (steps < 0).mean() < 0.3)


def _dates(cells: Cells, place: int, text: pd.Series, form: str | None) -> pd.Series:
    if not form and "," in text.iloc[0]:
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    readings = [_parsed(text, **way) for way in _ways(text.iloc[0], form)]
    whole = [seconds for seconds in readings if seconds.notna().all()]
    fix = "Give time_format, such as '%d.%m.%Y %H:%M:%S'"
    if not whole:
        best = max(readings, key=pd.Series.count)
        cells.refuse(best.isna().idxmax(), place, f"is not a time like the others. {fix}")
    for line in text.index[1:][_differ(whole[0].to_numpy(), whole[-1].to_numpy())][:1]:
        cells.refuse(line, place, f"may have the day or the month first. {fix}")
    return whole[0]


def _ways(first: str, form: str | None) -> list[dict[str, Any]]:
    """The ways to read times like `first`: one, or with the day first and with the month first."""
    if form:
        return [{"format": form}]
    # pandas guesses no format with AM or PM in it.
    bare, noon = re.fullmatch(r"(.*?)( ?[AaPp][Mm])?", first, re.S).groups()  # type: ignore[union-attr]
    with warnings.catch_warnings(action="ignore"):  # it warns when only one order is possible
        guesses = [guess_datetime_format(bare, dayfirst=order) for order in (False, True)]
    if noon:
        guesses = [guess and guess.replace("%H", "%I") + noon[:-2] + "%p" for guess in guesses]
    if guesses[0] and guesses[0].startswith("%Y"):
        iso = first[4] in "-/" and not re.search("%[pZ]", guesses[0])
        return [{"format": "ISO8601" if iso else guesses[0]}]
    return [{"format": form or "mixed", "dayfirst": bool(i)} for i, form in enumerate(guesses)]


def _parsed(text: pd.Series, **way: Any) -> pd.Series:
    try:
        return _seconds(pd.to_datetime(text, errors="coerce", utc=True, **way))
    except ValueError as error:
        raise InputError(f"time_format cannot be used: {error}") from None


def _differ(first: Array, second: Array) -> Any:
    """Where two readings of the times disagree on more than the length of a gap."""
    steps = np.diff([first, second])
    longest = 100 * np.median(np.abs(steps[steps != 0])) if steps.any() else 0
    return np.ptp(steps.clip(-longest, longest), axis=0) > 1e-5
