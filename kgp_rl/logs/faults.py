"""Readings that a historian wrote down although the sensor gave none."""

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.data.outliers import SPIKE_ROWS, SPIKE_SHARE, usual_readings

CODES = (999, 999.9, 999.99, 9999, 9999.9, 99999, 32767, 32768, 65535)
"""With either sign, these often stand for no reading."""
JUMP = 20
"""A change of 20 usual ones is a jump, which no plant makes."""
FROZEN, FEWEST_CHANGES = 12, 20
"""A reading is suspect if it stays 12 times as long as readings usually do. It takes 20 changes to
tell what is usual."""


def sentinels(values: Array, measured: bool) -> Mask:
    """Codes far from the other values and, for a `measured` signal, spikes and short drops to 0."""
    coded = np.isin(np.abs(values), CODES) | (np.abs(values) > 1e29)
    rest = values[~coded]
    if not len(rest):
        return np.zeros_like(coded)
    found = coded & (np.abs(values - values.clip(rest.min(), rest.max())) > np.ptp(rest))
    starts, lengths = _stays(values)
    if not measured or len(starts) < FEWEST_CHANGES:
        return found
    low, high = usual_readings(np.unique(rest))
    levels = values[starts]
    brief = lengths < SPIKE_ROWS
    far = ((levels < low) | (levels > high)) & (levels != 0)
    if len(np.unique(levels[far])) > max(SPIKE_ROWS, SPIKE_SHARE * len(values)):
        far[:] = False  # the plant itself goes there
    changes = np.abs(np.diff(levels))
    jumps = changes > JUMP * np.median(changes)
    dropped = (levels == 0) & brief & np.r_[True, jumps] & np.r_[jumps, True]
    return found | (far | dropped).repeat(lengths)


def frozen(values: Array, actions: Array) -> Mask:
    """Repeats of a sensor's last reading, for far longer than it otherwise stands still.

    That takes either `actions` that move meanwhile, or a restless sensor that stops at once. A stay
    on its extreme is a saturation, unless it jumped there. Ramps are set-points.
    """
    (starts, lengths) = _stays(values)
    found = np.zeros(len(values), bool)
    changes = np.diff(values[starts])
    if len(starts) < FEWEST_CHANGES or np.isclose(changes[1:], changes[:-1]).mean() > 0.7:
        return found
    sizes = np.abs(changes)
    long = lengths >= FROZEN * np.median(lengths)
    restless = (lengths[~long] == 1).mean() > 0.9
    usual = np.median(sizes)
    extremes = (values.min(), values.max())
    spreads = actions.std(0)
    for i in long.nonzero()[0]:
        start = starts[i]
        stop = starts[i] + lengths[i]
        jumped = i > 0 and sizes[i - 1] > JUMP * usual
        # What moves late may lie within the dead time.
        driven = (np.ptp(actions[start : (start + stop) // 2], axis=0) > spreads / 2).any()
        abrupt = i > 3 and restless and sizes[i - 3 : i].mean() > 3 * sizes.min()
        if (driven and jumped) if values[start] in extremes else (driven or abrupt):
            found[start + (not jumped) : stop] = True
    return found


def _stays(values: Array) -> tuple[Indices, Indices]:
    """Where each run of one value starts, and its length."""
    starts = np.r_[True, values[1:] != values[:-1]].nonzero()[0]
    return starts, np.diff(starts, append=len(values))
