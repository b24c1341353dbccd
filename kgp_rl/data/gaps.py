"""Missing readings, which the record holds as NaN."""

import numpy as np

from kgp_rl.core.arrays import Array, Mask

BRIDGE = 5
"""The longest run of missing readings that is interpolated in the history of a later step."""


def bridged(readings: Array, chained: Mask) -> Array:
    """`readings` (n, d) with their short gaps interpolated, within each episode.

    `chained` (n,) says whether each row is the step after the row before.
    """
    lost = np.isnan(readings)
    if not lost.any():
        return readings
    own = np.arange(len(readings))[:, None]
    episodes = (~chained).cumsum()
    # The nearest rows that have a reading, on either side.
    before = np.maximum.accumulate(np.where(lost, 0, own))
    after = np.minimum.accumulate(np.where(lost, own[-1], own)[::-1])[::-1]
    first = np.take_along_axis(readings, before, 0)
    last = np.take_along_axis(readings, after, 0)
    between = first + (last - first) * (own - before) / np.maximum(after - before, 1)
    short = (after - before <= BRIDGE + 1) & (episodes[before] == episodes[after])
    return np.where(lost & short, between, readings)


def complete(rows: Array) -> Mask:
    """For each row, whether none of its values is missing."""
    return np.all(np.isfinite(rows), axis=1)
