"""The direct solver of the projection, in NumPy. In the whitened coordinates of `span.py` it is:

    minimise  w^T diag(curvature) w / 2 - slope^T w    with  |w| <= radius,  lower <= F w <= upper.

For a multiplier mu of the ball, the minimiser without the box is slope / (curvature + mu). With
the box it is a least-distance problem, which non-negative least squares solves. In both cases
|w| falls as mu grows, and Newton's method on 1 / |w| finds the mu where it meets the radius.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr, dposv, dtrtrs
from scipy.optimize import nnls

from kgp_rl.core.arrays import Array, Indices, Mask

TOLERANCE = 1e-10
"""The relative accuracy of the norm and of the bounds."""
SINGULAR = 1e-13
"""A curvature under this share of the largest is lost in rounding, and mu must make up for it."""
MAX_NEWTON_STEPS = 100
"""This only ends a search that has failed. Newton's method needs far fewer steps."""
MANY_CONSTRAINTS = 40
"""Above this many constraints, adding them one at a time is too slow to be the first try."""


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


class _Nearest(NamedTuple):
    """The solution of a least-distance problem."""

    point: Array
    normals: Array
    """An orthonormal basis of the active constraints' normals."""
    active: Indices
    """Constraint j is the lower bound of anchor j, and m + j is its upper bound."""


def largest(x: Array | float) -> float:
    """The maximum, or NaN if there is one. On short arrays argmax takes a third of max's time."""
    return x.item(x.argmax()) if isinstance(x, np.ndarray) else x


def solve(curvature: Array, slope: Array, radius: float, box: Box) -> Array | None:
    """The minimiser, or None if no point passed the KKT check. `curvature` must descend."""
    rounding = SINGULAR * curvature[0]
    least_mu = 0.0 if curvature[-1] > rounding else rounding
    mu = _ball_multiplier(curvature, slope, radius, least_mu)
    w = slope / (curvature + mu)
    if box.excess(w) <= TOLERANCE:
        return w
    return _solve_with_box(curvature, slope, radius, box, mu=mu, least_mu=least_mu)


def smallest_norm(box: Box) -> float:
    """The least |w| in the box; infinite if the box is empty."""
    rank = box.factor.shape[1]
    nearest = _nearest(box, np.zeros(rank), np.ones(rank), np.zeros(0, np.int64))
    return math.inf if nearest is None else float(np.linalg.norm(nearest.point))


def _ball_multiplier(curvature: Array, slope: Array, radius: float, least_mu: float) -> float:
    """The smallest mu >= `least_mu` with |slope / (curvature + mu)| <= radius."""
    squares = slope * slope
    # Each tail of the sum bounds the root from below, and from there Newton rises straight to it.
    tails = np.sqrt(squares[::-1].cumsum())
    mu = max(least_mu, largest(tails / radius - curvature[::-1]))
    for _ in range(MAX_NEWTON_STEPS):
        inverse = np.reciprocal(curvature + mu)
        terms = squares * inverse
        squared_norm = float(terms.dot(inverse))
        excess = math.sqrt(squared_norm) / radius - 1
        if excess <= TOLERANCE:
            break
        mu += excess * squared_norm / float((terms * inverse).dot(inverse))
    return mu


def _solve_with_box(
    curvature: Array, slope: Array, radius: float, box: Box, *, mu: float, least_mu: float
) -> Array | None:
    """Newton's method on the ball's multiplier from `mu`, with bisection where it overshoots."""
    below = -math.inf  # the root lies between `below` and `above`
    above = math.inf
    active = np.zeros(0, np.int64)
    slack = 100 * TOLERANCE
    for _ in range(MAX_NEWTON_STEPS):
        stretch = (curvature + mu) ** -0.5
        nearest = _nearest(box, slope * stretch**2, stretch, active)
        if nearest is None:
            return None
        w, normals, active = nearest
        norm = math.sqrt(w @ w)
        complementary = mu == least_mu or norm >= radius * (1 - slack)
        if norm <= radius * (1 + slack) and complementary:
            return w

        if norm > radius:
            below = mu
        else:
            above = mu
        newton = max(mu + _newton_step(w * stretch, normals, norm, radius), least_mu)
        if below < newton < above:
            mu = newton
        elif below == -math.inf:
            mu = least_mu
        else:
            start = max(below, SINGULAR * curvature[0])
            mu = 100 * start if above == math.inf else math.sqrt(start * above)
    return None


