"""Transitions as a series of readings and actions, with one row for each time."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import Columns, continues


def as_series(rows: Array, columns: Columns, sensors: int) -> tuple[Array, Any]:
    """Rows of the first `sensors` readings and the action, and whether the next is a step later.

    Each episode's last observation gets a row too, with NaN for its action.
    """
    ends = np.r_[~continues(rows)[1:], True].nonzero()[0]
    actions = rows[:, columns.action]
    final = np.hstack([rows[ends, columns.next_state][:, :sensors], np.nan * actions[ends]])
    values = np.insert(
        np.hstack([rows[:, columns.state][:, :sensors], actions]), ends + 1, final, 0
    )
    return values, ~np.isnan(values[:, -1])


def step_rows(values: Array, linked: Any, sensors: int) -> Any:
    """The rows of a series that start a transition: nothing is missing, nor a next reading."""
    known = ~np.isnan(values)
    return (linked & known[:-1].all(1) & known[1:, :sensors].all(1)).nonzero()[0]
