"""How far the model can be relied on at one decision."""

import numpy as np

from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array

KNOWN = 0.5
"""The fallback acts where a step's std, beyond the noise, is over so many usual changes of state.
A frozen plan could stay at a wrong bound for good."""
ROUGHLY_KNOWN = 3.0
"""The same for an agent that learns there, and for limits, which the fallback does not know."""


class Guard:
    """While `learning`, a small move is allowed although its effect is unknown, to learn that."""

    def __init__(self, problem: Problem, model: Model, learning: bool) -> None:
        assert model.trust
        self._problem = problem
        self._reward = model.reward
        self._trust = model.trust
        self._learning = learning
        self.enough = model.trust.enough
        """Whether there are enough data for a plan to leave the fallback at all."""
        plant = problem.plant
        changes = ROUGHLY_KNOWN if learning or problem.limits else KNOWN
        self.known = changes * plant.units + 2 * plant.regression.noise_stds
        """For each output, the largest std of a step at which the model counts as known."""

    def knows(self, now: Situation) -> bool:
        return bool((now.std <= self.known).all())

    def limit_is_too_near(self, now: Situation) -> bool:
        """For a model that is not yet fully trusted."""
        limits = self._problem.limits
        if not limits or self._trust.share == 1:
            return False
        if self._trust.quality == 1:  # only the data are few
            return bool((limits(now.state[None]) < 0).any())
        # The model may lack the dead time, so the present motion is carried on for a long one.
        encoding = self._problem.encoding
        motion = encoding.difference(now.state, encoding.state(now.before))
        ahead = now.state + constants.LONG_DEAD_TIME * motion
        return limits.are_near(now.state, now.std) or bool((limits(ahead[None]) < 0).any())

    def share(self, now: Situation, fallback: Array, planned: Array) -> float:
        """How much of the way from the control `fallback` to `planned` may be taken."""
        if not self.knows(now) or self.limit_is_too_near(now) or self._is_unseen(now, fallback):
            return 0.0
        share = self._trust.share
        if share == 1:
            return 1.0
        if self._problem.normaliser.discrete:
            return 0.0
        if self._learning:
            share = max(share, constants.PROBE / max(np.abs(planned - fallback).max(), 1e-12))
        return float(min(share, 1))

    def _is_unseen(self, now: Situation, control: Array) -> bool:
        """Whether a learned reward has no data here."""
        if not self._reward:
            return False
        encoding = self._problem.encoding
        before = encoding.observation(now.state[None])
        after = encoding.observation((now.state + self._problem.change(now.state, control))[None])
        x = reward_inputs(encoding, before, control[None], after)[0]
        return not self._reward.is_within_data(x)
