"""From readings at any times to rows at even steps. Each tag is taken by itself."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.errors import InputError

BRIDGED = 5
"""An interval of over 5 of a tag's usual ones, and over a step, is an outage."""
MOST_ROWS = 10_000_000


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
        return Tag(*(part[np.isfinite(self.values)] for part in self))

    def longest(self, step: float) -> float:
        return max(BRIDGED * self.interval, step)


def slowest(tags: list[Tag]) -> Tag:
    """Of those that were logged all along, and not only on a few changes."""
    most = max(len(tag.times) for tag in tags)
    return max(tags, key=lambda tag: tag.interval * (len(tag.times) > min(10, most / 2)))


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
    counts = ((times[np.roll(firsts, -1)] - times[firsts]) / step + 1e-6).astype(int) + 1
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    grid = times[firsts].repeat(counts) + step * within
    columns = []
    for j, tag in enumerate(tags):
        # A historian may log an input only when it changes.
        held = j >= sensors and 2 * len(tag.times) < len(clock.times)
        held &= (
            j >= measured or len(tag.times) < 3 or np.ptp(np.diff(tag.times)).item() > tag.interval
        )
        if categorical[j] or j >= measured or held:
            length = 0.0 if categorical[j] or j < measured else step
            columns.append(
                _mean(
                    tag if held else tag.good,
                    grid,
                    length,
                    np.inf if held else tag.longest(step),
                    step,
                )
            )
        else:
            columns.append(_interpolated(tag.good, grid, tag.longest(step), 1e-6 * step))
    return grid, np.column_stack(columns), within[1:] > 0


def _last(tag: Tag, times: Array) -> Indices:
    return np.searchsorted(tag.times, times, "right") - 1


def _interpolated(tag: Tag, grid: Array, longest: float, slack: float) -> Array:
    before = _last(tag, grid + slack)
    spans = np.diff(tag.times, append=np.inf)
    known = (before >= 0) & ((spans[before] <= longest) | (grid - tag.times[before] <= slack))
    return np.where(known, np.interp(grid, *tag), np.nan)


def _mean(tag: Tag, grid: Array, length: float, longest: float, step: float) -> Array:
    """Of a value that is held, over `length` from each time of the grid."""
    ends = np.append(
        tag.times[1:], grid[-1] + 2 * step if np.isinf(longest) else tag.times[-1] + step
    )
    spans = np.maximum(ends - tag.times, 0)
    slack = 1e-6 * step
    unknown = (spans > longest) | ~np.isfinite(tag.values)
    first = _last(tag, grid + slack)
    last = _last(tag, grid + max(length - slack, slack))
    faults = np.r_[0, unknown.cumsum()]
    values = np.where(np.isfinite(tag.values), tag.values, 0)
    known = (first >= 0) & (faults[last + 1] == faults[first]) & (grid + length <= ends[-1] + slack)
    if not length:
        read = (first >= 0) & (grid - tag.times[first] <= slack) & np.isfinite(tag.values[first])
        return np.where(known | read, values[first], np.nan)
    totals = np.r_[0, (spans * values).cumsum()]
    low, high = (
        np.interp(at, np.append(tag.times, tag.times[-1] + spans[-1]), totals)
        for at in (grid, grid + length)
    )
    return np.where(known, np.where(first == last, values[first], (high - low) / length), np.nan)
