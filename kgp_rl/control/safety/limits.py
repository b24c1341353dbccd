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
from kgp_rl.utils.differences import central_differences


class Limits:
    """The k margins of a state, each of which is negative beyond its limit.

    A margin is divided by how far the states' spreads move it, so that its unit does not matter.
    """

    def __init__(
        self,
        margins: list[Callable[[Array], Array]],
        plant: Plant,
        spread: Array,
        *,
        dead_times: Indices,
        linear: bool,
    ) -> None:
        """Each of the `margins` maps observations (n, d) to some of the k columns.

        If they are `linear` in the state, their slopes are found only once.
        """
        self._margins = margins
        self._plant = plant
        self._encoding = plant.window.state_encoding
        self.dead_times = dead_times
        """(outputs, actions). Any effect that the model gives an action before then is noise."""
        self.reaction = reaction_time(dead_times)
        self.growth = growth(plant, np.array([self.reaction]))[0].clip(1)
        """For each output, the std of a free run of `reaction` steps over that of one step."""

        spread = np.where(spread < IGNORED, spread, 1.0)[plant.window.predicted]
        self._steps = 1e-4 * spread  # of the finite differences: far above rounding errors
        self._moves = plant.in_states(np.diag(self._steps))
        # The units are found from the slopes of the margins as the user gave them.
        self._units = np.ones(1)
        self._constant_slopes: Array | None = None
        states = self._encoding.state(plant.sample[:1] if linear else plant.sample)
        per_spread = self.with_slopes(states)[1] * spread
        sizes = np.linalg.norm(per_spread, axis=2).mean(0)
        self._units = np.where(sizes > 0, sizes, 1.0)
        if linear:
            self._constant_slopes = per_spread / spread / self._units[:, None]

    def __call__(self, states: Array) -> Array:
        """The margins (n, k). One that is not defined counts as broken."""
        return self.of_observations(self._encoding.observation(states))

    def of_observations(self, observations: Array) -> Array:
        margins = np.concatenate([one(observations) for one in self._margins], 1) / self._units
        if math.isfinite(margins.sum()):
            return margins
        return np.nan_to_num(margins, nan=-1.0, posinf=1e6, neginf=-1.0)

    def with_slopes(self, states: Array) -> tuple[Array, Array]:
        """The margins, and their Jacobians (n, k, outputs) in the predicted states."""
        if self._constant_slopes is not None:
            return self(states), self._constant_slopes.repeat(len(states), 0)
        differences = central_differences(self, states, self._moves)
        return differences.values, differences.slopes.mT / self._steps

    def std_along(self, inputs: Array) -> Array:
        """The largest std of one step, among those of a plan that feedback cannot yet undo."""
        return self._plant.noisy_std(inputs[: self.reaction]).max(0)

    def backoffs(self, slopes: Array, std: Array) -> Array:
        """(n, k): the margins that a plan must keep, if one step's prediction has this `std`."""
        margin_stds = np.sqrt(np.square(slopes) @ np.square(std * self.growth))
        return constants.BUFFER + constants.TIGHTENING * margin_stds

    def are_near(self, state: Array, std: Array) -> bool:
        """Whether a margin of `state` is less than what a plan must keep."""
        margins, slopes = self.with_slopes(state[None])
        return bool((margins < self.backoffs(slopes, std)).any())
