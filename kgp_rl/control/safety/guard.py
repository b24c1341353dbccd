"""How far an action may leave that of the controller which the user already has."""

import numpy as np

from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array


class Guard:
    """While `probing`, a small move is allowed although its effect is unknown, to learn that."""

    def __init__(self, problem: Problem, model: Model, probing: bool) -> None:
        assert model.trust
        self._problem = problem
        self._reward = model.reward
        self._trust = model.trust
        self._probing = probing
        self.enough = model.trust.enough
        plant = problem.plant
        known = constants.KNOWN[probing or bool(problem.limits)]
        self.known = known * plant.units + 2 * plant.regression.noise_stds

    def knows(self, now: Situation) -> bool:
        return bool((now.std <= self.known).all())

    def is_wary(self, now: Situation) -> bool:
        """Whether a limit is too near for a model that is not yet trusted."""
        limits = self._problem.limits
        encoding = self._problem.encoding
        if not limits or self._trust.share == 1:
            return False
        if self._trust.quality == 1:  # only the data are few
            return bool((limits(now.state[None]) < 0).any())
        # It may not know the dead time, so the present motion is carried on for a long one.
        motion = encoding.difference(now.state, encoding.state(now.before))
        ahead = now.state + constants.LONG_DEAD_TIME * motion
        return limits.are_near(now.state, now.std) or bool((limits(ahead[None]) < 0).any())

    def share(self, now: Situation, fallback: Array, planned: Array) -> float:
        """How much of the way from the code `reference` to `planned` the model can vouch for."""
        if not self.knows(now) or self.is_wary(now) or self._is_unseen(now, fallback):
            return 0.0
        if self._problem.normaliser.discrete or self._trust.share == 1:
            return float(self._trust.share == 1)
        probe = self._probing * constants.PROBE / max(np.abs(planned - fallback).max(), 1e-12)
        return float(min(max(self._trust.share, probe), 1))

    def _is_unseen(self, now: Situation, control: Array) -> bool:
        """Whether a learned reward has no data here."""
        if not self._reward:
            return False
        encoding = self._problem.encoding
        after = now.state + self._problem.change(now.state, control)
        before, after = encoding.observation(np.stack([now.state, after]))[:, None]
        return not self._reward.has_seen(reward_inputs(encoding, before, control[None], after)[0])
