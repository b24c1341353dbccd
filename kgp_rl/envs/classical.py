"""The controllers that an engineer would use. Each maps (observation, step) to an action."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from scipy.linalg import solve_discrete_are
from scipy.optimize import approx_fprime

from kgp_rl.core.arrays import Array

Law = Callable[[Array, int], Array]


@dataclass
class PI:
    """The integral follows the clipped output, so it cannot wind up. It starts at `bias(state)`."""

    limits: Box
    error: Callable[[Array], Any]
    bias: Callable[[Array], Any]
    gain: float
    reset_steps: float
    _integral: Any = None

    def __call__(self, state: Array, step: int) -> Array:
        held = self.bias(state) if step == 0 else self._integral
        output = np.clip(held + self.gain * self.error(state), self.limits.low, self.limits.high)
        self._integral = held + (output - held) / self.reset_steps
        return output


@dataclass
class Loops:
    """A PI like that for each action, whose set-points follow the `sensors` in the observation."""

    limits: Box
    sensors: int
    gains: Array
    reset_steps: Array
    rest: Array
    rates: Any = None

    def __call__(self, state: Array, step: int) -> Array:
        if step == 0:
            self._integral = self._output = self.rest
        count = len(self.gains)
        most = np.array(self.rates or np.inf)
        wanted = self._integral + self.gains * (state[self.sensors :][:count] - state[:count])
        reachable = wanted.clip(self._output - most, self._output + most)
        self._output = reachable.clip(self.limits.low, self.limits.high)
        self._integral = self._integral + (self._output - self._integral) / self.reset_steps
        return self._output


def lqr(
    advance: Callable[[Array, Array], Array],
    limits: Box,
    *,
    state: Any,
    action: Any,
    state_costs: Any,
    action_costs: Any,
) -> Law:
    """The regulator for the true dynamics `advance`, linearised at `state` and `action`."""
    size = len(state)
    point = np.concatenate([state, action]).astype(float)
    slopes = approx_fprime(point, lambda z: advance(z[:size], z[size:]), 1e-6)
    a = slopes[:, :size]
    b = slopes[:, size:]
    r = np.diag(action_costs)
    cost_to_go = solve_discrete_are(a, b, np.diag(state_costs), r)
    gain = np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
    return lambda x, _: np.clip(point[size:] + gain @ (point[:size] - x), limits.low, limits.high)
