"""What an environment tells an oracle about itself. Agents never see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy import sparse

from kgp_rl.core.arrays import Array


class Dynamics(NamedTuple):
    """One step from n observations, under each of A actions."""

    rewards: Array
    """The expected rewards, (n, A)."""
    moves: Any
    """The probabilities of the next states, (n A, S), dense or sparse. Mass that is missing from a
    row has terminated."""


@dataclass
class Model:
    """An MDP on a finite set of `states` (S, d), which may be bins of a continuous space."""

    states: Array
    step: Callable[[Array, int], Dynamics]
    """The dynamics from any observations (n, d), at a stage."""
    starts: Array
    """The possible first observations. It is empty if they are not known."""
    start_weights: Array
    stationary: bool = True
    """Whether every stage has the same dynamics."""


def table_model(env: Any) -> Model | None:
    """The model in the `P` table of Gymnasium's toy-text tasks, if `env` has a true one."""
    spaces = env.observation_space, env.action_space
    if not all(isinstance(space, gymnasium.spaces.Discrete) for space in spaces):
        return None
    # Taxi's fickle passenger changes destination outside the table.
    if getattr(env, "fickle_passenger", False):
        return None
    try:
        return _read_table(env)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None  # there is no P, or it means something else


def _read_table(env: Any) -> Model:
    states = _elements(env.observation_space)
    actions = _elements(env.action_space)
    outcomes = env.P
    rewards = np.zeros((len(states), len(actions)))
    moves = sparse.dok_array((rewards.size, len(states)))
    for i, state in enumerate(states):
        for j, action in enumerate(actions):
            for probability, successor, reward, terminated in outcomes[state][action]:
                rewards[i, j] += probability * reward
                if not terminated:
                    moves[i * len(actions) + j, successor - states.start] += probability
    table = moves.tocsr()

    def step(observations: Array, stage: int) -> Dynamics:
        index = observations[:, 0].astype(int) - states.start
        rows = index[:, None] * len(actions) + np.arange(len(actions))
        return Dynamics(rewards[index], table[rows.ravel()])

    points = np.array(states, float)[:, None]
    weights = np.asarray(getattr(env, "initial_state_distrib", []), float)
    return Model(points, step, points[weights.nonzero()], weights[weights.nonzero()])


def _elements(space: gymnasium.spaces.Discrete) -> range:
    return range(int(space.start), int(space.start + space.n))
