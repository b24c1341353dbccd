"""The user's constraints, as the planner sees them."""

from collections.abc import Callable

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.model import Model
from kgp_rl.model.prior import IGNORED


class Limits:
    """Each margin is measured in its own unit: what the states' spreads move it by."""

    def __init__(self, constraints: Callable[[Array], Array], model: Model) -> None:
        self._constraints, self._chart = constraints, model.chart
        states = model.samples[:, : len(model.spread)]
        noise = model.dynamics.in_states(model.dynamics.regression.noise_stds)
        units, misses = (
            np.nan_to_num(self._moved(states, np.tile(x, (len(states), 1)))).mean(0)
            for x in (np.where(model.spread < IGNORED, model.spread, 0), noise)
        )
        self._units = np.where(units > 0, units, 1.0)
        self._buffer = constants.BUFFER + 2 * constants.TIGHTENING * misses / self._units

    def breach(self, observations: Array) -> Array:
        """How far each row reaches into the buffer that plans keep from the limits."""
        short = self._buffer - self._constraints(observations) / self._units
        return np.nan_to_num(np.maximum(short, 0), nan=1.0).sum(1)

    def tightened(self, states: Array, band: Array) -> Array:
        """The least margin of each state, if it is off by `band` in the worst direction."""
        margins = (self._margins(states) - self._moved(states, band)) / self._units
        return np.nan_to_num(margins, nan=-np.inf).min(1)

    def _margins(self, states: Array) -> Array:
        return self._constraints(self._chart.observation(states))

    def _moved(self, states: Array, band: Array) -> Array:
        """How far each margin (n, k) can fall, if each state is off by its `band` independently."""
        count, size = states.shape
        moves = np.vstack([np.eye(size), -np.eye(size)]) * band[:, None]
        moved = self._margins((states[:, None] + moves).reshape(-1, size))
        falls = self._margins(states)[:, None] - moved.reshape(count, 2, size, -1).min(1)
        return np.linalg.norm(np.maximum(falls, 0), axis=1)
