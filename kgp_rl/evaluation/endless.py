"""The oracle of a task that never ends."""

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.envs.model import Model
from kgp_rl.evaluation.oracle import backup

MOST_SWEEPS, TOLERANCE = 20_000, 1e-10


class EndlessOracle:
    """Without a discount, `values` is the bias h and `gain` the best mean reward of a step.

    The gaps gain + h(s) - r - P h then add up, in the mean, to steps x gain less the rewards, apart
    from the difference in h between the first state and the last.
    """

    def __init__(self, model: Model, discount: float, values: Array, gain: float) -> None:
        self.model = model
        self.discount = discount
        self.values = values
        self.gain = gain

    @property
    def optimal_value(self) -> float | None:
        if self.discount == 1:
            return self.gain
        starts = self.model.starts
        return float(self.model.start_weights @ self.q(starts, 0).max(1)) if len(starts) else None

    def q(self, observations: Array, step: int) -> Array:
        return backup(self.model.step(observations, 0), self.discount * self.values)

    def gaps(self, observations: Array) -> Array:
        """(steps, A). Each step is a start of its own, so these are not discounted."""
        q = self.q(observations, 0)
        return q.max(1, keepdims=True) - q


def endless_oracle(model: Model, discount: float) -> EndlessOracle | None:
    """None if value iteration does not settle, as when some states cannot reach the best gain."""
    if not model.stationary:
        return None
    dynamics = model.step(model.states, 0)
    values = np.zeros(len(model.states))
    closed = np.allclose(dynamics[1].sum(1), 1)
    size = np.abs(dynamics[0]).max()
    for _ in range(MOST_SWEEPS):
        change = backup(dynamics, discount * values).max(1) - values
        # If nothing terminates, a change that is the same everywhere only shifts the values.
        gain = change.mean() if closed else 0.0
        if np.abs(change - gain).max() <= TOLERANCE * size:
            level = gain / (1 - discount) if discount < 1 else 0.0
            return EndlessOracle(model, discount, values + level, float(gain))
        values = values + 0.9 * (change - gain)  # a whole step would cycle on a periodic task
    return None
