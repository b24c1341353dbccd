"""Finding the sensors that are dials: angles that are read as one number, with a period."""

import math
from collections.abc import Mapping

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.angles import Dials, short_way
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Series
from kgp_rl.model.subsets import evenly

USUAL_PERIODS = 360.0, math.tau
ROUND = 0.02
"""A period that is found within this share of a usual or a round one is taken to be that."""
FASTEST = 0.25
"""The most of a turn that a dial makes in a step. A faster one could be any signal that jumps."""
SECTORS = 8
"""A dial with another period than the usual ones must have been read in each of so many."""
ROWS = 1200
"""The most on which a dial that counts its turns is tested, which bounds the cost."""
HARMONICS = 8
"""Of the series by which a reward is tested for a period. The plant's dynamics get the first."""
TELLING = 0.2
"""The period must cut some sensor's unexplained variance to this share of a parabola's."""
REFUTING = 0.7
"""It is none if the count of the turns then cuts any to this share."""


def wrapping(series: Series, sensors: int, declared: Mapping[int, float], lows: Array) -> Dials:
    """The `declared` dials, and those seen to wrap. `lows` are the sensors' lower bounds."""
    rows = series.step_rows(sensors)
    dials = {}
    for column in range(sensors):
        readings = series.values[:, column]
        period = declared.get(column) or _period_of_wraps(readings, rows)
        if period:
            dials[column] = _origin(readings, period, lows[column]), period
    return dials


def counting(before: Array, others: Array, changes: Array, rewards: Array | None) -> Dials:
    """The dials that count whole turns: neither the plant nor any reward depends on that count.

    Each row has the sensors `before` a step, the `others` that act on it, and the sensors' changes.
    """
    rows = evenly(len(before), ROWS)
    before = before[rows]
    others = others[rows]
    changes = changes[rows]
    rewards = None if rewards is None else rewards[rows]
    dials = {}
    for column, readings in enumerate(before.T):
        for period in USUAL_PERIODS:
            if np.ptp(readings) > period / 2 and len(before) > 8 * HARMONICS:
                rest = np.hstack([np.delete(before, column, 1), others])
                angles = readings * math.tau / period
                if _repeats(angles, rest, changes, column) and _pays_alike(angles, rest, rewards):
                    dials[column] = math.nan, period
    return dials


def _period_of_wraps(readings: Array, rows: Indices) -> float | None:
    """It wraps if each large change is from one end of its range to the other."""
    changes = readings[rows + 1] - readings[rows]
    span = np.ptp(readings[np.r_[rows, rows + 1]]) if len(rows) else 0.0
    jumps = np.flatnonzero(np.abs(changes) > span / 2)
    if not len(jumps) or len(jumps) > len(rows) / 2:
        return None
    motion = short_way(changes, span)
    sizes = np.abs(motion)
    if sizes.max() > FASTEST * span or sizes[jumps].max() > 3 * np.delete(sizes, jumps).max():
        return None

    # Through a wrap, the motion goes on as it was before and after.
    beside = (motion[np.maximum(jumps - 1, 0)] + motion[np.minimum(jumps + 1, len(rows) - 1)]) / 2
    period = max(float(np.median(np.abs(changes[jumps] - beside))), span)
    for usual in USUAL_PERIODS:
        if abs(period / usual - 1) < ROUND and span <= usual * (1 + 1e-6):
            return usual
    goes_on = np.median(changes[jumps] * beside) < 0
    if len(jumps) < 2 or not goes_on or not np.histogram(readings[rows], SECTORS)[0].all():
        return None
    rounded = float(f"{period:.2g}"), 2.0 ** round(math.log2(period))
    nearest = min(rounded, key=lambda one: abs(one - period) if one >= span else math.inf)
    return nearest if span <= nearest < period * (1 + ROUND) else period


def _origin(readings: Array, period: float, low: float) -> float:
    least = np.nanmin(readings)
    most = np.nanmax(readings)
    slack = 1e-6 * period  # as of a pi in float32
    for origin in low, 0.0, -period / 2, least:
        if origin - slack <= least and most <= origin + period + slack:
            return float(origin)
    return math.nan


def _repeats(angles: Array, rest: Array, changes: Array, own: int) -> bool:
    """An angle's `own` change is a speed, so it is another sensor that must show the period.

    The angle may add to that one's change, as in a pendulum, or turn what another signal does to
    it, as a heading turns a vehicle's speed.
    """
    factors = np.column_stack([rest - rest.mean(0), np.ones(len(rest))])
    waves = np.hstack([rest, _products(factors, [np.sin(angles), np.cos(angles)])])
    parabolas = _products(factors, _powers(angles))
    if len(angles) < 2 * (waves.shape[1] + parabolas.shape[1]):
        return False  # so few rows would fit any of these
    without_period = _unexplained(changes, np.hstack([rest, parabolas]))
    if without_period[own] >= TELLING:
        return False
    is_telling = np.delete(_unexplained(changes, waves) < TELLING * without_period, own).any()
    return bool(is_telling) and _needs_no_count(changes, waves, parabolas)


def _pays_alike(angles: Array, rest: Array, rewards: Array | None) -> bool:
    if rewards is None:
        return True
    phases = np.outer(angles, np.arange(HARMONICS) + 1)
    waves = np.hstack([rest, np.square(rest - rest.mean(0)), np.sin(phases), np.cos(phases)])
    return _needs_no_count(rewards[:, None], waves, np.transpose(_powers(angles)))


def _powers(angles: Array) -> list[Array]:
    """The first two. Unlike waves, they differ from one turn to the next."""
    centred = angles - angles.mean()
    return [centred, np.square(centred)]


def _products(factors: Array, shapes: list[Array]) -> Array:
    return np.hstack([factors * shape[:, None] for shape in shapes])


def _needs_no_count(targets: Array, waves: Array, counts: Array) -> bool:
    counted = np.hstack([waves, counts])
    return bool((_unexplained(targets, counted) > REFUTING * _unexplained(targets, waves)).all())


def _unexplained(targets: Array, columns: Array) -> Array:
    """The share of each target's variance that least squares leave, with a floor for exact fits."""
    targets, columns = ((x - x.mean(0)) / spread_of(x) for x in (targets, columns))
    return (targets - columns @ np.linalg.lstsq(columns, targets, 1e-8)[0]).var(0) + 1e-4
