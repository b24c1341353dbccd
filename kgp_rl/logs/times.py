"""A log's times, as seconds from its first."""

import re
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells
from kgp_rl.logs.config import TIME_UNITS, LogConfig

DAY = TIME_UNITS["d"]
NUMBER = r"[-+]?\d*[.,]?\d*([eE][-+]?\d+)?"
CLOCK = r"\d+:\d\d(:\d\d)?([.,]\d+)?"
DURATION = r"-?\d+ days?,?( \+?\d+:\d\d:\d\d(\.\d+)?)?|P[\dTDHMS.]+|[\d.]+ ?(ms|s|sec|min|h)"
COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""The formats of dates that are written as one number, by its length."""
EPOCH = (6e8, 4e9)
"""The years from about 1990 to 2090, in seconds since 1970."""
SPREADSHEET = (3e4, 7e4)
"""The same years as a spreadsheet counts them, in days since 1900."""
SPELLINGS = {
    "ns": "ns",
    "us": "[uµ]s",
    "ms": "ms(ec)?|millis(econds)?",
    "s": "s|sec(ond)?s?",
    "min": "min(ute)?s?",
    "h": "h|hrs?|hours?",
    "d": "d|days",
}
"""How the title of a column may end in each unit."""
ZONES = "Europe/Berlin", "Europe/London", "Europe/Athens", "America/Denver", "Australia/Sydney"
"""One for each night and hour at which the clocks commonly go back."""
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
            form = None if config.time_unit else _compact(text)
            if not form:
                return _plain(cells, last, text.index, config)
        elif re.fullmatch(f"{CLOCK}|{DURATION}", first):
            return Times(_durations(cells, last, text).reindex(cells.lines))
    text = _after_dates(cells, places[:-1], text, form)
    return Times(_dates(cells, last, text, form).reindex(cells.lines))


def _after_dates(cells: Cells, places: list[int], text: pd.Series, form: str | None) -> pd.Series:
    """`text` with the cells at `places` before it. A workbook's dates may be counts of days."""
    for place in reversed(places):
        date = cells.text(place)[text.index].str.removesuffix(" 00:00:00")
        if not form and date.str.fullmatch(r"\d{5}").all():
            date = pd.to_datetime(date.astype(int), unit="D", origin="1899-12-30").astype(str)
        text = date + " " + text.str.removeprefix("0 days ")
    return text


def is_time_of_day(cells: Cells, place: int) -> bool:
    text = cells.text(place).iloc[:20]
    return bool(text.str.fullmatch(rf"\s*{CLOCK}( ?[AaPp][Mm])?\s*").any())


def _seconds(times: pd.Series) -> pd.Series:
    """Dates count from 2020, so that a float keeps their microseconds."""
    if times.dtype.kind == "M":
        times = _through_autumn(times) - pd.Timestamp(2020, 1, 1, tz=times.dt.tz and "UTC")
    return times.dt.total_seconds()


def _through_autumn(times: pd.Series) -> pd.Series:
    """Local times that run on through the hour that comes twice, if one of the ZONES has it."""
    known = times.dropna()
    if not len(known) or (known.is_monotonic_increasing and known.is_unique):
        return times
    local = pd.DatetimeIndex(known if known.iloc[0] <= known.iloc[-1] else known[::-1])
    for zone in ZONES:
        with suppress(ValueError):
            zoned = local.tz_localize(None).tz_localize(zone, ambiguous="infer")
            if (np.diff(zoned.asi8) > 0).sum() > (np.diff(local.asi8) > 0).sum():
                lines = known.index if local[0] == known.iloc[0] else known.index[::-1]
                return pd.Series(local[0] + (zoned - zoned[0]), lines).reindex(times.index)
    return times


def _plain(cells: Cells, place: int, lines: pd.Index, config: LogConfig) -> Times:
    """The unit is given, stands in the title, or shows in the numbers' size. Else it is seconds."""
    (numbers,) = cells.numbers([place], lines)
    unit = (
        config.time_unit
        or _unit_in_title(cells.titles[place])
        or _unit_by_size(cells, place, numbers)
    )
    seconds = numbers * TIME_UNITS[unit or "s"]
    if unit == "d":
        seconds = seconds.round(2)  # a day's fraction is never exact
    return Times(seconds.reindex(cells.lines), assumed=not unit)


