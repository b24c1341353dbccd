"""A convex quadratic program with soft bounds, solved by DAQP's active-set method."""

from typing import NamedTuple

import daqp
import numpy as np

from kgp_rl.core.arrays import Array


class HardBounds(NamedTuple):
    """low <= [v, rows v] <= high. If those two are only as long as `rows`, v itself is free."""

    rows: Array
    low: Array
    high: Array


class SoftBounds(NamedTuple):
    """rows v + slacks >= least, with a penalty of weight x slack^2 / 2 for each slack.

    A bound that v = 0 breaks has a slack of its own. The others, which can all be kept, share one.
    """

    rows: Array
    least: Array
    weight: float

    def penalties(self, trials: Array) -> Array:
        """For each v of `trials`."""
        squares = np.maximum(self.least - trials @ self.rows.T, 0) ** 2
        broken = self.least > 0
        own = squares[:, broken].sum(1)
        shared = squares[:, ~broken].max(1, initial=0)
        return self.weight * (own + shared) / 2


def minimise(hessian: Array, gradient: Array, hard: HardBounds, soft: SoftBounds | None) -> Array:
    """The v within the `hard` bounds with the least v' hessian v / 2 + gradient' v + penalties.

    It raises a LinAlgError if there is none.
    """
    size = len(gradient)
    scale = hessian[0, 0]  # the solver's tolerances are absolute
    hessian = hessian / scale
    gradient = gradient / scale
    if soft:
        hessian, gradient, hard = _with_slacks(hessian, gradient, hard, soft, scale)
    best, cost, status, _ = daqp.solve(
        hessian, gradient, hard.rows, hard.high, hard.low, primal_tol=1e-9
    )
    if status < 1 or not np.isfinite(cost):
        raise np.linalg.LinAlgError
    return best[:size]


def _with_slacks(
    hessian: Array, gradient: Array, hard: HardBounds, soft: SoftBounds, scale: float
) -> tuple[Array, Array, HardBounds]:
    """The program in (v, the shared slack, the others). Slacks are scaled to a curvature of 1."""
    size = len(gradient)
    broken = soft.least > 0
    slack_columns = size + broken * broken.cumsum()
    total = size + 1 + int(np.count_nonzero(broken))
    wide_hessian = np.eye(total)
    wide_hessian[:size, :size] = hessian
    wide_gradient = np.zeros(total)
    wide_gradient[:size] = gradient

    first = len(hard.rows)
    rows = np.zeros((first + len(soft.rows), total))
    rows[:first, :size] = hard.rows
    rows[first:, :size] = soft.rows
    rows[np.arange(first, len(rows)), slack_columns] = (scale / soft.weight) ** 0.5
    low = np.concatenate([hard.low, soft.least])
    high = np.concatenate([hard.high, soft.least + np.inf])
    return wide_hessian, wide_gradient, HardBounds(rows, low, high)
