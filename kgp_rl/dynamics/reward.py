"""The reward as a GP on (state, action, next state), around a sparse trend."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants, regression
from kgp_rl.dynamics.memory import evenly
from kgp_rl.dynamics.regression import Regression
from kgp_rl.dynamics.trend import Trend, fit_trend


@dataclass
class LearnedReward:
    trend: Trend
    rest: Regression | None
    """The GP of what the trend leaves, if that is anything."""
    logarithmic: bool
    """Whether the two add up to the reward's logarithm."""
    top: float

    def __call__(self, x: Array) -> Array:
        value = self.trend(x) + self.rest(x)[:, 0] if self.rest else self.trend(x)
        value = np.minimum(value, self.top)
        return np.exp(value) if self.logarithmic else value


def saturates(rewards: Array) -> bool:
    return bool(0 < rewards.min() < constants.SATURATED * rewards.max())


def fit_reward(
    x: Array, rewards: Array, states: int, points: int, before: LearnedReward | None, retune: bool
) -> LearnedReward:
    """For rows of `states` numbers, a code and as many numbers again."""
    if before and _still_serves(before, x, rewards, retune):
        trend, logarithmic = before.trend, before.logarithmic
    else:
        (trend, logarithmic), retune = _choose_trend(x, rewards, states), True
    targets = np.log(rewards) if logarithmic else rewards
    left, rest = (targets - trend(x))[:, None], None
    if not _negligible(left, targets):
        hyper = before.rest.hyper if before and before.rest else None
        if retune or not hyper:
            hyper = regression.tune(x, left, regression.spread_of(x), hyper, robust=False)
        rest = regression.condition(hyper, x, left, points)
    top = targets.max() + constants.REWARD_HEADROOM * np.ptp(targets)
    return LearnedReward(trend, rest, logarithmic, float(top))


def _still_serves(before: LearnedReward, x: Array, rewards: Array, retune: bool) -> bool:
    """A trend is kept until the next full fit or, if it was exact, for as long as it stays so."""
    if before.logarithmic and rewards.min() <= 0:
        return False
    targets = np.log(rewards) if before.logarithmic else rewards
    return not retune if before.rest else _negligible(targets - before.trend(x), targets)


def _choose_trend(x: Array, rewards: Array, states: int) -> tuple[Trend, bool]:
    rows, inputs = evenly(len(x), constants.TREND_ROWS), np.arange(x.shape[1])
    blocks = [inputs[-states:], inputs[states:], inputs[:-states]]
    plain = fit_trend(x[rows], rewards[rows], blocks)
    if saturates(rewards):
        logs = np.log(rewards[rows])
        # The change of variables makes the two likelihoods comparable.
        if (warped := fit_trend(x[rows], logs, blocks)).score + 2 * logs.sum() < plain.score:
            return warped, True
    return plain, False


def _negligible(misses: Array, targets: Array) -> bool:
    return bool(np.abs(misses).max() <= 1e-3 * targets.std() + 1e-12 * np.abs(targets).max())
