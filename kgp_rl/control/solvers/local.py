"""The linear dynamics and the quadratic costs along plans, as `riccati` takes them."""

import numpy as np

from kgp_rl.control.costs.base import observed
from kgp_rl.control.solvers.rollouts import (
    NEAR_LIMIT,
    SHORTFALL_PENALTY,
    Rollouts,
    last_raw_step,
    steps_of,
    termination,
)
from kgp_rl.core.arrays import Array
from kgp_rl.model.prior import IGNORED

LEAST_SURVIVAL = 0.3
"""The chance of going on counts as at least this, so that a doomed plan still has a slope."""

FADING_SLACK = 0.007
"""So many spreads inside a limit, a quarter of its penalty's curvature is left. With much more,
plans approach a limit slowly. With much less, they zigzag along it."""


class LocalModel:
    """Its matrices act on w = (change of state, 1, change of control).

    While it is built, each row of an array is one decision of one plan.
    """

    def __init__(
        self,
        rollouts: Rollouts,
        path: Array,
        controls: Array,
        *,
        weights: Array,
        later: Array,
        damping: Array,
    ) -> None:
        """The arrays are as in `Plans`, but the `path` need not follow from the `controls`.

        `weights` has one for each decision's reward.
        """
        self._rollouts = rollouts
        self._problem = problem = rollouts.problem
        depth, count, m = controls.shape
        self._count = count
        self._d = d = path.shape[-1]
        self._steps = steps_of(path, controls)
        self._seen = observed(problem.encoding, self._steps)
        self._weights = weights.repeat(count)
        self._discounts = rollouts.discounts.repeat(count)
        self._variables = np.r_[:d, d + 1 : d + 1 + m]
        """The entries of w other than the 1."""

        transitions = self._linearise()
        self._to_next = transitions[:, :d]
        """[A, gap, B]: from w to the change of the next state."""
        self._gradient = np.zeros((depth * count, d + 1 + m))
        self._hessian = np.zeros((depth * count, d + 1 + m, d + 1 + m))
        rewards = self._add_rewards()
        if problem.limits:
            self._add_limits()
        if problem.stops is not None:
            self._add_stops()
        if problem.terminations:
            self._add_terminations(rewards, later.ravel())
        self._add_damping(damping)

        costs = self._hessian
        costs[:, d] += self._gradient
        costs[:, :, d] += self._gradient
        self.costs = costs.reshape(depth, count, *costs.shape[1:])
        self.transitions = transitions.reshape(depth, count, *transitions.shape[1:])
        self.rewards = rewards.reshape(depth, count)

    def _linearise(self) -> Array:
        """From w to (change of the next state, 1). The gap is what the path misses the model by."""
        problem = self._problem
        d = self._d
        before, controls, _ = self._seen
        changes, slopes = problem.plant.step_with_slopes(np.hstack([before, controls]))
        changes += self._rollouts.offsets[: self._rollouts.depth + 1].repeat(self._count, 0)
        in_seen, in_control = np.split(slopes, [before.shape[1]], -1)
        transitions = np.zeros((len(before), d + 1, d + 1 + controls.shape[1]))
        transitions[:, :d, :d] = problem.encoding.slopes(before, in_seen)
        transitions[:, :d, d] = self._steps[:, :d] + changes - self._steps[:, -d:]
        transitions[:, :d, d + 1 :] = in_control
        transitions += np.eye(*transitions.shape[1:])
        return transitions

    def _add_rewards(self) -> Array:
        """Return each decision's reward."""
        problem = self._problem
        rows, _, size = self._to_next.shape
        to_variables = np.broadcast_to(np.eye(size)[self._variables], (rows, size - 1, size))
        to_step = np.concatenate([to_variables, self._to_next], 1)
        to_inputs = last_raw_step(problem, to_step)[:, problem.cost.inputs]
        reward = problem.cost.quadratic(last_raw_step(problem, self._steps))
        factors = problem.repeat * self._weights[:, None]
        self._gradient -= (reward.slopes[:, None] @ to_inputs)[:, 0] * factors
        self._hessian += to_inputs.mT @ reward.curvatures @ to_inputs * factors[..., None]
        return problem.repeat * reward.values

    def _add_limits(self) -> None:
        """The squared shortfalls, and some curvature from the limits that are only near.

        Without that, a step from just inside a limit would go far beyond it, and the line search
        would keep little of the whole step. It falls with the slack as a log barrier's does.
        """
        problem = self._problem
        assert problem.limits
        margins, normals = problem.limits.with_slopes(self._steps[:, -self._d :])
        backoffs = self._rollouts.backoffs[: self._rollouts.depth + 1].repeat(self._count, 0)
        shortfalls = np.maximum(backoffs - margins, 0)
        slacks = np.maximum(margins - backoffs, 0)
        nearness = np.where(slacks < NEAR_LIMIT, FADING_SLACK / (FADING_SLACK + slacks), 0.0)
        rows = nearness[..., None] * normals @ self._to_next[:, problem.plant.window.predicted]
        weight = SHORTFALL_PENALTY * problem.unit
        self._gradient -= weight * (shortfalls[:, None] @ rows)[:, 0]
        self._hessian += weight * rows.mT @ rows

    def _add_stops(self) -> None:
        passed, prices = self._problem.overshoot(self._steps[:, -self._d :])
        curvatures = 2 * self._weights[:, None] * prices * (passed != 0)
        self._add_in_next_state(curvatures * passed, curvatures)

    def _add_terminations(self, rewards: Array, later: Array) -> None:
        """The hazard, times what a termination would lose: the `rewards` and the `later` ones."""
        problem = self._problem
        assert problem.terminations
        after = self._seen.after
        chance, paid = termination(problem, self._steps)
        stakes = self._weights * rewards + later - paid * self._discounts
        stakes = (stakes * np.maximum(1 - chance, LEAST_SURVIVAL))[:, None]
        in_seen, curvatures = problem.terminations.expansion(after)
        slopes = problem.encoding.slopes(after, problem.repeat * in_seen)
        curvatures = problem.encoding.curvatures(
            after, problem.repeat * in_seen, problem.repeat * curvatures
        )
        self._add_in_next_state(stakes * slopes, np.abs(stakes) * curvatures.clip(0))

    def _add_in_next_state(self, slopes: Array, curvatures: Array) -> None:
        """A cost with this gradient and this diagonal Hessian in the next state."""
        self._gradient += (slopes[:, None] @ self._to_next)[:, 0]
        self._hessian += self._to_next.mT @ (curvatures[..., None] * self._to_next)

    def _add_damping(self, damping: Array) -> None:
        """Levenberg-Marquardt, in proportion to each plan's mean slope per spread of a variable."""
        problem = self._problem
        variables = self._variables
        depth = len(self._steps) // self._count
        scale = np.r_[problem.scales.spread, np.ones(problem.normaliser.size)]
        slopes = np.abs(self._gradient[:, variables] * np.where(scale < IGNORED, scale, 0))
        typical = slopes.reshape(depth, self._count, -1).mean((0, 2)) + 1e-3 * problem.unit
        added = np.tile(damping * typical, depth) * (self._discounts / self._discounts.mean())
        self._hessian[:, variables, variables] += added[:, None] / scale**2
        table = problem.normaliser.table
        if table is not None:
            # Damping around the mean control, from which all are equally far, favours none of them.
            from_mean = self._seen.controls - table.mean(0)
            self._gradient[:, self._d + 1 :] += added[:, None] * from_mean
