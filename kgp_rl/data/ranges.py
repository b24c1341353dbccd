"""Whether a reading lies outside the range of the data."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status

NEAR = 0.25
"""A reading is outside the data if it passes their range by this share of its width."""


def widened(ranges: Any) -> Array:
    """(2, d): beyond these, a reading is outside data that have the `ranges` (2, d)."""
    low, high = np.array(ranges)
    return np.stack([low - NEAR * (high - low), high + NEAR * (high - low)])


def by_range(ranges: Any, observation: Any) -> Status:
    """The status by the data's `ranges` alone, which are None if there are no data."""
    if ranges is None:
        return Status.OUTSIDE_DATA
    low, high = widened(ranges)
    outside = ((observation < low) | (observation > high)).any()
    return Status.OUTSIDE_DATA if outside else Status.FINE
