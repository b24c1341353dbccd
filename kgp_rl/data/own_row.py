"""Whether a log's row holds the action that led to its readings, and not the one that followed.

A script that sets an action, waits, reads and then writes both gives such a log. But a controller's
action also goes with its own row's readings, as their effect. To take that for their cause would
give a model with the wrong sign. So the actions must also be such as feedback does not make.
"""

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.data.series import step_rows

LAGS = 3
"""The earlier rows from which a row is predicted. What they leave is its *surprise*."""
ISOLATED = 0.8
"""Actions are steps if this share of their moves, by size, is followed by none."""
FLAT = -0.5
"""A surprise with less excess kurtosis is a drawn test signal. Noise and upsets have 0 or more."""
EXPLAINED = 0.5, 0.9
"""The share of a sensor's surprise that that of steps must explain, and that of drawn actions."""


def shows_in_own_row(values: Array, linked: Mask, sensors: int, measured: int) -> bool:
    """`values` has the `sensors`, the other `measured` columns, and then the actions."""
    rows = step_rows(values, linked, values.shape[1])[-20_000:]
    rows = rows[np.isin(rows[:, None] - np.arange(LAGS), rows).all(1)]
    if len(rows) < 4 * LAGS * values.shape[1]:
        return False
    values = (values - values[rows].mean(0)) / (values[rows].std(0) + 1e-300)
    past = values[rows[:, None] - np.arange(LAGS)].reshape(len(rows), -1)
    surprises = _unexplained(values[rows + 1], np.column_stack([past, np.ones(len(rows))]))
    of_sensors = surprises[:, :sensors]
    of_actions = surprises[:, measured:]
    sizes = of_sensors.var(0)
    explained = 1 - _unexplained(of_sensors, of_actions).var(0) / (sizes + 1e-300)

    moves = np.square(values[rows] - values[rows - 1])[:, measured:]
    stays = (values[rows + 1] == values[rows])[:, measured:]
    if (moves * stays).sum() > ISOLATED * moves.sum():
        return bool((explained[sizes > 1e-8] > EXPLAINED[0]).any())
    # Rounding errors are flat too, but are small beside a sensor's spread.
    drawn = (explained > EXPLAINED[1]) & (sizes > 0.01)
    moving = of_actions[:, moves.any(0)]
    return bool((_kurtosis(of_sensors[:, drawn]) < FLAT).any() and (_kurtosis(moving) < FLAT).all())


def _unexplained(targets: Array, columns: Array) -> Array:
    return targets - columns @ np.linalg.lstsq(columns, targets, 1e-8)[0]


def _kurtosis(surprises: Array) -> Array:
    return (surprises**4).mean(0) / (surprises.var(0) ** 2 + 1e-300) - 3
