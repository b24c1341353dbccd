"""Noticing a dead time or a hidden lag, and choosing how many past steps a state needs."""

import math

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.core.transitions import Transitions
from kgp_rl.dynamics import constants, likelihood, regression
from kgp_rl.dynamics.chart import find_chart
from kgp_rl.dynamics.memory import evenly


def choose_history(data: Transitions) -> int:
    """The past steps without which some observation's change cannot be predicted.

    A linear regression proposes their number. It would also use them to stand in for a
    nonlinearity, so it, or a GP with them, must then clearly beat a GP without.
    """
    size, width = data.states.shape[1], data.states.shape[1] + data.actions.shape[1]
    longest = min(constants.MAX_HISTORY, (constants.MAX_WIDTH - size) // width, data.size - 1)
    for most in range(longest, 0, -1):
        spans = evenly(data.size - most, constants.MEMORY)[:, None] + np.arange(most + 1)
        spans = data.unbroken(spans)
        if len(spans) >= constants.ROWS_PER_LAG * (most + 1) * width:
            with single_threaded_numpy():
                return _needed(data, spans[:, ::-1], width)
    return 0


def _needed(data: Transitions, spans: Indices, width: int) -> int:
    """Each of `spans` is a row, and then the rows before it."""
    x = np.concatenate([data.states[spans], data.actions[spans]], -1).reshape(len(spans), -1)
    seen, after = data.states[spans[:, 0]], data.next_states[spans[:, 0]]
    chart = find_chart(seen)
    x, y = _standard(x), _standard(chart.difference(chart.state(after), chart.state(seen)))
    lengths, history = np.arange(spans.shape[1]), 0
    misses = np.array([_linear_misses(x[:, : (k + 1) * width], y) for k in lengths])
    for j in (misses[0] > constants.HIDDEN_SHARE).nonzero()[0]:
        k = int((misses[:, j] <= constants.AS_GOOD * misses[:, j].min()).argmax())
        if k > history and misses[0, j] > constants.LINEAR_GAIN * misses[k, j]:
            without = _gp_miss(x[:, :width], y[:, j])
            if without > constants.HIDDEN_SHARE and (
                without > constants.LINEAR_GAIN * misses[k, j]
                or without > constants.GP_GAIN * _gp_miss(x[:, : (k + 1) * width], y[:, j])
            ):
                history = k
    return history


def _standard(x: Array) -> Array:
    return (x - x.mean(0)) / regression.spread_of(x)


def _linear_misses(x: Array, y: Array) -> Array:
    """Each output's typical miss on a row that is left out of the fit."""
    basis, sizes, _ = np.linalg.svd(np.column_stack([x, np.ones(len(x))]), full_matrices=False)
    basis = basis[:, sizes > 1e-8 * sizes[0]]
    kept = np.maximum(1 - np.square(basis).sum(1, keepdims=True), 1e-9)
    return _typical((y - basis @ (basis.T @ y)) / kept)


def _gp_miss(x: Array, y: Array) -> float:
    hyper = regression.tune(x, y[:, None], np.ones(x.shape[1]), None, robust=True)
    fit = hyper.fits[0]
    targets = hyper.y[fit.trusted, 0] - fit.centre
    return float(_typical(likelihood.left_out_misses(fit.logs, hyper.x[fit.trusted], targets)))


def _typical(misses: Array) -> Array:
    """The root mean square without the largest misses, which may be jumps, and with a floor."""
    kept = math.ceil((1 - constants.OUTLIER_SHARE) * len(misses))
    least = constants.HIDDEN_SHARE / constants.GP_GAIN**2
    return np.hypot(np.sqrt(np.sort(np.square(misses), 0)[:kept].mean(0)), least)
