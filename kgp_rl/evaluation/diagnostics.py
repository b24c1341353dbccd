"""Whether the theory's assumptions hold, measured against an oracle."""

from collections.abc import Callable, Sequence

import numpy as np

from kgp_rl.core.arrays import Array

SLACK = 1e-6
"""Differences under this share of the range of V* are rounding."""
TOLERANCE = 0.01
"""A ball counts as holding V* if it has a function within this share of the range of V*."""

SmallestRadius = Callable[[Array, Array], float]
"""The least RKHS norm of a function between two bounds on the states."""


def coverage(truth: Array, centre: Array, half_width: Array, value_range: float) -> float:
    """The share of the entries of `truth` that lie in the band."""
    return float((np.abs(truth - centre) <= half_width + SLACK * value_range).mean())


def optimism_failures(values: Array, optimal: Array, value_range: float) -> float:
    """The share of the entries where V is below V*."""
    return float((values < optimal - SLACK * value_range).mean())


def radius_for(optimal: Array, smallest: SmallestRadius, value_range: float) -> float:
    """The smallest radius whose ball holds each row of `optimal`, to the tolerance."""
    margin = TOLERANCE * value_range
    return max(smallest(row - margin, row + margin) for row in optimal)


def epsilon_b(optimal: Array, radii: Sequence[float], smallest: SmallestRadius) -> float:
    """max over stages of inf over the ball of |V* - V|_inf, [P] theorem 5.1, by bisection."""
    worst = 0.0
    for row, radius in zip(optimal, radii, strict=True):
        low = worst  # only a stage that is worse than those before it matters
        high = np.abs(row).max()  # the error of V = 0, which every ball holds
        precision = 1e-4 * high
        if smallest(row - low - precision, row + low + precision) <= radius:
            continue
        while high - low > precision:
            middle = (low + high) / 2
            if smallest(row - middle, row + middle) <= radius:
                high = middle
            else:
                low = middle
        worst = max(worst, float(high))
    return worst
