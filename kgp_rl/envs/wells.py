"""A particle in the potential (x^2 - 1)^2 / 4, to be pushed from the left well to the right.

All its quantities are dimensionless.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
import torch
from scipy import sparse
from scipy.special import ndtr

from kgp_rl.core.arrays import Array
from kgp_rl.envs.model import Dynamics, Model
from kgp_rl.envs.unrendered import Unrendered

STEP_COST = 0.01
"""This is taken from the reward of every step."""
START_NOISE = 0.02
"""The standard deviation of the first position about -1, the bottom of the left well."""
PUSHES = (-1.0, 0.0, 1.0)
"""The push of each action."""


class _Well(Unrendered, ABC):
    """Gaussian steps, clipped to a box. Reaching the goal pays 1 and ends the episode."""

    limits: tuple[float, ...]
    """Each coordinate of the state stays between minus and plus its limit."""
    bins: tuple[int, ...]
    """The oracle's number of bins for each coordinate."""
    noise: float
    """The standard deviation that a step adds to each coordinate."""
    goal: tuple[float, float]
    """The goal's interval of positions. Its ends are edges of bins."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(render_mode)
        self._high = np.array(self.limits)
        self.observation_space = gymnasium.spaces.Box(-self._high, self._high, dtype=np.float64)
        self.action_space = gymnasium.spaces.Discrete(len(PUSHES))

    @abstractmethod
    def drift(self, state: Any, push: Any) -> list[Any]:
        """The mean of each coordinate of the next state, for a push of -1, 0 or 1."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self._state = np.zeros(len(self.limits))
        self._state[0] = -1 + START_NOISE * self.np_random.standard_normal()
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        noise = self.noise * self.np_random.standard_normal(len(self.limits))
        moved = self.drift(self._state.tolist(), int(action) - 1) + noise
        self._state = moved.clip(-self._high, self._high)
        arrived = bool(self.goal[0] <= self._state[0] <= self.goal[1])
        reward = 1 - STEP_COST if arrived else -STEP_COST
        return self._state.copy(), reward, arrived, False, {}

    def expected_reward(self, states: Any, actions: Any, step: int) -> Any:
        """The "known" reward of [P]: the chance of reaching the goal, less the step's cost.

        It takes tensors (n, d) and (n, 1) or, which is faster, one state and one action as lists.
        """
        if type(states) is list:
            return self._expected_reward(self.drift(states, actions[0] - 1)[0], _normal_cdf)
        position = self.drift(states.T, actions[:, 0] - 1)[0]
        return self._expected_reward(position, torch.special.ndtr)

    expected_reward.takes_lists = True  # type: ignore[attr-defined]

    def _expected_reward(self, position: Any, cdf: Any = ndtr) -> Any:
        """The expected reward of a step whose mean next position is `position`."""
        low, high = self.goal
        z = position / self.noise
        return cdf(z - low / self.noise) - cdf(z - high / self.noise) - STEP_COST

    def oracle_model(self) -> Model:
        """The exact mass of each Gaussian step in each bin."""
        edges = [np.linspace(-r, r, n + 1) for r, n in zip(self.limits, self.bins, strict=True)]
        centres = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
        states = np.stack(centres, -1).reshape(-1, len(edges))
        alive = (states[:, 0] < self.goal[0]) | (states[:, 0] > self.goal[1])

        def step(observations: Array, stage: int) -> Dynamics:
            pushes = np.tile(PUSHES, len(observations))
            means = self.drift(observations.repeat(len(PUSHES), 0).T, pushes)
            rewards = self._expected_reward(means[0]).reshape(-1, len(PUSHES))
            index, mass = _joint_bin_masses(means, self.noise, edges)
            row_starts = np.arange(len(pushes) + 1) * index.shape[1]
            moves = sparse.csr_array(
                ((mass * alive[index]).ravel(), index.ravel(), row_starts),
                shape=(len(pushes), len(states)),
            )
            return Dynamics(rewards, moves)

        # Gauss-Hermite quadrature stands for the normal distribution of the first position.
        nodes, weights = np.polynomial.hermite_e.hermegauss(9)
        starts = np.zeros((len(nodes), len(edges)))
        starts[:, 0] = -1 + START_NOISE * nodes
        return Model(states, step, starts, weights / weights.sum())


def _normal_cdf(z: float) -> float:
    return math.erfc(-z * 0.5**0.5) / 2


def _joint_bin_masses(means: list[Array], noise: float, edges: list[Array]) -> tuple[Any, Array]:
    """`_bin_masses` for all the coordinates together: flat bin numbers and masses, each (n, k)."""
    count = len(means[0])
    index = np.zeros((count, 1), np.int32)
    mass = np.ones((count, 1))
    for mean, edge in zip(means, edges, strict=True):
        bins, share = _bin_masses(mean, noise, edge)
        index = (index[:, :, None] * (len(edge) - 1) + bins[:, None]).reshape(count, -1)
        mass = (mass[:, :, None] * share[:, None]).reshape(count, -1)
    return index, mass


def _bin_masses(mean: Array, noise: float, edges: Array) -> tuple[Any, Array]:
    """The bins within five deviations of each mean, and their masses, tails included."""
    width = edges[1] - edges[0]
    count = len(edges) - 1
    reach = math.ceil(5 * noise / width)
    first = (((mean - edges[0]) // width).astype(np.int32) - reach).clip(0, count - 2 * reach - 1)
    bins = first[:, None] + np.arange(2 * reach + 1, dtype=np.int32)
    below = ndtr((edges[bins[:, 1:]] - mean[:, None]) / noise)
    return bins, np.diff(below, prepend=0.0, append=1.0)


class DoubleWell(_Well):
    """[P] section 9: x' = x + 0.1 (x - x^3 + push) + noise, with the goal at |x - 1| <= 0.1."""

    limits = (2.0,)
    bins = (800,)
    noise = 0.07
    goal = (0.9, 1.1)

    def drift(self, state: Any, push: Any) -> list[Any]:
        x = state[0]
        return [x * (1.1 - 0.1 * x * x) + 0.1 * push]


class InertialWell(_Well):
    """Position and velocity, with a push too weak to cross the barrier without swinging."""

    limits = (1.6, 1.2)
    bins = (160, 120)
    noise = 0.015
    goal = (0.8, math.inf)
    TIME_STEP = 0.3
    DAMPING = 0.05
    FORCE = 0.18

    def drift(self, state: Any, push: Any) -> list[Any]:
        x, velocity = state
        acceleration = x - x**3 - self.DAMPING * velocity + self.FORCE * push
        velocity = velocity + self.TIME_STEP * acceleration
        return [x + self.TIME_STEP * velocity, velocity]
