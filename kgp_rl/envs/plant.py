"""What the built-in plants share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.arrays import Array
from kgp_rl.envs.classical import Law
from kgp_rl.envs.unrendered import Unrendered


class Plant(Unrendered, ABC):
    """A plant with its reward as a function, and a classical controller to compare with."""

    action_space: Box

    def __init__(self, sensors: int, low: Any, high: Any, render_mode: None = None) -> None:
        super().__init__(render_mode)
        self.observation_space = Box(-np.inf, np.inf, (sensors,), np.float64)
        self.action_space = Box(np.array(low, float), np.array(high, float), dtype=np.float64)

    @abstractmethod
    def initial(self) -> Any:
        """A random first state."""

    @abstractmethod
    def advance(self, state: Array, action: Array) -> Array:
        """The next state."""

    @staticmethod
    @abstractmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        """The reward, for arrays or tensors whose last dimension is the state or the action."""

    @abstractmethod
    def controller(self) -> Law:
        """A new classical controller."""

    def tripped(self, state: Array) -> bool:
        """Whether a safety trip ends the episode in this state."""
        return False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.state = np.array(self.initial(), float)
        self.steps = 0
        return self.state.copy(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        applied = np.clip(action, self.action_space.low, self.action_space.high)
        before = self.state
        self.state = self.advance(before, applied)
        self.steps += 1
        reward = float(self.objective(before, applied, self.state))
        return self.state.copy(), reward, self.tripped(self.state), False, {}


def runge_kutta(rate: Callable[[Array], Array], state: Array, seconds: float, steps: int) -> Array:
    """Integrate d state / dt = rate(state) for `seconds`, by the classical fourth-order method."""
    dt = seconds / steps
    for _ in range(steps):
        first = rate(state)
        second = rate(state + dt / 2 * first)
        third = rate(state + dt / 2 * second)
        fourth = rate(state + dt * third)
        state = state + dt * (first + 2 * (second + third) + fourth) / 6
    return state