def _newton_step(stretched: Array, normals: Array, norm: float, radius: float) -> float:
    """The change of mu towards 1 / |w| = 1 / radius, or NaN if the active bounds fix w."""
    free = stretched - normals @ (normals.T @ stretched)
    rate = float(free @ free)  # -d |w|^2 / d mu / 2
    return (norm / radius - 1) * norm**2 / rate if rate > 1e-24 * norm**2 else math.nan


def _nearest(box: Box, centre: Array, stretch: Array, guess: Indices) -> _Nearest | None:
    """The point centre + stretch x of the box with the least |x|, or None if none was found.

    Only a working set of the constraints enters the least-distance problem: those in `guess`, and
    those that have been seen to fail. It grows until the solution breaks no other constraint.
    """
    tolerance = TOLERANCE * box.scale
    at_centre = _violations(box, centre)
    working = at_centre > tolerance
    if not working.any():
        return _Nearest(centre, np.zeros((len(centre), 0)), guess[:0])
    likely_active = np.zeros_like(working) if len(guess) else working.copy()
    likely_active[guess] = True
    working[guess] = True
    while True:
        index = working.nonzero()[0]
        rows, gaps = _unit_constraints(box, stretch, index, at_centre[index])
        active = _active_constraints(rows, gaps, likely_active[index])
        if active is None or not 0 < active.sum() <= len(centre):
            return None
        # With rows^T = normals triangle, x = normals along meets them to full precision.
        packed, reflectors, *_ = dgeqrf(rows[active].T, lwork=64 * len(index))
        normals = dorgqr(packed, reflectors, lwork=64 * len(index))[0]
        triangle = packed[: len(reflectors)]
        along, singular = dtrtrs(triangle, gaps[active], trans=1)
        if singular:
            return None
        point = centre + stretch * (normals @ along)
        violations = _violations(box, point)
        newly_broken = (violations > tolerance) & ~working
        if not newly_broken.any():
            break
        likely_active = newly_broken.copy()
        likely_active[index[active]] = True
        working |= newly_broken

    # The KKT check: no multiplier is negative and no bound is broken, beyond rounding.
    multipliers = dtrtrs(triangle, along)[0]
    optimal = multipliers.min() >= -1e-6 * multipliers.max()
    feasible = violations.max() <= 1000 * TOLERANCE * box.scale
    return _Nearest(point, normals, index[active]) if optimal and feasible else None


def _violations(box: Box, w: Array) -> Array:
    """(2 m,): how far `w` is beyond each lower bound, and then beyond each upper bound."""
    values = box.factor @ w
    return np.concatenate([box.lower - values, values - box.upper])


def _unit_constraints(
    box: Box, stretch: Array, index: Indices, violations: Array
) -> tuple[Array, Array]:
    """The constraints `index`, written as rows x >= gaps with rows of length 1."""
    anchors = len(box.factor)
    rows = box.factor[index % anchors] * stretch
    rows[index >= anchors] *= -1
    lengths = np.sqrt((rows * rows).sum(1)).clip(1e-150)
    return rows / lengths[:, None], violations / lengths


def _active_constraints(rows: Array, gaps: Array, guess: Mask) -> Mask | None:
    """The constraints that are active at the least |x| with rows x >= gaps, or None on failure."""
    if len(rows) > MANY_CONSTRAINTS:
        active = _by_block_pivots(rows, gaps, guess)
        if active is not None:
            return active
    # Non-negative least squares, after Lawson and Hanson.
    system = np.vstack([rows.T, gaps / gaps.max()])
    target = np.zeros(len(system))
    target[-1] = 1
    try:
        dual, residual = nnls(system, target, maxiter=10 * len(gaps) + 100)
    except RuntimeError:
        return None
    return dual > 0 if residual > 1e-12 else None


def _by_block_pivots(rows: Array, gaps: Array, active: Mask) -> Mask | None:
    """`_active_constraints` by exchanging many at once. Dependent rows or a cycle give None."""
    gram = rows @ rows.T
    for _ in range(50):
        if not active.any():
            return None
        root, dual, failed = dposv(gram[active][:, active], gaps[active])
        if failed or root.diagonal().min() < 1e-5:
            return None
        following = gaps - dual @ gram[active] > TOLERANCE * gaps.max()
        following[active] = dual > 0
        if (following == active).all():
            return active
        active = following
    return None
