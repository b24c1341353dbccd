"""Closed-loop rollouts of the model from one situation, and their values."""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.costs.base import observed
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.terminal.base import LAST_DECISIONS
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.rollout import Rollout, roll_out

SHORTFALL_PENALTY = 1e3
"""The weight on the square of how far a limit's margin falls short of its backoff, in spreads of
the rewards. The Newton steps descend this penalty, and a steeper one would slow them."""

BREACH_PENALTY = 1e4
"""The weight on the shortfall itself, beyond half of the backoff. A square alone lets a plan buy a
large reward by passing a limit a little. This is an exact penalty, which rules that trade out."""

NEAR_LIMIT = 0.5
"""A limit whose margin exceeds its backoff by so many spreads has no effect on the search."""

SETTLED = 0.5
"""A plan has settled if its last rewards are within this share of their spread of the best."""

BONUS_DECISIONS = (0, 1, 3, 7, 15)
"""The posterior std is costly, so it is taken at these and stands for the decisions in between."""


class Values(NamedTuple):
    true: Array
    """(decisions + 1, plans, trials): the returns-to-go."""
    shaped: Array
    """The same with `Cost.shaped` rewards."""
    penalties: Array
    """(plans, trials): for the limits, which the returns leave out: a termination must not
    look better because it would save a later penalty."""


class Rollouts:
    """Arrays have the decision first, then the plan, then any trial of that plan."""

    def __init__(self, problem: Problem, now: Situation, expected: Array) -> None:
        """The limits are tightened along the `expected` path (depth + 1, d)."""
        self.problem = problem
        self.now = now
        self.depth = min(problem.depth, now.left)
        self.terminal = problem.terminal.at(now.left)
        self.discounts = np.power(problem.discount, np.arange(self.depth + 1), dtype=float)
        """What a reward at each decision is worth now."""
        self.offsets = np.tile(problem.plant.in_states(now.disturbance), (problem.depth + 1, 1))
        """What the disturbance estimate and the forecast add to each change of state."""
        first = len(problem.plant.window.encoding.plain)
        forecast = np.diff(now.exogenous, axis=0)
        self.offsets[:-1, first : first + forecast.shape[1]] = forecast
        if problem.limits:
            _, normals = problem.limits.with_slopes(expected)
            self.backoffs = problem.limits.backoffs(normals, np.maximum(now.std, now.surprise))

    def roll_out(self, wanted: Array, gains: Array, metrics: Array) -> Rollout:
        """Under the laws `wanted` + `gains` x state, made allowed by `Problem.allowed`."""
        problem = self.problem
        last = self.now.last

        def law(t: int, states: Array) -> Array:
            nonlocal last
            last = problem.allowed(wanted[t] + states @ gains[t].mT, last, metrics[t])
            return last

        starts = np.broadcast_to(self.now.state, (*wanted.shape[1:3], len(self.now.state)))
        bounds = problem.scales.bounds
        return roll_out(problem.plant, starts, law, self.depth, offsets=self.offsets, bounds=bounds)

    def values(self, rollout: Rollout) -> Values:
        problem = self.problem
        path, controls = rollout
        shape = controls.shape[:-1]
        steps = steps_of(path, controls)
        rewards = problem.cost.rewards(last_raw_step(problem, steps)).reshape(shape)
        # The second axis has the true and the shaped rewards, which are summed side by side.
        earned = problem.repeat * np.stack([rewards, problem.cost.shaped(rewards)], 1)
        if problem.stops is not None:
            passed, prices = problem.overshoot(path[1:])
            earned -= (passed**2 @ prices)[:, None]
        earned *= self.terminal.weights[:, None, None, None]
        penalties = self._limit_penalties(path[1:])

        values = np.zeros((len(path), *earned.shape[1:]))
        values[-1] = self.terminal.values(path[-1], self.have_settled(problem.repeat * rewards))
        if problem.terminations:
            chance, paid = termination(problem, steps)
            going_on = (1 - chance.reshape(shape)) ** problem.repeat
            final = (1 - going_on) * paid.reshape(shape) * self.discounts[:-1, None, None]
            earned = going_on[:, None] * earned + final[:, None]
            for t in reversed(range(self.depth)):
                values[t] = earned[t] + going_on[t] * values[t + 1]
            # Limits count as far as the episode lasts, and so also at the step that terminates it.
            penalties[1:] *= going_on[:-1].cumprod(0)
        else:
            values[:-1] = earned[::-1].cumsum(0)[::-1] + values[-1]
        return Values(true=values[:, 0], shaped=values[:, 1], penalties=penalties.sum(0))

    def have_settled(self, rewards: Array) -> Mask:
        """Whether plans with these rewards (decisions, ...) end where the reward is best."""
        problem = self.problem
        if problem.plateau:
            return np.zeros(rewards.shape[1:], bool)
        enough = problem.repeat * problem.scales.best_reward - SETTLED * problem.unit
        return rewards[-LAST_DECISIONS:].min(0) >= enough

    def bonus(self, rollout: Rollout) -> Array | float:
        """For exploring: `Problem.bonus` times the posterior std, summed along each rollout."""
        problem = self.problem
        if not problem.bonus:
            return 0.0
        times = np.unique(np.minimum(BONUS_DECISIONS, self.depth - 1))
        seen = problem.encoding.observation(rollout.states[times])
        inputs = np.concatenate([seen, rollout.controls[times]], -1)
        flat = inputs.reshape(-1, inputs.shape[-1])
        std = problem.plant.relative_std(flat, [problem.scales.least_known])
        capped = np.minimum(std, 1).reshape(inputs.shape[:-1])
        return problem.bonus * capped.T.dot(np.diff(times, prepend=-1)).T

    def _limit_penalties(self, states: Array) -> Array:
        """For each of the `states` (decisions, plans, trials, d) that follow a decision."""
        limits = self.problem.limits
        if not limits:
            return np.zeros(states.shape[:-1])
        margins = limits(states.reshape(-1, states.shape[-1])).reshape(*states.shape[:-1], -1)
        backoffs = self.backoffs[: self.depth, None, None]
        shortfalls = np.maximum(backoffs - margins, 0)
        breaches = np.maximum(backoffs / 2 - margins, 0)
        penalties = SHORTFALL_PENALTY * shortfalls**2 / 2 + BREACH_PENALTY * breaches
        return self.problem.unit * penalties.sum(-1)


def steps_of(path: Array, controls: Array) -> Array:
    """The rows (state, control, next state) of all the decisions, with the other axes flattened."""
    steps = np.concatenate([path[:-1], controls, path[1:]], -1)
    return steps.reshape(-1, steps.shape[-1])


def last_raw_step(problem: Problem, steps: Array) -> Array:
    """The last of the environment's steps within each decision, which stands for all of them.

    Its first state is interpolated. The map is linear, and acts along the second axis.
    """
    if problem.repeat == 1:
        return steps
    d = problem.encoding.size
    before = steps[:, -d:] + (steps[:, :d] - steps[:, -d:]) / problem.repeat
    return np.concatenate([before, steps[:, d:]], 1)


def termination(problem: Problem, steps: Array) -> tuple[Array, Array]:
    """The chance that the environment terminates at each next state, and what that pays."""
    assert problem.terminations
    chance, paid = problem.terminations(observed(problem.encoding, steps).after)
    return chance, paid + problem.cost.forgone(steps)
