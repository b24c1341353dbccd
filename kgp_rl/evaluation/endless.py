"""The oracle of a task that never ends."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.model import Model
from kgp_rl.evaluation.oracle import backup

MAX_SWEEPS = 20_000
"""Value iteration that has not converged by then is taken never to converge."""
RELAXATION = 0.9
"""A sweep makes this share of its change. The whole of it would cycle on a periodic task."""


@dataclass
class EndlessOracle:
    """With a discount, `values` is V*. Without one it is the bias h, which solves

        gain + h(s) = max_a (r + P h)(s, a),

    where `gain` is the best mean reward of a step. In the mean, the gaps gain + h(s) - r - P h then
    add up to steps x gain less the rewards, apart from h at the first state less h at the last.
    """

    model: Model
    discount: float
    values: Array
    gain: float

    @property
    def optimal_value(self) -> float | None:
        """The gain or, with a discount, V* averaged over the start states if they are known."""
        if self.discount == 1:
            return self.gain
        starts = self.model.starts
        return float(self.model.start_weights @ self.q(starts, 0).max(1)) if len(starts) else None

    def q(self, observations: Array, step: int) -> Array:
        return backup(self.model.step(observations, 0), self.discount * self.values)

    def gaps(self, observations: Array) -> Array:
        """V*(s) - Q*(s, a), (steps, A). With no start to discount to, each step counts in full."""
        q = self.q(observations, 0)
        return q.max(1, keepdims=True) - q


def endless_oracle(model: Model, discount: float) -> EndlessOracle | None:
    """Relative value iteration. None if it fails, as when a state cannot reach the best gain."""
    if not model.stationary:
        return None
    dynamics = model.step(model.states, 0)
    values = np.zeros(len(model.states))
    never_terminates = np.allclose(dynamics.moves.sum(1), 1)
    tolerance = 1e-10 * np.abs(dynamics.rewards).max()
    for _ in range(MAX_SWEEPS):
        change = backup(dynamics, discount * values).max(1) - values
        # If nothing terminates, a change that is the same everywhere only shifts the values.
        gain = change.mean() if never_terminates else 0.0
        if np.abs(change - gain).max() <= tolerance:
            level = gain / (1 - discount) if discount < 1 else 0.0
            return EndlessOracle(model, discount, values + level, float(gain))
        values = values + RELAXATION * (change - gain)
    return None
