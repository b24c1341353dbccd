"""The reward as a GP on (state, action, next state), around a sparse trend."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.control.constants import FIRST_FIT, MEMORY, PLATEAU
from kgp_rl.control.costs import constants
from kgp_rl.control.costs.trend import Trend, fit_trend, single_term, without_terms
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import posterior
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.prior import IGNORED, Inputs, spread_of
from kgp_rl.model.regression import Regression
from kgp_rl.model.subsets import evenly


@dataclass
class LearnedReward:
    trend: Trend
    rest: Regression | None
    """The GP of what the trend leaves, if that is anything."""
    logarithmic: bool
    """Whether the two add up to the reward's logarithm."""
    top: float
    planned: Trend
    """The trend as plans use it."""
    forgone: Trend | None = None
    """What an ending adds to its own reward in a plan, if the reward pays for progress."""
    fence: Array | None = None
    """(3, inputs): the lowest and the highest inputs to aim at, and how fast it falls beyond."""

    def fenced(self, x: Array, ahead: float) -> "LearnedReward":
        """Take the reward to fall outside the range of `x`, widened by the share `ahead`.

        A controller that never overshoots does not show that the reward turns at its set-point.
        """
        widths = np.ptp(x, axis=0)
        sample = x[evenly(len(x), 50)]
        base = self.planned(sample)
        moves = [self.planned(sample + step) - base for step in np.diag(widths / 100)]
        slopes = np.abs(moves).mean(1) * 100 / np.where(widths > 0, widths, np.inf)
        fence = np.stack([x.min(0) - ahead * widths, x.max(0) + ahead * widths, slopes])
        return replace(self, fence=fence)

    def has_seen(self, x: Array) -> bool:
        """Whether one row is inside the fence or near it, in the inputs that the reward reads."""
        assert self.fence is not None
        low, high, slopes = self.fence
        outside = np.maximum(low - x, x - high) > constants.AIM_AHEAD * (high - low)
        return not (outside & (slopes > 0)).any()

    def for_plans(self, x: Array, steps: int) -> "LearnedReward":
        """Turn a reward for progress, P(s') - P(s), into one of (P(s') - the best P) / `steps`.

        Summed over a plan, the first depends only on where the plan ends, and leaves the way there
        open. The second is what it comes to when discounted over that many steps.
        """
        trend = self.trend
        lagged = self.trend.terms.lags > 0
        if not lagged.any() or self.logarithmic:
            return self
        terms = replace(trend.terms, lags=0 * trend.terms.lags)
        potential = replace(trend, terms=terms, weights=trend.weights * lagged, level=0.0)
        peak = potential(x).max()
        weights = trend.weights / np.where(lagged, steps, 1)
        planned = replace(trend, terms=terms, weights=weights, level=trend.level - peak / steps)
        forgone = replace(potential, weights=2 * potential.weights, level=-2 * peak)
        return replace(self, planned=planned, forgone=forgone, top=math.inf)

    def sharp(self, x: Array) -> Array:
        """All but the GP's part."""
        if self.fence is None:
            value = self.planned(x)
        else:
            inside = np.clip(x, self.fence[0], self.fence[1])
            value = self.planned(inside) - np.abs(x - inside) @ self.fence[2]
        if not self.logarithmic:
            return value
        depths = np.maximum((self.top - value) / constants.DEEPEST, 1)
        return value + constants.DEEPEST * (depths - 1 - np.log(depths))

    def __call__(self, x: Array) -> Array:
        value = self.sharp(x) + self.rest(x)[:, 0] if self.rest else self.sharp(x)
        value = np.minimum(value, self.top)
        return np.exp(value) if self.logarithmic else value


def reward_inputs(
    encoding: AngleEncoding, observations: Array, controls: Array, after: Array
) -> Array:
    """Each observation is followed by its angles, measured from either axis, for costs in those."""
    if not len(encoding.sines):
        return np.hstack([observations, controls, after])
    a = np.r_[encoding.sines, encoding.cosines]
    b = np.r_[encoding.cosines, encoding.sines]
    first, second = (np.arctan2(x[:, a], x[:, b]) for x in (observations, after))
    return np.hstack([observations, first, controls, after, second])


def with_angles(encoding: AngleEncoding) -> int:
    """The columns of `reward_inputs` that one observation and its angles take."""
    return encoding.size + 3 * len(encoding.sines)


def saturates(rewards: Array) -> bool:
    """Whether the rewards fade toward 0. They may reach it, but only by underflow."""
    positive = rewards[rewards > 0]
    share = constants.SATURATED
    share = share if len(positive) == len(rewards) else constants.UNDERFLOW**0.5
    return bool(rewards.min() >= 0 and len(positive) and positive.min() < share * positive.max())