def _unit_in_title(title: str) -> str | None:
    for unit, words in SPELLINGS.items():
        if re.search(rf"(^|[\s_\[(/])({words})[\])]?$", title.strip(), re.I):
            return unit
    return None


def _unit_by_size(cells: Cells, place: int, numbers: pd.Series) -> str | None:
    """The unit of epoch times, or of a spreadsheet's days.

    Numbers of the size of such days may be seconds too. The unit that makes the step round wins.
    """
    size = numbers.median()
    for unit in ("s", "ms", "us", "ns"):
        if EPOCH[0] < size * TIME_UNITS[unit] < EPOCH[1]:
            return unit
    distinct = np.unique(numbers)
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else 1
    may_be_days = SPREADSHEET[0] < size < SPREADSHEET[1] and step < 0.05
    if not may_be_days or _is_round(step):
        return None
    seconds = step * DAY
    if not (_is_round(seconds) or abs(round(seconds) / seconds - 1) < 0.02):
        rule = f"may be seconds, or a spreadsheet's days. {ASK_FOR_UNIT}"
        cells.refuse(numbers.index[0], place, rule)
    return "d"


def _is_round(number: float) -> bool:
    """Whether it has only two significant digits."""
    return abs(float(f"{number:.2g}") / number - 1) < 1e-3


def _compact(text: pd.Series) -> str | None:
    """The format, if all cells are dates that are written as one number."""
    first = text.iloc[0]
    form = COMPACT.get(len(first))
    if not (form and re.fullmatch(r"(19|20)\d+", first)):
        return None
    return form if pd.to_datetime(text, format=form, errors="coerce").notna().all() else None


def _durations(cells: Cells, place: int, text: pd.Series) -> pd.Series:
    """The seconds of durations or times of day. Where the latter fall by 12 h, a day has begun."""
    clock = re.fullmatch(CLOCK, text.iloc[0])
    if clock:
        text = text.str.replace(",", ".").str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
        text = text.str.replace(r"^(\d+:\d\d\.)", r"0:\1", regex=True)
    seconds = pd.to_timedelta(text, errors="coerce").dt.total_seconds()
    if seconds.isna().any():
        cells.refuse(seconds.isna().idxmax(), place, "is not a time like the others")
    steps = seconds.diff()
    mostly_in_order = (steps < 0).mean() < 0.3
    if clock and mostly_in_order:
        seconds += DAY * (steps < -DAY / 2).cumsum()
    return seconds


def _dates(cells: Cells, place: int, text: pd.Series, form: str | None) -> pd.Series:
    if not form and "," in text.iloc[0]:
        text = text.str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    readings = [_parsed(text, **way) for way in _ways(text.iloc[0], form)]
    whole = [seconds for seconds in readings if seconds.notna().all()]
    fix = "Give time_format, such as '%d.%m.%Y %H:%M:%S'"
    if not whole:
        best = max(readings, key=pd.Series.count)
        cells.refuse(best.isna().idxmax(), place, f"is not a time like the others. {fix}")
    ambiguous = text.index[1:][_differ(whole[0].to_numpy(), whole[-1].to_numpy())]
    if len(ambiguous):
        cells.refuse(ambiguous[0], place, f"may have the day or the month first. {fix}")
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
    if guesses[0] and "%B" in guesses[0]:  # May is a short name too
        return [{"format": guesses[0]}, {"format": guesses[0].replace("%B", "%b")}]
    if guesses[0] and guesses[0].startswith("%Y"):
        iso = first[4] in "-/" and not re.search("%[bpZ]", guesses[0])
        return [{"format": "ISO8601" if iso else guesses[0]}]
    return [
        {"format": guesses[0] or "mixed", "dayfirst": False},
        {"format": guesses[1] or "mixed", "dayfirst": True},
    ]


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
