"""The cart-pole swing-up, with the constants and the reward of PILCO."""

import math
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.classical import Law, lqr
from kgp_rl.envs.plant import Plant, runge_kutta

CART, POLE, LENGTH, FRICTION, GRAVITY = 0.5, 0.5, 0.6, 0.1, 9.82


class SwingUp(Plant):
    """The state is (x, velocity, sin, cos, angular velocity), and the angle 0 hangs down."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(5, [-10], [10], render_mode)

    def initial(self) -> Any:
        return _observed(self.np_random.normal(0, 0.1, 4))

    def advance(self, state: Array, action: Array) -> Array:
        x, velocity, sin, cos, spin = state
        return _observed(_swing(np.array([x, velocity, math.atan2(sin, cos), spin]), action))

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        """A bell of width 0.25 m on the distance from the pole's tip to its upright place."""
        across = next_states[..., 0] + LENGTH * next_states[..., 2]
        below = LENGTH * (1 + next_states[..., 3])
        return math.e ** (-(across**2 + below**2) / (2 * 0.25**2))

    def controller(self) -> Law:
        """Pumps energy into the pole, and hands over to LQR near the top."""
        costs = {"state_costs": [10, 1, 10, 0.1], "action_costs": [0.1]}
        balance = lqr(_swing, self.action_space, state=[0, 0, np.pi, 0], action=[0], **costs)

        def law(state: Array, step: int) -> Array:
            x, velocity, sin, cos, spin = state
            if cos < -0.8:
                return balance(np.array([x, velocity, math.atan2(sin, cos) % math.tau, spin]), step)
            lacking = 1 + cos - LENGTH * spin**2 / (3 * GRAVITY)
            pump = -6 * np.clip(5 * lacking * spin * cos, -1, 1)
            return np.clip([pump - 7 * x - velocity], -10, 10)

        return law


def _observed(pose: Array) -> Array:
    x, velocity, angle, spin = pose
    return np.array([x, velocity, math.sin(angle), math.cos(angle), spin])


def _swing(pose: Array, action: Array) -> Array:
    """(x, velocity, angle, angular velocity) a tenth of a second later."""

    def rate(now: Array) -> Array:
        _, velocity, angle, spin = now
        sin = math.sin(angle)
        cos = math.cos(angle)
        push = action[0] - FRICTION * velocity + POLE * LENGTH / 2 * spin**2 * sin
        acceleration = (4 * push + 3 * POLE * GRAVITY * sin * cos) / (
            4 * (CART + POLE) - 3 * POLE * cos**2
        )
        turning = -1.5 * (acceleration * cos + GRAVITY * sin) / LENGTH
        return np.array([velocity, acceleration, spin, turning])

    return runge_kutta(rate, pose, 0.1, 4)
