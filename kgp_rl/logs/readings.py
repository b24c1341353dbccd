"""From a historian's export to rows of readings, one for each step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.errors import InputError
from kgp_rl.logs import faults
from kgp_rl.logs.cells import BAD
from kgp_rl.logs.chronology import in_time
from kgp_rl.logs.layouts import TIME, Tags
from kgp_rl.logs.resampling import Tag, resample, slowest
from kgp_rl.logs.times import ASK_FOR_UNIT

JITTER, GAP, MOST_GAPS = 0.15, 1.5, 0.25
"""An interval within 15% of the median is one step, and one over 1.5 times it is a gap. A log with
any other, or with gaps in over a quarter of its intervals, is uneven."""
INVENTED = 20
"""So many steps between readings suggest that plain numbers were not seconds."""


@dataclass
class Roles:
    """The tags are the sensors, any disturbances, and the actuators."""

    sensors: int
    measured: int
    """The sensors and the disturbances."""
    categorical: Mask
    screened: bool = True
    """Whether the sensors are searched for faults, and must have readings all along."""
    keeps_wild: bool = False
    """Whether wild values are left for the agent to name, unless resampling would hide them."""


@dataclass
class Readings:
    values: Array
    """NaN where there is no reading."""
    linked: Mask
    """For each row but the last, whether the next is one step later."""
    lines: Indices
    seconds: float | None
    read: str
    """How a summary starts, and `remarks` how it ends."""
    remarks: str = ""
    notices: list[str] = field(default_factory=list)


def readings_of(
    tags: Tags,
    roles: Roles,
    sampling: float | None,
    check: Callable[[pd.DataFrame], None] | None = None,
) -> Readings:
    """`check` gets the table once it has only rows with a time."""
    table, left_out, notices = in_time(tags, roles.measured)
    if check:
        check(table.drop(columns=TIME))
    times = table[TIME].to_numpy()
    values = table.drop(columns=TIME).to_numpy(float, copy=True)
    for j in (~np.isfinite(values).any(0)).nonzero()[0]:
        raise InputError(f"The log's column {tags.names[j]} holds no numbers.")
    if len(table) < 2:
        raise InputError("The log has fewer than two rows of readings, so no transition.")
    given = values if roles.screened else values[:, roles.sensors :]
    staggered = tags.time is not None and np.isnan(given).any(1).mean() >= 0.5
    left_out["with a missing reading"] = int(
        (np.isinf(given) if staggered else ~np.isfinite(given)).any(1).sum()
    )
    wild = not roles.keeps_wild or staggered or bool(sampling)
    notices += _screen(tags, roles, values, table.index, wild)
    lines = table.index.to_numpy()
    seconds = None
    if sampling or staggered:
        own = [Tag.of(times, column) for column in values.T]
        clock = slowest(own[: roles.sensors])
        if not roles.screened and clock.times[-1] < times[-1] - clock.longest(sampling or 0):
            later = times[times > clock.times[-1]]  # a free run goes on where the sensors end
            clock = Tag(np.r_[clock.times, later], np.r_[clock.values, 0 * later])
        usual = clock.interval
        seconds = sampling or float(f"{usual:.3g}")
        grid, values, linked = resample(
            own, clock, seconds, roles.sensors, roles.measured, roles.categorical
        )
        notices += _invented(tags, usual, seconds)
        lines = lines[np.searchsorted(times, grid + 1e-6 * seconds) - 1]
        how = "resampled to"
    else:
        step, linked = _steps(tags, table[TIME])
        values[np.isinf(values)] = np.nan
        seconds = None if tags.time is None else step
        how = "sampled every"
    read = f"Read {len(tags.cells.lines):,} rows" + (f", {how} {seconds:.4g} s" if seconds else "")
    counts = [f"{n:,} {why}" for why, n in left_out.items() if n]
    remarks = f"Rows left out: {', '.join(counts) or 'none'}."
    if not (
        staggered or table.index.is_monotonic_increasing or len(set(tags.places)) < len(tags.places)
    ):
        remarks += " The rows were out of order, and have been sorted by time."
    return Readings(values, linked, lines, seconds, read, remarks, notices)


def _screen(tags: Tags, roles: Roles, values: Array, lines: Any, wild: bool) -> list[str]:
    """Mark sentinels and frozen readings as bad, and return a notice for each."""
    actions = (
        pd.DataFrame(values[:, roles.measured :]).replace(BAD, np.nan).ffill().bfill().to_numpy()
    )
    searches = {
        "is far from its other readings": lambda j, rows: (
            faults.sentinels(values[rows, j], j < roles.measured) & wild
        ),
        "is frozen on one value": lambda j, rows: (
            j < roles.sensors and faults.frozen(values[rows, j], actions[rows])
        ),
    }
    notices = []
    for j in (~roles.categorical).nonzero()[0][0 if roles.screened else roles.sensors :]:
        for fault, search in searches.items():
            rows = np.isfinite(values[:, j]).nonzero()[0]
            if len(rows := rows[np.broadcast_to(search(j, rows), rows.shape)]):
                notices.append(
                    f"{tags.cells.place} {lines[rows[0]]}: {tags.names[j]} {fault}, at "
                    f"{values[rows[0], j]:.10g}. Such readings are left out, {len(rows):,} in all."
                )
                values[rows, j] = BAD
    return notices


def _invented(tags: Tags, usual: float, step: float) -> list[str]:
    if usual <= GAP * step:
        return []
    fact = f"The readings are {usual:.4g} s apart, so most steps of {step:.4g} s are interpolated."
    if tags.unit_assumed and usual > INVENTED * step:
        raise InputError(f"{fact} Are the times not seconds? {ASK_FOR_UNIT}.")
    return [f"{fact} Use sampling={usual:.4g}, unless you need that."]


def _steps(tags: Tags, times: pd.Series) -> tuple[float, Mask]:
    """The sampling time, and for each row but the last whether the next is one step later."""
    intervals = np.diff(times)
    step = float(np.quantile(intervals, 0.5, method="lower"))
    linked = np.abs(intervals / step - 1) <= JITTER
    gaps = intervals > GAP * step
    uneven = ~linked if gaps.mean() > MOST_GAPS else ~linked & ~gaps
    for i in uneven.nonzero()[0][:1]:
        assert tags.time is not None
        tags.cells.refuse(
            times.index[i + 1],
            tags.time,
            f"is {intervals[i]:.4g} s after the row before, and most are {step:.4g} s. The "
            f"sampling is uneven: resample it with sampling={step:.4g} (log.sampling)",
        )
    return float(f"{step:.6g}"), linked
