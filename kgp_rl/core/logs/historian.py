"""From timed readings of sensors and actuators to transitions."""

from typing import Any

import numpy as np
import pandas as pd

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.logs.cells import Cells
from kgp_rl.core.logs.log import Log
from kgp_rl.core.spaces import Layout
from kgp_rl.core.task import LogConfig, Task
from kgp_rl.core.transitions import EPISODE, STEP, TRUNCATED, Columns
from kgp_rl.core.view import rewards_of
from kgp_rl.errors import InputError

JITTER, GAP, MOST_GAPS = 0.15, 1.5, 0.25
"""An interval within 15% of the median is one step, and one over 1.5 times it is a gap. A log with
any other, or with gaps in over a quarter of its intervals, is uneven."""
BRIDGED = 5
"""Resampling bridges intervals of up to 5 medians, or 5 steps if that is longer."""
MOST_ROWS = 10_000_000


def read_historian(source: Any, config: LogConfig, task: Task, columns: Columns) -> Log:
    sensors = _names(config.observations, "observations", task.observations)
    actuators, time = _names(config.actions, "actions", task.actions), config.time
    names = [*sensors, *actuators, *([time] if time else [])]
    if len(set(names)) < len(names):
        raise InputError(f"A column is named twice among {names}. Name each once.")
    if not task.objective:
        raise InputError("Such a log has no rewards. Give the agent an objective (env.objective).")
    if (config.sampling or config.time_format) and not time:
        raise InputError("sampling and time_format need the name of the time column, as time.")
    cells = Cells(source, names)
    table, count = cells.numbers([*sensors, *actuators]), len(cells.table)
    left_out: dict[str, int] = {}
    if time:
        table.insert(0, time, cells.times(time, config.time_format))
        table, left_out = _in_order(cells, table, time)
    else:
        table.insert(0, None, np.arange(count))
    _check_spaces(cells, table.iloc[:, 1:], task)
    if len(table) < 2:
        raise InputError("The log has fewer than two rows of readings, so no transition.")
    left_out["with a missing reading"] = int(table.isna().any(axis=1).sum())
    numbered = np.column_stack([table.to_numpy(), table.index])
    if config.sampling:
        step = config.sampling
        values, linked = _resample(numbered, step, task.observations, task.actions)
    else:
        values, (step, linked) = numbered[:, 1:], _steps(cells, table.iloc[:, 0])
    rows, lines = _transitions(values, linked, task, columns)
    sampled = f", {'resampled to' if config.sampling else 'sampled every'} {step:.4g} s"
    dropped = ", ".join(f"{n:,} {why}" for why, n in left_out.items() if n) or "none"
    summary = (
        f"Read {count:,} rows{sampled if time else ''}: {len(rows):,} transitions in "
        f"{rows[-1, EPISODE] + 1:,.0f} episodes. Rows left out: {dropped}."
    )
    if not table.index.is_monotonic_increasing:
        summary += " The rows were out of order, and have been sorted by time."
    titles = ["episode", "step", *sensors, *actuators, "reward", *sensors]
    return Log(rows, summary, cells.place, lines, titles)


def _names(given: Any, key: str, layout: Layout) -> list[str]:
    names: Any = [given] if isinstance(given, str) else [] if given is None else given
    if not np.iterable(names) or len(list(names)) != layout.size:
        raise InputError(
            f"The log's {key} must be a list of {layout.size} column names, in the order of the "
            f"space, not {given!r}."
        )
    return list(map(str, names))


def _check_spaces(cells: Cells, table: pd.DataFrame, task: Task) -> None:
    (seen, taken), actions = np.split(table.to_numpy(), [task.observations.size], 1), task.actions
    outside = actions.outside(taken)
    invalid = np.hstack([task.observations.invalid(seen), actions.invalid(taken) | outside])
    for i, j in np.argwhere(invalid & table.notna().to_numpy())[:1]:
        space = actions.space if j >= seen.shape[1] else task.observations.space
        cells.refuse(table.index[i], table.columns[j], f"is outside {space}. Check its unit")
    for name in table.columns[table.isna().all()]:
        raise InputError(f"The log's column {name} holds no numbers.")


