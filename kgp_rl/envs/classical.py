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
"""A control law, from the observation and the step's number to the action."""


@dataclass
class PI:
    """A proportional-integral controller for each action, which starts anew at step 0:

        output = integral + gain x error(observation), within the rates and the limits
        integral += (output - integral) / reset_steps

    The integral follows the clipped output, so it cannot wind up.
    """

    limits: Box
    error: Callable[[Array], Any]
    bias: Callable[[Array], Any] | Array
    """The output before step 0, or a function that gives it from the first observation."""
    gain: float | Array
    reset_steps: float | Array
    """The integral time, in steps."""
    rates: tuple[float, ...] | None = None
    """The largest change of each output in one step."""

    def __call__(self, state: Array, step: int) -> Array:
        if step == 0:
            self._output = self.bias(state) if callable(self.bias) else self.bias
            self._integral = self._output
        wanted = self._integral + self.gain * self.error(state)
        if self.rates:
            rates = np.array(self.rates)
            wanted = wanted.clip(self._output - rates, self._output + rates)
        self._output = np.clip(wanted, self.limits.low, self.limits.high)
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
    """The linear-quadratic regulator for the dynamics `advance`, at `state` and `action`.

    With x' = A x + B u about that point, and diagonal costs Q and R, the gain is
    (R + B^T P B)^-1 B^T P A, where P solves the discrete Riccati equation.
    """
    size = len(state)
    point = np.concatenate([state, action]).astype(float)
    slopes = approx_fprime(point, lambda z: advance(z[:size], z[size:]), 1e-6)
    a = slopes[:, :size]
    b = slopes[:, size:]
    r = np.diag(action_costs)
    cost_to_go = solve_discrete_are(a, b, np.diag(state_costs), r)
    gain = np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
    return lambda x, _: np.clip(point[size:] + gain @ (point[:size] - x), limits.low, limits.high)
