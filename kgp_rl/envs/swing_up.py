"""The cart-pole swing-up, with the constants and the reward of PILCO."""

import math
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.classical import Law, lqr
from kgp_rl.envs.plant import Plant, runge_kutta

CART_MASS = 0.5  # kg
POLE_MASS = 0.5  # kg
LENGTH = 0.6  # m, of the pole
FRICTION = 0.1  # N per m/s, on the cart
GRAVITY = 9.82  # m/s^2
MAX_FORCE = 10  # N
SAMPLING_TIME = 0.1  # s
REWARD_WIDTH = 0.25  # m


class SwingUp(Plant):
    """Swing a pole up, and balance it, by a force on its cart.

    The state is the cart's position (m) and velocity (m/s), the sine and the cosine of the pole's
    angle, and its angular velocity (rad/s). At the angle 0 the pole hangs down.
    """

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(5, [-MAX_FORCE], [MAX_FORCE], render_mode)

    def initial(self) -> Any:
        return _observed(self.np_random.normal(0, 0.1, 4))

    def advance(self, state: Array, action: Array) -> Array:
        x, velocity, sin, cos, spin = state
        return _observed(_swing(np.array([x, velocity, math.atan2(sin, cos), spin]), action))

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        """A Gaussian of the distance from the pole's tip to where it is when upright at x = 0."""
        across = next_states[..., 0] + LENGTH * next_states[..., 2]
        below = LENGTH * (1 + next_states[..., 3])
        return math.e ** (-(across**2 + below**2) / (2 * REWARD_WIDTH**2))

    def controller(self) -> Law:
        """Pumps energy into the pole, and hands over to LQR near the top."""
        balance = lqr(
            _swing,
            self.action_space,
            state=[0, 0, np.pi, 0],
            action=[0],
            state_costs=[10, 1, 10, 0.1],
            action_costs=[0.1],
        )

        def law(state: Array, step: int) -> Array:
            x, velocity, sin, cos, spin = state
            if cos < -0.8:  # within 37 degrees of the top
                return balance(np.array([x, velocity, math.atan2(sin, cos) % math.tau, spin]), step)
            # The energy that the pole lacks to reach the top, in units of m g LENGTH / 2.
            lacking = 1 + cos - LENGTH * spin**2 / (3 * GRAVITY)
            pump = -6 * np.clip(5 * lacking * spin * cos, -1, 1)
            force = pump - 7 * x - velocity  # the last two terms keep the cart near x = 0
            return np.clip([force], -MAX_FORCE, MAX_FORCE)

        return law


def _observed(pose: Array) -> Array:
    x, velocity, angle, spin = pose
    return np.array([x, velocity, math.sin(angle), math.cos(angle), spin])


def _swing(pose: Array, action: Array) -> Array:
    """The pose (position, velocity, angle, angular velocity) one step later."""

    def rate(now: Array) -> Array:
        _, velocity, angle, spin = now
        sin = math.sin(angle)
        cos = math.cos(angle)
        force = action[0] - FRICTION * velocity + POLE_MASS * LENGTH / 2 * spin**2 * sin
        acceleration = (4 * force + 3 * POLE_MASS * GRAVITY * sin * cos) / (
            4 * (CART_MASS + POLE_MASS) - 3 * POLE_MASS * cos**2
        )
        angular_acceleration = -1.5 * (acceleration * cos + GRAVITY * sin) / LENGTH
        return np.array([velocity, acceleration, spin, angular_acceleration])

    return runge_kutta(rate, pose, SAMPLING_TIME, steps=4)
