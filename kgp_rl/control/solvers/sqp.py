"""Sequential quadratic programming, with hard rates and nearly hard limits along the whole plan.

A quadratic cost takes one Gauss-Newton step a decision, from the last plan shifted by a step: the
real-time iteration, with multiple shooting. Other costs take a few, each with a line search.

It takes continuous actions that are not repeated. Only an unstable plant's plan has a cost beyond
its end. It has no exploration bonus, and knows of terminations only through the problem's limits.
`control/export/c/` has the same in C, for a declared cost. Change the two together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.safety.constants import SMALL_MOVE
from kgp_rl.control.solvers.condensing import Condenser, Linearised
from kgp_rl.control.solvers.constants import (
    CONVERGED,
    LIMIT_PENALTY,
    MOST_MOVES,
    SQP_ITERATIONS,
    STEP_SIZES,
)
from kgp_rl.control.solvers.penalties import SMOOTHING, Affine, Penalties, Squares
from kgp_rl.control.solvers.quadratic import HardBounds, SoftBounds, minimise
from kgp_rl.control.state import Course
from kgp_rl.core.arrays import Array, Indices, Mask


@dataclass
class Trajectory:
    """A plan from the next decision on, which is the warm start of that decision."""

    path: Array
    """(depth + 1, outputs)."""
    controls: Array
    """(depth, m)."""


class _Objective(NamedTuple):
    """A plan's cost as v' hessian v / 2 + gradient' v, where v is the change of its moves."""

    hessian: Array
    gradient: Array
    penalties: Squares
    """The part of it that is not the problem's cost."""


