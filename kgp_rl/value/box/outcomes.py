"""What a step is predicted to lead to and to pay. `model/` fits both, and torch reads them."""

from typing import Any, NamedTuple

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
BEST_SHARE = 0.1
"""The share of the decisions, by their reward, that show where a good controller rests."""
SPREAD_QUANTILE = 0.75
"""The unit of a state is this quantile of its distance from there, which a runaway leaves alone."""
LEAST_SPREAD = 0.05
"""This share of its std is added, in case it mostly rests."""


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
        count = self.kinds.shape[0]
        if not count:
            return steps[:, 0] * 0 + self.level
        arguments = steps @ self.selection - self.offsets
        values = term_values(self.kinds, arguments[:, :count], arguments[:, count:], torch)
        return (values @ self.weights + self.level).minimum(self.top)


class Outcomes(NamedTuple):
    """The *shortfall* of a state is how much less than the best state it pays to rest there."""

    next_state: NextState
    reward: RewardTrend
    rest_state: Tensor
    rest_action: Tensor
    """With `rest_state`, the middle of the decisions that paid best."""
    spread: Tensor
    best_rest: Tensor
    usual_shortfall: Tensor

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Outcomes":
        """The inverse of `as_dict`."""
        models: dict[str, Any] = {
            "next_state": NextState(**saved["next_state"]),
            "reward": RewardTrend(**saved["reward"]),
        }
        return cls(**saved | models)

    def as_dict(self) -> dict[str, Any]:
        models = {"next_state": self.next_state._asdict(), "reward": self.reward._asdict()}
        return self._asdict() | models

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """For rows of a state and an action: their rewards, and the kernel's `features`."""
        after = self.next_state(inputs)
        return self.reward(torch.cat([inputs, after], 1)), self.features(inputs, after)

    def features(self, inputs: Tensor, after: Tensor) -> Tensor:
        """Rows of the standardised next state, its shortfall over the usual one, and `inputs`."""
        shortfalls = (self.best_rest - self.reward_at_rest(after)).clamp_min(0)
        standard = (after - self.rest_state) / self.spread
        return torch.cat([standard, (shortfalls / self.usual_shortfall)[:, None], inputs], 1)

    def at_rest(self, states: Tensor) -> Tensor:
        """Each state, followed by the `rest_action`."""
        return torch.cat([states, self.rest_action.expand(states.shape[0], -1)], 1)

    def reward_at_rest(self, states: Tensor) -> Tensor:
        return self.reward(torch.cat([self.at_rest(states), states], 1))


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


def predict_outcomes(data: Batch, hyper: Hyperparameters, trend: Trend, space: Layout) -> Outcomes:
    tensor = data.rewards.new_tensor
    joint = posterior.condition(hyper, *_changes(data), MODEL_POINTS).joint
    parts = hyper.inputs.centre, hyper.inputs.scale, joint.exponents, joint.weights, joint.linear
    next_state = NextState(*map(tensor, (*parts, space.low, space.high)))
    after = next_state(data.inputs)

    ranked = data.rewards.masked_fill(data.alive <= 0, -torch.inf).argsort(stable=True)
    best = data.rows(ranked[-max(int(BEST_SHARE * data.size), 1) :])
    rest_state = best.next_states.median(0).values
    distances = (after - rest_state).abs().quantile(SPREAD_QUANTILE, dim=0)
    spread = distances + LEAST_SPREAD * tensor(spread_of(after.numpy(force=True)))
    reward = _reward_trend(trend, data)
    rest_action = best.actions.median(0).values
    outcomes = Outcomes(next_state, reward, rest_state, rest_action, spread, tensor(0), tensor(1))

    at_rest = outcomes.reward_at_rest(after)
    shortfalls = at_rest.max() - at_rest
    usual = shortfalls.median() + LEAST_SPREAD * shortfalls.mean()
    return outcomes._replace(best_rest=at_rest.max(), usual_shortfall=usual if usual else tensor(1))


def _reward_trend(trend: Trend, data: Batch) -> RewardTrend:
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
