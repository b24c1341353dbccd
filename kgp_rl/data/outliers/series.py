"""Outliers in one of a historian's tags, which also writes numbers where it has no reading."""

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.data.outliers.readings import COMMON_SHARE, SPIKE_READINGS, limits
from kgp_rl.data.outliers.usual import usual_range

SENTINELS = (999, 999.9, 999.99, 9999, 9999.9, 99999, 32767, 32768, 65535)
"""With either sign, these often stand for no reading."""
HUGE = 1e29
"""So does anything larger, such as 1e30 or the largest float32."""
ABRUPT = 20
"""No plant changes by so many times its median change in one step."""
FEWEST_LEVELS = 20
"""A signal must take so many successive values to show what its usual change is."""


def outliers(values: Array, *, measured: bool) -> Mask:
    """The outliers among successive finite `values` (n,).

    An actuator, which is not `measured`, may go anywhere at once, so only its sentinels count.
    """
    sentinel = np.isin(np.abs(values), SENTINELS) | (np.abs(values) > HUGE)
    rest = values[~sentinel]
    if not len(rest):
        return np.zeros_like(sentinel)
    sentinel &= np.abs(values - values.clip(rest.min(), rest.max())) > np.ptp(rest)
    starts, lengths = stays(values)
    if not measured or len(starts) < FEWEST_LEVELS:
        return sentinel
    levels = values[starts]
    faulty = _far_and_rare(levels, rest, len(values)) | _dropouts(levels, lengths)
    return sentinel | faulty.repeat(lengths)


def stays(values: Array) -> tuple[Indices, Indices]:
    """Where each run of one value starts, and its length. Such a value is called a level."""
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return starts, np.diff(starts, append=len(values))


def _far_and_rare(levels: Array, readings: Array, count: int) -> Mask:
    """The far levels, unless there are so many in `count` rows that the plant itself goes there."""
    low, high = usual_range(np.unique(readings), limits)
    far = ((levels < low) | (levels > high)) & (levels != 0)  # a flow or a speed may rest at 0
    rare = len(np.unique(levels[far])) <= max(SPIKE_READINGS + 1, COMMON_SHARE * count)
    return far & rare


def _dropouts(levels: Array, lengths: Indices) -> Mask:
    """The spikes to exactly 0 that start and end abruptly. They need not be far."""
    changes = np.abs(np.diff(levels))
    abrupt = changes > ABRUPT * np.median(changes)
    return (levels == 0) & (lengths <= SPIKE_READINGS) & np.r_[True, abrupt] & np.r_[abrupt, True]
