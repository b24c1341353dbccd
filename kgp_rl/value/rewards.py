"""Rewards that are added to Q instead of being regressed with the next value."""

import math

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.value.batch import Batch
from kgp_rl.value.setup import RewardFunction
from kgp_rl.value.surrogates.base import Surrogate


class KnownReward:
    """The user's `reward_fn(states, actions, step)`, for every action of the grid.

    A function that is marked `takes_lists` can also be asked for one state and one action, in
    plain floats. Acting asks for one state, where tensors cost more than the arithmetic.
    """

    def __init__(self, function: RewardFunction, grid: Tensor, step: int) -> None:
        self._function = function
        self._grid = grid
        self._step = step
        self._count = len(grid)
        self._listed_actions = grid.tolist() if hasattr(function, "takes_lists") else None
        self._last_states: Tensor | None = None

    def __call__(self, states: Tensor) -> Tensor:
        """The rewards (n, A). Those at the nodes, which come back each pass, are remembered."""
        if self._last_states is not states:
            size = len(states)
            if not size:
                return states.new_zeros(0, self._count)
            rewards = self.pairs(
                states.repeat_interleave(self._count, 0), self._grid.repeat(size, 1)
            )
            self._last_rewards = rewards.detach().view(size, self._count)
            self._last_states = states
        return self._last_rewards

    def at(self, state: Array) -> Array:
        """The rewards (A,) in one state, with as few calls as possible."""
        if self._listed_actions:
            plain = state.tolist()
            return np.array([self._function(plain, a, self._step) for a in self._listed_actions])
        states = torch.from_numpy(state[None].repeat(self._count, 0))
        return self.pairs(states.to(self._grid), self._grid).numpy(force=True)

    def pairs(self, states: Tensor, actions: Tensor) -> Tensor:
        """The rewards (n,) of n states, each with its own action."""
        result = self._function(states, actions, self._step)
        rewards = torch.as_tensor(result, dtype=torch.float64, device=states.device).flatten()
        if len(rewards) != len(states) or not math.isfinite(rewards.sum().item()):
            raise InputError(
                f"reward_fn must return one finite reward for each of its {len(states)} rows, "
                f"and at step {self._step} it did not."
            )
        return rewards


def with_known_rewards(data: Batch, rewards: list[KnownReward]) -> Batch:
    """`data`, with each row's reward replaced by the known reward of its stage."""
    labels = data.rewards.clone()
    for h in data.stages.unique().tolist():
        own = data.stages == h
        labels[own] = rewards[h].pairs(data.states[own], data.actions[own]).detach()
    return data._replace(rewards=labels)


class RewardBand:
    """The upper confidence bound of the rewards' own regression: [P] section 4, remark (iv)."""

    def __init__(self, surrogate: Surrogate, beta: float, weights: Tensor) -> None:
        self._surrogate = surrogate
        self.beta = beta
        self.weights = weights

    def __call__(self, states: Tensor) -> Tensor:
        mean, std = self.predict(states)
        return mean.add(std, alpha=self.beta)

    def at(self, state: Array) -> Array:
        return self(self.weights.new_tensor(state[None])).numpy(force=True)[0]

    def predict(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The estimate and its standard deviation, each (n, A)."""
        return self._surrogate.predict(self._surrogate.query(states), self.weights)


Reward = KnownReward | RewardBand
