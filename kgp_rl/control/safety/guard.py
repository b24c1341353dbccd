"""How far the model can be relied on at one decision."""

import numpy as np

from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.safety import constants
from kgp_rl.control.safety.monitor import known_stds
from kgp_rl.core.arrays import Array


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
        self._known = known_stds(problem.plant)
        full_range = problem.normaliser.full_range
        self.may_widen = model.trust.share == 1 and (problem.control_range != full_range).any()
        self.may_widen &= not problem.rechecks  # near limits it waits for the next fit

    def widened(self, control_range: Array, last: Array) -> Array:
        """The range, moved out for a `last` control beyond those tried, as the plant has taken it.

        A steady load may need any action. The move takes about a long dead time.
        """
        wanted = last + np.outer([-1, 1], self._problem.reach)
        moved = control_range + (wanted - control_range) / constants.LONG_DEAD_TIME
        low = np.minimum(control_range[0], moved[0])
        high = np.maximum(control_range[1], moved[1])
        return np.stack([low, high]).clip(*self._problem.normaliser.full_range)

    def knows(self, now: Situation) -> bool:
        return bool((now.std <= self._known).all())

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
        if self._problem.normaliser.discrete:
            return float(share == 1)
        if self._learning:
            distance = max(np.abs(planned - fallback).max(), 1e-12)
            share = min(max(share, constants.PROBE / distance), self._trust.leash / distance)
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
