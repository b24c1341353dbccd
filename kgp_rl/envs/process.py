"""Process plants. docs/your-environment.md lists their units and horizons."""

from collections import deque
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.classical import PI, Law, lqr
from kgp_rl.envs.plant import Plant
from kgp_rl.utils.options import check

AMBIENT = 20.0


def _oven(temperature: float, power: float) -> float:
    return AMBIENT + 0.905 * (temperature - AMBIENT) + 0.076 * power


def _holding_power(temperatures: Any) -> Any:
    return (temperatures - AMBIENT) / 0.8


class Heater(Plant):
    """A first-order oven. The state is (temperature, set-point), and the latter jumps once."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(2, [0], [100], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform([30, 40], [50, 70])

    def advance(self, state: Array, action: Array) -> Array:
        set_point = self.np_random.uniform(40, 70) if self.steps == 29 else state[1]
        return np.array([_oven(state[0], action[0]), set_point])

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -abs(next_states[..., 0] - states[..., 1])

    def controller(self) -> Law:
        return PI(self.action_space, lambda x: x[1] - x[0], lambda x: _holding_power(x[0]), 5, 10)


class SlowHeater(Plant):
    """The oven, to be held at 50, behind a dead time of 4 steps and a noisy sensor."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(1, [0], [100], render_mode)

    def initial(self) -> Any:
        self._temperature = self.np_random.uniform(30, 50)
        self._on_the_way = deque([_holding_power(self._temperature)] * 4)
        return [self._temperature]

    def advance(self, state: Array, action: Array) -> Array:
        self._on_the_way.append(action[0])
        self._temperature = _oven(self._temperature, self._on_the_way.popleft())
        return self.np_random.normal(self._temperature, 0.2, 1)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -abs(next_states[..., 0] - 50)

    def controller(self) -> Law:
        return PI(self.action_space, lambda x: 50 - x, _holding_power, 1.5, 10)


class Zones(Plant):
    """Three rooms in a row, with a heater each."""

    TARGETS = (50, 45, 55)
    RETAINED = np.diag([0.85, 0.8, 0.85]) + 0.05 * (np.eye(3, k=1) + np.eye(3, k=-1))

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(3, [0, 0, 0], [100, 100, 100], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform(35, 55, 3)

    def advance(self, state: Array, action: Array) -> Array:
        return AMBIENT + self.RETAINED @ (state - AMBIENT) + 0.08 * action

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -sum(abs(next_states[..., i] - target) for i, target in enumerate(Zones.TARGETS))

    def controller(self) -> Law:
        return PI(self.action_space, lambda x: self.TARGETS - x, _holding_power, 8, 7)


class FourTanks(Plant):
    """Johansson's quadruple tank (2000), minimum phase. Tanks 3 and 4 drain into 1 and 2."""

    LEVELS = (12.263, 12.783, 1.634, 1.409)
    SECTIONS, HOLES = np.tile([28, 32], 2), np.tile([0.071, 0.057], 2)

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(4, [0, 0], [10, 10], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform(0.6, 1.3, 4) * self.LEVELS

    def advance(self, state: Array, action: Array) -> Array:
        pumped = action[[0, 1, 1, 0]] * [2.331, 2.01, 1.34, 0.999]
        for _ in range(5):  # seconds
            drained = self.HOLES * np.sqrt(2 * 981 * state)
            net = pumped - drained
            net[:2] += drained[2:]
            state = np.maximum(state + net / self.SECTIONS, 0)
        return state

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -sum(abs(next_states[..., i] - FourTanks.LEVELS[i]) for i in (0, 1))

    @staticmethod
    def limits(states: Any) -> Any:
        """The tanks overflow at 20 cm."""
        return 20 - states

    def controller(self) -> Law:
        costs = {"state_costs": [1, 1, 0, 0], "action_costs": [0.05, 0.05]}
        return lqr(self.advance, self.action_space, state=self.LEVELS, action=[3, 3], **costs)


class Reactor(Plant):
    """Henson and Seborg's stirred tank, to be held at 330 K, just under ignition."""

    TARGET, TRIP = 330, 340

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(2, [285], [315], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform([0.85, 318], [0.92, 326])

    def advance(self, state: Array, action: Array) -> Array:
        for _ in range(20):
            concentration, kelvin = state
            reacting = 7.2e10 * np.exp(-8750 / kelvin) * concentration
            heating = 350 - kelvin + 209.2 * reacting + 2.092 * (action[0] - kelvin)
            state = state + 0.005 * np.array([1 - concentration - reacting, heating])
        return state

    def tripped(self, state: Array) -> bool:
        return bool(state[1] > self.TRIP)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        kelvin = next_states[..., 1]
        return -abs(kelvin - Reactor.TARGET) - 500 * (kelvin > Reactor.TRIP)

    @staticmethod
    def limits(states: Any) -> Any:
        return Reactor.TRIP - states[..., 1:]

    def controller(self) -> Law:
        return PI(self.action_space, lambda x: self.TARGET - x[1], lambda _: 299.0, 1.5, 20)


class Linear(Plant):
    """A slightly unstable linear plant with process noise, drawn from the seed `plant`."""

    def __init__(
        self, states: int = 12, actions: int = 4, plant: int = 0, render_mode: None = None
    ) -> None:
        check("states", states, int, least=1), check("actions", actions, int, least=1)
        super().__init__(states, -np.ones(actions), np.ones(actions), render_mode)
        rng = np.random.default_rng(plant)
        square = rng.normal(0, (2 * states) ** -0.5, (states, states))
        self._own = 0.99 * np.eye(states) + 0.15 * (square - square.T)
        self._driven = rng.normal(0, 0.25, (states, actions))

    def initial(self) -> Any:
        return self.np_random.normal(size=len(self._own))

    def advance(self, state: Array, action: Array) -> Array:
        return self._noiseless(self.np_random.normal(state, 0.01), action)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -(next_states**2).sum(-1) - 0.1 * (actions**2).sum(-1)

    def controller(self) -> Law:
        state, action = (np.zeros(size) for size in self._driven.shape)
        costs = {"state_costs": state + 1, "action_costs": action + 0.1}
        return lqr(self._noiseless, self.action_space, state=state, action=action, **costs)

    def _noiseless(self, state: Array, action: Array) -> Array:
        return self._own @ state + self._driven @ action
