"""What an environment tells an oracle about itself. Agents never see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from kgp_rl.core.arrays import Array


@dataclass
class Model:
    """Dynamics on a finite set of `states` (S, d), which may be bins of a continuous space.

    `step(observations, stage)` maps (n, d) to the expected rewards (n, A) and to the
    probabilities (n A, S) of the next states. Mass that is missing from a row has terminated.
    """

    states: Array
    step: Callable[[Array, int], tuple[Array, Any]]
    starts: Array
    start_weights: Array
    stationary: bool = True


def table_model(env: Any) -> Model | None:
    """The model in the `P` table of Gymnasium's toy-text tasks, if `env` has a true one."""
    spaces = env.observation_space, env.action_space
    if not all(isinstance(space, gymnasium.spaces.Discrete) for space in spaces):
        return None
    # Taxi's fickle passenger changes destination outside the table.
    if getattr(env, "fickle_passenger", False):
        return None
    try:
        return _read_table(env, spaces)
    except (AttributeError, LookupError, TypeError, ValueError):
        return None  # there is no P, or it means something else


def _read_table(env: Any, spaces: Any) -> Model:
    states, actions = (range(int(space.start), int(space.start + space.n)) for space in spaces)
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

    def step(observations: Array, stage: int) -> tuple[Array, Any]:
        index = observations[:, 0].astype(int) - states.start
        return rewards[index], table[action_rows(index, len(actions))]

    points = np.array(states, float)[:, None]
    weights = np.asarray(getattr(env, "initial_state_distrib", []), float)
    return Model(points, step, points[weights.nonzero()], weights[weights.nonzero()])


def action_rows(index: NDArray[np.intp], actions: int) -> NDArray[np.intp]:
    """The rows of an (S A, S) table that belong to the states `index`."""
    return (index[:, None] * actions + np.arange(actions)).ravel()
