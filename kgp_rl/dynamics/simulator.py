"""The model as the search uses it: rollouts and their values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.limits import Limits
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.reward import reward_inputs
from kgp_rl.model.codes import Codes

Objective = Callable[[Array, Array, Array], Array]
Beyond = Callable[[Array, int], Array]
"""From observations, and the raw steps left, to what can still be earned."""


class Simulator:
    """Arrays have the decision first, then the plan, then any trial of that plan."""

    def __init__(
        self,
        model: Model,
        codes: Codes,
        objective: Objective | None,
        beyond: Beyond | None = None,
        constraints: Callable[[Array], Array] | None = None,
        discount: float = 1.0,
    ) -> None:
        self.discount: Any = discount**model.repeat
        """Of one decision."""
        self._beyond, self.limits = beyond, Limits(constraints, model) if constraints else None
        self.model, self.codes, self._objective = model, codes, objective
        self.size = len(model.spread)
        stake = abs(model.usual_reward) if model.endings else 0.0
        self.unit = model.repeat * (max(model.reward_spread, stake) or 1.0)
        """A difference in a decision's reward that matters."""
        self.load = np.zeros(self.size)
        """What an unmodelled load adds to each change of state. The pilot keeps it up to date."""

    def roll_out(
        self, state: Array, wanted: Array, gains: Array, metrics: Array
    ) -> tuple[Array, Array]:
        """The states and the codes under the laws `wanted` + `gains` x state."""
        (low, high), shape = self.model.bounds, wanted.shape[1:3]
        path, codes = np.empty((len(wanted) + 1, *shape, self.size)), np.empty_like(wanted)
        path[0] = state
        for t, now in enumerate(path[:-1]):
            codes[t] = self.codes.nearest(wanted[t] + now @ gains[t].mT, metrics[t])
            np.minimum(np.maximum(now + self.change(now, codes[t]), low), high, out=path[t + 1])
        return path, codes

    def change(self, states: Array, codes: Array) -> Array:
        inputs = np.concatenate([self.model.chart.observation(states), codes], -1)
        changes = self.model.dynamics.step(inputs.reshape(-1, inputs.shape[-1]))
        return changes.reshape(states.shape) + self.load

    def observed(self, steps: Array) -> tuple[Array, Array, Array]:
        """The observation, the code and the next observation of rows (state, code, next state)."""
        d, chart = self.size, self.model.chart
        return chart.observation(steps[:, :d]), steps[:, d:-d], chart.observation(steps[:, -d:])

    def rewards(self, steps: Array) -> Array:
        """The reward of a decision, for rows of (state, code, next state)."""
        steps = self.last_raw_step(steps)
        return self.model.repeat * self._limited(self._reward(steps), steps, False)

    def last_raw_step(self, steps: Array) -> Array:
        """It stands for all the steps of a hold. The map is linear, along the second axis."""
        d, repeat = self.size, self.model.repeat
        if repeat == 1:
            return steps
        before = steps[:, -d:] + (steps[:, :d] - steps[:, -d:]) / repeat
        return np.concatenate([before, steps[:, d:]], 1)

    def values(self, path: Array, codes: Array, left: int, powers: Array) -> tuple[Array, Array]:
        """What is left to earn at each state: truly, and with each plan's reward to its power."""
        steps = np.concatenate([path[:-1], codes, path[1:]], -1)
        rewards = self.rewards(steps.reshape(-1, steps.shape[-1])).reshape(steps.shape[:-1])
        both = np.stack([rewards, self._shaped(rewards, powers[:, None])], 1)
        both *= self.weights(left)[:, None, None, None]
        values = np.zeros((len(path), *both.shape[1:]))
        values[-1] = self.after(path[-1], left)
        present = self.present(len(rewards))[..., None, None]
        if not self.model.endings:
            values[:-1] = both[::-1].cumsum(0)[::-1] + values[-1]
            return values[:, 0], values[:, 1]
        ending = self.ending(steps.reshape(-1, steps.shape[-1]))
        chance, paid = (part.reshape(rewards.shape)[:, None] for part in ending)
        going_on = (1 - chance) ** self.model.repeat
        earned = going_on * both + (1 - going_on) * paid * present
        for t in reversed(range(len(rewards))):
            values[t] = earned[t] + going_on[t] * values[t + 1]
        return values[:, 0], values[:, 1]

    def ending(self, steps: Array) -> tuple[Array, Array]:
        """The chance that a raw step to each next state ends the episode, and what that pays."""
        model, observed = self.model, self.observed(steps)
        assert model.endings
        chance, paid = model.endings(observed[2])
        if model.reward and model.reward.forgone:
            paid = paid + model.reward.forgone(reward_inputs(model.chart, *observed))
        return chance, paid

    def is_guided(self, left: int) -> bool:
        """Whether a value function stands for the decisions after a plan."""
        return self._beyond is not None and left > self.model.depth

    def after(self, states: Array, left: int) -> Any:
        """What is still to be earned at the `states` in which plans end."""
        if not (self._beyond and self.is_guided(left)):
            return self.survival(left) if self.model.endings else 0.0
        seen = self.model.chart.observation(states.reshape(-1, self.size))
        steps = (left - self.model.depth - 1) * self.model.repeat + 1
        return self.discount**self.model.depth * self._beyond(seen, steps).reshape(
            states.shape[:-1]
        )

    def survival(self, left: int) -> float:
        """A guess at what an episode that outlasts the plan earns afterwards."""
        counted = self.counted(left)
        return (
            self._worth(counted, min(left - counted, constants.SURVIVAL))
            * self.model.repeat
            * self.model.usual_reward
        )

    def uncertainty(self, path: Array, codes: Array) -> Array:
        """The posterior std summed along each rollout, from a few of its decisions."""
        times = np.unique(np.minimum([0, 1, 3, 7, 15], len(codes) - 1))
        inputs = np.concatenate([self.model.chart.observation(path[times]), codes[times]], -1)
        flat = inputs.reshape(-1, inputs.shape[-1])
        std = self.model.dynamics.relative_std(flat, [self.model.least_known])
        return np.minimum(std, 1).reshape(inputs.shape[:-1]).T.dot(np.diff(times, prepend=-1)).T

    def counted(self, left: int) -> int:
        """The decisions that a plan's rewards stand for, with `left` to go."""
        return min(left, self.model.depth + constants.TAIL * (not self.is_guided(left)))

    def weights(self, left: int) -> Array:
        """Of the rewards of a plan. All values are discounted to its first decision."""
        weights = self.discount ** np.arange(depth := min(self.model.depth, left))
        last = weights[-constants.TAIL_DECISIONS :]
        last += self._worth(depth, self.counted(left) - depth) / len(last)
        return weights

    def present(self, decisions: int) -> Array:
        """(decisions, 1): what a reward at each is worth now."""
        return self.discount ** np.arange(decisions)[:, None]

    def _worth(self, first: int, count: int) -> float:
        """Of earning 1 at `count` decisions, from the decision `first` on."""
        factor = self.discount
        return count if factor == 1 else factor**first * (1 - factor**count) / (1 - factor)

    def _shaped(self, rewards: Array, powers: Array) -> Array:
        if not self.model.saturating:
            return rewards
        peak = self.model.repeat * self.model.best_reward
        return peak * (np.maximum(rewards, 0) / peak) ** powers / powers

    def _limited(self, values: Array, steps: Array, logarithmic: bool) -> Array:
        """Rewards, or their logarithms, less the penalty for coming near a limit."""
        if not self.limits:
            return values
        penalty = constants.LIMIT_PENALTY * self.limits.breach(self.observed(steps)[2])
        if not self.model.saturating:
            return values - penalty * self.unit / self.model.repeat
        return values - penalty if logarithmic else values * np.exp(-penalty)

    def _reward(self, steps: Array) -> Array:
        model, (before, codes, after) = self.model, self.observed(steps)
        if model.reward:
            return model.reward(reward_inputs(model.chart, before, codes, after))
        assert self._objective
        values = self._objective(before, self.codes.decode(codes), after)
        # A predicted state may lie where the objective is not defined. That is no place to go.
        worst = 0.0 if model.saturating else model.best_reward - 100 * (model.reward_spread or 1)
        return np.where(np.isfinite(values), values, worst)

    def sharp_part(self, steps: Array) -> Array:
        """Of a raw step's reward, or of its logarithm if it saturates: all but a GP's part."""
        model = self.model
        if model.reward:
            values = model.reward.sharp(reward_inputs(model.chart, *self.observed(steps)))
        else:
            values = self._reward(steps)
            values = np.log(np.maximum(values, 1e-300)) if model.saturating else values
        return self._limited(values, steps, True)
