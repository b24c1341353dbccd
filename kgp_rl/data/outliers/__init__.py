"""The screen of data: telling an outlier from a value that is rare and real.

Every value is judged in the same two steps.

1. The *usual range* grows out from the middle values for as long as it meets no wide gap. A value
   beyond it is *far* (`usual.py`).
2. A far value is an outlier unless there is evidence that it is real. That evidence differs between
   readings (`readings.py`), rewards (`rewards.py`) and a historian's tags (`series.py`).

`in_transitions` judges an agent's data, and `in_series` one column of a log before it is resampled.
They differ in how long a sensor may stay far away. An agent must soon learn from a real change, so
it waits for a few readings only. A log is seen whole, so a longer burst counts if it is rare.
"""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Mask
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions, continues
from kgp_rl.data.outliers import readings, rewards
from kgp_rl.data.outliers.series import outliers as in_series

__all__ = ["Findings", "in_series", "in_transitions"]


class Findings(NamedTuple):
    cells: Mask
    """(n, width): the outliers among the transitions."""
    limits: dict[int, tuple[float, float]]
    """For each column that was judged, the limits beyond which a new value is far."""
    on_trust: bool
    """Whether a far reward is kept that no second one has confirmed yet."""


def in_transitions(data: Transitions, task: Task) -> Findings:
    """Judge all readings, and the rewards unless an objective replaces them. None is missing."""
    columns = data.columns
    cells = np.zeros(data.rows.shape, bool)
    limits: dict[int, tuple[float, float]] = {}
    chained = continues(data.rows)
    may_be_crash = data.terminated[:, None] & ~columns.observations.outside(data.next_states)
    for sensor in np.flatnonzero(~columns.observations.categorical).tolist():
        pair = [columns.state.start + sensor, columns.next_state.start + sensor]
        values = data.rows[:, pair]
        outliers = readings.outliers(values, chained, may_be_crash[:, sensor])
        cells[:, pair] = outliers
        kept = values[~outliers]
        limits |= dict.fromkeys(pair, readings.limits(kept.min(), kept.max()))

    rows = np.flatnonzero(~cells.any(1))
    if task.objective or not len(rows):
        return Findings(cells, limits, on_trust=False)
    outliers, on_trust = rewards.outliers(data, rows, task.bounds)
    cells[rows[outliers], columns.reward] = True
    kept = data.rewards[rows[~outliers]]
    limits[columns.reward] = rewards.limits(kept.min(), kept.max())
    return Findings(cells, limits, on_trust)
