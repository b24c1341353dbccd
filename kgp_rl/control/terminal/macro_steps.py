"""The model's transitions for value iteration. A leap holds one action for a few decisions."""

import itertools
from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem
from kgp_rl.control.solvers.rollouts import last_raw_step, termination
from kgp_rl.core.arrays import Array
from kgp_rl.model.normaliser import ActionNormaliser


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
    if normaliser.size <= 2:
        return np.array(list(itertools.product([0.0, -1.0, 1.0], repeat=normaliser.size)))
    return np.vstack([np.zeros(normaliser.size), np.eye(normaliser.size), -np.eye(normaliser.size)])


def macro_step(problem: Problem, starts: Array, decisions: int) -> MacroSteps:
    """Along the model's mean, from each of the states `starts`."""
    grid = coarse_controls(problem.normaliser).clip(*problem.control_range)
    states = starts.repeat(len(grid), 0)
    controls = np.tile(grid, (len(starts), 1))
    earned = np.zeros(len(states))
    alive = np.ones(len(states))
    for _ in range(decisions):
        after = np.clip(states + problem.change(states, controls), *problem.scales.bounds)
        steps = np.hstack([states, controls, after])
        states = after
        rewards = problem.cost.rewards(last_raw_step(problem, steps))
        rewards = problem.repeat * problem.cost.broadened(rewards)
        if problem.stops is not None:
            passed, prices = problem.overshoot(after)
            rewards -= np.minimum(passed**2 @ prices, problem.unit)
        chance, paid = termination(problem, steps) if problem.terminations else (0.0, 0.0)
        going_on = (1 - chance) ** problem.repeat
        earned += alive * (going_on * rewards + (1 - going_on) * paid)
        alive *= going_on * problem.discount
    shape = len(starts), len(grid)
    return MacroSteps(earned.reshape(shape), alive.reshape(shape), states.reshape(*shape, -1))
