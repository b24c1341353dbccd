"""The model's transitions for value iteration. A leap holds one action for a few decisions."""

import itertools
from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem
from kgp_rl.control.solvers.rollouts import ending, last_raw_step
from kgp_rl.core.arrays import Array
from kgp_rl.model.codes import Codes


class Leaps(NamedTuple):
    """From n states with each of A actions. The arrays start with (n, A)."""

    rewards: Array
    alive: Array
    """The discount times the chance that the episode goes on."""
    states: Array


def coarse_codes(codes: Codes) -> Array:
    """Every discrete action, or rest and the bounds: combined for two actions, singly for more."""
    if codes.table is not None:
        return codes.table
    if codes.size <= 2:
        return np.array(list(itertools.product([0.0, -1.0, 1.0], repeat=codes.size)))
    return np.vstack([np.zeros(codes.size), np.eye(codes.size), -np.eye(codes.size)])


def leap(problem: Problem, starts: Array, decisions: int) -> Leaps:
    """Along the model's mean, from each of the states `starts`."""
    grid = coarse_codes(problem.codes).clip(*problem.code_range)
    states, codes = starts.repeat(len(grid), 0), np.tile(grid, (len(starts), 1))
    earned, alive = np.zeros(len(states)), np.ones(len(states))
    for _ in range(decisions):
        after = np.clip(states + problem.change(states, codes), *problem.scales.bounds)
        steps, states = np.hstack([states, codes, after]), after
        rewards = problem.cost.rewards(last_raw_step(problem, steps))
        rewards = problem.repeat * problem.cost.broadened(rewards)
        if problem.stops is not None:
            passed, prices = problem.overshoot(after)
            rewards -= np.minimum(passed**2 @ prices, problem.unit)
        chance, paid = ending(problem, steps) if problem.endings else (0.0, 0.0)
        going_on = (1 - chance) ** problem.repeat
        earned += alive * (going_on * rewards + (1 - going_on) * paid)
        alive *= going_on * problem.discount
    shape = len(starts), len(grid)
    return Leaps(earned.reshape(shape), alive.reshape(shape), states.reshape(*shape, -1))
