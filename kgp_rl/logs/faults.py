"""Finding a frozen sensor in a log: the historian repeats its last reading."""

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.data.outliers.series import ABRUPT, FEWEST_LEVELS, stays

FROZEN = 12
"""A reading is suspect if it stays so many times as long as readings usually do."""
RAMP_SHARE = 0.7
"""A signal is a ramped set-point if over this share of its changes equal the one before."""
NOISY_SHARE = 0.9
"""A sensor is noisy if over this share of its values last for only one reading."""
RESTS = 3
"""A sensor without noise rests in over so many long stays, which hold most of its readings. Only a
stay that is so many times as long as those is then suspect."""


def frozen(values: Array, actions: Array) -> Mask:
    """Repeats of a sensor's last reading, for far longer than it otherwise stands still.

    They count if the `actions` move meanwhile, or if a noisy sensor stops all of a sudden. A stay
    on the sensor's extreme is a saturation, unless it got there abruptly and the actions move.
    """
    starts, lengths = stays(values)
    found = np.zeros(len(values), bool)
    changes = np.diff(values[starts])
    if len(starts) < FEWEST_LEVELS or np.isclose(changes[1:], changes[:-1]).mean() > RAMP_SHARE:
        return found
    sizes = np.abs(changes)
    usual_size = np.median(sizes)
    resolution = sizes.min()
    long = lengths >= FROZEN * np.median(lengths)
    noisy = (lengths[~long] == 1).mean() > NOISY_SHARE
    if long.sum() > RESTS and lengths[long].sum() > len(values) / 2:
        long = lengths >= RESTS * np.median(lengths[long])
    extremes = (values.min(), values.max())
    spreads = actions.std(0)
    for i in np.flatnonzero(long):
        start = starts[i]
        stop = start + lengths[i]
        arrived_abruptly = i > 0 and sizes[i - 1] > ABRUPT * usual_size
        # Only the first half counts, since a later move may lie within the dead time.
        driven = (np.ptp(actions[start : (start + stop) // 2], axis=0) > spreads / 2).any()
        if values[start] in extremes:
            is_frozen = driven and arrived_abruptly
        else:
            stopped_suddenly = i > 3 and noisy and sizes[i - 3 : i].mean() > 3 * resolution
            is_frozen = driven or stopped_suddenly
        if is_frozen:
            first_false = start if arrived_abruptly else start + 1
            found[first_false:stop] = True
    return found
