"""Sequential quadratic programming, with hard rates and nearly hard limits along the whole plan.

A quadratic cost takes one Gauss-Newton step a decision, from the last plan shifted by a step: the
real-time iteration, with multiple shooting. Other costs take a few, each with a line search.
"""

from dataclasses import dataclass

import numpy as np

from kgp_rl.control.costs.constants import TIP
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.safety.constants import SMALL_MOVE
from kgp_rl.control.solvers import constants
from kgp_rl.control.solvers.condensing import Condenser
from kgp_rl.control.solvers.quadratic import SoftBounds, minimise
from kgp_rl.core.arrays import Array


@dataclass
class Trajectory:
    """A plan from the next decision on, which is the warm start of that decision."""

    path: Array
    """(depth + 1, outputs)."""
    controls: Array


class Sqp:
    """Its variables are the changes of the *moves*: the codes at the plan's knots."""

    warm_start = Trajectory

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        depth = problem.depth
        size = problem.normaliser.size
        count = min(depth, constants.MOST_MOVES)
        window = problem.plant.window
        # A long plan has a move at each of its first steps, and then fewer, with ramps between.
        own = np.arange(count)
        self.knots = own + ((depth - count) * (own / max(count - 1, 1)) ** 3).astype(int)
        basis = np.transpose([np.interp(range(depth), self.knots, x) for x in np.eye(count)])
        self._basis = np.kron(basis, np.eye(size))
        self._condense = Condenser(problem.plant, basis)
        self._read = self._condense.steps[:, problem.cost.inputs]
        self._discounts = problem.discount ** np.arange(depth)
        self._bounds = problem.scales.bounds[:, window.predicted]
        self._range = np.tile(problem.control_range, count)
        self._actions = np.tile(range(size), count)
        gaps = np.diff(self.knots, prepend=-1).repeat(size)
        self._differences = np.eye(count * size) - np.eye(count * size, k=-size)
        self._rates = None if problem.rates is None else np.tile(problem.rates, count) * gaps
        same_action = np.tile(np.eye(size), (count, count)) / count
        self.smoothing_share = constants.SMOOTHING * (TIP if _has_tip(problem) else 1)
        self._smoothing = self.smoothing_share * same_action / gaps[:, None]
        """From the cost's curvature in each move to the weight on each change of action."""
        if problem.limits:
            waits = np.broadcast_to(problem.limits.dead_times, (window.encoding.size, size))
            self.felt_from = (basis > 0).argmax(0).repeat(size) + np.tile(waits, count)
            """Limits are not to be kept by moves within a dead time, which would be wild."""
            self._felt = np.arange(depth)[:, None, None] >= np.pad(self.felt_from, ((0, 0), (0, 1)))

    def solve(
        self, now: Situation, start: Trajectory | None, rng: np.random.Generator
    ) -> tuple[Array, Trajectory]:
        """The first code, and the next warm start."""
        problem = self._problem
        window = self._problem.plant.window
        here = now.state[window.predicted]
        depth = problem.depth
        size = problem.normaliser.size
        count = constants.SQP_ITERATIONS
        enough = constants.CONVERGED
        if start and problem.cost.exact:
            count = 1 + problem.rechecks
            enough = SMALL_MOVE
        if start is None:
            held = problem.control_range.mean(0) if now.last is None else now.last
            start = Trajectory(np.tile(here, (depth + 1, 1)), np.tile(held, (depth, 1)))
        path = start.path.copy()
        moves = start.controls[self.knots].ravel()
        if len(window.encoding.sines):  # the path moves by whole turns to start near the state
            path += here - path[0] - window.encoding.difference(here, path[0])
        path[0] = here
        for left in reversed(range(count)):
            before = moves
            (path, moves) = self._improve(now, path, moves)
            done = not left or np.abs(moves - before)[:size].max() < enough
            if done or not now.budget.allows_more():
                break
        controls = self._basis.dot(moves).reshape(depth, size)
        shifted = (np.concatenate([x[1:], x[-1:]]) for x in (path, controls))
        return controls[0], Trajectory(*shifted)

    def states(self, now: Situation, plan: Trajectory) -> Array:
        """Where a plan that has just been made leads. The history stays as it is now."""
        window = self._problem.plant.window
        states = now.state[None].repeat(len(plan.path) - 1, 0)
        states[:, window.predicted] = plan.path[:-1]
        states[:, len(window.encoding.plain) :][:, : window.disturbances] = now.exogenous[1:]
        return states

    def _improve(self, now: Situation, path: Array, moves: Array) -> tuple[Array, Array]:
        problem = self._problem
        condense = self._condense
        size = self._problem.normaliser.size
        low = self._range[0]
        high = self._range[1]
        if now.last is not None and self._rates is not None:  # lest no way lead into the range
            last = now.last[self._actions]
            low = np.minimum(low, last)
            high = np.maximum(high, last)
        if not problem.cost.exact:  # a line search must start from an allowed plan
            moves = self._within_rates(moves.clip(low, high), now.last)
        tape, slopes = condense(now, path, self._basis.dot(moves).reshape(-1, size))
        steps = tape[condense.steps]
        read = slopes[self._read]
        weights = self._discounts
        if (counted := now.left + problem.plant.window.history) < problem.depth:
            # With a dead time, only steps after the episode's end make its last actions well posed.
            weights = weights * (np.arange(problem.depth) < counted)
        _, rise, curvature = problem.cost.quadratic(steps)
        weighted = (weights[:, None, None] * read).reshape(-1, read.shape[2])[:, :-1]
        form = weighted.T.dot((curvature @ read).reshape(-1, read.shape[2]))

        # The change from each move to the next. The first is free if the last action is unknown.
        differences = self._differences
        changes = self._differences.dot(moves)
        smoothing = self._smoothing.dot(form.diagonal() + 1e-6 * problem.unit)
        if now.last is None:
            smoothing[:size] *= 1e-6
        changes[:size] -= moves[:size] if now.last is None else now.last
        pulls = differences.T * smoothing
        hessian = form[:, :-1] + pulls.dot(differences)
        gradient = form[:, -1] - rise.ravel().dot(weighted) + pulls.dot(changes)
        rows = differences[:0]
        low = low - moves
        high = high - moves
        soft = None
        if self._rates is not None:
            first = size if now.last is None else 0
            rows = differences[first:]
            rates = self._rates[first:]
            moved = changes[first:]
            low = np.concatenate([low, -rates - moved])
            high = np.concatenate([high, rates - moved])
        path_slopes = slopes[condense.path]
        if problem.limits:
            margins, normals = problem.limits.with_slopes(steps[:, -len(now.state) :])
            effects = (normals @ (path_slopes[1:] * self._felt)).reshape(margins.size, -1)
            std = np.maximum(problem.limits.std_along(tape[condense.inputs]), now.surprise)
            short = (problem.limits.backoffs(normals, std) - margins).ravel() - effects[:, -1]
            soft = SoftBounds(effects[:, :-1], short, constants.LIMIT_PENALTY * problem.unit)
        change = minimise(hessian, gradient, rows, low, high, soft)

        if not problem.cost.exact:
            trials = np.outer(constants.STEP_SIZES, change)
            tried = (tape + slopes[:, -1] + trials @ slopes[:, :-1].T)[:, condense.steps]
            rewards = problem.cost.rewards(tried.reshape(-1, steps.shape[1]))
            merits = rewards.reshape(len(trials), -1) @ weights
            merits -= np.square(trials @ differences.T + changes) @ smoothing / 2
            change = trials[(merits - soft.prices(trials) if soft else merits).argmax()]
        after = path + path_slopes[..., :-1].dot(change) + path_slopes[..., -1]
        after = np.minimum(np.maximum(after, self._bounds[0]), self._bounds[1])
        after[0] = path[0]
        return after, moves + change

    def _within_rates(self, moves: Array, last: Array | None) -> Array:
        if self._rates is not None:
            shape = -1, self._problem.normaliser.size
            last = moves.reshape(shape)[0] if last is None else last
            for move, most in zip(moves.reshape(shape), self._rates.reshape(shape), strict=True):
                last = np.minimum(np.maximum(move, last - most), last + most, out=move)
        return moves


def _has_tip(problem: Problem) -> bool:
    """Whether the cost curves far more at the best place to stay than where it curves least."""
    sharpness = np.einsum("tii->t", problem.cost.quadratic(problem.scales.samples)[2])
    return bool(sharpness[0] > constants.SHARP * sharpness.min())
