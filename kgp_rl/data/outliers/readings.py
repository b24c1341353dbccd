"""Outliers among one sensor's readings in an agent's transitions."""

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.data.outliers.usual import Range, by_magnitude, size_of, usual_range

FAR = 4.0
"""A reading is far if its gap to the usual range is so many times the width of that range."""
SPIKE_READINGS = 3
"""A spike lasts up to so many readings. A plant that really goes far stays away for longer."""
COMMON_SHARE = 0.01
"""If spikes come in over this share of the steps, the plant itself makes them."""
STUCK_DISTANCE = 10.0
"""A longer run of one value is an outlier if it is so many times the usual readings' size away."""
CRASH_DISTANCE = 1000.0
"""A terminal state may really be so many times the usual readings' size away."""


def limits(low: float, high: float) -> Range:
    """Beyond these, a reading is far from usual ones between `low` and `high`."""
    reach = FAR * (high - low if high > low else abs(high))
    return low - reach, high + reach


def outliers(values: Array, chained: Mask, may_be_crash: Mask) -> Mask:
    """(n, 2): the readings that are far, and from which the sensor has come back or may yet.

    Args:
        values: (n, 2), what one sensor read before and after each of n steps.
        chained: whether each step follows the one before in the same episode.
        may_be_crash: whether each step terminated its episode, with a reading inside its space.
    """
    low, high = usual_range(values.ravel(), limits)
    while True:
        far = (values < low) | (values > high)
        if not far.any():
            return far
        distances = np.abs(values - values.clip(low, high)) / size_of(low, high)
        real = far & ~_in_faulty_excursion(values, distances, chained, may_be_crash)[:, None]
        if not real.any():
            return far
        # A plant that is held still has a narrow middle. Its real moves widen what is usual.
        nearest = values[real][distances[real].argmin()]
        low, high = usual_range(values.ravel(), limits, (min(low, nearest), max(high, nearest)))


def _in_faulty_excursion(
    values: Array, distances: Array, chained: Mask, may_be_crash: Mask
) -> Mask:
    """(n,): the steps of those excursions that no plant would make.

    An excursion is a run of successive steps with a far reading. `distances` (n, 2) are from the
    usual range, in units of its size.
    """
    far = distances > 0
    rows = np.flatnonzero(far.any(1))
    starts = np.flatnonzero(np.r_[True, (np.diff(rows) > 1) | ~chained[rows[1:]]])
    lengths = np.diff(starts, append=len(rows))
    first = rows[starts]
    last = first + lengths - 1
    distance = np.maximum.reduceat(distances[rows].max(1), starts)
    far_values = np.where(far[rows], values[rows], np.nan)
    lowest = np.fmin.reduceat(np.nanmin(far_values, 1), starts)
    highest = np.fmax.reduceat(np.nanmax(far_values, 1), starts)

    spike = lengths <= SPIKE_READINGS + 1  # k readings are part of k + 1 steps
    stuck = (distance > STUCK_DISTANCE) & (lowest == highest)
    crash = far[last, 1] & may_be_crash[last] & (distance <= CRASH_DISTANCE)
    # Nothing leads to an episode's first state, so it may lie anywhere of the usual size.
    initial = far[first, 0] & ~chained[first] & (distance < 1)
    faulty = (spike | stuck) & ~crash & ~initial

    excursion_of_row = np.arange(len(starts)).repeat(lengths)
    for group in by_magnitude(distance):
        if len(group) > max(2, COMMON_SHARE * len(far)):
            seen = far_values[np.isin(excursion_of_row, group)]
            if len(np.unique(seen[~np.isnan(seen)])) > 2:  # a fault repeats one or two values
                faulty[group] = False
    result = np.zeros(len(far), bool)
    result[rows] = faulty[excursion_of_row]
    return result
