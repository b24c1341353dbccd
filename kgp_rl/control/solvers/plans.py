"""The warm start of iLQR."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.control.solvers import constants
from kgp_rl.core.arrays import Array, Indices


@dataclass
class Plans:
    """Arrays have the decision first, and then the plan. A plan is a path with a feedback law."""

    path: Array
    controls: Array
    gains: Array
    metrics: Array
    """The cost's curvature in each code, by which a discrete one is rounded."""
    later: Array
    """The return-to-go after each decision."""
    damping: Array
    barriers: Array
    """The weight of a log barrier on the actions' bounds."""
    ages: Array
    best: int = 0
    settled: bool = False
    """Whether the best plan ends where the reward is best, so that no other is needed."""
    wait: int = 0
    """Decisions until the next search, if the plant follows the plan."""
    interval: int = 1
    restarts: int = 0

    @classmethod
    def blank(cls, state: Array, depth: int, m: int) -> "Plans":
        count = constants.PLANS
        d = len(state)
        return cls(
            path=np.tile(state, (depth + 1, count, 1)),
            controls=np.zeros((depth, count, m)),
            gains=np.zeros((depth, count, m, d)),
            metrics=np.tile(np.eye(m), (depth, count, 1, 1)),
            later=np.zeros((depth, count)),
            damping=np.full(count, constants.DAMPING),
            barriers=np.zeros(count),
            ages=np.zeros(count),
        )

    def adopt(
        self, which: Indices, trials: Indices, path: Array, controls: Array, values: Array
    ) -> None:
        """Each of the plans `which` becomes one of its trials."""
        depth = len(controls)
        own = np.arange(len(which))
        self.path[: depth + 1, which] = path[:, own, trials]
        self.controls[:depth, which] = controls[:, own, trials]
        self.later[:depth, which] = values[1:, own, trials]

    def powers(self, which: Indices) -> Array:
        return np.take(constants.POWERS, which)

    def shift(self) -> None:
        """Drop the decision that has been made, and repeat the last."""
        for array in (self.path, self.controls, self.gains, self.metrics, self.later):
            array[:-1] = array[1:].copy()
        self.wait -= 1
