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
    x: Array, rewards: Array, points: int, before: LearnedReward | None, retune: bool
) -> LearnedReward:
    """A model that has predicted the new rewards to the last digits keeps its trend."""
    if before and not before.rest and _negligible(_targets(before, rewards) - before.trend(x), rewards):
        trend, logarithmic = before.trend, before.logarithmic
    elif before and before.rest and not retune and (rewards.min() > 0 or not before.logarithmic):
        trend, logarithmic = before.trend, before.logarithmic
    else:
        trend, logarithmic = _choose_trend(x, rewards)
    targets = np.log(rewards) if logarithmic else rewards
    left, rest = (targets - trend(x))[:, None], None
    if not _negligible(left, targets):
        hyper = before.rest.hyper if before and before.rest else None
        if retune or not hyper or not before or trend is not before.trend:
            hyper = regression.tune(x, left, regression.spread_of(x), hyper, robust=False)
        rest = regression.condition(hyper, x, left, points)
    top = targets.max() + constants.REWARD_HEADROOM * np.ptp(targets)
    return LearnedReward(trend, rest, logarithmic, float(top))


def _targets(model: LearnedReward, rewards: Array) -> Array:
    return np.log(np.maximum(rewards, 1e-300)) if model.logarithmic else rewards


def _choose_trend(x: Array, rewards: Array) -> tuple[Trend, bool]:
    rows = evenly(len(x), constants.TREND_ROWS)
    plain = fit_trend(x[rows], rewards[rows])
    if saturates(rewards):
        logs = np.log(rewards[rows])
        # The change of variables makes the two likelihoods comparable.
        if (warped := fit_trend(x[rows], logs)).score + 2 * logs.sum() < plain.score:
            return warped, True
    return plain, False


def _negligible(misses: Array, targets: Array) -> bool:
    return bool(np.abs(misses).max() <= 1e-3 * targets.std() + 1e-12 * np.abs(targets).max())
