"""A step's predicted outcome, in the form that Q's kernel and prior mean read."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.model.prior import spread_of
from kgp_rl.value.batch import Batch
from kgp_rl.value.box.regulator import Regulator, fit_regulator
from kgp_rl.value.box.step import NextState, RewardTrend

BEST_SHARE = 0.1
"""The share of the decisions, by their reward, that show where a good controller rests."""
LEAST_SPREAD = 0.05
"""The unit of a state is its median distance from there, which a runaway leaves alone. This share
of its std is added, in case it mostly rests."""


class Outcomes(NamedTuple):
    """The *shortfall* of a state is how much less than the best state it pays for each decision.

    That is under the `regulator` or, without one, while it rests there.
    """

    next_state: NextState
    reward: RewardTrend
    rest_state: Tensor
    rest_action: Tensor
    """With `rest_state`, where a good controller rests."""
    spread: Tensor
    best_rest: Tensor
    usual_shortfall: Tensor
    regulator: Regulator | None = None

    @classmethod
    def of(cls, saved: dict[str, Any]) -> "Outcomes":
        """The inverse of `as_dict`."""
        models: dict[str, Any] = {
            "next_state": NextState(**saved["next_state"]),
            "reward": RewardTrend(**saved["reward"]),
        }
        if law := saved.get("regulator"):
            mean_reward = RewardTrend(**law["mean_reward"])
            models["regulator"] = Regulator(law["gain"], law["offset"], mean_reward)
        return cls(**saved | models)

    def as_dict(self) -> dict[str, Any]:
        return _as_dict(self)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """For rows of a state and an action: their rewards, and the kernel's `features`."""
        after = self.next_state(inputs)
        return self.reward(torch.cat([inputs, after], 1)), self.features(inputs, after)

    def features(self, inputs: Tensor, after: Tensor) -> Tensor:
        """Rows of the standardised next state, its shortfall over the usual one, and `inputs`."""
        shortfalls = (self.best_rest - self.mean_reward(after)).clamp_min(0)
        standard = (after - self.rest_state) / self.spread
        return torch.cat([standard, (shortfalls / self.usual_shortfall)[:, None], inputs], 1)

    def at_rest(self, states: Tensor) -> Tensor:
        """Each state, followed by the `rest_action`."""
        return torch.cat([states, self.rest_action.expand(states.shape[0], -1)], 1)

    def mean_reward(self, states: Tensor) -> Tensor:
        if self.regulator:
            return self.regulator.mean_reward(states)
        return self.reward(torch.cat([self.at_rest(states), states], 1))

    def first_guesses(self, states: Tensor) -> Tensor:
        """The actions that a search starts from."""
        if self.regulator:
            return self.regulator(states)
        return self.rest_action.expand(states.shape[0], -1)


def predict_outcomes(next_state: NextState, reward: RewardTrend, data: Batch) -> Outcomes:
    tensor = data.rewards.new_tensor
    after = next_state(data.inputs)
    ranked = data.rewards.masked_fill(data.alive <= 0, -torch.inf).argsort(stable=True)
    best = data.rows(ranked[-max(int(BEST_SHARE * data.size), 1) :])
    rest_state = best.next_states.median(0).values
    distances = (after - rest_state).abs().median(0).values
    spread = distances + LEAST_SPREAD * tensor(spread_of(after.numpy(force=True)))
    rest_action = best.actions.median(0).values
    outcomes = Outcomes(next_state, reward, rest_state, rest_action, spread, tensor(0), tensor(1))
    if len(reward.kinds):
        outcomes = _with_regulator(outcomes, data)

    paid = outcomes.mean_reward(after)
    best_rest = paid.max().maximum(outcomes.mean_reward(outcomes.rest_state[None])[0])
    shortfalls = best_rest - paid
    usual = shortfalls.median() + LEAST_SPREAD * shortfalls.mean()
    return outcomes._replace(best_rest=best_rest, usual_shortfall=usual if usual else tensor(1))


def _with_regulator(outcomes: Outcomes, data: Batch) -> Outcomes:
    guess = torch.cat([outcomes.rest_state, outcomes.rest_action])
    units = torch.cat([outcomes.spread, (data.actions.amax(0) - data.actions.amin(0)) / 2])
    found = fit_regulator(outcomes.next_state, outcomes.reward, data, guess, units)
    if found is None:
        return outcomes
    regulator, rest = found
    d = len(outcomes.rest_state)
    return outcomes._replace(rest_state=rest[:d], rest_action=rest[d:], regulator=regulator)


def _as_dict(record: Any) -> Any:
    """Records within records, as plain mappings."""
    if not isinstance(record, tuple):
        return record
    fields: Any = record
    return {name: _as_dict(part) for name, part in fields._asdict().items()}
