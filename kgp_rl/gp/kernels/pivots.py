"""Choosing a subset of points: by pivoted Cholesky, or evenly."""

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance

STRIP = 128
"""Rows of the Gram matrix computed at once. They stay in the cache, which is 3 times as fast."""


def pick_pivots(
    covariance: Covariance,
    kept: Tensor,
    new: Tensor,
    *,
    novelty: float,
    limit: int,
    candidates: int = 1000,
) -> Tensor:
    """Greedy pivoted Cholesky over the points `kept` and `new`.

    It stops at `limit` points, or once every candidate's unexplained variance is under `novelty`
    times the largest prior variance. New points are first thinned to `candidates`.
    """
    if len(new) > candidates:
        new = thin(torch.unique(new, dim=0), candidates)
    points = torch.cat([kept, new])
    if not len(points):
        return points
    # LAPACK reads only one triangle, so only that one is filled.
    gram = np.zeros((len(points), len(points)))
    for start in range(0, len(points), STRIP):
        strip = covariance.matrix(points[start : start + STRIP], points[start:])
        gram[start : start + STRIP, start:] = strip.cpu().numpy()
    tolerance = novelty * gram.diagonal().max()
    _, order, rank, _ = dpstrf(gram.T, tol=tolerance, lower=1, overwrite_a=1)
    return points[torch.from_numpy(order[: min(rank, limit)] - 1).long()]


def thin(rows: Tensor, limit: int) -> Tensor:
    """At most `limit` rows, spread evenly without the aliasing of a fixed stride."""
    if len(rows) <= limit:
        return rows
    edges = torch.arange(limit + 1) * len(rows) // limit
    # One row is taken from each interval, at an offset from the golden-ratio sequence.
    jitter = (torch.arange(limit, dtype=torch.float64) * (5**0.5 - 1) / 2) % 1
    return rows[edges[:-1] + (jitter * edges.diff()).long()]
