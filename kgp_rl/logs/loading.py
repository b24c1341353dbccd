"""From either kind of log to transitions."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Columns, continues
from kgp_rl.data.log import Log
from kgp_rl.errors import InputError
from kgp_rl.logs.arrays import rows_of_arrays
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.order import in_order
from kgp_rl.logs.record import check_record, parse_record
from kgp_rl.logs.text import Arrays, Text, content_of

LEAST_COVERED = 0.02
"""Actions that stay within this share of their range may be in another unit, such as kW for W."""
ROWS_TO_TELL = 10
"""A shorter log may cover little of the range by chance."""


def load_log(
    source: Any, config: LogConfig, task: Task, columns: Columns, as_given: bool = False
) -> Log:
    """Read a path, a file object, a DataFrame or a dict of arrays.

    With `as_given`, a log of transitions is not put in order, and its actions may be out of bounds.
    """
    names_columns = config != LogConfig(encoding=config.encoding, sheet=config.sheet)
    if names_columns:
        from kgp_rl.logs.historian import read_historian  # importing pandas takes a while

        log = read_historian(source, config, task, columns)
    elif isinstance(content := content_of(source, config), Text):
        log = read_record(content, columns, task.horizon, as_given)
    elif columns.names[columns.state.start] in content.by_name:
        log = read_record(content.as_text(), columns, task.horizon)
    else:
        log = read_arrays(content, columns, task.horizon)
    log.notices += _narrow_actions(log, columns)
    return log


def read_record(text: Text, columns: Columns, horizon: int, as_given: bool = False) -> Log:
    """Read a log that has the columns of `transitions.csv`."""
    name = text.name
    rows, lines, columns = parse_record(text.lines(), name, columns)
    if not len(rows):
        raise InputError(f"{name} has a header but no transitions.")
    notices: list[str] = []
    if not as_given:
        rows, lines, notices = in_order(rows, lines, name, columns, horizon)
    place = f"{name}, line"
    check_record(rows, lines, place, columns, horizon, bounded=not as_given)
    return Log(rows, _summary(rows), place, np.c_[lines, lines], columns.names, notices)


def read_arrays(arrays: Arrays, columns: Columns, horizon: int) -> Log:
    """Read a log that has an array of observations, one of actions, and so on."""
    columns = Columns(columns.observations, columns.actions)
    rows = rows_of_arrays(arrays.by_name, arrays.name, columns, horizon)
    numbers = np.arange(len(rows))
    place = f"{arrays.name}, row"
    check_record(rows, numbers, place, columns, horizon)
    return Log(rows, _summary(rows), place, np.c_[numbers, numbers], columns.names)


def _summary(rows: Array) -> str:
    return f"Read {len(rows):,} transitions in {(~continues(rows)).sum():,} episodes."


def _narrow_actions(log: Log, columns: Columns) -> list[str]:
    actions = columns.actions
    if actions.discrete or len(log.rows) < ROWS_TO_TELL:
        return []
    covered = np.ptp(log.rows[:, columns.action], axis=0)
    widths = actions.high - actions.low
    return [
        f"The log's actions {log.titles[columns.action][j]} cover only "
        f"{100 * covered[j] / widths[j]:.1g}% of their range, {actions.low[j]:g} to "
        f"{actions.high[j]:g}. Check their unit."
        for j in np.flatnonzero(covered < LEAST_COVERED * widths)
    ]
