"""The learned reward: a GP on (observation, control, next observation), around a sparse trend."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.control.constants import FIRST_FIT, MEMORY, PLATEAU
from kgp_rl.control.costs.constants import AIM_AHEAD, SATURATED, UNDERFLOW
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import posterior
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.prior import IGNORED, Inputs, spread_of
from kgp_rl.model.regression import Hyperparameters, Regression
from kgp_rl.model.subsets import evenly
from kgp_rl.model.trend import HEADROOM, TREND_ROWS, Trend, fit_trend, single_term
from kgp_rl.utils.differences import values_around

DEEPEST = 100.0
"""So far under its top, a reward's logarithm goes on falling only slowly, to avoid underflow."""

SMALL_REST = 0.1
"""The GP is dropped if the trend leaves under this share of the rewards' std, and over this share
of what it leaves is noise. Such a GP would only shift the optimum."""


@dataclass
class LearnedReward:
    """A function of rows of `reward_inputs`."""

    trend: Trend
    rest: Regression | None
    """The GP of the trend's residuals, unless those are negligible."""
    logarithmic: bool
    """Whether the two add up to the reward's logarithm."""
    top: float
    """Their sum is capped at this."""
    planned: Trend
    """The trend as plans use it. See `for_plans`."""
    forgone: Trend | None = None
    """What a termination adds to its own reward in a plan, if the reward pays for progress."""
    fence: Array | None = None
    """(3, inputs): the lowest and the highest inputs to aim at, and the slope beyond them."""
    exact: bool = False
    """Whether the trend alone gives the rewards that it was fitted to."""
    drifts: bool = False
    """Whether some fit has seen their scale change with time. It is then that of the latest."""

    def __call__(self, x: Array) -> Array:
        value = self.without_gp(x)
        if self.rest:
            value = value + self.rest(x)[:, 0]
        value = np.minimum(value, self.top)
        return np.exp(value) if self.logarithmic else value

    def is_exact(self, x: Array, rewards: Array) -> bool:
        """Whether the trend alone gives these `rewards`."""
        if self.logarithmic and not saturates(rewards):
            return False
        return self.trend.is_exact(*_targets(x, rewards, self.logarithmic))

    def without_gp(self, x: Array) -> Array:
        """The trend's part of the reward, or of its logarithm."""
        if self.fence is None:
            value = self.planned(x)
        else:
            low, high, slopes = self.fence
            inside = np.clip(x, low, high)
            value = self.planned(inside) - np.abs(x - inside) @ slopes
        if not self.logarithmic:
            return value
        depths = np.maximum((self.top - value) / DEEPEST, 1)
        return value + DEEPEST * (depths - 1 - np.log(depths))

    def bounded_to_data(self, x: Array, ahead: float) -> "LearnedReward":
        """This reward, made to fall outside the range of `x`, widened by the share `ahead`.

        A controller that never overshoots does not show that the reward turns at its set-point.
        Outside, it falls in each input as steeply as it typically changes inside.
        """
        widths = np.ptp(x, axis=0)
        moves = np.vstack([np.zeros(len(widths)), np.diag(widths / 100)])
        values = values_around(self.planned, x[evenly(len(x), 50)], moves)
        changes = np.abs(values[:, 1:] - values[:, :1]).mean(0)
        slopes = changes * 100 / np.where(widths > 0, widths, np.inf)
        fence = np.stack([x.min(0) - ahead * widths, x.max(0) + ahead * widths, slopes])
        return replace(self, fence=fence)

    def for_frozen_plans(self) -> "LearnedReward":
        """A reward that needs a GP can be anything beyond the data, and nothing would correct it.

        The fence does not cut the GP off, so it falls by the GP's steepest slope as well.
        """
        if not self.rest or self.fence is not None:
            return self
        x = self.rest.hyper.x
        bounded = self.bounded_to_data(x, AIM_AHEAD)
        assert bounded.fence is not None
        bounded.fence[2] += np.abs(self.rest.with_slopes(x)[1][:, 0]).max(0)
        return bounded

    def is_within_data(self, x: Array) -> bool:
        """Whether one row is within the `fence` or near it, in the inputs that the reward reads."""
        assert self.fence is not None
        low, high, slopes = self.fence
        outside = np.maximum(low - x, x - high) > AIM_AHEAD * (high - low)
        return not (outside & (slopes > 0)).any()

    def for_plans(self, x: Array, steps: int) -> "LearnedReward":
        """Turn a reward for progress, P(s') - P(s), into one of (P(s') - the best P) / `steps`.

        Summed over a plan, the first depends only on where the plan ends, and leaves the way there
        open. The second is what it comes to when discounted over that many steps.
        """
        trend = self.trend
        lagged = trend.terms.lags > 0
        if not lagged.any() or self.logarithmic:
            return self
        terms = replace(trend.terms, lags=np.zeros_like(trend.terms.lags))
        potential = replace(trend, terms=terms, weights=trend.weights * lagged, level=0.0)
        peak = potential(x).max()
        weights = trend.weights / np.where(lagged, steps, 1)
        planned = replace(trend, terms=terms, weights=weights, level=trend.level - peak / steps)
        # A termination must not look like an escape from that cost, so it pays twice the way left.
        forgone = replace(potential, weights=2 * potential.weights, level=-2 * peak)
        return replace(self, planned=planned, forgone=forgone, top=math.inf)


