"""Four plants that were written before `gp_mpc` and `auto`, and played no part in tuning them."""

import gymnasium
import numpy as np

from kgp_rl.envs.classical import PI, lqr
from kgp_rl.envs.plant import Plant, runge_kutta


class BallAndBeam(Plant):
    """Centre a ball by the torque on its beam. The episode ends if it rolls off."""

    def __init__(self):
        super().__init__(4, [-4], [4])

    def initial(self):
        return self.np_random.uniform(-1, 1, 4) * [0.5, 0.1, 0.05, 0.05]

    def advance(self, state, action):
        def rate(now):
            x, v, angle, spin = now
            torque = action[0] - 0.2 * x * (2 * v * spin + 9.81 * np.cos(angle)) - 0.2 * spin
            rolling = 5 / 7 * (x * spin**2 - 9.81 * np.sin(angle))
            return np.array([v, rolling, spin, torque / (0.5 + 0.2 * x * x)])

        return runge_kutta(rate, state, 0.05, 2)

    def tripped(self, state):
        return bool(abs(state[0]) > 1 or abs(state[2]) > 0.6)

    @staticmethod
    def objective(s, a, n):
        off = (abs(n[..., 0]) > 1) | (abs(n[..., 2]) > 0.6)
        return -(n[..., 0] ** 2) - 0.1 * n[..., 2] ** 2 - 0.001 * a[..., 0] ** 2 - 50 * off

    def controller(self):
        costs = {"state_costs": [1, 0, 0.1, 0], "action_costs": [0.001]}
        return lqr(self.advance, self.action_space, state=[0] * 4, action=[0], **costs)


class FlexibleServo(Plant):
    """Turn a load through a soft shaft. The state is each end's angle and speed."""

    def __init__(self):
        super().__init__(4, [-2], [2])

    def initial(self):
        return self.np_random.uniform(-1.5, 1.5) * np.array([1, 0, 1, 0])

    def advance(self, state, action):
        def rate(now):
            motor, speed, load, load_speed = now
            shaft = 6 * (motor - load) + 0.02 * (speed - load_speed)
            friction = 0.05 * speed + 0.1 * np.tanh(5 * speed)
            return np.array(
                [speed, (action[0] - shaft - friction) / 0.05, load_speed, shaft / 0.15]
            )

        return runge_kutta(rate, state, 0.04, 4)

    @staticmethod
    def objective(s, a, n):
        return -abs(n[..., 2]) - 0.01 * a[..., 0] ** 2

    def controller(self):
        costs = {"state_costs": [0, 0, 1, 0.003], "action_costs": [0.003]}
        return lqr(self.advance, self.action_space, state=[0] * 4, action=[0], **costs)


class Mixer(Plant):
    """Hold a tank's level and temperature with a hot and a cold valve, under a varying draw."""

    def __init__(self):
        super().__init__(2, [0, 0], [1, 1])

    def initial(self):
        return self.np_random.uniform([0.6, 25], [1.4, 55])

    def advance(self, state, action):
        flows, draw = 0.12 * action**1.5, self.np_random.normal(0.08, 0.004)

        def rate(now):
            level, celsius = now
            mixing = flows @ (np.array([80, 12]) - celsius) / (level + 0.2)
            return np.array([flows.sum() - draw * max(level, 0) ** 0.5, mixing])

        return runge_kutta(rate, state, 1.0, 2)

    @staticmethod
    def objective(s, a, n):
        return -10 * abs(n[..., 0] - 1) - 0.2 * abs(n[..., 1] - 42)

    def controller(self):
        def error(x):
            return 4 * (1 - x[0]) + 0.08 * (42 - x[1]) * np.array([1, -1])

        return PI(self.action_space, error, lambda x: np.array([0.44, 0.52]), 1, 15)


class PlanarDrone(Plant):
    """Fly to the origin on two rotors. The state is (x, height, roll) and their rates."""

    def __init__(self):
        super().__init__(6, [0, 0], [5, 5])

    def initial(self):
        return self.np_random.uniform(-1, 1, 6) * [1, 1, 0.2, 0.2, 0.2, 0.2]

    def advance(self, state, action):
        def rate(now):
            thrust = action.sum() / 0.5 * np.array([-np.sin(now[2]), np.cos(now[2])])
            turning = 5 * (action[0] - action[1]) - now[5]
            return np.array([*now[3:], *(thrust - [0, 9.81] - 0.2 * now[3:5]), turning])

        return runge_kutta(rate, state, 0.05, 2)

    @staticmethod
    def objective(s, a, n):
        return -((n[..., 0] ** 2 + n[..., 1] ** 2) ** 0.5) - 0.1 * n[..., 2] ** 2

    def controller(self):
        costs = {"state_costs": [1, 1, 0.1, 0.02, 0.02, 0], "action_costs": [0.01, 0.01]}
        return lqr(self.advance, self.action_space, state=[0] * 6, action=[2.4525] * 2, **costs)


HORIZONS = {BallAndBeam: 100, FlexibleServo: 75, Mixer: 60, PlanarDrone: 80}
for plant, horizon in HORIZONS.items():
    gymnasium.register(f"{plant.__name__}-v0", plant, max_episode_steps=horizon)
