"""From a historian's export to rows of readings, one for each step."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.data import outliers
from kgp_rl.data.own_row import shows_in_own_row
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import BAD
from kgp_rl.logs.chronology import in_time
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.faults import frozen
from kgp_rl.logs.layouts import TIME, Tags
from kgp_rl.logs.resampling import ROUNDING, Tag, resample, slowest
from kgp_rl.logs.times import ASK_FOR_UNIT

JITTER = 0.15
"""An interval within this share of the median is one step."""
GAP = 1.5
"""An interval of over so many times the median is a gap. Any other makes the log uneven."""
MOST_GAPS = 0.25
"""A log with gaps in over this share of its intervals is uneven too."""
WRONG_UNIT = 20
"""So many steps between readings suggest that plain numbers were not seconds."""


@dataclass
class Roles:
    """What the tags are. They come in the order: sensors, any disturbances, actuators."""

    sensors: int
    measured: int
    """The number of sensors and disturbances."""
    categorical: Mask
    screened: bool = True
    """Whether the sensors are searched for faults, and must have readings all along."""
    keeps_outliers: bool = False
    """Whether outliers are left for the agent to name, unless resampling would hide them."""


@dataclass
class Readings:
    """A log as one row for each step, with a column for each tag."""

    values: Array
    """NaN where there is no reading."""
    linked: Mask
    """For each row but the last, whether the next is one step later."""
    lines: Indices
    seconds: float | None
    """The length of a step, if the log has times."""
    read: str
    """The start of a summary for the user."""
    remarks: str = ""
    """The end of that summary."""
    notices: list[str] = field(default_factory=list)
    same_row: bool | None = None
    """Whether the actions have been moved up by a row. It is None for a log of transitions."""


def readings_of(
    tags: Tags,
    roles: Roles,
    config: LogConfig,
    check: Callable[[pd.DataFrame], None] | None = None,
) -> Readings:
    """Sort the rows by time, leave out faulty readings, and resample if that is needed.

    `check` gets the table of values once it has only rows with a time.
    """
    sampling = config.sampling
    table, left_out, notices = in_time(tags, roles.measured)
    if check:
        check(table.drop(columns=TIME))
    values = _values(tags, table)
    lines = table.index.to_numpy()
    required = values if roles.screened else values[:, roles.sensors :]
    # Where tags are logged at different times, an empty cell is not a missing reading.
    staggered = tags.time is not None and np.isnan(required).any(1).mean() >= 0.5
    missing = np.isinf(required) if staggered else ~np.isfinite(required)
    left_out["with a missing reading"] = int(missing.any(1).sum())
    remarks = _remarks(tags, left_out, in_order=staggered or table.index.is_monotonic_increasing)
    resampled = bool(sampling or staggered)
    notices += _mark_faults(tags, roles, values, lines, resampled or not roles.keeps_outliers)

    read = f"Read {len(tags.cells.lines):,} rows"
    if resampled:
        times = table[TIME].to_numpy()
        series = [Tag.of(times, column) for column in values.T]
        clock = _clock(series, roles, times, sampling)
        step = sampling or float(f"{clock.interval:.3g}")
        grid, values, linked = resample(
            series, clock, step, roles.sensors, roles.measured, roles.categorical
        )
        lines = lines[np.searchsorted(times, grid + ROUNDING * step) - 1]
        notices += _interpolation_notices(tags, clock.interval, step)
        read += f", resampled to {step:.4g} s"
    else:
        step, linked = _steps(tags, table[TIME])
        values[np.isinf(values)] = np.nan
        if tags.time is not None:
            read += f", sampled every {step:.4g} s"
    seconds = None if tags.time is None else step
    same_row = config.same_row
    if same_row is None:
        same_row = shows_in_own_row(values, linked, roles.sensors, roles.measured)
    if same_row:
        values[:-1, roles.measured :] = values[1:, roles.measured :]
        remarks += " Each row's actions are taken to have led to its own readings (same_row)."
    return Readings(values, linked, lines, seconds, read, remarks, notices, same_row)


def _values(tags: Tags, table: pd.DataFrame) -> Array:
    values = table.drop(columns=TIME).to_numpy(float, copy=True)
    empty = ~np.isfinite(values).any(0)
    if empty.any():
        raise InputError(f"The log's column {tags.names[empty.argmax()]} holds no numbers.")
    if len(table) < 2:
        raise InputError("The log has fewer than two rows of readings, so no transition.")
    return values


def _remarks(tags: Tags, left_out: dict[str, int], in_order: bool) -> str:
    counts = [f"{count:,} {why}" for why, count in left_out.items() if count]
    remarks = f"Rows left out: {', '.join(counts) or 'none'}."
    tall = len(set(tags.places)) < len(tags.places)
    if not (in_order or tall):
        remarks += " The rows were out of order, and have been sorted by time."
    return remarks


def _mark_faults(
    tags: Tags, roles: Roles, values: Array, lines: Indices, with_outliers: bool
) -> list[str]:
    """Set frozen readings, and outliers if asked, to BAD in `values`. Return the warnings."""
    actions = pd.DataFrame(values[:, roles.measured :]).replace(BAD, np.nan)
    held_actions = actions.ffill().bfill().to_numpy()
    notices = []

    def mark(rows: Indices, j: int, fault: str) -> None:
        if len(rows):
            notices.append(
                f"{tags.cells.place} {lines[rows[0]]}: {tags.names[j]} {fault}, at "
                f"{values[rows[0], j]:.10g}. Such readings are left out, {len(rows):,} in all."
            )
            values[rows, j] = BAD

    first = 0 if roles.screened else roles.sensors
    for j in np.flatnonzero(~roles.categorical)[first:].tolist():
        rows = np.flatnonzero(np.isfinite(values[:, j]))
        if with_outliers:
            found = outliers.in_series(values[rows, j], measured=j < roles.measured)
            mark(rows[found], j, "is far from its other readings")
            rows = rows[~found]
        if j < roles.sensors:
            mark(rows[frozen(values[rows, j], held_actions[rows])], j, "is frozen on one value")
    return notices


def _clock(series: list[Tag], roles: Roles, times: Array, sampling: float | None) -> Tag:
    """The tag whose times the steps follow, which is the slowest sensor."""
    clock = slowest(series[: roles.sensors])
    if roles.screened or clock.times[-1] >= times[-1] - clock.longest(sampling or 0):
        return clock
    later = times[times > clock.times[-1]]  # a free run goes on where the sensors end
    return Tag(np.r_[clock.times, later], np.r_[clock.values, np.zeros(len(later))])


def _interpolation_notices(tags: Tags, usual: float, step: float) -> list[str]:
    """Warn if a `step` is much shorter than the `usual` interval between readings."""
    if usual <= GAP * step:
        return []
    fact = f"The readings are {usual:.4g} s apart, so most steps of {step:.4g} s are interpolated."
    if tags.unit_assumed and usual > WRONG_UNIT * step:
        raise InputError(f"{fact} Are the times not seconds? {ASK_FOR_UNIT}.")
    return [f"{fact} Use sampling={usual:.4g}, unless you need that."]


def _steps(tags: Tags, times: pd.Series) -> tuple[float, Mask]:
    """The sampling time, and for each row but the last whether the next is one step later."""
    intervals = np.diff(times)
    step = float(np.quantile(intervals, 0.5, method="lower"))
    linked = np.abs(intervals / step - 1) <= JITTER
    gaps = intervals > GAP * step
    uneven = ~linked if gaps.mean() > MOST_GAPS else ~linked & ~gaps
    if uneven.any():
        i = uneven.argmax()
        assert tags.time is not None
        tags.cells.refuse(
            times.index[i + 1],
            tags.time,
            f"is {intervals[i]:.4g} s after the row before, and most are {step:.4g} s. The "
            f"sampling is uneven: resample it with sampling={step:.4g} (log.sampling)",
        )
    return float(f"{step:.6g}"), linked
