"""The model's transitions for value iteration. A macro-step repeats one action for a while."""

import itertools
from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem
from kgp_rl.control.solvers.rollouts import last_raw_step, termination
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.rollout import roll_out


class MacroSteps(NamedTuple):
    """From n states with each of A actions. The arrays start with (n, A)."""

    rewards: Array
    alive: Array
    """The discount times the chance that the episode goes on."""
    states: Array


def coarse_controls(normaliser: ActionNormaliser) -> Array:
    """Every discrete action, or rest and the bounds: combined for two actions, singly for more."""
    if normaliser.table is not None:
        return normaliser.table
    size = normaliser.size
    if size <= 2:
        return np.array(list(itertools.product([0.0, -1.0, 1.0], repeat=size)))
    return np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])


def macro_step(problem: Problem, starts: Array, decisions: int) -> MacroSteps:
    """Along the model's mean, from each of the states `starts`.

    One that would break a limit is not taken: it stays where it is, and earns less than any other.
    """
    grid = coarse_controls(problem.normaliser).clip(*problem.control_range)
    controls = np.tile(grid, (len(starts), 1))
    path = roll_out(
        problem.plant,
        starts.repeat(len(grid), 0),
        lambda step, states: controls,
        decisions,
        bounds=problem.scales.bounds,
    ).states
    earned, alive = _returns(problem, path, controls)
    if problem.limits and (blocked := _break_limits(problem, path)).any():
        path[-1, blocked] = path[0, blocked]
        earned[blocked] = earned.min() - decisions * problem.unit
        alive[blocked] = problem.discount**decisions
    shape = len(starts), len(grid)
    return MacroSteps(earned.reshape(shape), alive.reshape(shape), path[-1].reshape(*shape, -1))


def _returns(problem: Problem, path: Array, controls: Array) -> tuple[Array, Array]:
    """The discounted rewards along `path`, and the discount times the chance of outlasting it."""
    earned = np.zeros(len(controls))
    alive = np.ones(len(controls))
    for before, after in itertools.pairwise(path):
        steps = np.hstack([before, controls, after])
        rewards = problem.repeat * problem.cost.rewards(last_raw_step(problem, steps))
        if problem.stops is not None:
            passed, prices = problem.overshoot(after)
            rewards -= np.minimum(passed**2 @ prices, problem.unit)
        chance, paid = termination(problem, steps) if problem.terminations else (0.0, 0.0)
        going_on = (1 - chance) ** problem.repeat
        earned += alive * (going_on * rewards + (1 - going_on) * paid)
        alive *= going_on * problem.discount
    return earned, alive


def _break_limits(problem: Problem, path: Array) -> Mask:
    """Whether each path breaks a limit, and by more than it did at its start."""
    assert problem.limits
    margins = problem.limits(path.reshape(-1, path.shape[2])).reshape(*path.shape[:2], -1)
    return (margins[1:] < np.minimum(margins[0], 0)).any((0, 2))
