"""Plants from process control, each with a classical controller."""

from collections import deque
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.classical import PI, Law, lqr
from kgp_rl.envs.plant import Plant
from kgp_rl.utils.options import check

AMBIENT = 20.0  # °C
OVEN_RETENTION = 0.905  # the share of its rise above ambient that is left after a step
OVEN_HEATING = 0.076  # K in a step, per % of power
STEADY_GAIN = 0.8  # K of final rise per % of power: OVEN_HEATING / (1 - OVEN_RETENTION)


def _oven(temperature: float, power: float) -> float:
    """The temperature (°C) after one step at `power` (%)."""
    return AMBIENT + OVEN_RETENTION * (temperature - AMBIENT) + OVEN_HEATING * power


def _holding_power(temperatures: Any) -> Any:
    """The power (%) at which an oven stays at each of the `temperatures` (°C)."""
    return (temperatures - AMBIENT) / STEADY_GAIN


class Heater(Plant):
    """A first-order oven, whose set-point changes once.

    The state is the temperature and the set-point (°C), and the action is the power (%).
    """

    CHANGE_STEP = 29  # the new set-point is seen after this step

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(2, [0], [100], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform([30, 40], [50, 70])

    def advance(self, state: Array, action: Array) -> Array:
        set_point = self.np_random.uniform(40, 70) if self.steps == self.CHANGE_STEP else state[1]
        return np.array([_oven(state[0], action[0]), set_point])

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -abs(next_states[..., 0] - states[..., 1])

    def controller(self) -> Law:
        return PI(
            self.action_space,
            error=lambda x: x[1] - x[0],
            bias=lambda x: _holding_power(x[0]),
            gain=5,
            reset_steps=10,
        )


class SlowHeater(Plant):
    """The oven behind a dead time and a noisy sensor. Only the reading (°C) is observed."""

    TARGET = 50  # °C
    DEAD_TIME = 4  # steps
    SENSOR_NOISE = 0.2  # K, a standard deviation

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(1, [0], [100], render_mode)

    def initial(self) -> Any:
        self._temperature = self.np_random.uniform(30, 50)
        self._on_the_way = deque([_holding_power(self._temperature)] * self.DEAD_TIME)
        return [self._temperature]

    def advance(self, state: Array, action: Array) -> Array:
        self._on_the_way.append(action[0])
        self._temperature = _oven(self._temperature, self._on_the_way.popleft())
        return self.np_random.normal(self._temperature, self.SENSOR_NOISE, 1)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -abs(next_states[..., 0] - SlowHeater.TARGET)

    def controller(self) -> Law:
        return PI(
            self.action_space,
            error=lambda x: self.TARGET - x,
            bias=_holding_power,
            gain=1.5,
            reset_steps=10,
        )


class Zones(Plant):
    """Three rooms in a row, with a heater each. The state is in °C, and the action in %."""

    TARGETS = (50, 45, 55)  # °C
    HEATING = 0.08  # K in a step, per % of power
    RETAINED = np.diag([0.85, 0.8, 0.85]) + 0.05 * (np.eye(3, k=1) + np.eye(3, k=-1))
    """The share of each room's rise above ambient that is in each room a step later."""

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(3, [0, 0, 0], [100, 100, 100], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform(35, 55, 3)

    def advance(self, state: Array, action: Array) -> Array:
        return AMBIENT + self.RETAINED @ (state - AMBIENT) + self.HEATING * action

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -sum(abs(next_states[..., i] - target) for i, target in enumerate(Zones.TARGETS))

    def controller(self) -> Law:
        return PI(
            self.action_space,
            error=lambda x: self.TARGETS - x,
            bias=_holding_power,
            gain=8,
            reset_steps=7,
        )


class FourTanks(Plant):
    """Johansson's quadruple tank (2000), minimum phase. Tanks 3 and 4 drain into 1 and 2.

    The state is the four levels (cm), and the action is the two pumps' voltages (V).
    """

    LEVELS = (12.263, 12.783, 1.634, 1.409)  # cm, at rest with 3 V; the first two are the targets
    HEIGHT = 20  # cm
    TANK_AREAS = np.array([28, 32, 28, 32])  # cm^2
    OUTLET_AREAS = np.array([0.071, 0.057, 0.071, 0.057])  # cm^2
    PUMPS = np.array([0, 1, 1, 0])  # the pump that feeds each tank
    PUMP_GAINS = np.array([2.331, 2.01, 1.34, 0.999])  # cm^3/s into each tank, per V
    GRAVITY = 981  # cm/s^2
    SAMPLING_TIME = 5  # s

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(4, [0, 0], [10, 10], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform(0.6, 1.3, 4) * self.LEVELS

    def advance(self, state: Array, action: Array) -> Array:
        pumped = action[self.PUMPS] * self.PUMP_GAINS
        for _ in range(self.SAMPLING_TIME):  # Euler steps of 1 s
            drained = self.OUTLET_AREAS * np.sqrt(2 * self.GRAVITY * state)
            inflow = pumped - drained
            inflow[:2] += drained[2:]
            state = np.maximum(state + inflow / self.TANK_AREAS, 0)
        return state

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -sum(abs(next_states[..., i] - FourTanks.LEVELS[i]) for i in (0, 1))

    @staticmethod
    def limits(states: Any) -> Any:
        """The margin (cm) of each tank before it overflows."""
        return FourTanks.HEIGHT - states

    def controller(self) -> Law:
        return lqr(
            self.advance,
            self.action_space,
            state=self.LEVELS,
            action=[3, 3],
            state_costs=[1, 1, 0, 0],
            action_costs=[0.05, 0.05],
        )


class Reactor(Plant):
    """Henson and Seborg's stirred tank, with an exothermic reaction, held just under ignition.

    The state is the reactant's concentration (mol/L) and the temperature (K), and the action is
    the coolant's temperature (K). The feed replaces the tank's contents once a minute.
    """

    TARGET = 330  # K
    TRIP = 340  # K
    TRIP_COST = 500
    FEED_CONCENTRATION = 1  # mol/L
    FEED_TEMPERATURE = 350  # K
    RATE_CONSTANT = 7.2e10  # 1/min, the factor in Arrhenius' law
    ACTIVATION_TEMPERATURE = 8750  # K, the activation energy over the gas constant
    REACTION_HEAT = 209.2  # K per mol/L that reacts
    COOLING = 2.092  # 1/min
    EULER_STEP = 0.005  # min
    EULER_STEPS = 20  # so a step lasts 0.1 min

    def __init__(self, render_mode: None = None) -> None:
        super().__init__(2, [285], [315], render_mode)

    def initial(self) -> Any:
        return self.np_random.uniform([0.85, 318], [0.92, 326])

    def advance(self, state: Array, action: Array) -> Array:
        for _ in range(self.EULER_STEPS):
            concentration, kelvin = state
            arrhenius = self.RATE_CONSTANT * np.exp(-self.ACTIVATION_TEMPERATURE / kelvin)
            reacting = arrhenius * concentration  # mol/L per min
            enriching = self.FEED_CONCENTRATION - concentration - reacting
            heating = self.FEED_TEMPERATURE - kelvin + self.REACTION_HEAT * reacting
            heating += self.COOLING * (action[0] - kelvin)  # K per min
            state = state + self.EULER_STEP * np.array([enriching, heating])
        return state

    def tripped(self, state: Array) -> bool:
        return bool(state[1] > self.TRIP)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        kelvin = next_states[..., 1]
        return -abs(kelvin - Reactor.TARGET) - Reactor.TRIP_COST * (kelvin > Reactor.TRIP)

    @staticmethod
    def limits(states: Any) -> Any:
        """The margin (K) before the reactor trips."""
        return Reactor.TRIP - states[..., 1:]

    def controller(self) -> Law:
        return PI(
            self.action_space,
            error=lambda x: self.TARGET - x[1],
            bias=lambda _: 299.0,
            gain=1.5,
            reset_steps=20,
        )


class Linear(Plant):
    """x' = A (x + noise) + B u, with a slightly unstable A. The seed `plant` draws A and B."""

    PROCESS_NOISE = 0.01  # a standard deviation
    ACTION_COST = 0.1  # the weight of |u|^2, where that of |x|^2 is 1

    def __init__(
        self, states: int = 12, actions: int = 4, plant: int = 0, render_mode: None = None
    ) -> None:
        check("states", states, int, least=1)
        check("actions", actions, int, least=1)
        super().__init__(states, -np.ones(actions), np.ones(actions), render_mode)
        rng = np.random.default_rng(plant)
        square = rng.normal(0, (2 * states) ** -0.5, (states, states))
        self._a = 0.99 * np.eye(states) + 0.15 * (square - square.T)
        self._b = rng.normal(0, 0.25, (states, actions))

    def initial(self) -> Any:
        return self.np_random.normal(size=len(self._a))

    def advance(self, state: Array, action: Array) -> Array:
        return self._noiseless(self.np_random.normal(state, self.PROCESS_NOISE), action)

    @staticmethod
    def objective(states: Any, actions: Any, next_states: Any) -> Any:
        return -(next_states**2).sum(-1) - Linear.ACTION_COST * (actions**2).sum(-1)

    def controller(self) -> Law:
        states, actions = self._b.shape
        return lqr(
            self._noiseless,
            self.action_space,
            state=np.zeros(states),
            action=np.zeros(actions),
            state_costs=np.ones(states),
            action_costs=np.full(actions, self.ACTION_COST),
        )

    def _noiseless(self, state: Array, action: Array) -> Array:
        return self._a @ state + self._b @ action
