"""End stops: the edges of a sensor's range at which its motion is cut short.

No smooth model fits a contact. A few are left out as jumps, but a plant that leans on a stop makes
so many that they would bend the model everywhere. So the model is fitted to the steps between the
stops, and plans pay for passing one.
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


def find_stops(steps: Steps, encoding: AngleEncoding) -> Array | None:
    """(2, states): where contact begins on each side, or infinity. None if there is no stop.

    A step hits a stop if it ends at the edge of the data, and falls far short of what the steps
    away from the edges predict. A linear model finds the suspects, and a GP clears those that a
    smooth force explains, such as a spring that hardens.
    """
    if len(steps) < constants.FIRST_FIT:
        return None
    stops = np.outer([-np.inf, np.inf], np.ones(encoding.size))
    x = steps.x
    inputs = Inputs.plain(x.mean(0), spread_of(x))
    linear = np.column_stack([inputs(x), np.ones(len(x))])
    for j, column in enumerate(encoding.plain):
        changes = steps.y[:, j]
        path = np.stack([x[:, column], x[:, column] + changes])
        zone = constants.STOP_ZONE * np.ptp(path)
        low = path < path.min() + zone
        high = path > path.max() - zone
        free = ~(low | high).any(0)
        if free.sum() < constants.STOP_ROWS * linear.shape[1]:
            continue
        fitted = linear @ np.linalg.lstsq(linear[free], changes[free])[0]
        usual = max(np.abs(changes - fitted)[free].max(), 1e-4 * changes.std())
        outwards = 1.0 * high[1] - low[1]
        hits = outwards * (fitted - changes) > constants.STOP_MISS * usual
        if hits.any():
            known = x[free], changes[free, None]
            smooth = posterior.condition(posterior.tune(*known, inputs), *known, POINTS)
            short = outwards * (smooth(x)[:, 0] - changes)
            doubt = np.hypot(smooth.std(x)[:, 0], smooth.noise_stds)
            hits &= short > np.maximum(constants.STOP_MISS * usual, OUTLIER_Z * doubt)
            for side in low[1], high[1]:  # a stop must have shown itself in an impact
                if short[hits & side].max(initial=0) < constants.STOP_IMPACT * changes.std():
                    hits &= ~side
        stops[0, j] = path.min(0)[hits & low[1]].max(initial=-np.inf)
        stops[1, j] = path.max(0)[hits & high[1]].min(initial=np.inf)
        stops[:, j] += constants.STOP_MARGIN * np.ptp(path) * np.array([1, -1])
    return stops if np.isfinite(stops).any() else None


def between(stops: Array | None, steps: Steps, encoding: AngleEncoding) -> Steps:
    if stops is None:
        return steps
    before = encoding.state(steps.x)
    return steps[are_between(stops, before) & are_between(stops, before + steps.y)]


def are_between(stops: Array, states: Array) -> Mask:
    return ((states > stops[0]) & (states < stops[1])).all(-1)
