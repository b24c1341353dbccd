"""What a step is predicted to lead to and to pay. `model/` fits both, and torch reads them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.core.spaces import Layout
from kgp_rl.model import posterior
from kgp_rl.model.outliers import is_quantised
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.regression import Hyperparameters
from kgp_rl.model.terms import term_values
from kgp_rl.model.trend import HEADROOM, TREND_ROWS, Trend, fit_trend
from kgp_rl.value.batch import Batch

MODEL_POINTS = 60
"""The most inducing points for each number of the next state. Every candidate action reads them."""
TREND_MISFIT = 0.01
"""A trend that leaves a larger share of the rewards' variance is dropped, and Q's GP learns the
whole reward. Its kinks would only be errors for the maximum over the actions to exploit."""


class NextState(NamedTuple):
    """The mean of the plant's GP, in the form of `model.regression.JointMean`."""

    centre: Tensor
    scale: Tensor
    exponents: Tensor
    weights: Tensor
    linear: Tensor
    low: Tensor
    high: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        """From rows of a state and an action to the next states, within their space."""
        v = (inputs - self.centre) / self.scale
        terms = torch.cat([v, v * v, torch.ones_like(v[:, :1])], 1)
        after = inputs[:, : self.low.shape[0]] + terms @ self.linear
        if self.weights.shape[0]:
            after = after + (terms @ self.exponents).clamp_min(-60).exp() @ self.weights
        return after.maximum(self.low).minimum(self.high)


class RewardTrend(NamedTuple):
    """A `Trend`, whose terms read the arguments p and q through one matrix."""

    kinds: Tensor
    selection: Tensor
    offsets: Tensor
    weights: Tensor
    level: Tensor
    top: Tensor
    """The trend is capped at this."""

    def __call__(self, steps: Tensor) -> Tensor:
        """The rewards of rows of a state, an action and the next state."""
        if not self.kinds.shape[0]:
            return steps[:, 0] * 0 + self.level
        return (self.terms(steps) @ self.weights + self.level).minimum(self.top)

    def terms(self, steps: Tensor) -> Tensor:
        count = self.kinds.shape[0]
        arguments = steps @ self.selection - self.offsets
        return term_values(self.kinds, arguments[:, :count], arguments[:, count:], torch)


def tune_next_state(data: Batch, before: Hyperparameters | None) -> Hyperparameters:
    x, changes = _changes(data)
    inputs = Inputs.plain(x.mean(0), spread_of(x))
    starts = before.priors if before else None
    robust = ~is_quantised(changes)
    return posterior.tune(x, changes, inputs, starts, robust=robust, fresh=not before)


def fit_reward_trend(data: Batch, before: Trend | None) -> Trend:
    """Of the decisions that did not terminate. What a termination pays is left to Q's GP."""
    steps, rewards = _live_steps(data.thinned(TREND_ROWS))
    if len(rewards) < 2:
        return Trend.zero()
    if before and before.is_exact(*_live_steps(data)):
        return before
    return fit_trend(steps, rewards, data.states.shape[1], before.terms if before else None)


def next_state_of(hyper: Hyperparameters, data: Batch, space: Layout) -> NextState:
    joint = posterior.condition(hyper, *_changes(data), MODEL_POINTS).joint
    parts = hyper.inputs.centre, hyper.inputs.scale, joint.exponents, joint.weights, joint.linear
    return NextState(*map(data.rewards.new_tensor, (*parts, space.low, space.high)))


def reward_of(trend: Trend, data: Batch) -> RewardTrend:
    steps, rewards = _live_steps(data)
    if not len(rewards) or (rewards - trend(steps)).var() > TREND_MISFIT * rewards.var():
        trend = Trend.zero()
    top = rewards.max() + HEADROOM * np.ptp(rewards) if len(trend.terms) else trend.level

    # A term with a lag is one term less another.
    lagged = trend.terms.lags.nonzero()[0]
    terms = trend.terms + trend.terms[lagged].earlier()
    weights = np.r_[trend.weights, -trend.weights[lagged]]
    selection, offsets = terms.as_matrix(steps.shape[1])
    arrays = terms.kinds, selection, offsets, weights, trend.level, top
    return RewardTrend(*map(data.rewards.new_tensor, arrays))


def _changes(data: Batch) -> tuple[Array, Array]:
    return data.inputs.numpy(force=True), (data.next_states - data.states).numpy(force=True)


def _live_steps(data: Batch) -> tuple[Array, Array]:
    live = data.rows(data.alive > 0)
    steps = torch.cat([live.inputs, live.next_states], 1)
    return steps.numpy(force=True), live.rewards.numpy(force=True)
