"""Processes with moving set-points, hidden states, noisy sensors, loads and limits.

An observation is the sensors, a set-point for each of the first few, and the measured disturbances.
`info["forecast"]` has the coming rows of all but the sensors.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.arrays import Array
from kgp_rl.core.tracking import Tracking
from kgp_rl.envs.classical import Law, Loops
from kgp_rl.envs.unrendered import Unrendered

FORECAST, PERIOD = 30, 1000
"""The rows of a forecast, and the steps after which a schedule repeats."""


class Process(Unrendered, ABC):
    """`advance` and `sense` take batches of states, so that an oracle can plan through them."""

    action_space: Box
    SENSOR_NOISE: ClassVar[tuple[float, ...]]
    ACTIONS: ClassVar[tuple[Any, Any, Any]]
    """The least, the greatest, and where the actuators stand at first."""
    START: ClassVar[tuple[float, ...]]
    MOVE_PENALTY: ClassVar[float]
    TUNING: ClassVar[tuple[Any, Any]]
    """Each PI loop's gain and reset time, as found by a search on the true plant."""
    SETPOINTS, DISTURBANCES = 1, 0
    LIMITS: ClassVar[dict[int, tuple[float, float]]] = {}
    RATES: ClassVar[tuple[float, ...] | None] = None

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(render_mode)
        self.sensors = len(self.SENSOR_NOISE)
        size = self.sensors + self.SETPOINTS + self.DISTURBANCES
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        low, high, self.rest = np.array(self.ACTIONS, float)
        self.action_space = Box(low, high, dtype=np.float64)

    @abstractmethod
    def schedule(self) -> list[Array]:
        """A column of PERIOD rows for each set-point, each disturbance and the hidden load."""

    @abstractmethod
    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        """The next state. `inputs` are the disturbances and then the load."""

    @abstractmethod
    def sense(self, state: Array) -> Array:
        """The readings, without their noise."""

    @property
    def declarations(self) -> dict[str, Any]:
        """The arguments of `make_agent` that pose this task."""
        exogenous = list(range(self.sensors, self.sensors + self.SETPOINTS + self.DISTURBANCES))
        return {
            "objective": Tracking(range(self.SETPOINTS), exogenous[: self.SETPOINTS]),
            "exogenous": exogenous,
            "limits": dict(self.LIMITS),
            "rates": self.RATES,
            "move_penalty": self.MOVE_PENALTY,
        }

    def controller(self, tuning: Any = None) -> Law:
        """A new PI for each action, on the sensor of the same number."""
        gains, resets = np.array(self.TUNING if tuning is None else tuning, float)
        return Loops(self.action_space, self.sensors, gains, resets, self.rest, self.RATES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.signals = np.column_stack(self.schedule())
        self.state, self.applied, self.steps = np.array(self.START, float), self.rest, 0
        return self._observation()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        """The reward is of the true readings, and `info["excess"]` is how far they pass a limit."""
        before = self.applied
        now = self.signals[self.steps % PERIOD]
        most = np.array(self.RATES or np.inf)
        wanted = np.clip(action, self.action_space.low, self.action_space.high)
        self.applied = wanted.clip(before - most, before + most)
        self.state = self.advance(self.state, self.applied, now[self.SETPOINTS :])
        self.steps += 1
        true = self.sense(self.state)
        (observation, info) = self._observation()
        cost = np.square(true[: self.SETPOINTS] - now[: self.SETPOINTS]).sum()
        cost += self.MOVE_PENALTY * np.square(self.applied - before).sum()
        beyond = [max(low - true[j], true[j] - high) for j, (low, high) in self.LIMITS.items()]
        return observation, -float(cost), False, False, info | {"excess": max([0.0, *beyond])}

    def levels(self, low: float, high: float, shortest: int = 25, longest: int = 50) -> Array:
        """Random levels, each held for a random number of steps."""
        count = PERIOD // shortest + 1
        holds = self.np_random.integers(shortest, longest, count)
        return self.np_random.uniform(low, high, count).repeat(holds)[:PERIOD]

    def _observation(self) -> tuple[Array, dict]:
        known = self.signals[(self.steps + np.arange(FORECAST + 1)) % PERIOD, :-1]
        readings = self.np_random.normal(self.sense(self.state), self.SENSOR_NOISE)
        return np.r_[readings, known[0]], {"forecast": known[1:]}


class Room(Process):
    """A radiator heats the air, which a hidden wall lags, in quarter hours. Visitors add heat."""

    SENSOR_NOISE, ACTIONS, START = (0.05,), ([0], [8], [3]), (19, 16, 3)
    MOVE_PENALTY, TUNING, DISTURBANCES = 0.02, ([1.6], [49]), 1
    CARRIED = np.array([[0.82, 0.15, 0.3], [0.04, 0.95, 0], [0, 0, 0.65]])

    def schedule(self) -> list[Array]:
        mean, phase = self.np_random.uniform(0, [8, 6])
        outside = mean + 5 * np.sin(phase + np.arange(PERIOD) / 15)
        return [self.levels(17, 22), outside, self.levels(0, 0.6, 40, 70)]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        return (
            state @ self.CARRIED.T + action * [0, 0, 0.35] + inputs @ [[0.03, 0.01, 0], [0.3, 0, 0]]
        )

    def sense(self, state: Array) -> Array:
        return state[..., :1]


class Column(Process):
    """Wood and Berry's distillation column (1973), in minutes: reflux, steam and a measured feed.

    The state is the six transfer functions' outputs, and then the three inputs of 8 past steps.
    """

    SENSOR_NOISE, ACTIONS, START = (0.02, 0.02), ([-0.6] * 2, [0.6] * 2, [0, 0]), (0,) * 30
    MOVE_PENALTY, TUNING, SETPOINTS, DISTURBANCES = 2.0, ([0.43, -0.12], [220, 19]), 2, 1
    GAINS = np.array([12.8, -18.9, 3.8, 6.6, -19.4, 4.9])
    LAGS = np.array([16.7, 21, 14.9, 10.9, 14.4, 13.2])
    DEAD_TIMES = np.array([1, 3, 8, 7, 3, 3])

    def schedule(self) -> list[Array]:
        setpoints = [self.levels(-1, 1), self.levels(-1, 1)]
        return [*setpoints, self.levels(-0.3, 0.3), self.levels(-0.02, 0.02, 40, 70)]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        (feed, load) = inputs
        outputs = state[..., :6]
        past = np.concatenate([action @ np.eye(2, 3) + [0, load, feed], state[..., 6:]], -1)
        settled = self.GAINS * past[..., 3 * self.DEAD_TIMES + np.arange(6) % 3]
        return np.concatenate(
            [settled + np.exp(-1 / self.LAGS) * (outputs - settled), past[..., :-3]], -1
        )

    def sense(self, state: Array) -> Array:
        return state[..., :6] @ np.eye(2).repeat(3, 0)


class Crane(Process):
    """A trolley's speed is set every 0.2 s. Its place and the limited sway are read."""

    SENSOR_NOISE, ACTIONS, START = (0.003, 0.001), ([-1], [1], [0]), (0, 0, 0, 0)
    MOVE_PENALTY, TUNING, RATES = 0.5, ([0.077], [1e9]), (0.25,)
    LIMITS: ClassVar = {1: (-0.06, 0.06)}

    def schedule(self) -> list[Array]:
        return [self.levels(-1.5, 1.5, 35, 60), np.zeros(PERIOD)]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        """The state is the place and the sway, and then their rates."""
        where = state[..., :2]
        rates = state[..., 2:]
        for _ in range(4):
            pull = (action[..., 0] - rates[..., 0]) / 0.3
            sway = where[..., 1]
            swing = -(9.8 * np.sin(sway) + pull * np.cos(sway)) / 3 - 0.05 * rates[..., 1]
            rates = rates + 0.05 * np.stack([pull, swing], -1)
            where = where + 0.05 * rates
        return np.concatenate([where, rates], -1)

    def sense(self, state: Array) -> Array:
        return state[..., :2]
