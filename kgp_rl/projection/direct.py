"""The direct solver of the whitened QCQP, in NumPy:

    minimise  w^T diag(curvature) w / 2 - slope^T w    with  |w| <= radius,  lower <= F w <= upper.

For a multiplier mu of the ball, the minimiser without the box is slope / (curvature + mu). With
the box it is a least-distance problem, which non-negative least squares solves. In both cases
|w| falls as mu grows, and Newton's method on 1 / |w| finds the mu where it meets the radius.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dgeqrf, dorgqr, dposv, dtrtrs
from scipy.optimize import nnls

from kgp_rl.core.arrays import Array

Mask = NDArray[np.bool_]

MANY = 40
"""Above this many constraints, adding them one at a time is too slow to be the first try."""
TOLERANCE = 1e-10
"""The relative accuracy of the norm and of the bounds."""


@dataclass
class Box:
    """lower <= factor w <= upper, for values of about the size `scale`. Bounds may be infinite."""

    factor: Array
    lower: Array | float
    upper: Array | float
    scale: float

    def excess(self, w: Array) -> float:
        """By how much `w` breaks the bounds, relative to `scale`."""
        values = self.factor.dot(w)
        lower = self.lower
        upper = self.upper
        if isinstance(lower, float) and isinstance(upper, float):
            return max(lower - values.item(values.argmin()), largest(values) - upper) / self.scale
        return max(largest(lower - values), largest(values - upper)) / self.scale


@dataclass
class _Nearest:
    point: Array
    normals: Array
    """An orthonormal basis of the active constraints' normals."""
    active: NDArray[np.intp]


def largest(x: Array | float) -> float:
    """The maximum, or NaN if there is one. On short arrays argmax takes a third of max's time."""
    return x.item(x.argmax()) if isinstance(x, np.ndarray) else x


def solve(curvature: Array, slope: Array, radius: float, box: Box) -> Array | None:
    """The minimiser, or None if no point passed the KKT check. `curvature` must descend."""
    least = 0.0 if curvature[-1] > 1e-13 * curvature[0] else 1e-13 * curvature[0]
    mu = _ball_multiplier(curvature, slope, radius, least)
    w = slope / (curvature + mu)
    if box.excess(w) <= TOLERANCE:
        return w

    below = -math.inf
    above = math.inf
    active = np.zeros(0, np.intp)
    for _ in range(100):
        stretch = (curvature + mu) ** -0.5
        nearest = _nearest(box, slope * stretch**2, stretch, active)
        if nearest is None:
            return None
        w = nearest.point
        active = nearest.active
        norm = math.sqrt(w @ w)
        if norm <= radius * (1 + 100 * TOLERANCE) and (
            mu == least or norm >= radius * (1 - 100 * TOLERANCE)
        ):
            return w
        below, above = (mu, above) if norm > radius else (below, mu)
        free = w * stretch
        free -= nearest.normals @ (nearest.normals.T @ free)
        rate = float(free @ free)
        step = (norm / radius - 1) * norm**2 / rate if rate > 1e-24 * norm**2 else math.nan
        if below < (newton := max(mu + step, least)) < above:
            mu = newton
        elif below == -math.inf:
            mu = least
        else:
            start = max(below, 1e-13 * curvature[0])
            mu = 100 * start if above == math.inf else math.sqrt(start * above)
    return None


def smallest_norm(box: Box) -> float:
    """The least |w| in the box; infinite if the box is empty."""
    rank = box.factor.shape[1]
    nearest = _nearest(box, np.zeros(rank), np.ones(rank), np.zeros(0, np.intp))
    return math.inf if nearest is None else float(np.linalg.norm(nearest.point))


def _ball_multiplier(curvature: Array, slope: Array, radius: float, least: float) -> float:
    squares = slope * slope
    # Each tail of the sum bounds the root from below, and from there Newton rises straight to it.
    tails = np.sqrt(squares[::-1].cumsum())
    mu = max(least, largest(tails / radius - curvature[::-1]))
    for _ in range(100):
        inverse = np.reciprocal(curvature + mu)
        terms = squares * inverse
        square = float(terms.dot(inverse))
        excess = math.sqrt(square) / radius - 1
        if excess <= TOLERANCE:
            break
        mu += excess * square / float((terms * inverse).dot(inverse))
    return mu


def _nearest(box: Box, centre: Array, stretch: Array, guess: NDArray[np.intp]) -> _Nearest | None:
    """The point centre + stretch x of the box with the least |x|, or None if none was found.

    Constraint j is the lower bound of anchor j, and m + j its upper bound. Only constraints that
    are in `guess`, or have been seen to fail, enter the least-squares problem.
    """
    size = len(box.factor)

    def shortfall(w: Array) -> Array:
        values = box.factor @ w
        return np.concatenate([box.lower - values, values - box.upper])

    need = shortfall(centre)
    chosen = need > TOLERANCE * box.scale
    if not chosen.any():
        return _Nearest(centre, np.zeros((len(centre), 0)), guess[:0])
    start = np.zeros_like(chosen) if len(guess) else chosen.copy()
    start[guess] = chosen[guess] = True
    while True:
        index = chosen.nonzero()[0]
        rows = box.factor[index % size] * stretch
        rows[index >= size] *= -1
        lengths = np.sqrt((rows * rows).sum(1)).clip(1e-150)
        rows = rows / lengths[:, None]
        gaps = need[index] / lengths
        tight = _by_block_pivots(rows, gaps, start[index]) if len(index) > MANY else None
        tight = _by_nnls(rows, gaps) if tight is None else tight
        if tight is None or not 0 < tight.sum() <= len(centre):
            return None
        # QR meets the active constraints to full precision.
        packed, reflectors, *_ = dgeqrf(rows[tight].T, lwork=64 * len(index))
        normals = dorgqr(packed, reflectors, lwork=64 * len(index))[0]
        triangle = packed[: len(reflectors)]
        along, singular = dtrtrs(triangle, gaps[tight], trans=1)
        if singular:
            return None
        point = centre + stretch * (normals @ along)
        missed = shortfall(point)
        fresh = (missed > TOLERANCE * box.scale) & ~chosen
        if not fresh.any():
            multipliers = dtrtrs(triangle, along)[0]
            optimal = multipliers.min() >= -1e-6 * multipliers.max()
            if optimal and missed.max() <= 1000 * TOLERANCE * box.scale:
                return _Nearest(point, normals, index[tight])
            return None
        start = fresh.copy()
        start[index[tight]] = True
        chosen |= fresh


def _by_nnls(rows: Array, gaps: Array) -> Mask | None:
    """The constraints that are active at the least |x| with rows x >= gaps (Lawson and Hanson)."""
    system = np.vstack([rows.T, gaps / gaps.max()])
    target = np.zeros(len(system))
    target[-1] = 1
    try:
        dual, residual = nnls(system, target, maxiter=10 * len(gaps) + 100)
    except RuntimeError:
        return None
    return dual > 0 if residual > 1e-12 else None


def _by_block_pivots(rows: Array, gaps: Array, tight: Mask) -> Mask | None:
    """The same, exchanging many constraints at once. It gives up on dependent ones, or a cycle."""
    gram = rows @ rows.T
    for _ in range(50):
        if not tight.any():
            return None
        root, dual, failed = dposv(gram[tight][:, tight], gaps[tight])
        if failed or root.diagonal().min() < 1e-5:
            return None
        following = gaps - dual @ gram[tight] > TOLERANCE * gaps.max()
        following[tight] = dual > 0
        if (following == tight).all():
            return tight
        tight = following
    return None