def _have_logarithms(rewards: Array) -> Mask:
    return rewards > constants.UNDERFLOW * rewards.max()


def fit_reward(
    x: Array,
    rewards: Array,
    encoding: AngleEncoding,
    points: int,
    before: LearnedReward | None,
    retune: bool,
) -> LearnedReward:
    """For rows of `reward_inputs`. The GP leaves out the angles, which jump once in a turn."""
    observed = encoding.size + len(encoding.sines)
    states = with_angles(encoding)
    smooth = np.ones(x.shape[1], bool)
    smooth[observed:states] = smooth[x.shape[1] - states + observed :] = False
    inputs = Inputs.plain(x.mean(0), np.where(smooth, spread_of(x), IGNORED))
    if before and _still_serves(before, x, rewards, retune):
        trend = before.trend
        logarithmic = before.logarithmic
        if len(trend.weights) > 1 and not (logarithmic or before.rest):
            # Several terms may be exact only because the agent stays where they say is best.
            rows = evenly(len(x), constants.TREND_ROWS)
            trend = single_term(x[rows], rewards[rows], trend)
    else:
        (trend, logarithmic) = _choose_trend(x, rewards, states, before, inputs)
        retune = True
    kept = _have_logarithms(rewards) if logarithmic else slice(None)
    x = x[kept]
    targets = np.log(rewards[kept]) if logarithmic else rewards
    rest = None
    if not _negligible(targets - trend(x), targets):
        hyper = before.rest.hyper if before and before.rest else None
        if retune or not hyper:
            inputs = Inputs.plain(x.mean(0), np.where(smooth, spread_of(x), IGNORED))
            # Kinks that only approximate a smooth reward leave a rough rest, which no GP can fit.
            trends = trend, without_terms(trend)
            tuned = [posterior.tune(x, (targets - t(x))[:, None], inputs) for t in trends]
            scores = [t.cost + 2 * h.loss() for t, h in zip(trends, tuned, strict=True)]
            trend = trends[np.argmin(scores)]
            hyper = tuned[np.argmin(scores)]
        rest = posterior.condition(hyper, x, (targets - trend(x))[:, None], points)
        # Beside a trend that is nearly right, a GP of noisy readings only shifts the optimum.
        left = (targets - trend(x)).std()
        if left < constants.NEARLY * targets.std() and rest.noise_stds[0] > constants.NEARLY * left:
            rest = None
    top = targets.max() + constants.REWARD_HEADROOM * np.ptp(targets)
    return LearnedReward(trend, rest, logarithmic, float(top), trend)


def _still_serves(before: LearnedReward, x: Array, rewards: Array, retune: bool) -> bool:
    """An exact trend is kept while it stays so. Another waits for a full fit if data are many."""
    if before.logarithmic and not saturates(rewards):
        return False
    kept = _have_logarithms(rewards) if before.logarithmic else slice(None)
    x = x[kept]
    targets = np.log(rewards[kept]) if before.logarithmic else rewards
    if before.rest:
        return not retune and len(x) >= MEMORY
    return _negligible(targets - before.trend(x), targets)


def _choose_trend(
    x: Array, rewards: Array, states: int, before: LearnedReward | None, inputs: Inputs
) -> tuple[Trend, bool]:
    terms = before.trend.terms if before else None
    fading = saturates(rewards)
    rows = _have_logarithms(rewards).nonzero()[0] if fading else np.arange(len(x))
    rows = rows[evenly(len(rows), constants.TREND_ROWS)]
    plain = fit_trend(x[rows], rewards[rows], states, terms)
    if not fading:
        return plain, False
    logs = np.log(rewards[rows])
    warped = fit_trend(x[rows], logs, states, terms)
    flat = np.mean(rewards < constants.SATURATED * rewards.max()) > PLATEAU
    if not (flat or _negligible(logs - warped(x[rows]), logs)):
        return plain, False  # the logarithm would spend the GP on a few rewards near 0
    # The change of variables makes the two likelihoods comparable.
    better = warped.score + 2 * logs.sum() < plain.score
    if better and len(rows) > FIRST_FIT and not len(warped.weights):  # GPs do the work
        x, sample = x[rows], posterior.sample_rows(inputs, inputs(x[rows]))
        losses = [posterior.tune(x, y[:, None], inputs).loss() for y in (logs, rewards[rows])]
        better = losses[0] + logs[sample].sum() < losses[1]
    return (warped, True) if better else (plain, False)


def _negligible(misses: Array, targets: Array) -> bool:
    return bool(np.abs(misses).max() <= 1e-3 * targets.std() + 1e-12 * np.abs(targets).max())
