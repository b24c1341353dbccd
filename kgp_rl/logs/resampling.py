"""From readings at any times to rows at even steps. Each tag is taken by itself."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.errors import InputError

BRIDGED = 5
"""An interval of over so many of a tag's usual ones, and over a step, is an outage."""
MOST_ROWS = 10_000_000
"""More rows would fill the memory, and suggest a mistake in `sampling`."""
ROUNDING = 1e-6
"""Times that differ by less than this share of a step are the same."""


class Tag(NamedTuple):
    """The cells of one column that are not empty. A value that is not finite is a bad reading."""

    times: Array
    values: Array

    @classmethod
    def of(cls, times: Array, column: Array) -> "Tag":
        return cls(times[~np.isnan(column)], column[~np.isnan(column)])

    @property
    def interval(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else np.inf

    @property
    def good(self) -> "Tag":
        finite = np.isfinite(self.values)
        return Tag(self.times[finite], self.values[finite])

    def longest(self, step: float) -> float:
        """The longest interval that is not an outage."""
        return max(BRIDGED * self.interval, step)


def slowest(tags: list[Tag]) -> Tag:
    """The slowest of the tags that were logged all along, and not only on a few changes."""
    most = max(len(tag.times) for tag in tags)
    regular = [tag for tag in tags if len(tag.times) > min(10, most / 2)]
    return max(regular, key=lambda tag: tag.interval)


def resample(
    tags: list[Tag], clock: Tag, step: float, sensors: int, measured: int, categorical: Mask
) -> tuple[Array, Array, Mask]:
    """The rows' times, their values, and whether each row but the last is linked to the next.

    The steps start anew after each outage of the `clock`.
    The first tags are the `sensors`. All `measured` ones are interpolated. An actuator, which holds
    its value, is averaged over each step. Categories keep their last value.
    """
    times = clock.good.times
    longest = clock.longest(step)
    if np.minimum(np.diff(times), longest).sum() > MOST_ROWS * step:
        raise InputError(f"sampling={step} would make over {MOST_ROWS:,} rows. Raise it.")
    firsts = np.r_[True, np.diff(times) > longest]
    counts = ((times[np.roll(firsts, -1)] - times[firsts]) / step + ROUNDING).astype(int) + 1
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    grid = times[firsts].repeat(counts) + step * within
    columns = []
    for j, tag in enumerate(tags):
        actuator = j >= measured
        length = step if actuator and not categorical[j] else 0.0
        if j >= sensors and _is_logged_on_change(tag, clock, actuator):
            columns.append(_held(tag, grid, length, np.inf, step))
        elif actuator or categorical[j]:
            columns.append(_held(tag.good, grid, length, tag.longest(step), step))
        else:
            columns.append(_interpolated(tag.good, grid, tag.longest(step), ROUNDING * step))
    return grid, np.column_stack(columns), within[1:] > 0


def _is_logged_on_change(tag: Tag, clock: Tag, actuator: bool) -> bool:
    """Whether an input has few rows. A disturbance at even intervals is just sampled slowly."""
    if 2 * len(tag.times) >= len(clock.times):
        return False
    return actuator or len(tag.times) < 3 or np.ptp(np.diff(tag.times)).item() > tag.interval


def _last(tag: Tag, times: Array) -> Indices:
    """For each of the `times`, the tag's last reading at or before it, or -1."""
    return np.searchsorted(tag.times, times, "right") - 1


def _interpolated(tag: Tag, grid: Array, longest: float, slack: float) -> Array:
    before = _last(tag, grid + slack)
    spans = np.diff(tag.times, append=np.inf)
    known = (before >= 0) & ((spans[before] <= longest) | (grid - tag.times[before] <= slack))
    return np.where(known, np.interp(grid, *tag), np.nan)


def _held(tag: Tag, grid: Array, length: float, longest: float, step: float) -> Array:
    """The mean of a held value over `length` from each time of the grid, or with 0 its value then.

    It is NaN where the value is bad, or has been held for over `longest`.
    """
    end = grid[-1] + 2 * step if np.isinf(longest) else tag.times[-1] + step
    ends = np.append(tag.times[1:], end)
    spans = np.maximum(ends - tag.times, 0)
    slack = ROUNDING * step
    unknown = (spans > longest) | ~np.isfinite(tag.values)
    first = _last(tag, grid + slack)
    last = _last(tag, grid + max(length - slack, slack))
    faults = np.r_[0, unknown.cumsum()]
    values = np.where(np.isfinite(tag.values), tag.values, 0)
    known = (first >= 0) & (faults[last + 1] == faults[first]) & (grid + length <= ends[-1] + slack)
    if not length:
        read = (first >= 0) & (grid - tag.times[first] <= slack) & np.isfinite(tag.values[first])
        return np.where(known | read, values[first], np.nan)
    knots = np.append(tag.times, tag.times[-1] + spans[-1])
    integral = np.r_[0, (spans * values).cumsum()]
    areas = np.interp(grid + length, knots, integral) - np.interp(grid, knots, integral)
    return np.where(known, np.where(first == last, values[first], areas / length), np.nan)
