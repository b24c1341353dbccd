"""The model as the search uses it: rollouts, their values, and their quadratic costs."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.expansion import Expansion
from kgp_rl.dynamics.fitting import Model
from kgp_rl.dynamics.regression import IGNORED

Objective = Callable[[Array, Array, Array], Array]


class Simulator:
    """Arrays have the decision first, then the plan, then any trial of that plan."""

    def __init__(self, model: Model, codes: Codes, objective: Objective | None) -> None:
        self.model, self.codes, self._objective = model, codes, objective
        self.size = len(model.spread)
        self._scale = np.r_[model.spread, np.ones(codes.size)]

    def roll_out(
        self, state: Array, wanted: Array, gains: Array, metrics: Array
    ) -> tuple[Array, Array]:
        """The states and the codes under the laws `wanted` + `gains` x state."""
        d, (low, high), shape = self.size, self.model.bounds, wanted.shape[1:3]
        inputs = np.empty((len(wanted) + 1, *shape, d + self.codes.size))
        inputs[0, ..., :d], flat = state, inputs.reshape(len(inputs), -1, inputs.shape[-1])
        for t, now in enumerate(inputs[:-1]):
            now[..., d:] = self.codes.nearest(wanted[t] + now[..., :d] @ gains[t].mT, metrics[t])
            after = flat[t, :, :d] + self.model.dynamics(flat[t])
            np.minimum(np.maximum(after, low), high, out=flat[t + 1, :, :d])
        return inputs[..., :d], inputs[:-1, ..., d:]

    def rewards(self, steps: Array) -> Array:
        """The reward of a decision, for rows of (state, code, next state)."""
        d, repeat = self.size, self.model.repeat
        if repeat > 1:  # the last raw step of a hold stands for all of them
            before = steps[:, -d:] + (steps[:, :d] - steps[:, -d:]) / repeat
            steps = np.hstack([before, steps[:, d:]])
        if self.model.reward:
            return repeat * self.model.reward(steps)
        assert self._objective
        values = self._objective(steps[:, :d], self.codes.decode(steps[:, d:-d]), steps[:, -d:])
        # A predicted state may lie where the objective is not defined. That is no place to go.
        worst = self.model.best_reward - 100 * (self.model.reward_spread or 1)
        return repeat * np.where(np.isfinite(values), values, 0.0 if self.model.saturating else worst)

    def values(self, path: Array, codes: Array, weights: Array, powers: Array) -> tuple[Array, Array]:
        """What is left to earn at each state: truly, and with each plan's reward to its power."""
        steps = np.concatenate([path[:-1], codes, path[1:]], -1)
        rewards = self.rewards(steps.reshape(-1, steps.shape[-1])).reshape(steps.shape[:-1])
        both = np.stack([rewards, self._shaped(rewards, powers[:, None])], 1)
        both *= weights[:, None, None, None]
        values = np.zeros((len(path), *both.shape[1:]))
        if not self.model.endings:
            values[:-1] = both[::-1].cumsum(0)[::-1]
            return values[:, 0], values[:, 1]
        ending = self.model.endings(path[1:].reshape(-1, self.size))
        chance, paid = (part.reshape(rewards.shape) for part in ending)
        chance = 1 - (1 - chance) ** self.model.repeat
        for t in reversed(range(len(rewards))):
            values[t] = (1 - chance[t]) * (both[t] + values[t + 1]) + chance[t] * paid[t]
        return values[:, 0], values[:, 1]

    def uncertainty(self, path: Array, codes: Array) -> Array:
        """The posterior std summed along each rollout, from a few of its decisions."""
        times = np.unique(np.minimum([0, 1, 3, 7, 15], len(codes) - 1))
        inputs = np.concatenate([path[times], codes[times]], -1)
        flat = inputs.reshape(-1, inputs.shape[-1])
        std = self.model.dynamics.relative_std(flat, [self.model.least_known])
        return np.minimum(std, 1).reshape(inputs.shape[:-1]).T.dot(np.diff(times, prepend=-1)).T

    def linearise(
        self, path: Array, codes: Array, weights: Array, later: Array, powers: Array, damping: Array
    ) -> tuple[Array, Array]:
        """The `costs` and the `moves` of `riccati`. The path need not follow from the codes."""
        d, shape, model = self.size, codes.shape[:2], self.model
        steps = np.concatenate([path[:-1], codes, path[1:]], -1)
        steps = steps.reshape(-1, steps.shape[-1])
        size, own = d + 1 + self.codes.size, np.r_[:d, d + 1 : d + 1 + self.codes.size]
        changes, slopes = model.dynamics.with_slopes(steps[:, :-d])
        moves = np.zeros((len(steps), d + 1, size))
        moves[:, :d, own] = slopes
        moves[:, :d, d] = steps[:, :d] + changes - steps[:, -d:]
        moves += np.eye(d + 1, size)

        # Each input of the reward as a linear function of (change of state, 1, change of action).
        itself = np.broadcast_to(np.eye(size)[own], (len(steps), size - 1, size))
        inputs = np.concatenate([itself, moves[:, :d]], 1)[:, self._expansion.inputs]
        value, rise, bend = self._expansion(steps)
        weight = np.broadcast_to(weights[:, None], shape).ravel()
        if model.saturating:
            peak, power = model.repeat * model.best_reward, np.broadcast_to(powers, shape).ravel()
            reward, weight = np.exp(value), weight * peak * (np.exp(value) / peak) ** power
        else:
            reward = value
        slope = -weight[:, None] * (rise[:, None] @ inputs)[:, 0]
        costs = inputs.mT @ (weight[:, None, None] * bend) @ inputs
        if self.codes.table is not None:
            slope[:, d + 1 :] -= weight[:, None] * self._action_slopes(steps)
        if model.endings:
            chance, paid = model.endings(steps[:, -d:])
            stake = np.broadcast_to(weights[:, None], shape).ravel() * reward + later.ravel() - paid
            stake = (model.repeat * stake * np.maximum(1 - chance, 0.3))[:, None]
            risk, curvature = model.endings.expansion(steps[:, -d:])
            slope += ((stake * risk)[:, None] @ moves[:, :d])[:, 0]
            costs += moves[:, :d].mT @ ((np.abs(stake) * curvature)[..., None] * moves[:, :d])

        typical = np.abs(slope[:, own] * np.where(self._scale < IGNORED, self._scale, 0))
        typical = typical.reshape(*shape, -1).mean((0, 2)) + 1e-3 * model.reward_spread + 1e-100
        added = np.broadcast_to(damping * typical, shape).reshape(-1, 1)
        costs[:, own, own] += added / self._scale**2
        if self.codes.table is not None:
            # Damping around the mean code, from which all are equally far, favours none of them.
            slope[:, d + 1 :] += added * (steps[:, d:-d] - self.codes.table.mean(0))
        costs[:, d] += slope
        costs[:, :, d] += slope
        return costs.reshape(*shape, size, size), moves.reshape(*shape, d + 1, size)

    def weights(self, left: int) -> Array:
        """Of the rewards of a plan, with `left` decisions to go."""
        weights = np.ones(min(self.model.depth, left))
        weights[-1] += min(left - len(weights), constants.TAIL)
        return weights

    def _shaped(self, rewards: Array, powers: Array) -> Array:
        if not self.model.saturating:
            return rewards
        peak = self.model.repeat * self.model.best_reward
        return peak * (np.maximum(rewards, 0) / peak) ** powers / powers

    def _smooth(self, steps: Array) -> Array:
        """What is differentiated: the reward, or its logarithm if it saturates."""
        rewards = self.rewards(steps)
        return np.log(np.maximum(rewards, 1e-300)) if self.model.saturating else rewards

    def _action_slopes(self, steps: Array) -> Array:
        """The reward of each discrete action, as a linear function of the code."""
        d, table = self.size, self.codes.table
        assert table is not None
        if not self._reads_action:
            return np.zeros(table.shape[1])
        return self._each_action(steps) @ np.linalg.pinv(table - table.mean(0)).T

    def _each_action(self, steps: Array) -> Array:
        table = self.codes.table
        assert table is not None
        varied = np.repeat(steps[:, None], len(table), 1)
        varied[..., self.size : -self.size] = table
        return self._smooth(varied.reshape(-1, steps.shape[1])).reshape(len(steps), -1)

    @cached_property
    def _reads_action(self) -> bool:
        return bool(np.ptp(self._each_action(self.model.samples), axis=1).any())

    @cached_property
    def _expansion(self) -> Expansion:
        spread = np.where(self.model.spread < IGNORED, self.model.spread, 0)
        actions = np.full(self.codes.size, 0.5 * (self.codes.table is None))
        return Expansion(self._smooth, self.model.samples, np.r_[spread, actions, spread])
