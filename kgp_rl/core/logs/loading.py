"""From either kind of log to transitions."""

import io
from typing import Any

from kgp_rl.core.arrays import Array
from kgp_rl.core.logs.record import parse_log, read_log
from kgp_rl.core.task import LogConfig, Task
from kgp_rl.core.transitions import Columns, continues
from kgp_rl.errors import InputError


def load_log(source: Any, config: LogConfig, task: Task, columns: Columns) -> tuple[Array, str]:
    """The rows of a file or a DataFrame, and a sentence on what was read."""
    if config != LogConfig():
        from kgp_rl.core.logs.historian import read_historian  # importing pandas takes a while

        return read_historian(source, config, task, columns)
    if hasattr(source, "to_csv"):
        text = io.StringIO(source.to_csv(index=False))
        rows = parse_log(text, "The DataFrame", columns, task.horizon)
    else:
        rows = read_log(source, columns, task.horizon)
    if not len(rows):
        raise InputError("The log has a header but no transitions.")
    return rows, f"Read {len(rows):,} transitions in {(~continues(rows)).sum():,} episodes."
