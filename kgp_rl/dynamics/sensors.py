"""Telling a sensor's noise from the plant's, and filtering it out of the state.

A reading that is too high makes the model miss upward in one step and downward in the next. So the
sensor's variance is minus the covariance of successive misses, and the rest of them is the plant's.
"""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants


def fit_filter(misses: Array, chained: Any) -> Array:
    """(2, d): each state's Kalman gain, and the largest miss that noise explains.

    `chained[i]` says whether step i + 1 started where step i ended.
    """
    if not len(misses):
        return np.ones((2, misses.shape[1]))
    limits = constants.OUTLIER_Z * 1.48 * np.median(np.abs(misses), 0)
    if (pairs := chained.sum()) < constants.FIRST_FIT:
        return np.stack([np.ones_like(limits), limits])
    misses = np.clip(misses, -limits, limits)
    total, sensor = np.square(misses).mean(0), -(misses[:-1] * misses[1:])[chained].mean(0)
    sensor *= sensor > 2 * total / pairs**0.5  # a correlation that chance could give is none
    process = np.maximum(total - 2 * sensor, 0)
    predicted = (process + np.sqrt(process**2 + 4 * process * sensor)) / 2
    gains = np.divide(predicted, predicted + sensor, out=np.ones_like(total), where=sensor > 0)
    return np.stack([np.maximum(gains, constants.LEAST_GAIN), limits])


def filtered(state: Array, misses: Array, sensor_filter: Array) -> Array:
    """The estimate of a measured `state` that missed its prediction. A jump is taken whole."""
    gains, limits = sensor_filter
    return state - (1 - gains) * misses * (np.abs(misses) <= limits)
