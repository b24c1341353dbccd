"""What the search keeps from one decision to the next."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.dynamics import constants


@dataclass
class Plans:
    """Arrays have the decision first, and then the plan. A plan is a path with a feedback law."""

    path: Array
    codes: Array
    gains: Array
    metrics: Array
    later: Array
    """What is left to earn after each decision."""
    damping: Array
    barriers: Array
    """The weight of a log barrier on the actions' bounds."""
    ages: Array
    sent: Array
    """The code of the last action."""
    failed: bool
    best: int = 0
    settled: bool = False
    """Whether the best plan ends where the reward is best, so that no other is needed."""
    wait: int = 0
    """Decisions until the next search, if the plant follows the plan."""
    interval: int = 1
    restarts: int = 0

    @classmethod
    def blank(cls, state: Array, depth: int, *, sent: Array, failed: bool) -> "Plans":
        count, d, m = constants.PLANS, len(state), len(sent)
        return cls(
            path=np.tile(state, (depth + 1, count, 1)),
            codes=np.zeros((depth, count, m)),
            gains=np.zeros((depth, count, m, d)),
            metrics=np.tile(np.eye(m), (depth, count, 1, 1)),
            later=np.zeros((depth, count)),
            damping=np.full(count, constants.DAMPING),
            barriers=np.zeros(count),
            ages=np.zeros(count),
            sent=sent,
            failed=failed,
        )

    def adopt(
        self, which: Indices, trials: Indices, path: Array, codes: Array, values: Array
    ) -> None:
        """Each of the plans `which` becomes one of its trials."""
        depth, own = len(codes), np.arange(len(which))
        self.path[: depth + 1, which] = path[:, own, trials]
        self.codes[:depth, which] = codes[:, own, trials]
        self.later[:depth, which] = values[1:, own, trials]

    def powers(self, which: Indices) -> Array:
        return np.take(constants.POWERS, which)

    def shift(self) -> None:
        """Drop the decision that has been made, and repeat the last."""
        for array in (self.path, self.codes, self.gains, self.metrics, self.later):
            array[:-1] = array[1:].copy()
        self.wait -= 1
