"""Dynamic programming on an environment's own model."""

import math
from collections.abc import Callable

import gymnasium
import numpy as np
from gymnasium import wrappers
from scipy import sparse

from kgp_rl.core.arrays import Array
from kgp_rl.envs.model import Dynamics, Model, checked, table_model

HARMLESS_WRAPPERS = (
    wrappers.TimeLimit,
    wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker,
    wrappers.RecordEpisodeStatistics,
)
"""These change neither the dynamics nor the rewards, so the model stays true under them."""


class Oracle:
    """V* and Q* over a horizon. `values[h]` is V* at step h on the model's states."""

    def __init__(self, model: Model, horizon: int, discount: float = 1.0) -> None:
        self.model = model
        self.horizon = horizon
        self.discount = discount
        self.values = np.zeros((horizon + 1, len(model.states)))
        self._stationary_dynamics = model.step(model.states, 0) if model.stationary else None
        for step in reversed(range(horizon)):
            self.values[step] = backup(self.dynamics(step), discount * self.values[step + 1]).max(1)

    def dynamics(self, step: int) -> Dynamics:
        """`Model.step` on all the model's states."""
        return self._stationary_dynamics or self.model.step(self.model.states, step)

    @property
    def optimal_value(self) -> float | None:
        """V* at step 0, averaged over the start states; None if the model does not give them."""
        if not len(self.model.starts):
            return None
        return float(self.model.start_weights @ self.q(self.model.starts, 0).max(1))

    def q(self, observations: Array, step: int) -> Array:
        """Q* (n, A) at any observations (n, d)."""
        return backup(self.model.step(observations, step), self.discount * self.values[step + 1])

    def gaps(self, observations: Array) -> Array:
        """V*(s) - Q*(s, a), (steps, A), along one episode and discounted to its start."""
        steps = np.arange(len(observations))
        if self.model.stationary:
            q = self._stationary_q(observations)
        else:
            q = np.concatenate([self.q(observations[[step]], step) for step in steps.tolist()])
        return (q.max(1, keepdims=True) - q) * self.discount ** steps[:, None]

    def evaluate(self, policy: Callable[[Array, int], Array]) -> float:
        """The exact value of `policy(observations, step)`, which gives probabilities (n, A)."""
        return self._start_value(lambda q, states, step: (q * policy(states, step)).sum(1))

    def is_trivial(self) -> bool:
        """Whether the worst policy earns as much as the best."""
        best = self.optimal_value
        return best is not None and math.isclose(self._start_value(lambda q, *_: q.min(1)), best)

    def _stationary_q(self, observations: Array) -> Array:
        """Q* at step h for row h of `observations`, from one call of the model."""
        rewards, moves = self.model.step(observations, 0)
        moves = sparse.coo_array(moves)
        next_steps = moves.row // rewards.shape[1] + 1
        terms = self.discount * moves.data * self.values[next_steps, moves.col]
        return rewards + np.bincount(moves.row, terms, rewards.size).reshape(rewards.shape)

    def _start_value(self, choose: Callable[[Array, Array, int], Array]) -> float:
        """The mean V at step 0, where `choose(q, states, step)` turns each Q (n, A) into V (n,)."""
        model = self.model
        value = np.zeros(len(model.states))
        for step in range(self.horizon - 1, 0, -1):
            value = choose(backup(self.dynamics(step), self.discount * value), model.states, step)
        q = backup(model.step(model.starts, 0), self.discount * value)
        return float(model.start_weights @ choose(q, model.starts, 0))


def backup(dynamics: Dynamics, next_values: Array) -> Array:
    """The Bellman backup r + P V, (n, A), of `next_values` (S,)."""
    rewards, moves = dynamics
    return rewards + (moves @ next_values).reshape(rewards.shape)


def time_limit(env: gymnasium.Env) -> int | None:
    """The shortest of the wrappers' limits. `env.spec` may be None, or know only the outermost."""
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def find_model(env: gymnasium.Env) -> Model | None:
    """The model of `env`, unless it has none or a wrapper may have changed the task."""
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in HARMLESS_WRAPPERS:
            return None
        env = env.env
    return checked(env.oracle_model(), env) if hasattr(env, "oracle_model") else table_model(env)


def find_oracle(env: gymnasium.Env, horizon: int, discount: float = 1.0) -> Oracle | None:
    """The oracle of `env`, if `find_model` finds its model."""
    model = find_model(env)
    return None if model is None else Oracle(model, horizon, discount)
