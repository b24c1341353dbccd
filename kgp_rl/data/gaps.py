"""Missing readings, which the record holds as NaN."""

import numpy as np

from kgp_rl.core.arrays import Array, Mask

BRIDGE = 5
"""The longest run of missing readings that is interpolated in the history of a later step."""


def bridged(readings: Array, chained: Mask) -> Array:
    """`readings` (n, d) with their short gaps interpolated. `chained` rows follow the last one."""
    if not (lost := np.isnan(readings)).any():
        return readings
    own = np.arange(len(readings))[:, None]
    episodes = (~chained).cumsum()
    before = np.maximum.accumulate(np.where(lost, 0, own))
    after = np.minimum.accumulate(np.where(lost, own[-1], own)[::-1])[::-1]
    first, last = (np.take_along_axis(readings, ends, 0) for ends in (before, after))
    between = first + (last - first) * (own - before) / np.maximum(after - before, 1)
    short = (after - before <= BRIDGE + 1) & (episodes[before] == episodes[after])
    return np.where(lost & short, between, readings)


def whole(rows: Array) -> Mask:
    return np.all(np.isfinite(rows), axis=1)
