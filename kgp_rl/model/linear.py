"""Linear ARX models by least squares: the baseline of a validation, and a screen for inputs."""

from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.held_out import Folds, scores
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant, Recipe
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.regression import Basis, Hyperparameters, Output, Regression
from kgp_rl.model.series import Series, Steps
from kgp_rl.model.window import Window

HISTORIES = (0, 1, 2, 3, 5, 7, 11, 15, 19)
"""The orders that the baseline tries, up to the longest that 20 known rows can start."""
SCREEN_LAGS = 10
"""The most lags of the model that shows which measured disturbances matter."""


def best_linear(
    like: Window, series: Series, normaliser: ActionNormaliser, length: int
) -> tuple[Window, Steps]:
    """The window whose held-out free runs of that `length` are best, and its steps.

    With long dead times it is just `like`.
    """
    if like.delays:
        return like, like.usable(like.steps(series, normaliser))
    longest = replace(like, history=HISTORIES[-1])
    steps = longest.steps(series, normaliser)
    most = longest.affordable(steps)
    tried = [history for history in HISTORIES if history <= most]
    shared_steps = steps[steps.times >= most]
    curves = []
    for history in tried:
        folds, plants = held_out_linear(*longest.shortened(shared_steps, history), length)
        curves.append(folds.curve(plants))
    window, steps = longest.shortened(steps, tried[scores(curves).argmin()])
    return window, window.usable(steps)


def held_out_linear(window: Window, steps: Steps, length: int) -> tuple[Folds, list[Plant]]:
    """The steps in blocks, and for each block the linear model of the others."""
    folds = Folds(steps, window.history, length)
    return folds, [fit_linear(window, steps, rows) for rows in folds.others]


def fit_linear(window: Window, steps: Steps, rows: Mask | slice = slice(None)) -> Plant:
    """The least-squares model of those rows, as a plant without an RBF, a std or a disturbance."""
    x = window.extended(steps.x)
    inputs = Inputs.plain(x.mean(0), spread_of(x))
    if window.delays or len(window.encoding.dials):
        inputs = window.inputs(x)
    z = inputs(x[rows])
    y = steps.y[rows]
    fitted = _least_squares(np.column_stack([z, np.ones(len(z))]), y)
    size = z.shape[1]
    basis = Basis(
        averages=np.zeros((size, size)),
        height=0.0,
        points=z[:0],
        whitener=np.eye(0),
        roots=np.zeros((size, 0)),
    )
    outputs = [
        Output(
            basis,
            weights=np.zeros(0),
            slopes=coefficients[:-1],
            level=coefficients[-1],
            scale=0.0,
            uncertainty=np.eye(1),
            noise=0.0,
            drift=0.0,
            outliers=0,
        )
        for coefficients in fitted.T
    ]
    return Plant(
        window,
        Regression(Hyperparameters(inputs, [], x[:0], y[:0]), outputs),
        physics=None,
        usual_changes=steps.y.std(0),
        limits=window.far_limits(steps),
        recipe=Recipe([]),
        band=np.ones((1, window.sensors)),
    )


def needless_disturbances(series: Series, sensors: int, disturbances: int) -> list[int]:
    """The columns of measured disturbances that a linear model of the sensors does not need.

    They are dropped one after another, each if the BIC of no sensor's model rises without it.
    """
    signals = series.values.shape[1]
    rows = series.step_rows(sensors)
    lags = np.arange(min(SCREEN_LAGS, len(rows) // (4 * signals)) + 1)
    rows = rows[np.isin(rows[:, None] - lags, rows).all(1)]
    if len(rows) < 2 * signals:
        return []
    x = series.values[rows[:, None] - lags]
    x = (x - x.mean(0)) / spread_of(x[:, 0])
    y = series.values[rows + 1, :sensors]
    y = y - y.mean(0)

    def log_variances(without: list[int]) -> Array:
        columns = np.delete(x, without, 2).reshape(len(x), -1)
        residuals = y - columns @ _least_squares(columns, y)
        return np.log(residuals.var(0) + 1e-8 * y.var(0) + 1e-300)

    needless: list[int] = []
    for column in range(sensors, sensors + disturbances):
        rise = len(rows) * (log_variances([*needless, column]) - log_variances(needless)).max()
        if rise < len(lags) * np.log(len(rows)):
            needless.append(column)
    return needless


def _least_squares(x: Array, y: Array) -> Array:
    """Directions in which x varies only by rounding, as lags often do, get no coefficient."""
    return np.asarray(np.linalg.lstsq(x, y, rcond=1e-8)[0])
