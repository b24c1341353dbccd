"""Fitting the reward, where no objective is given."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.costs.constants import AIM_AHEAD
from kgp_rl.control.costs.goal import fit_goal, needs_goal, unpaid_level
from kgp_rl.control.costs.reward import LearnedReward, columns_of_state, fit_reward, saturates
from kgp_rl.control.fitting.rows import Rows
from kgp_rl.core.arrays import Array
from kgp_rl.core.design import Design
from kgp_rl.core.transitions import Transitions
from kgp_rl.model.subsets import evenly
from kgp_rl.model.trend_scale import drifting_scale


class RewardFit(NamedTuple):
    data: Transitions
    rows: Rows
    observed: int
    """The numbers in an observation without its history."""
    points: int
    """The most inducing points."""
    before: LearnedReward | None
    """The last fit, if it had the same inputs."""
    retune: bool

    def reward(self, design: Design, *, has_drifted: bool) -> LearnedReward:
        """Also turns `rows.rewards` into the rewards as plans see them, which sets their scale."""
        rows = self.rows
        drifts = self._remove_drift(has_drifted)
        if design.goal_hill:  # no episode has ended early, so a constant changes nothing
            rows.rewards -= unpaid_level(rows.earned)
        x = rows.reward_inputs(self.observed)
        reward = self._regression_or_hill(x, design)
        reward = replace(reward, drifts=drifts, exact=reward.is_exact(x, rows.earned))
        assert design.depth
        reward = reward.for_plans(x, design.depth * design.repeat)
        rows.rewards[rows.usual] += reward.planned(x) - reward.trend(x)
        if design.fallback:
            is_learning = self.data.size > self.data.logged
            reward = reward.bounded_to_data(x, AIM_AHEAD if is_learning else 0.0)
        return reward

    def _remove_drift(self, has_drifted: bool) -> bool:
        """If the rewards' scale drifts, bring those of `rows` to the latest. Return whether so."""
        rows = self.rows
        before = self.before
        x = rows.reward_inputs(self.observed)
        if before and not has_drifted and (not self.retune or before.is_exact(x, rows.earned)):
            return False
        times = rows.indices[rows.usual]
        states = columns_of_state(rows.encoding)
        scale = drifting_scale(x, rows.earned, times, states, has_drifted=has_drifted)
        if scale is not None:
            rows.rescale(scale)
        return scale is not None

    def _regression_or_hill(self, x: Array, design: Design) -> LearnedReward:
        """A hill to a goal, if the rewards need one and a box fits. Else a regression on `x`."""
        rows = self.rows
        earned = rows.earned

        def regression() -> LearnedReward:
            return fit_reward(x, earned, rows.encoding, self.points, self.before, self.retune)

        fading = regression() if saturates(earned) else None
        hill = None
        if design.goal_hill and needs_goal(x, earned, fading):
            many = np.union1d(rows.indices, evenly(self.data.size, constants.SAMPLE))
            paid = self.data.rewards[many] - unpaid_level(self.data.rewards[many])
            after = rows.encoding.in_pairs(self.data.next_states[many])
            hill = fit_goal(after, paid, rows.encoding.paired, rows.controls.shape[1])
        return hill or fading or regression()