def reward_inputs(
    encoding: AngleEncoding, observations: Array, controls: Array, after: Array
) -> Array:
    """Each observation is followed by its angles, measured from either axis, for costs in those."""
    if not len(encoding.sines):
        return np.hstack([observations, controls, after])
    observations = encoding.in_pairs(observations)
    after = encoding.in_pairs(after)
    encoding = encoding.paired
    opposite = np.r_[encoding.sines, encoding.cosines]
    adjacent = np.r_[encoding.cosines, encoding.sines]
    angles = np.arctan2(observations[:, opposite], observations[:, adjacent])
    angles_after = np.arctan2(after[:, opposite], after[:, adjacent])
    return np.hstack([observations, angles, controls, after, angles_after])


def columns_of_state(encoding: AngleEncoding) -> int:
    """How many columns of `reward_inputs` one observation and its angles take."""
    return encoding.size + 3 * len(encoding.sines)


def saturates(rewards: Array) -> bool:
    """Whether the rewards fade toward 0. They may reach it, but only by underflow."""
    positive = rewards[rewards > 0]
    if rewards.min() < 0 or not len(positive):
        return False
    share = SATURATED if len(positive) == len(rewards) else UNDERFLOW**0.5
    return bool(positive.min() < share * positive.max())


def fit_reward(
    x: Array,
    rewards: Array,
    encoding: AngleEncoding,
    points: int,
    before: LearnedReward | None,
    retune: bool,
) -> LearnedReward:
    """Fit rows of `reward_inputs`, with a GP on at most so many `points`.

    What still fits of the reward `before` is kept, with its hyperparameters unless `retune`.
    """
    hyper = None
    if before and _still_fits(before, x, rewards, retune):
        trend = before.trend
        logarithmic = before.logarithmic
        if before.rest and not retune:
            hyper = before.rest.hyper
        if len(trend.terms) > 1 and not (logarithmic or before.rest):
            # Several terms may be exact only because the agent stays where they say is best.
            rows = evenly(len(x), TREND_ROWS)
            trend = single_term(x[rows], rewards[rows], trend)
    else:
        trend, logarithmic = _choose_trend(x, rewards, encoding, before)

    x, targets = _targets(x, rewards, logarithmic)
    rest = None
    if not trend.is_exact(x, targets):
        if not hyper:
            trend, hyper = _tune_rest(trend, x, targets, encoding)
        residuals = targets - trend(x)
        rest = posterior.condition(hyper, x, residuals[:, None], points)
        small = residuals.std() < SMALL_REST * targets.std()
        if small and rest.noise_stds[0] > SMALL_REST * residuals.std():
            rest = None
    top = targets.max() + HEADROOM * np.ptp(targets)
    return LearnedReward(trend, rest, logarithmic, float(top), planned=trend)


