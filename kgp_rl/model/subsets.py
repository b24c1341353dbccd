"""Picking a bounded number of rows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.gp.kernels.pivots import thin


def diverse(x: Array, count: int) -> Indices:
    """At most `count` rows of standardised `x`, in order.

    Two thirds are each as far as can be from those before, which keeps the rare visits. The rest
    are spread over time, which keeps close neighbours: they show the noise and the fine detail.
    """
    if len(x) <= count:
        return np.arange(len(x))
    chosen = np.zeros(len(x), bool)
    for row, _ in islice(farthest_first(x, len(x) - 1), 2 * count // 3):
        chosen[row] = True
    others = np.flatnonzero(~chosen)
    chosen[others[evenly(len(others), count - chosen.sum())]] = True
    return np.flatnonzero(chosen)


def farthest_first(x: Array, row: int) -> Iterator[tuple[int, float]]:
    """From `row` on, each row farthest from those before, with half its squared distance."""
    half_norms = (x * x).sum(1) / 2
    distances = np.full(len(x), np.inf)
    for _ in range(len(x)):
        yield row, distances[row]
        distances[row] = -np.inf
        np.minimum(distances, half_norms + half_norms[row] - x @ x[row], out=distances)
        row = int(distances.argmax())


def evenly(size: int, count: int) -> Indices:
    """At most `count` of `size` rows, spread evenly."""
    return thin(torch.arange(size), int(count)).numpy()
