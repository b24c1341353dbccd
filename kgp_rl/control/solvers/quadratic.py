"""A convex quadratic program with soft bounds, solved by DAQP's active sets."""

from typing import NamedTuple

import daqp
import numpy as np

from kgp_rl.core.arrays import Array


class SoftBounds(NamedTuple):
    """rows v + slacks >= least, at the price of weight x slack^2 / 2 for each slack.

    A bound that v = 0 breaks has a slack of its own. The others, which can all be kept, share one.
    """

    rows: Array
    least: Array
    weight: float

    def prices(self, trials: Array) -> Array:
        """For each v of `trials`."""
        short = np.maximum(self.least - trials @ self.rows.T, 0) ** 2
        broken = self.least > 0
        return self.weight * (short[:, broken].sum(1) + short[:, ~broken].max(1, initial=0)) / 2


def minimise(
    hessian: Array, gradient: Array, rows: Array, low: Array, high: Array, soft: SoftBounds | None
) -> Array:
    """The v with the least v' hessian v / 2 + gradient' v, and low <= [v, rows v] <= high.

    It raises a LinAlgError if there is none.
    """
    size, scale = len(gradient), hessian[0, 0]  # the solver's tolerances are absolute
    hessian = hessian / scale
    gradient = gradient / scale
    if soft:
        broken = soft.least > 0
        slacks = size + broken.cumsum() * broken
        total = slacks.max() + 1
        hard = rows
        given = (hessian, gradient)
        hessian = np.identity(total)
        gradient = np.zeros(total)
        hessian[:size, :size], gradient[:size] = given
        rows = np.zeros((len(hard) + len(broken), total))
        rows[: len(hard), :size] = hard
        rows[len(hard) :, :size] = soft.rows
        rows[np.arange(len(hard), len(rows)), slacks] = (scale / soft.weight) ** 0.5
        low = np.concatenate([low, soft.least])
        high = np.concatenate([high, soft.least + np.inf])
    best, cost, status, _ = daqp.solve(hessian, gradient, rows, high, low, primal_tol=1e-9)
    if status < 1 or not np.isfinite(cost):
        raise np.linalg.LinAlgError
    return best[:size]
