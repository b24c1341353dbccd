"""The warm start of iLQR."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array, Indices

PLANS = 4
"""So many are improved side by side, since one alone often stays in a poor local optimum."""

FIRST_DAMPING = 0.01
"""That of a new plan. It then follows the line search."""


@dataclass
class Plans:
    """A plan is a path with a feedback law: u = controls + gains (state - path).

    Arrays along a plan have the decision first, and then the plan.
    """

    path: Array
    """(depth + 1, plans, d)."""
    controls: Array
    """(depth, plans, m)."""
    gains: Array
    """(depth, plans, m, d)."""
    metrics: Array
    """(depth, plans, m, m): the cost's curvature in the control. It rounds a discrete one."""
    later: Array
    """(depth, plans): the return-to-go after each decision."""
    damping: Array
    """(plans,): the curvature that is added to the cost's, as a share of its slope."""
    barriers: Array
    """(plans,): the weight of a log barrier on the controls' bounds."""
    ages: Array
    """(plans,): roughly the iterations since it was restarted."""
    best: int = 0
    settled: bool = False
    """Whether the best plan ends where the reward is best, so that no other is needed."""
    wait: int = 0
    """Decisions until the next search, if the plant follows the plan."""
    interval: int = 1
    """What `wait` was after the last search."""
    restarts: int = 0

    @classmethod
    def blank(cls, state: Array, depth: int, m: int) -> "Plans":
        return cls(
            path=np.tile(state, (depth + 1, PLANS, 1)),
            controls=np.zeros((depth, PLANS, m)),
            gains=np.zeros((depth, PLANS, m, len(state))),
            metrics=np.tile(np.eye(m), (depth, PLANS, 1, 1)),
            later=np.zeros((depth, PLANS)),
            damping=np.full(PLANS, FIRST_DAMPING),
            barriers=np.zeros(PLANS),
            ages=np.zeros(PLANS),
        )

    def adopt(
        self, which: Indices, trials: Indices, path: Array, controls: Array, values: Array
    ) -> None:
        """Each of the plans `which` becomes one of its `trials`, which are the third axis."""
        depth = len(controls)
        each = np.arange(len(which))
        self.path[: depth + 1, which] = path[:, each, trials]
        self.controls[:depth, which] = controls[:, each, trials]
        self.later[:depth, which] = values[1:, each, trials]

    def shift(self) -> None:
        """Drop the decision that has been made, and repeat the last."""
        for array in (self.path, self.controls, self.gains, self.metrics, self.later):
            array[:-1] = array[1:].copy()
        self.wait -= 1
