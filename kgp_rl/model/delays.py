"""Finding the dead times of the inputs, which are the measured disturbances and the actions.

A linear model of each sensor is given a few successive lags of one input, at every delay in turn.
That costs little, so it can look much further back than a GP's history could.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.history import static_errors
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Series
from kgp_rl.model.window import DELAYED_LAGS, Window

LONGEST_DELAY = 100
MOST_NUMBERS = 640
"""In an observation with its history, which bounds the cost of a plan. So with over five columns
the longest delay is shorter."""
TAPS = 6
"""The successive lags that are tried together. An effect begins at one of them."""
EARLY = 2
"""A model reads an input from so many lags before those, as noise blurs where an effect begins."""
EVIDENCE = 11.0
"""The log likelihood ratio by which a delay must beat none. It grows with the pairs of an input and
a sensor that are tried, as each is a chance to be fooled."""
ROWS = 4000
"""The most that are searched. In closed loop a delay shows so faintly that it takes many."""
SLOW_LAGS = 15, 45
"""Every signal is also given as averages over so many steps, so that a slow lag is no delay."""
CLIPPED = 3.0
"""What the other signals leave unexplained is cut at so many times its rms. So a single upset that
happens to follow a move is no evidence."""


class Onset(NamedTuple):
    """An input's effect on some sensor begins at this `lag`, or within TAPS of it."""

    column: int
    """Of a series."""
    lag: int


def find_onsets(like: Window, series: Series, normaliser: ActionNormaliser) -> list[Onset]:
    """Those that are clearly later than the first TAPS steps. An input may have several."""
    series = series.thinned(like.sensors, ROWS)
    signals = series.values.shape[1]
    rows = series.step_rows(like.sensors)
    window = replace(like, history=min(DELAYED_LAGS, len(rows) // (4 * signals)), delays=[])
    steps = window.steps(series, normaliser)
    longest = min(
        LONGEST_DELAY, MOST_NUMBERS // signals - DELAYED_LAGS, steps.times.max(initial=0) // 2
    )
    if not window.history or longest < TAPS:
        return []
    # Before its first row, an episode is taken to have been at rest.
    earlier = np.arange(len(rows))[:, None] - np.minimum(
        range(longest + TAPS), steps.times[:, None]
    )
    x = window.extended(steps.x)
    others = _standardised(x)
    others[:, window.observations[:, [*window.unread, *window.encoding.dials]]] = 0.0

    onsets: list[Onset] = []
    levels = _standardised(
        np.delete(series.values[rows], [*window.unread, *like.encoding.dials], 1)
    )
    found = np.hstack([steps.averages(levels, time) for time in SLOW_LAGS])
    products = _products(levels)[:, : others.shape[1]]  # they at most double the model's size
    inputs = np.delete(np.arange(signals), window.unread)[window.sensors :].tolist()
    evidence = EVIDENCE + 3 * np.log(len(inputs) * window.encoding.size)
    for column in inputs:
        lagged = _standardised(series.values[rows, column, None])[earlier, 0]
        given = np.hstack([np.delete(others, window.lags_of(column), 1), found])
        lags = _best_lags(given, lagged, steps.y, evidence)
        if not lags.any():
            continue
        # A late input can stand in for a curvature, so a quadratic model must need it too.
        confirmed = _best_lags(np.hstack([given, products]), lagged, steps.y, evidence) > 0
        for lag in lags[confirmed & (lags > 0)].tolist():
            if not any(own == column and abs(lag - near) <= EARLY for own, near in onsets):
                onsets.append(Onset(column, lag))
                found = np.hstack([found, lagged[:, lag : lag + TAPS]])
    if not onsets:
        return []
    # Lags can still stand in for another nonlinearity, which a GP explains better without them.
    with_lags = _residuals(np.hstack([others, found]), steps.y - steps.y.mean(0)).std(0)
    return [] if (static_errors(window, steps) <= with_lags).all() else onsets


def delayed(like: Window, onsets: list[Onset], usual: int) -> Window | None:
    """A window with those `onsets` that a `usual` history cannot hold. None if it holds all."""
    if all(lag + TAPS <= usual for _, lag in onsets):
        return None
    delays = [[column, lag - EARLY] for column, lag in onsets if lag + TAPS > DELAYED_LAGS]
    return replace(like, history=max(lag for _, lag in delays) + DELAYED_LAGS, delays=delays)


def covering(history: int, onsets: list[Onset]) -> int:
    """`history`, or a longer one if that would miss one of the `onsets`."""
    return max([history, *(lag + TAPS for _, lag in onsets if lag >= history)])


def _best_lags(given: Array, lagged: Array, changes: Array, evidence: float) -> Indices:
    """For each of the `changes`, the delay at which the input explains it best. 0 is for none."""
    table = _residuals(given, np.hstack([lagged, _standardised(changes)]))
    lagged, left = np.split(table, [lagged.shape[1]], 1)
    largest = CLIPPED * np.sqrt(np.square(left).mean(0))
    left = left.clip(-largest, largest)

    taps = sliding_window_view(np.arange(lagged.shape[1]), TAPS)
    products = (lagged.T @ lagged)[taps[:, :, None], taps[:, None]]
    pulls = (lagged.T @ left)[taps]
    weights = np.linalg.solve(products + 1e-8 * len(left) * np.eye(TAPS), pulls)
    squares = np.square(left).sum(0) - (weights * pulls).sum(1)
    freedom = max(len(left) - given.shape[1], 0)
    losses = freedom / 2 * np.log(squares.clip(0) + 1e-6 * len(left))
    # A periodic test fits as well a whole period later, so the first good delay is taken.
    good = losses < losses.min(0) + TAPS
    return np.where(losses[0] - losses.min(0) > evidence, good.argmax(0), 0)


def _products(columns: Array) -> Array:
    """Of every two columns, and of each with itself."""
    first, second = np.triu_indices(columns.shape[1])
    return _standardised(columns[:, first] * columns[:, second])


def _residuals(given: Array, columns: Array) -> Array:
    """What least squares on the `given` columns leaves of these."""
    ridge = 1e-8 * len(given) * np.eye(given.shape[1])
    return columns - given @ np.linalg.solve(given.T @ given + ridge, given.T @ columns)


def _standardised(columns: Array) -> Array:
    return (columns - columns.mean(0)) / spread_of(columns)
