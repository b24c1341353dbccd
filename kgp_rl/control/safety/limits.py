"""The limits along a plan, tightened by the calibrated spread of its predictions."""

import math
from collections.abc import Callable

import numpy as np

from kgp_rl.control.safety import constants
from kgp_rl.control.safety.trust import reaction_time
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.free_runs import growth
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED

STEP = 1e-4
"""Of the differences, as a share of each state's spread."""


class Limits:
    """Each margin is measured in its own unit: what the states' spreads move it by."""

    def __init__(
        self,
        margins: list[Callable[[Array], Array]],
        plant: Plant,
        spread: Array,
        *,
        dead_times: Indices,
        linear: bool,
    ) -> None:
        """If the `margins` are `linear` in the state, their slopes are found only once."""
        self._slopes: Array | None = None
        self._margins = margins
        self._encoding = plant.window.state_encoding
        own = plant.window.predicted
        self._spread = np.where(spread < IGNORED, spread, 1.0)[own]
        moves = STEP * plant.in_states(np.diag(self._spread))
        self._moves = np.vstack([0 * moves[0], moves, -moves])
        self._units = np.ones(1)
        slopes = self.with_slopes(self._encoding.state(plant.sample))[1] * self._spread
        sizes = np.linalg.norm(slopes, axis=2).mean(0)
        self._units = np.where(sizes > 0, sizes, 1.0)
        if linear:
            self._slopes = slopes[:1] / self._spread / self._units[:, None]
        self.dead_times = dead_times
        """(outputs, actions). What the model says that an action does before then is noise."""
        self._plant = plant
        self.reaction = reaction_time(dead_times)
        self.growth = growth(plant, np.array([self.reaction]))[0].clip(1)

    def __call__(self, states: Array) -> Array:
        """(n, k). A margin that is not defined counts as broken."""
        return self.of_observations(self._encoding.observation(states))

    def of_observations(self, seen: Array) -> Array:
        margins = np.concatenate([one(seen) for one in self._margins], 1) / self._units
        if math.isfinite(margins.sum()):
            return margins
        return np.nan_to_num(margins, nan=-1.0, posinf=1e6, neginf=-1.0)

    def with_slopes(self, states: Array) -> tuple[Array, Array]:
        """The margins, and their Jacobians (n, k, outputs) in the predicted states."""
        if self._slopes is not None:
            return self(states), self._slopes.repeat(len(states), 0)
        moved = states[:, None] + self._moves
        margins = self(moved.reshape(-1, moved.shape[2])).reshape(*moved.shape[:2], -1)
        up = margins[:, 1 : 1 + len(self._spread)]
        down = margins[:, 1 + len(self._spread) :]
        return margins[:, 0], (up - down).mT / (2 * STEP * self._spread)

    def std_along(self, inputs: Array) -> Array:
        """The largest std of one step, among those of a plan that feedback cannot yet undo."""
        return self._plant.noisy_std(inputs[: self.reaction]).max(0)

    def backoffs(self, slopes: Array, std: Array) -> Array:
        """(n, k): the margins that a plan must keep, if one step is predicted to `std`."""
        spreads = np.sqrt(np.square(slopes * (std * self.growth)).sum(2))
        return constants.BUFFER + constants.TIGHTENING * spreads

    def are_near(self, state: Array, std: Array) -> bool:
        """Whether a margin of `state` is less than what a plan must keep."""
        margins, slopes = self.with_slopes(state[None])
        return bool((margins < self.backoffs(slopes, std)).any())