def _still_fits(before: LearnedReward, x: Array, rewards: Array, retune: bool) -> bool:
    """An exact trend is kept while it stays so. One with a GP waits for `retune` in large data."""
    if before.logarithmic and not saturates(rewards):
        return False
    if before.rest:
        return not retune and len(_targets(x, rewards, before.logarithmic)[0]) >= MEMORY
    return before.is_exact(x, rewards)


def _choose_trend(
    x: Array, rewards: Array, encoding: AngleEncoding, before: LearnedReward | None
) -> tuple[Trend, bool]:
    """A new trend, and whether it is one of the rewards' logarithm."""
    states = columns_of_state(encoding)
    terms = before.trend.terms if before else None
    fading = saturates(rewards)
    rows = _have_logarithms(rewards).nonzero()[0] if fading else np.arange(len(x))
    rows = rows[evenly(len(rows), TREND_ROWS)]
    plain = fit_trend(x[rows], rewards[rows], states, terms)
    if not fading:
        return plain, False

    logs = np.log(rewards[rows])
    of_logs = fit_trend(x[rows], logs, states, terms)
    flat = np.mean(rewards < SATURATED * rewards.max()) > PLATEAU
    if not (flat or of_logs.is_exact(x[rows], logs)):
        return plain, False  # the logarithm would spend the GP on a few rewards near 0
    # The Jacobian of the change of variables makes the two likelihoods comparable.
    better = of_logs.score + 2 * logs.sum() < plain.score
    if better and len(rows) > FIRST_FIT and not len(of_logs.terms):
        better = _gp_prefers_logarithm(x[rows], rewards[rows], _gp_inputs(x, encoding))
    return (of_logs, True) if better else (plain, False)


def _gp_prefers_logarithm(x: Array, rewards: Array, inputs: Inputs) -> bool:
    """Whether the rewards are likelier under a GP of their logarithm than under one of them."""
    logs = np.log(rewards)
    jacobian = logs[posterior.sample_rows(inputs, inputs(x))].sum()
    loss_of_logs = posterior.tune(x, logs[:, None], inputs).loss() + jacobian
    return bool(loss_of_logs < posterior.tune(x, rewards[:, None], inputs).loss())


def _tune_rest(
    trend: Trend, x: Array, targets: Array, encoding: AngleEncoding
) -> tuple[Trend, Hyperparameters]:
    """The hyperparameters of the GP around the `trend`, or around no trend if that scores better.

    Kinks that only approximate a smooth reward leave rough residuals, which no GP can fit.
    """
    inputs = _gp_inputs(x, encoding)
    with_trend = posterior.tune(x, (targets - trend(x))[:, None], inputs)
    alone = posterior.tune(x, targets[:, None], inputs)
    if 2 * alone.loss() < trend.cost + 2 * with_trend.loss():
        return Trend.zero(), alone
    return trend, with_trend


def _gp_inputs(x: Array, encoding: AngleEncoding) -> Inputs:
    """The GP ignores the angles, which are discontinuous once in a turn."""
    states = columns_of_state(encoding)
    angles = np.arange(states - 2 * len(encoding.sines), states)
    scale = spread_of(x)
    scale[angles] = IGNORED
    scale[angles + x.shape[1] - states] = IGNORED
    return Inputs.plain(x.mean(0), scale)


def _targets(x: Array, rewards: Array, logarithmic: bool) -> tuple[Array, Array]:
    """The rows to fit, and their rewards or the logarithms of those."""
    if not logarithmic:
        return x, rewards
    kept = _have_logarithms(rewards)
    return x[kept], np.log(rewards[kept])


def _have_logarithms(rewards: Array) -> Mask:
    return rewards > UNDERFLOW * rewards.max()
