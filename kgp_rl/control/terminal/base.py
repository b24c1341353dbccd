"""The terminal value: what a plan is credited with for the decisions after its end.

There are two kinds behind one interface, `TerminalValue`. `Extrapolated` needs nothing but the
plan's own rewards, and `Learned` reads a value function. Under either, a plan that has *settled*,
which is to end where the reward is best, also pays the cost of an LQR that keeps it there.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.riccati import repeated_cost
from kgp_rl.utils.differences import central_differences

ValueFunction = Callable[[Array, int], Array]
"""From observations, and the environment's steps left, to what can still be earned."""

LAST_DECISIONS = 5
"""A plan's end is judged by so many rewards. By one, a plan might merely fly past the goal."""

TAIL = 10
"""The mean of those rewards also counts for so many decisions beyond the plan."""

SURVIVAL = 50
"""The most decisions beyond that whose rewards a termination is taken to lose."""

LQR_DOUBLINGS = 6
"""The LQR looks 2^6 decisions ahead, which keeps slow modes from drifting."""

LQR_DISCOUNT = 0.98
"""It bounds the cost of modes that the model wrongly takes to be unstable."""

VALUE_STEP = 0.2
"""Of the differences on a value function, in spreads of a state. Wide, as the function is rough."""


class TerminalValue(ABC):
    """For the plans of one decision. All values are discounted to that decision."""

    def __init__(self, model: Model, discount: float, left: int, tail: int) -> None:
        """The episode has `left` decisions, and the last rewards count for `tail` more."""
        self._model = model
        self._discount = discount
        self._left = left
        depth = min(model.depth, left)
        self.counted = min(depth + tail, left)
        """The decisions that a plan's own rewards stand for."""
        self.weights = np.power(discount, np.arange(depth), dtype=float)
        """Of those rewards."""
        last = self.weights[-LAST_DECISIONS:]
        last += self._annuity(depth, self.counted - depth) / len(last)
        surviving = self._annuity(self.counted, min(left - self.counted, SURVIVAL))
        self.survival = surviving * model.repeat * model.scales.usual_reward
        """A guess at what an episode earns after the decisions counted, if it lasts."""

    @abstractmethod
    def values(self, ends: Array, settled: Mask | None = None) -> Array:
        """(...): of plans that end in the states `ends` (..., d). Some may have `settled`."""

    @abstractmethod
    def cost(self, ends: Array) -> Array:
        """(n, d + 1, d + 1): minus `values`, as a quadratic form in (change of state, 1)."""

    def settled_cost(self, costs: Array, transitions: Array) -> Array:
        """The same form for settled plans, from the step after their end as `riccati` takes it."""
        decisions = self._left - self.counted - 1
        if decisions <= 1:
            return np.zeros_like(transitions[..., : transitions.shape[1]])
        doublings = min(int(np.log2(decisions)), LQR_DOUBLINGS)
        return repeated_cost(costs, transitions, doublings, min(LQR_DISCOUNT, self._discount))

    def _annuity(self, first: int, count: int) -> float:
        """The value of earning 1 at `count` decisions, from the decision `first` on."""
        discount = self._discount
        if discount == 1:
            return count
        return discount**first * (1 - discount**count) / (1 - discount)


class Extrapolated(TerminalValue):
    """The last rewards go on for a while. Where episodes can terminate, survival then pays."""

    def __init__(self, model: Model, discount: float, left: int) -> None:
        super().__init__(model, discount, left, TAIL)

    def values(self, ends: Array, settled: Mask | None = None) -> Array:
        return np.full(ends.shape[:-1], self.survival if self._model.terminations else 0.0)

    def cost(self, ends: Array) -> Array:
        n, d = ends.shape
        return np.zeros((n, d + 1, d + 1))


class Learned(TerminalValue):
    """A value function of the state in which a plan ends."""

    def __init__(self, model: Model, discount: float, left: int, function: ValueFunction) -> None:
        super().__init__(model, discount, left, tail=0)
        self._function = function

    def values(self, ends: Array, settled: Mask | None = None) -> Array:
        model = self._model
        seen = model.encoding.paired.observation(ends.reshape(-1, ends.shape[-1]))
        steps_left = (self._left - model.depth - 1) * model.repeat + 1
        values = self._function(seen, steps_left).reshape(ends.shape[:-1])
        values = self._discount**model.depth * values
        if settled is not None:  # the function is too coarse to choose among these
            values[settled] = np.fmax.reduce(values, None)
        return values

    def cost(self, ends: Array) -> Array:
        n, d = ends.shape
        spread = self._model.scales.spread
        steps = VALUE_STEP * np.where(spread < IGNORED, spread, 1)
        around = central_differences(self.values, ends, np.diag(steps))
        cost = np.zeros((n, d + 1, d + 1))
        cost[:, d, :d] = cost[:, :d, d] = -around.slopes / steps
        cost[:, range(d), range(d)] = np.abs(around.curvatures) / steps**2
        return cost


class Terminal:
    """Gives each decision of a problem its `TerminalValue`. `discount` is that of a decision."""

    def __init__(self, model: Model, discount: float, function: ValueFunction | None) -> None:
        self._model = model
        self._discount = discount
        self._function = function

    def at(self, left: int) -> TerminalValue:
        """With so many decisions `left` in the episode."""
        if self._function and left > self._model.depth:
            return Learned(self._model, self._discount, left, self._function)
        return Extrapolated(self._model, self._discount, left)
