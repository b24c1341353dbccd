"""The rows that are left out of an output's fit, because the other rows cannot predict them.

These are real steps of the plant that a smooth model cannot follow, such as a contact or a reset.
Faulty readings are screened out before, by `data/outliers/`.

There is one test, `is_outlier`. The sample behind the hyperparameters takes it by leave-one-out
residuals. The GP of what remains of that sample then predicts all rows, and they take it too.
Residuals are in units of the output's std.
"""

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.constants import OUTLIER_Z

LEAST_SIZE = 0.3
"""A smaller residual does no harm to the fit, however precise the other rows are."""
MOST_SHARE = 0.1
"""The most rows that are left out. More would be the plant's ordinary behaviour."""


def by_leave_one_out(inverse: Array, y: Array, most: int) -> list[int]:
    """Up to `most` outliers among targets `y`, whose kernel matrix has that `inverse`.

    They are removed one at a time, since an outlier also spoils the residuals of its neighbours.
    """
    found: list[int] = []
    while len(found) < most:
        precisions = inverse.diagonal().copy()
        precisions[found] = 1.0
        residuals = inverse @ y / precisions
        scores = np.abs(residuals) * precisions**0.5
        # The outliers have inflated the fitted noise, so the bulk of the scores sets their scale:
        # 85% of a normal distribution lies within 1.44 stds.
        bulk = min(np.quantile(scores, 0.85) / 1.44, 1.0)
        suspects = is_outlier(residuals, bulk**2 / precisions) & (scores > OUTLIER_Z / 2)
        if not suspects.any():
            break
        worst = int(np.where(suspects, scores, 0).argmax())
        found.append(worst)
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / precisions[worst]
    return found


def is_quantised(changes: Array) -> Mask:
    """Whether most of each sensor's moves are one tick. A tick is no outlier, however rare."""
    sizes = np.where(changes != 0, np.abs(changes), np.inf)
    moves = np.isfinite(sizes).sum(0)
    ticks = (sizes < 1.05 * sizes.min(0)).sum(0)
    return (ticks > 3) & (ticks > moves / 2)


def is_outlier(residuals: Array, variances: Array) -> Mask:
    return np.abs(residuals) > np.maximum(OUTLIER_Z * variances**0.5, LEAST_SIZE)
