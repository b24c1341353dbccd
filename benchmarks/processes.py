"""More processes like the built-in ones. No setting was chosen on those in HELD_OUT."""

from typing import ClassVar

import numpy as np

from kgp_rl.envs.scheduled import PERIOD, Column, Crane, Process, Room


def joined(*columns):
    return np.stack(np.broadcast_arrays(*columns), -1)


class Neutraliser(Process):
    """Base into an acid stream, behind a dead time of 2 steps. The pH's slope varies sixfold."""

    SENSOR_NOISE, ACTIONS, START = (0.02,), ([0], [20], [10]), (0, 10, 10)
    MOVE_PENALTY, TUNING = 0.01, ([4.0], [160])

    def schedule(self):
        return [self.levels(4.5, 9.5), self.levels(-0.4, 0.4, 40, 70)]

    def advance(self, state, action, inputs):
        excess, sent, arriving = np.moveaxis(state, -1, 0)
        return joined(excess + 0.12 * (arriving - 10 + inputs[0] - excess), action[..., 0], sent)

    def sense(self, state):
        return 7 + np.arcsinh(state[..., :1] / 0.8)


class Drum(Process):
    """A boiler's level integrates its feed, but first shrinks. The steam drawn is measured."""

    SENSOR_NOISE, ACTIONS, START = (0.02,), ([0], [10], [5]), (0, 0, 5)
    MOVE_PENALTY, TUNING, DISTURBANCES, RATES = 0.02, ([2.1], [1e9]), 1, (1.0,)
    LIMITS: ClassVar = {0: (-3.0, 3.0)}

    def schedule(self):
        return [self.levels(-1.5, 1.5), self.levels(4.5, 5.5), self.levels(-0.1, 0.1, 40, 70)]

    def advance(self, state, action, inputs):
        mass, bubbles, flow = np.moveaxis(state, -1, 0)
        net = flow + inputs[1] - inputs[0]
        return joined(mass + 0.08 * net, 0.7 * bubbles - 0.09 * net, (flow + action[..., 0]) / 2)

    def sense(self, state):
        return state[..., :1] + state[..., 1:2]


class Exchanger(Process):
    """Steam heats a measured flow through a wall, which must stay under 82 and is also read."""

    SENSOR_NOISE, ACTIONS, START = (0.1, 0.2), ([0], [100], [45]), (50, 68, 50, 50)
    MOVE_PENALTY, TUNING, DISTURBANCES = 0.005, ([4.18], [161]), 1
    LIMITS: ClassVar = {1: (0.0, 82.0)}

    def schedule(self):
        return [self.levels(42, 54), self.levels(0.85, 1.15), self.levels(-1, 1, 40, 70)]

    def advance(self, state, action, inputs):
        water, wall, pipe, _ = np.moveaxis(state, -1, 0)
        passed = 0.15 * (wall - water)
        heated = wall + action[..., 0] * (0.03 + 0.0007 * action[..., 0]) - passed
        return joined(
            water + passed - 0.09 * inputs[0] * (water - 20 - inputs[1]), heated, water, pipe
        )

    def sense(self, state):
        return state[..., [3, 1]]


class Tanks(Process):
    """Johansson's four tanks in steps of 10 s, with only the lower two levels read."""

    SENSOR_NOISE, ACTIONS, START = (0.03, 0.03), ([0, 0], [8, 8], [3, 3]), (12.3, 12.8, 1.6, 1.4)
    MOVE_PENALTY, TUNING, SETPOINTS, RATES = 0.3, ([1.17, 0.99], [4.2, 5.1]), 2, (1.0, 1.0)

    def schedule(self):
        return [self.levels(10, 15), self.levels(10, 15), self.levels(-0.3, 0.3, 40, 70)]

    def advance(self, state, action, inputs):
        pumped = action[..., [0, 1, 1, 0]] * [2.331, 2.01, 1.34, 0.999] + [inputs[0], 0, 0, 0]
        for _ in range(2):
            drained = np.sqrt(np.maximum(1962 * state, 0)) * [0.071, 0.057, 0.071, 0.057]
            state = state + 5 * (pumped + drained @ (np.eye(4, k=-2) - np.eye(4))) / [
                28,
                32,
                28,
                32,
            ]
        return state

    def sense(self, state):
        return state[..., :2]


class Winder(Process):
    """A motor turns a roll through a soft shaft. Its speed and the limited twist are read."""

    SENSOR_NOISE, ACTIONS, START = (0.01, 0.003), ([-2], [2], [0]), (0, 0, 0)
    MOVE_PENALTY, TUNING = 0.1, ([0.195], [2e4])
    LIMITS: ClassVar = {1: (-0.25, 0.25)}

    def schedule(self):
        return [self.levels(-2, 2), self.levels(-0.05, 0.05, 40, 70)]

    def advance(self, state, action, inputs):
        roll, twist, motor = np.moveaxis(state, -1, 0)
        for _ in range(4):
            shaft = 3 * twist + 0.05 * (motor - roll)
            motor = motor + 0.025 * (action[..., 0] - shaft - 0.03 * motor) / 0.1
            roll = roll + 0.025 * (shaft - 0.04 * roll - inputs[0]) / 0.25
            twist = twist + 0.025 * (motor - roll)
        return joined(roll, twist, motor)

    def sense(self, state):
        return state[..., :2]


class Dryer(Process):
    """Hot air dries a belt, which is read 6 steps later. The wetness of the feed is measured."""

    SENSOR_NOISE, ACTIONS, START = (0.05,), ([60], [160], [110]), (110, *[7.4] * 7)
    MOVE_PENALTY, TUNING, DISTURBANCES, RATES = 0.002, ([-8.29], [65]), 1, (10.0,)

    def schedule(self):
        wave = np.sin(np.arange(PERIOD) / 11 + self.np_random.uniform(0, 6))
        return [self.levels(5.5, 9.5, 35, 60), 20 + wave, self.levels(-2, 2, 40, 70)]

    def advance(self, state, action, inputs):
        air = state[..., 0] + 0.3 * (action[..., 0] + inputs[1] - state[..., 0])
        moisture = state[..., 1] + 0.25 * (inputs[0] * np.exp((50 - air) / 60) - state[..., 1])
        return np.concatenate([joined(air, moisture), state[..., 1:-1]], -1)

    def sense(self, state):
        return state[..., -1:]


TUNED_ON = Room, Column, Crane, Neutraliser, Drum, Exchanger
HELD_OUT = Tanks, Winder, Dryer