def _in_order(cells: Cells, table: pd.DataFrame, time: str) -> tuple[pd.DataFrame, dict[str, int]]:
    timed = table.dropna(subset=time).sort_values(time, kind="stable")
    once = timed.drop_duplicates()
    for line in once.index[once[time].duplicated()][:1]:
        rule = "comes twice, with other readings. Export the times with seconds, and in UTC"
        cells.refuse(line, time, rule)
    return once, {"without a time": len(table) - len(timed), "repeated": len(timed) - len(once)}


def _steps(cells: Cells, times: pd.Series) -> tuple[float, Mask]:
    """The sampling time, and for each row but the last whether the next is one step later."""
    intervals = np.diff(times)
    step = float(np.quantile(intervals, 0.5, method="lower"))
    linked, gaps = np.abs(intervals / step - 1) <= JITTER, intervals > GAP * step
    uneven = ~linked if gaps.mean() > MOST_GAPS else ~linked & ~gaps
    for i in uneven.nonzero()[0][:1]:
        cells.refuse(
            times.index[i + 1],
            str(times.name),
            f"is {intervals[i]:.4g} s after the row before, and most are {step:.4g} s. The "
            f"sampling is uneven: resample it with sampling={step:.4g} (log.sampling)",
        )
    return step, linked


def _resample(table: Array, step: float, sensors: Layout, actions: Layout) -> tuple[Array, Mask]:
    """Sensors are interpolated, and an actuator, which holds its value, is averaged over each step.

    Categories keep their last value, as does the line in the last column. Missing readings are
    bridged like any other interval.
    """
    longest, parts = BRIDGED * max(np.median(np.diff(table[:, 0])), step), []
    table, categorical = (
        table[~np.isnan(table).any(1)],
        np.r_[sensors.categorical, actions.categorical, True],
    )
    if np.minimum(np.diff(table[:, 0]), longest).sum() > MOST_ROWS * step:
        raise InputError(f"sampling={step} would make over {MOST_ROWS:,} rows. Raise it.")
    for run in np.split(table, (np.diff(table[:, 0]) > longest).nonzero()[0] + 1):
        if len(run) < 2:
            continue
        times, values = run[:, 0], run[:, 1:]
        grid = times[0] + step * np.arange(int(np.ptp(times) / step + 1e-9) + 1)
        part = values[np.searchsorted(times, grid + 1e-9 * step) - 1]
        for j in (~categorical).nonzero()[0]:
            if j < sensors.size:
                part[:, j] = np.interp(grid, times, values[:, j])
            else:
                totals = np.r_[0, (np.diff(times) * values[:-1, j]).cumsum()]
                part[:-1, j] = np.diff(np.interp(grid, times, totals)) / step
        parts += [part, np.full_like(part[:1], np.nan)]
    values = np.concatenate([table[:0, 1:], *parts])
    return values, np.ones(len(values[1:]), bool)


def _transitions(
    values: Array, linked: Mask, task: Task, columns: Columns
) -> tuple[Array, Indices]:
    """An episode ends at a gap, at a missing reading, and after `horizon` steps."""
    values, lines = values[:, :-1], values[:, -1]
    size, known = task.observations.size, ~np.isnan(values)
    starts = (linked & known[:-1].all(1) & known[1:, :size].all(1)).nonzero()[0]
    if not len(starts):
        raise InputError("The log has no two whole rows in succession, so no transition.")
    rows, own = np.zeros((len(starts), len(columns.names))), np.arange(len(starts))
    begun = np.maximum.accumulate(np.where(np.diff(starts, prepend=-2) == 1, 0, own))
    rows[:, STEP] = (own - begun) % task.horizon
    rows[:, EPISODE], rows[:, TRUNCATED] = (
        (rows[:, STEP] == 0).cumsum() - 1,
        np.roll(rows[:, STEP] == 0, -1),
    )
    rows[:, columns.state], rows[:, columns.next_state] = (
        values[starts, :size],
        values[starts + 1, :size],
    )
    rows[:, columns.action] = values[starts, size:].clip(task.actions.low, task.actions.high)
    rows[:, columns.reward] = rewards_of(task.objective, rows, columns)
    return rows, lines[np.c_[starts, starts + 1]].astype(int)
