"""End stops: the edges of a sensor's range at which its motion is cut short.

No smooth model fits a contact. A few are left out as outliers, but a plant that leans on a stop
makes so many that they would bend the model everywhere. So the model is fitted to the steps between
the stops.
"""

import numpy as np

from kgp_rl.control import constants
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import posterior
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.constants import OUTLIER_Z
from kgp_rl.model.history import POINTS
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.series import Steps

EDGE = 0.1
"""A stop is looked for in this outer share of a sensor's range, on each side."""
ROWS_PER_INPUT = 3
"""The steps in between must be so many for each input, or they predict nothing."""
SHORTFALL = 2.0
"""A contact falls short by so many times the worst residual of a linear model in between."""
IMPACT = 0.2
"""The hardest contact must fall short by this share of the usual change, since a false stop keeps
plans from the data that would refute it."""
SOFTNESS = 0.02
"""Contact is taken to begin this share of the range before the first one seen, as a stop may be
soft."""


def find_stops(steps: Steps, encoding: AngleEncoding) -> Array | None:
    """(2, states): where contact begins on each side, or infinity. None if there is no stop."""
    if len(steps) < constants.FIRST_FIT:
        return None
    stops = np.outer([-np.inf, np.inf], np.ones(encoding.size))
    for state, column in enumerate(encoding.plain):
        stops[:, state] = _stops_of_sensor(steps.x, steps.x[:, column], steps.y[:, state])
    return stops if np.isfinite(stops).any() else None


def between(stops: Array | None, steps: Steps, encoding: AngleEncoding) -> Steps:
    """The steps that touch no stop."""
    if stops is None:
        return steps
    before = encoding.state(steps.x)
    return steps[are_between(stops, before) & are_between(stops, before + steps.y)]


def are_between(stops: Array, states: Array) -> Mask:
    return ((states > stops[0]) & (states < stops[1])).all(-1)


def _stops_of_sensor(x: Array, readings: Array, changes: Array) -> tuple[float, float]:
    """A step is a contact if it ends at the edge of the data, and falls far short of what the steps
    away from the edges predict. A linear model finds the suspects, and a GP clears those that a
    smooth force explains, such as a spring that hardens.
    """
    path = np.stack([readings, readings + changes])
    width = np.ptp(path)
    at_low_edge = path < path.min() + EDGE * width
    at_high_edge = path > path.max() - EDGE * width
    free = ~(at_low_edge | at_high_edge).any(0)
    if free.sum() < ROWS_PER_INPUT * (x.shape[1] + 1):
        return -np.inf, np.inf

    inputs = Inputs.plain(x.mean(0), spread_of(x))
    features = np.column_stack([inputs(x), np.ones(len(x))])
    linear = features @ np.linalg.lstsq(features[free], changes[free])[0]
    threshold = SHORTFALL * max(np.abs(changes - linear)[free].max(), 1e-4 * changes.std())
    outwards = 1.0 * at_high_edge[1] - at_low_edge[1]
    suspects = outwards * (linear - changes) > threshold
    if not suspects.any():
        return -np.inf, np.inf

    hyperparameters = posterior.tune(x[free], changes[free, None], inputs)
    smooth = posterior.condition(hyperparameters, x[free], changes[free, None], POINTS)
    shortfall = outwards * (smooth(x)[:, 0] - changes)
    std = np.hypot(smooth.std(x)[:, 0], smooth.noise_stds)
    contacts = suspects & (shortfall > np.maximum(threshold, OUTLIER_Z * std))
    impacts = contacts & (shortfall >= IMPACT * changes.std())
    low = -np.inf
    high = np.inf
    if (impacts & at_low_edge[1]).any():
        low = path.min(0)[contacts & at_low_edge[1]].max() + SOFTNESS * width
    if (impacts & at_high_edge[1]).any():
        high = path.max(0)[contacts & at_high_edge[1]].min() - SOFTNESS * width
    return low, high
