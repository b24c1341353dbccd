"""Processes with moving set-points, hidden states, noisy sensors, disturbances and limits.

An observation is the sensors, a set-point for each of the first few, and the measured disturbances.
`info["forecast"]` has the coming rows of all but the sensors.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.arrays import Array
from kgp_rl.core.tracking import Tracking
from kgp_rl.envs.classical import PI, Law
from kgp_rl.envs.unrendered import Unrendered

FORECAST = 30
"""The number of steps in a forecast."""
PERIOD = 1000
"""The schedule of set-points and disturbances repeats after this many steps."""


class Process(Unrendered, ABC):
    """A process whose reward is -|reading - set-point|^2 - MOVE_PENALTY |change of action|^2.

    `advance` and `sense` take batches of states, so that an oracle can plan through them.
    """

    action_space: Box
    SENSOR_NOISE: ClassVar[tuple[float, ...]]
    """The standard deviation of each sensor's noise."""
    ACTIONS: ClassVar[tuple[Any, Any, Any]]
    """The lowest action, the highest, and where the actuators stand at first."""
    START: ClassVar[tuple[float, ...]]
    """The first state."""
    MOVE_PENALTY: ClassVar[float]
    TUNING: ClassVar[tuple[Any, Any]]
    """The PI loops' gains and their reset times in steps, found by a search on the true plant."""
    SETPOINTS = 1
    """The number of sensors, counted from the first, that have a set-point."""
    DISTURBANCES = 0
    """The number of measured disturbances. There is always one more, which is not measured."""
    LIMITS: ClassVar[dict[int, tuple[float, float]]] = {}
    """The lowest and the highest true reading that is allowed, by sensor."""
    RATES: ClassVar[tuple[float, ...] | None] = None
    """The largest change of each action in one step."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(render_mode)
        self.sensors = len(self.SENSOR_NOISE)
        size = self.sensors + self.SETPOINTS + self.DISTURBANCES
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        low, high, self.rest = np.array(self.ACTIONS, float)
        self.action_space = Box(low, high, dtype=np.float64)

    @abstractmethod
    def schedule(self) -> list[Array]:
        """PERIOD values of each set-point, each measured disturbance and the unmeasured one."""

    @abstractmethod
    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        """The next state. `inputs` are the measured disturbances and then the unmeasured one."""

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
        error = partial(_setpoint_errors, sensors=self.sensors, loops=len(gains))
        return PI(self.action_space, error, self.rest, gains, resets, self.RATES)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.signals = np.column_stack(self.schedule())
        self.state = np.array(self.START, float)
        self.applied = self.rest
        self.steps = 0
        return self._observation()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict]:
        """The reward is of the true readings, and `info["excess"]` is how far they pass a limit."""
        before = self.applied
        signals = self.signals[self.steps % PERIOD]
        rates = np.array(self.RATES or np.inf)
        wanted = np.clip(action, self.action_space.low, self.action_space.high)
        self.applied = wanted.clip(before - rates, before + rates)
        self.state = self.advance(self.state, self.applied, signals[self.SETPOINTS :])
        self.steps += 1

        true = self.sense(self.state)
        cost = np.square(true[: self.SETPOINTS] - signals[: self.SETPOINTS]).sum()
        cost += self.MOVE_PENALTY * np.square(self.applied - before).sum()
        beyond = [max(low - true[j], true[j] - high) for j, (low, high) in self.LIMITS.items()]
        observation, info = self._observation()
        return observation, -float(cost), False, False, info | {"excess": max([0.0, *beyond])}

    def levels(self, low: float, high: float, shortest: int = 25, longest: int = 50) -> Array:
        """Random levels, each held for a random number of steps."""
        count = PERIOD // shortest + 1
        durations = self.np_random.integers(shortest, longest, count)
        return self.np_random.uniform(low, high, count).repeat(durations)[:PERIOD]

    def _observation(self) -> tuple[Array, dict]:
        known = self.signals[(self.steps + np.arange(FORECAST + 1)) % PERIOD, :-1]
        readings = self.np_random.normal(self.sense(self.state), self.SENSOR_NOISE)
        return np.r_[readings, known[0]], {"forecast": known[1:]}


def _setpoint_errors(observation: Array, sensors: int, loops: int) -> Array:
    """The set-point less the reading, for each of the first `loops` sensors."""
    return observation[sensors : sensors + loops] - observation[:loops]


class Room(Process):
    """A radiator heats a room's air, which exchanges heat with a wall. A step is a quarter hour.

    The state is the temperatures of the air and of the wall (°C), and the radiator's heat flow
    (kW), which lags the action. Only the air is read. The outside temperature (°C) is measured, and
    the heat of visitors (kW) is not.
    """

    SENSOR_NOISE = (0.05,)
    ACTIONS = ([0], [8], [3])
    START = (19, 16, 3)
    MOVE_PENALTY = 0.02
    TUNING = ([1.6], [49])
    DISTURBANCES = 1
    # Each of these maps its quantity to the next state.
    FROM_STATE = np.array([[0.82, 0.15, 0.3], [0.04, 0.95, 0], [0, 0, 0.65]]).T
    FROM_ACTION = np.array([0, 0, 0.35])
    FROM_DISTURBANCES = np.array([[0.03, 0.01, 0], [0.3, 0, 0]])

    def schedule(self) -> list[Array]:
        mean, phase = self.np_random.uniform(0, [8, 6])
        outside = mean + 5 * np.sin(phase + np.arange(PERIOD) / 15)  # a period of about a day
        setpoint = self.levels(17, 22)
        visitors = self.levels(0, 0.6, shortest=40, longest=70)
        return [setpoint, outside, visitors]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        return state @ self.FROM_STATE + action * self.FROM_ACTION + inputs @ self.FROM_DISTURBANCES

    def sense(self, state: Array) -> Array:
        return state[..., :1]


class Column(Process):
    """Wood and Berry's distillation column (1973). A step is a minute.

    The readings are the compositions at the top and the bottom (% of methanol). The three inputs
    are the flows of reflux and steam, which are the actions, and of the measured feed (lb/min). All
    are deviations from the operating point. An unmeasured disturbance adds to the steam.

    Each reading is the sum of three first-order lags with dead time, one for each input. The state
    is the outputs of those six, and then the three inputs of each of the 8 latest steps.
    """

    SENSOR_NOISE = (0.02, 0.02)
    ACTIONS = ([-0.6, -0.6], [0.6, 0.6], [0, 0])
    START = (0,) * 30
    MOVE_PENALTY = 2.0
    TUNING = ([0.43, -0.12], [220, 19])
    SETPOINTS = 2
    DISTURBANCES = 1
    GAINS = np.array([12.8, -18.9, 3.8, 6.6, -19.4, 4.9])  # % per lb/min
    TIME_CONSTANTS = np.array([16.7, 21, 14.9, 10.9, 14.4, 13.2])  # min
    DEAD_TIMES = np.array([1, 3, 8, 7, 3, 3])  # min

    def schedule(self) -> list[Array]:
        top = self.levels(-1, 1)
        bottom = self.levels(-1, 1)
        feed = self.levels(-0.3, 0.3)
        extra_steam = self.levels(-0.02, 0.02, shortest=40, longest=70)
        return [top, bottom, feed, extra_steam]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        feed, extra_steam = inputs
        flows = action @ np.eye(2, 3) + [0, extra_steam, feed]
        history = np.concatenate([flows, state[..., 6:]], -1)  # the latest first
        delayed = history[..., 3 * self.DEAD_TIMES + np.arange(6) % 3]
        settled = self.GAINS * delayed
        outputs = settled + np.exp(-1 / self.TIME_CONSTANTS) * (state[..., :6] - settled)
        return np.concatenate([outputs, history[..., :-3]], -1)

    def sense(self, state: Array) -> Array:
        return state[..., :6] @ np.eye(2).repeat(3, 0)


class Crane(Process):
    """A trolley carries a swinging mass. The action is the speed that is asked of it (m/s).

    The state is the trolley's position (m) and the cable's sway (rad), which are both read, and
    then their velocities. The sway is limited.
    """

    SENSOR_NOISE = (0.003, 0.001)
    ACTIONS = ([-1], [1], [0])
    START = (0, 0, 0, 0)
    MOVE_PENALTY = 0.5
    TUNING = ([0.077], [1e9])
    RATES = (0.25,)
    LIMITS: ClassVar = {1: (-0.06, 0.06)}
    DRIVE_TIME_CONSTANT = 0.3  # s
    CABLE_LENGTH = 3  # m
    GRAVITY = 9.8  # m/s^2
    DAMPING = 0.05  # 1/s, of the sway
    EULER_STEP = 0.05  # s
    EULER_STEPS = 4  # so a step lasts 0.2 s

    def schedule(self) -> list[Array]:
        return [self.levels(-1.5, 1.5, shortest=35, longest=60), np.zeros(PERIOD)]

    def advance(self, state: Array, action: Array, inputs: Array) -> Array:
        positions = state[..., :2]
        velocities = state[..., 2:]
        for _ in range(self.EULER_STEPS):
            acceleration = (action[..., 0] - velocities[..., 0]) / self.DRIVE_TIME_CONSTANT
            sway = positions[..., 1]
            restoring = self.GRAVITY * np.sin(sway) + acceleration * np.cos(sway)
            angular = -restoring / self.CABLE_LENGTH - self.DAMPING * velocities[..., 1]
            velocities = velocities + self.EULER_STEP * np.stack([acceleration, angular], -1)
            positions = positions + self.EULER_STEP * velocities
        return np.concatenate([positions, velocities], -1)

    def sense(self, state: Array) -> Array:
        return state[..., :2]
