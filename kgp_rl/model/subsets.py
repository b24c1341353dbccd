"""Picking a bounded number of rows."""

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
    halves, gaps = (x * x).sum(1) / 2, np.full(len(x), np.inf)
    chosen, latest = np.zeros(len(x), bool), len(x) - 1
    for _ in range(2 * count // 3):
        chosen[latest], gaps[latest] = True, -np.inf
        np.minimum(gaps, halves + halves[latest] - x @ x[latest], out=gaps)
        latest = int(gaps.argmax())
    others = (~chosen).nonzero()[0]
    chosen[others[evenly(len(others), count - chosen.sum())]] = True
    return chosen.nonzero()[0]


def evenly(size: int, count: int) -> Indices:
    """At most `count` of `size` rows, spread evenly."""
    return thin(torch.arange(size), int(count)).numpy()