class Sqp:
    """Its variables are the *moves*: the controls at the plan's knots, as one flat vector.

    A move's *increment* is its difference from the move before, or from the last control applied.
    """

    local = True
    warm_start = Trajectory

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        depth = problem.depth
        m = problem.normaliser.size
        window = problem.plant.window
        count = depth if problem.instability else min(depth, MOST_MOVES)

        # A long plan has a knot at each of its first steps, and then fewer, with ramps between.
        order = np.arange(count)
        self.knots = order + ((depth - count) * (order / max(count - 1, 1)) ** 3).astype(int)
        basis = np.transpose([np.interp(range(depth), self.knots, x) for x in np.eye(count)])
        self._to_controls = np.kron(basis, np.eye(m))
        self._to_increments = np.eye(count * m) - np.eye(count * m, k=-m)
        self._action_of_move = np.tile(range(m), count)
        steps_of_move = np.diff(self.knots, prepend=-1).repeat(m)

        gain = problem.instability.gain if problem.instability else None
        self._condense = Condenser(problem.plant, basis, gain)
        self._cost_inputs = self._condense.steps[:, problem.cost.inputs]
        self._discounts = np.power(problem.discount, np.arange(depth))
        self._path_bounds = problem.scales.bounds[:, window.predicted]
        self._range = np.tile(problem.control_range, count)
        self._rates = None
        if problem.rates is not None:
            self._rates = np.tile(problem.rates, count) * steps_of_move
        self.penalties = Penalties(problem, self._condense, self.knots)

        if problem.limits:
            dead_times = problem.limits.dead_times
            self.felt_from = (basis > 0).argmax(0).repeat(m) + np.tile(dead_times, count)
            """(outputs, moves): the first step at which a move acts on an output. What the model
            predicts before then is noise, and keeping a limit by it would take huge moves."""
            self._felt = self._felt_after(self.felt_from)

    def solve(
        self, now: Situation, start: Trajectory | None, rng: np.random.Generator
    ) -> tuple[Array, Trajectory]:
        """The first control, and the next warm start."""
        problem = self._problem
        m = problem.normaliser.size
        iterations = SQP_ITERATIONS
        tolerance = CONVERGED
        if start and problem.cost.exact:
            iterations = 2 if problem.rechecks else 1
            tolerance = SMALL_MOVE

        path, moves = self._first_guess(now, start)
        for done in range(1, iterations + 1):
            before = moves
            path, moves = self._improve(now, path, moves)
            if done == iterations or np.abs(moves - before)[:m].max() < tolerance:
                break
            if not now.budget.allows_more():
                break
        controls = self._controls(moves)
        return controls[0], Trajectory(_shifted(path), _shifted(controls))

    def states(self, now: Situation, plan: Trajectory) -> Array:
        """Where a plan that has just been made leads. The history stays as it is now."""
        window = self._problem.plant.window
        states = now.state[None].repeat(len(plan.path) - 1, 0)
        states[:, window.predicted] = plan.path[:-1]
        first = len(window.encoding.plain)
        states[:, first : first + window.disturbances] = now.exogenous[1:]
        return states

    def course(self, now: Situation, plan: Trajectory) -> Course:
        return Course(plan.path[:-1], plan.controls[:-1], now.exogenous)

    def _first_guess(self, now: Situation, start: Trajectory | None) -> tuple[Array, Array]:
        """The path and the moves of the warm start, or else of staying here."""
        problem = self._problem
        window = problem.plant.window
        here = now.state[window.predicted]
        if start is None:
            control = problem.control_range.mean(0) if now.last is None else now.last
            path = np.tile(here, (problem.depth + 1, 1))
            return path, np.tile(control, len(self.knots))
        path = start.path.copy()
        if len(window.encoding.sines):  # the path moves by whole turns to start near the state
            path += here - path[0] - window.encoding.difference(here, path[0])
        path[0] = here
        return path, start.controls[self.knots].ravel()

    def _improve(self, now: Situation, path: Array, moves: Array) -> tuple[Array, Array]:
        """One iteration, to a new path and new moves."""
        exact = self._problem.cost.exact
        low, high = self._allowed_range(now)
        if not exact:  # a line search must start from an allowed plan
            moves = self._within_rates(moves.clip(low, high), now.last)

        linearised = self._condense(now, path, self._controls(moves))
        feedback = None
        to_increments = self._to_increments
        if self._problem.instability:
            slopes = linearised.slopes[self._condense.controls.ravel()]
            feedback = slopes[:, :-1]
            to_increments = to_increments.dot(feedback)
            moves = moves + slopes[:, -1]
        increments = Affine(self._increments(moves, now.last), to_increments)

        objective = self._objective(now, linearised, increments)
        hard = self._hard_bounds(now, low - moves, high - moves, increments, feedback)
        soft = self._limit_bounds(now, linearised)
        change = minimise(objective.hessian, objective.gradient, hard, soft)
        if not exact:
            change = self._search_line(now, linearised, change, objective, soft)
        moves = moves + (change if feedback is None else feedback.dot(change))
        return self._changed_path(path, linearised, change), moves

    def _objective(self, now: Situation, linearised: Linearised, increments: Affine) -> _Objective:
        """The cost's quadratic model, and the penalties that keep it well posed."""
        problem = self._problem
        reward = problem.cost.quadratic(linearised.tape[self._condense.steps])
        slopes = linearised.slopes.take(self._cost_inputs, 0)  # (depth, its inputs, moves + 1)
        columns = slopes.shape[2]
        weights = self._weights(now)
        weighted = (weights[:, None, None] * slopes).reshape(-1, columns)[:, :-1]
        form = weighted.T.dot((reward.curvatures @ slopes).reshape(-1, columns))

        penalties = self.penalties(
            linearised, increments, form.diagonal(), weights[-1], first_is_free=now.last is None
        )
        numbers, prices = penalties
        pulls = numbers.slopes.T * prices
        hessian = form[:, :-1] + pulls.dot(numbers.slopes)
        gradient = form[:, -1] - reward.slopes.ravel().dot(weighted) + pulls.dot(numbers.values)
        return _Objective(hessian, gradient, penalties)

    def _hard_bounds(
        self,
        now: Situation,
        low: Array,
        high: Array,
        increments: Affine,
        feedback: Array | None,
    ) -> HardBounds:
        """The change of the moves lies between `low` and `high`, and keeps the rates.

        That change is v itself or, around a stabilising gain, `feedback` times v.
        """
        rows = increments.slopes[:0] if feedback is None else feedback
        if self._rates is None:
            return HardBounds(rows, low, high)
        first = self._problem.normaliser.size if now.last is None else 0
        rates = self._rates[first:]
        return HardBounds(
            rows=np.concatenate([rows, increments.slopes[first:]]),
            low=np.concatenate([low, -rates - increments.values[first:]]),
            high=np.concatenate([high, rates - increments.values[first:]]),
        )

    def _limit_bounds(self, now: Situation, linearised: Linearised) -> SoftBounds | None:
        """Each limit's linearised margin is at least its backoff, at every step."""
        limits = self._problem.limits
        if not limits:
            return None
        tape, slopes, inputs = linearised
        condense = self._condense
        margins, normals = limits.with_slopes(tape.take(condense.steps[:, -len(now.state) :]))
        felt = self._felt
        if now.adaptation:
            felt = self._felt_after(self.felt_from + now.adaptation.delays[self._action_of_move])
        effects = (normals @ (slopes.take(condense.path[1:], 0) * felt)).reshape(margins.size, -1)
        std = np.maximum(limits.std_along(inputs), now.surprise)
        shortfalls = (limits.backoffs(normals, std) - margins).ravel() - effects[:, -1]
        return SoftBounds(effects[:, :-1], shortfalls, LIMIT_PENALTY * self._problem.unit)

    def _felt_after(self, felt_from: Indices) -> Mask:
        """(depth, outputs, moves + 1): which slopes of the path a limit may rely on."""
        with_gaps = np.column_stack([felt_from, np.zeros(len(felt_from))])
        return np.arange(self._problem.depth)[:, None, None] >= with_gaps

    def _search_line(
        self,
        now: Situation,
        linearised: Linearised,
        change: Array,
        objective: _Objective,
        soft: SoftBounds | None,
    ) -> Array:
        """The best multiple of `change`, by the cost itself on the linearised model."""
        tape, slopes, _ = linearised
        trials = np.outer(STEP_SIZES, change)
        steps = (tape + slopes[:, -1] + trials @ slopes[:, :-1].T)[:, self._condense.steps]
        cost = self._problem.cost
        rewards = cost.shaped(cost.rewards(steps.reshape(-1, steps.shape[2])))
        merits = rewards.reshape(len(trials), -1) @ self._weights(now)
        merits -= objective.penalties.at(trials)
        if soft:
            merits -= soft.penalties(trials)
        return trials[merits.argmax()]

    def _changed_path(self, path: Array, linearised: Linearised, change: Array) -> Array:
        slopes = linearised.slopes.take(self._condense.path, 0)
        after = path + slopes[..., :-1] @ change + slopes[..., -1]
        after = np.minimum(np.maximum(after, self._path_bounds[0]), self._path_bounds[1])
        after[0] = path[0]
        return after

    def _controls(self, moves: Array) -> Array:
        return self._to_controls.dot(moves).reshape(self._problem.depth, -1)

    def _increments(self, moves: Array, last: Array | None) -> Array:
        """The first is 0 if the `last` control is unknown."""
        m = self._problem.normaliser.size
        increments = self._to_increments.dot(moves)
        increments[:m] -= moves[:m] if last is None else last
        return increments

    def _weights(self, now: Situation) -> Array:
        """Of each step's reward.

        Behind a dead time, only steps after the episode's end make its last actions well posed. So
        as many of them count as the history is long, and the rest count a little.
        """
        depth = self._problem.depth
        counted = now.left + self._problem.plant.window.history
        if counted >= depth:
            return self._discounts
        weights = self._discounts.copy()
        weights[counted:] *= SMOOTHING
        return weights

    def _allowed_range(self, now: Situation) -> tuple[Array, Array]:
        """With rates it includes the last control, from which it might else be out of reach."""
        grown = now.control_range
        low, high = self._range if grown is None else grown[:, self._action_of_move]
        if now.last is None or self._rates is None:
            return low, high
        last = now.last[self._action_of_move]
        return np.minimum(low, last), np.maximum(high, last)

    def _within_rates(self, moves: Array, last: Array | None) -> Array:
        """Clip each of the `moves` in turn, in place."""
        if self._rates is None:
            return moves
        by_knot = moves.reshape(len(self.knots), -1)
        before = by_knot[0] if last is None else last
        for move, rate in zip(by_knot, self._rates.reshape(by_knot.shape), strict=True):
            np.minimum(np.maximum(move, before - rate), before + rate, out=move)
            before = move
        return moves


def _shifted(rows: Array) -> Array:
    """Without the first, and with the last repeated."""
    return np.concatenate([rows[1:], rows[-1:]])
