"""An MDP whose states are the points of a square grid."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.envs.model import Dynamics, Model
from kgp_rl.envs.unrendered import Unrendered


class GridMDP(Unrendered):
    """An MDP with S = size^2 states and A actions. Observations are coordinates in [0, 1]^2.

    `moves` (stages, S, A, S) holds the transition probabilities, `payoffs` (S, A, S) the rewards,
    and `start_weights` (S,) the probabilities of the first state. The stages repeat in a cycle.
    """

    def __init__(
        self,
        size: int,
        moves: Array,
        payoffs: Array,
        start_weights: Array,
        render_mode: None = None,
    ) -> None:
        super().__init__(render_mode)
        self.size = size
        self.moves = moves
        self.payoffs = payoffs
        self.start_weights = start_weights
        self.states = grid_points(size)
        self._rewards = (moves * payoffs).sum(-1)
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (2,), np.float64)
        self.action_space = gymnasium.spaces.Discrete(moves.shape[2])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self._cell = self.np_random.choice(len(self.states), p=self.start_weights)
        self._stage = 0
        return self.states[self._cell].copy(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        probabilities = self.moves[self._stage % len(self.moves), self._cell, action]
        cell = self.np_random.choice(len(probabilities), p=probabilities)
        reward = float(self.payoffs[self._cell, action, cell])
        self._cell = cell
        self._stage += 1
        return self.states[cell].copy(), reward, False, False, {}

    def expected_reward(self, states: Tensor, actions: Tensor, step: int) -> Tensor:
        """The "known" reward of [P]. A point between cells counts as the nearest one."""
        cells = self._cells(states.numpy(force=True))
        chosen = actions.numpy(force=True)[:, 0]
        return torch.from_numpy(self._rewards[step % len(self.moves), cells, chosen.astype(int)])

    def oracle_model(self) -> Model:
        def step(observations: Array, stage: int) -> Dynamics:
            at = (stage % len(self.moves), self._cells(observations))
            return Dynamics(self._rewards[at], self.moves[at].reshape(-1, len(self.states)))

        used = self.start_weights > 0
        stationary = len(self.moves) == 1
        return Model(self.states, step, self.states[used], self.start_weights[used], stationary)

    def _cells(self, points: Array) -> Any:
        """The number of the state nearest to each of the `points` (n, 2)."""
        return np.rint(points.clip(0, 1) * (self.size - 1)).astype(int) @ [self.size, 1]


def grid_points(size: int) -> Array:
    """The (size^2, 2) points of a square grid on [0, 1]^2, row by row."""
    return np.indices((size, size)).reshape(2, -1).T / (size - 1)
