"""From a historian's export to an agent's transitions."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kgp_rl.core.arrays import Array, Indices, stretch_starts
from kgp_rl.core.spaces import Layout
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import EPISODE, STEP, TRUNCATED, Columns
from kgp_rl.data.log import Log
from kgp_rl.data.series import step_rows
from kgp_rl.data.view import rewards_of
from kgp_rl.errors import InputError
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.layouts import Tags, listed, read_tags
from kgp_rl.logs.readings import Readings, Roles, readings_of


def read_historian(source: Any, config: LogConfig, task: Task, columns: Columns) -> Log:
    """Read the columns that `config` names, and take the rewards from the task's objective."""
    sensors = _names(config.observations, "observations", task.observations)
    actuators = _names(config.actions, "actions", task.actions)
    size = task.observations.size
    if not task.objective:
        raise InputError("Such a log has no rewards. Give the agent an objective (env.objective).")
    tags = read_tags(source, sensors + actuators, config)
    categorical = np.r_[task.observations.categorical, task.actions.categorical]
    roles = Roles(size, size, categorical, keeps_outliers=True)
    readings = readings_of(tags, roles, config, partial(_check_spaces, tags, task))
    rows, lines = _transitions(readings, task, columns)
    summary = (
        f"{readings.read}: {len(rows):,} transitions in {rows[-1, EPISODE] + 1:,.0f} episodes. "
        f"{readings.remarks}"
    )
    titles = ["episode", "step", *tags.names, "reward", *tags.names[:size]]
    return Log(rows, summary, tags.cells.place, lines, titles, readings.notices, readings.seconds)


def _names(given: Any, key: str, layout: Layout) -> list[Any]:
    names = listed(given)
    if len(names) != layout.size:
        raise InputError(
            f"The log's {key} must be a list of {layout.size} column names, in the order of the "
            f"space, not {given!r}."
        )
    return names


def _check_spaces(tags: Tags, task: Task, table: pd.DataFrame) -> None:
    """Refuse an action outside its space, and a category that its space does not have."""
    values = table.replace(np.inf, np.nan).to_numpy()
    seen, taken = np.split(values, [task.observations.size], 1)
    actions = task.actions
    invalid = np.hstack(
        [task.observations.invalid(seen), actions.invalid(taken) | actions.outside(taken)]
    )
    invalid &= ~np.isnan(values)
    if invalid.any():
        i, j = np.argwhere(invalid)[0]
        space = actions.space if j >= seen.shape[1] else task.observations.space
        line = tags.table[j].eq(values[i, j]).idxmax()
        tags.cells.refuse(line, tags.places[j], f"is outside {space}. Check its unit")


def _transitions(readings: Readings, task: Task, columns: Columns) -> tuple[Array, Indices]:
    """The rows and their lines. An episode ends at a gap, a missing reading or the horizon."""
    values = readings.values
    size = task.observations.size
    starts = step_rows(values, readings.linked, size)
    if not len(starts):
        raise InputError("The log has no two whole rows in succession, so no transition.")
    rows = np.zeros((len(starts), len(columns.names)))
    own = np.arange(len(starts))
    run_start = stretch_starts(np.diff(starts, prepend=-2) == 1)
    rows[:, STEP] = (own - run_start) % task.horizon
    is_first = rows[:, STEP] == 0
    rows[:, EPISODE] = is_first.cumsum() - 1
    rows[:, TRUNCATED] = np.roll(is_first, -1)
    rows[:, columns.state] = values[starts, :size]
    rows[:, columns.next_state] = values[starts + 1, :size]
    rows[:, columns.action] = values[starts, size:].clip(task.actions.low, task.actions.high)
    rows[:, columns.reward] = rewards_of(task.objective, rows, columns)
    return rows, readings.lines[np.c_[starts, starts + 1]].astype(int)
