"""The usual range of some values, and groups of those that lie beyond it."""

from collections.abc import Callable

import numpy as np

from kgp_rl.core.arrays import Array, Indices

TAIL = 0.1
"""The middle values leave this share on either side, so that so many outliers cannot move them."""
GROUP_GAP = 10
"""Far values that differ by this factor are judged apart, so that a real one excuses no outlier."""

Range = tuple[float, float]


def usual_range(
    values: Array, limits: Callable[[float, float], Range], start: Range | None = None
) -> Range:
    """Grow a range from `start`, or from the middle values, by all values within its `limits`."""
    if start is None:
        edge = int(TAIL * len(values))
        low, high = np.partition(values, [edge, -edge - 1])[[edge, -edge - 1]]
    else:
        low, high = start
    while True:
        if low == high == 0:  # zeros have no scale, so the next value gives one
            most = np.abs(values[values != 0]).min(initial=np.inf)
            least = -most
        else:
            least, most = limits(low, high)
        reached = values[(values >= least) & (values <= most)]
        if reached.min() == low and reached.max() == high:
            return low, high
        low = reached.min()
        high = reached.max()


def size_of(low: float, high: float) -> float:
    """The size of the values in a range: its width, or its distance from 0 if that is more."""
    return max(high - low, abs(low), abs(high))


def by_magnitude(sizes: Array) -> list[Indices]:
    """The indices of `sizes`, in groups with a factor of over `GROUP_GAP` between them."""
    if not len(sizes):
        return []
    order = sizes.argsort()
    gaps = sizes[order[1:]] > GROUP_GAP * sizes[order[:-1]]
    return np.split(order, np.flatnonzero(gaps) + 1)
