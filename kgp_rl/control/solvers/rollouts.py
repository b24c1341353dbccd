"""Closed-loop rollouts of the model from one situation, and their values."""

import numpy as np

from kgp_rl.control.costs.base import observed
from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.solvers import constants
from kgp_rl.core.arrays import Array, Mask


class Rollouts:
    """Arrays have the decision first, then the plan, then any trial of that plan."""

    def __init__(self, problem: Problem, now: Situation, expected: Array) -> None:
        """The limits are tightened along the `expected` path (depth + 1, d)."""
        self.problem = problem
        self.now = now
        self.size = len(now.state)
        self.depth = min(problem.depth, now.left)
        self.weights = problem.terminal.weights(now.left)
        self.offsets = np.tile(problem.plant.in_states(now.disturbance), (problem.depth + 1, 1))
        """What the load and the forecast add to each change of state."""
        first = len(problem.plant.window.encoding.plain)
        forecast = np.diff(now.exogenous, axis=0)
        self.offsets[:-1, first : first + forecast.shape[1]] = forecast
        if limits := problem.limits:
            self.backoffs = limits.backoffs(
                limits.with_slopes(expected)[1], np.maximum(now.std, now.surprise)
            )

    def roll_out(self, wanted: Array, gains: Array, metrics: Array) -> tuple[Array, Array]:
        """The states and the codes under the laws `wanted` + `gains` x state."""
        problem = self.problem
        (low, high) = self.problem.scales.bounds
        last = self.now.last
        path = np.empty((len(wanted) + 1, *wanted.shape[1:3], self.size))
        controls = np.empty_like(wanted)
        path[0] = self.now.state
        for t, states in enumerate(path[:-1]):
            last = controls[t] = problem.allowed(wanted[t] + states @ gains[t].mT, last, metrics[t])
            after = states + (problem.change(states, controls[t]) + self.offsets[t])
            np.minimum(np.maximum(after, low), high, out=path[t + 1])
        return path, controls

    def values(self, path: Array, controls: Array, powers: Array) -> tuple[Array, Array]:
        """The return-to-go along each plan, for the reward and for the cost's shaped reward."""
        problem = self.problem
        steps = np.concatenate([path[:-1], controls, path[1:]], -1)
        flat = steps.reshape(-1, steps.shape[-1])
        shape = steps.shape[:-1]
        rewards = problem.cost.rewards(last_raw_step(problem, flat)).reshape(shape)
        both = problem.repeat * np.stack(
            [rewards, problem.cost.shaped(rewards, powers[:, None])], 1
        )
        if problem.limits:
            margins = problem.limits(flat[:, -self.size :]).reshape(*shape, -1)
            short = np.maximum(self.backoffs[: len(controls), None, None] - margins, 0)
            both -= constants.SEARCH_PENALTY * problem.unit * np.square(short).sum(-1)[:, None] / 2
        if problem.stops is not None:
            passed, prices = problem.overshoot(path[1:])
            both -= (passed**2 @ prices)[:, None]
        both *= self.weights[:, None, None, None]
        values = np.zeros((len(path), *both.shape[1:]))
        values[-1] = problem.terminal.value(path[-1], self.now.left)
        if problem.terminal.has_function(self.now.left):
            # V is too coarse to choose among plans that have settled, so they all get the best.
            settled = self.have_settled(problem.repeat * rewards)
            values[-1, :, settled] = np.fmax.reduce(values[-1], None)
        if not problem.terminations:
            values[:-1] = both[::-1].cumsum(0)[::-1] + values[-1]
            return values[:, 0], values[:, 1]
        chance, paid = (part.reshape(shape)[:, None] for part in termination(problem, flat))
        going_on = (1 - chance) ** problem.repeat
        present = self.present(len(controls))[..., None, None]
        earned = going_on * both + (1 - going_on) * paid * present
        for t in reversed(range(len(controls))):
            values[t] = earned[t] + going_on[t] * values[t + 1]
        return values[:, 0], values[:, 1]

    def have_settled(self, rewards: Array) -> Mask:
        """Whether plans with these rewards (decisions, ...) end where the reward is best."""
        problem = self.problem
        if problem.plateau and problem.terminal.has_function(self.now.left):
            return np.zeros(rewards.shape[1:], bool)
        enough = problem.repeat * problem.scales.best_reward - constants.SETTLED * problem.unit
        return rewards[-constants.TAIL_DECISIONS :].min(0) >= enough

    def uncertainty(self, path: Array, controls: Array) -> Array:
        """The posterior std summed along each rollout, from a few of its decisions."""
        problem = self.problem
        times = np.unique(np.minimum([0, 1, 3, 7, 15], len(controls) - 1))
        inputs = np.concatenate([problem.encoding.observation(path[times]), controls[times]], -1)
        flat = inputs.reshape(-1, inputs.shape[-1])
        std = problem.plant.relative_std(flat, [problem.scales.least_known])
        capped = np.minimum(std, 1).reshape(inputs.shape[:-1])
        return capped.T.dot(np.diff(times, prepend=-1)).T

    def present(self, decisions: int) -> Array:
        """(decisions, 1): what a reward at each is worth now."""
        return np.power(self.problem.discount, np.arange(decisions)[:, None], dtype=float)


def last_raw_step(problem: Problem, steps: Array) -> Array:
    """It stands for all the steps of a hold. The map is linear, along the second axis."""
    if problem.repeat == 1:
        return steps
    d = problem.encoding.size
    before = steps[:, -d:] + (steps[:, :d] - steps[:, -d:]) / problem.repeat
    return np.concatenate([before, steps[:, d:]], 1)


def termination(problem: Problem, steps: Array) -> tuple[Array, Array]:
    """The chance that a raw step to each next state ends the episode, and what that pays."""
    assert problem.terminations
    chance, paid = problem.terminations(observed(problem.encoding, steps)[2])
    return chance, paid + problem.cost.forgone(steps)
