"""What an SQP plan pays for besides its cost, so that its QP is well posed.

Each penalty is a square whose price is a share of the cost's curvature in that action, so it is in
the units of that action's own loop. `control/export/c/cost.c` has the same in C.
"""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.costs.constants import TIP
from kgp_rl.control.problem import Problem
from kgp_rl.control.safety.constants import REACTION
from kgp_rl.control.solvers.condensing import Condenser, Linearised
from kgp_rl.control.solvers.constants import MOST_MOVES
from kgp_rl.control.solvers.tail import Tail, tail_of
from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.couplings import loops

SMOOTHING = 0.003
"""The share for each change of an action, which keeps the problem well posed behind a dead time. An
unstable plant needs large moves, so if those have a price of their own it gets only TIP times this.
It is also the share for a spare actuator's distance from its mean."""

SHARP = 10.0
"""A cost that curves so many times more at its best than elsewhere has a tip, as |error| does. Its
curvature there would smooth far too much, so it gets only TIP times the SMOOTHING."""


class Affine(NamedTuple):
    """Numbers that are `values` + `slopes` @ v, for the QP's variables v."""

    values: Array
    slopes: Array


class Squares(NamedTuple):
    """The sum of `prices` x `numbers`^2 / 2."""

    numbers: Affine
    prices: Array

    def at(self, trials: Array) -> Array:
        """For each v of `trials`."""
        return np.square(trials @ self.numbers.slopes.T + self.numbers.values) @ self.prices / 2


class Penalties:
    """For a plan whose moves are the controls at these `knots`."""

    def __init__(self, problem: Problem, condenser: Condenser, knots: Indices) -> None:
        m = problem.normaliser.size
        count = len(knots)
        self._problem = problem
        is_priced = problem.cost.prices_moves and bool(problem.instability)
        self.smoothing_share = SMOOTHING * TIP if is_priced or _has_tip(problem) else SMOOTHING
        # Feedback cannot mend a brisk move before a long dead time is over, so moves are gentler.
        self.smoothing_share *= 1 + (problem.plant.window.longest_delay / REACTION) ** 2
        self._smoothing = self.smoothing_share / np.diff(knots, prepend=-1).repeat(m)
        self.tail = tail_of(problem, self.smoothing_share) if problem.instability else None
        self._last_step = condenser.steps[-1]

        # Actuators that can stand in for each other share a curvature, or the weakest would jump.
        peers = _spare_actuators(problem)
        is_spare = peers.sum(1) > 0
        self.pulls = np.zeros(m) if problem.cost.prices_actions else SMOOTHING * is_spare
        """Each action's share for its distance from the mean. Prices decide that themselves."""
        self.sharing = np.where(is_spare[:, None], peers / peers.sum(1).clip(1), np.eye(m))
        self._spare_moves = np.tile(self.pulls, count).nonzero()[0]
        self._spare_controls = condenser.controls[knots].ravel()[self._spare_moves]
        self._spare_means = np.tile(problem.plant.mean_control, count)[self._spare_moves]

        # Behind an integrator a move's curvature grows with the steps after it, so few count.
        is_late = np.arange(count) >= count - MOST_MOVES
        self._mean_by_action = np.kron(np.tile(is_late / is_late.sum(), (count, 1)), self.sharing)

    def __call__(
        self,
        linearised: Linearised,
        increments: Affine,
        curvatures: Array,
        last_weight: float,
        *,
        first_is_free: bool,
    ) -> Squares:
        """`curvatures` are the cost's in each move, and `last_weight` that of its last step."""
        problem = self._problem
        curvatures = self._mean_by_action.dot(curvatures + 1e-6 * problem.unit)
        smoothing = self._smoothing * curvatures
        if first_is_free:
            smoothing[: problem.normaliser.size] *= 1e-6
        squares = Squares(increments, smoothing)
        if self.tail:
            prices = np.full(len(self.tail.offsets), last_weight)
            squares = _joined(squares, self._beyond_plan(linearised, self.tail), prices)
        if len(self._spare_moves):
            prices = SMOOTHING * curvatures[self._spare_moves]
            squares = _joined(squares, self._offsets_from_mean(linearised), prices)
        return squares

    def _beyond_plan(self, linearised: Linearised, tail: Tail) -> Affine:
        """The numbers whose squares are the cost of the `tail`."""
        tape, slopes, _ = linearised
        size = len(tail.home)
        step = tape[self._last_step]
        end = step[-size:]
        home = tail.home + tail.follows.dot(step[:size])
        turns = end - home - self._problem.encoding.difference(end, home)
        step[:size] -= turns
        step[-size:] -= turns
        effects = tail.matrix.dot(slopes[self._last_step])
        return Affine(tail.matrix.dot(step) + tail.offsets + effects[:, -1], effects[:, :-1])

    def _offsets_from_mean(self, linearised: Linearised) -> Affine:
        """Those of the spare actuators' moves from their mean in the data.

        The cost leaves a direction of them open. Plans would drift along it to where the model has
        no data, and a slight pull is enough to keep them where it is known.
        """
        tape, slopes, _ = linearised
        controls = self._spare_controls
        values = tape[controls] + slopes[controls, -1] - self._spare_means
        return Affine(values, slopes[controls, :-1])


def _joined(squares: Squares, numbers: Affine, prices: Array) -> Squares:
    values = np.concatenate([squares.numbers.values, numbers.values])
    slopes = np.concatenate([squares.numbers.slopes, numbers.slopes])
    return Squares(Affine(values, slopes), np.concatenate([squares.prices, prices]))


def _has_tip(problem: Problem) -> bool:
    """Whether the cost curves far more at the best place to stay than where it curves least."""
    traces = np.einsum("tii->t", problem.cost.quadratic(problem.scales.samples).curvatures)
    return bool(traces[0] > SHARP * traces.min())


def _spare_actuators(problem: Problem) -> Mask:
    """(m, m): whether two actuators are in a loop that has more of them than outputs with a cost.

    A function that reads the actions already says how they are to share the work.
    """
    outputs = problem.plant.window.predicted
    movable = problem.normaliser.movable
    size = problem.encoding.size
    is_read = np.isin(np.arange(2 * size + len(movable)), problem.cost.inputs)
    is_declared = problem.cost.prices_moves or problem.cost.prices_actions
    if len(movable) == 1 or (is_read[size:-size].any() and not is_declared):
        return np.zeros((len(movable), len(movable)), bool)
    of_outputs, of_actions = np.split(loops(problem.plant), [len(outputs)])
    peers = (of_actions[:, None] == of_actions) & movable[:, None] & movable
    has_cost = (is_read[:size] | is_read[-size:])[outputs]
    costed = (of_actions[:, None] == of_outputs[has_cost]).sum(1)
    return peers & (peers.sum(1) > costed)[:, None]
