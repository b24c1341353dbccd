"""What an environment tells an oracle about itself. Agents never see it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy import sparse

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError

CHECKED_STATES = 10
"""A mistake in a model's shapes or sums shows at nearly any state, so a few will do."""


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


def checked(model: Any, env: Any) -> Model:
    """The result of an environment's `oracle_model`, if its parts fit the spaces and each other."""
    fault = "is not a kgp_rl.envs.Model"
    if isinstance(model, Model):
        fault = _fault(model, env)
    if fault:
        raise InputError(f"The result of oracle_model {fault}.")
    return model


def _fault(model: Model, env: Any) -> str:
    if not isinstance(env.action_space, gymnasium.spaces.Discrete):
        return "needs Discrete actions. Set env.reference_return in its place"
    if np.ndim(model.states) != 2 or np.shape(model.starts)[1:] != model.states.shape[1:]:
        return "must have states (S, d) and starts (k, d), as arrays"
    weights = np.asarray(model.start_weights)
    if weights.shape != (len(model.starts),) or (len(weights) and not np.isclose(weights.sum(), 1)):
        return "must have one weight for each start, and they must sum to 1"
    sample = model.states[:: max(len(model.states) // CHECKED_STATES, 1)]
    rewards, moves = model.step(sample, 0)
    shape = len(sample), int(env.action_space.n)
    if np.shape(rewards) != shape or np.shape(moves) != (shape[0] * shape[1], len(model.states)):
        return "must have a step that gives rewards (n, A) and moves (n A, S) for n observations"
    if not (np.isfinite(rewards).all() and moves.min() >= 0 and moves.sum(1).max() <= 1 + 1e-6):
        return "must give finite rewards, and probabilities that sum to at most 1 in each row"
    return ""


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
