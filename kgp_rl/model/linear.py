"""The baseline of every validation: a linear ARX model, by least squares."""

from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.held_out import Folds, scores
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.regression import Basis, Hyperparameters, Output, Regression
from kgp_rl.model.series import Series, Steps
from kgp_rl.model.window import Window

HISTORIES = (0, 1, 2, 3, 5, 7, 11, 15, 19)
SCREEN_LAGS = 10
"""Of the model that shows which disturbances matter."""


def best_linear(
    like: Window, series: Series, normaliser: ActionNormaliser, length: int
) -> tuple[Window, Steps]:
    """The history whose held-out free runs of that `length` are best, and its steps."""
    longest = replace(like, history=HISTORIES[-1])
    steps = longest.steps(series, normaliser)
    most = longest.affordable(steps)
    curves = []
    whole = steps[steps.times >= most]
    for history in (tried := [history for history in HISTORIES if history <= most]):
        window, own = longest.shortened(whole, history)
        folds = Folds(own, history, length)
        curves.append(folds.curve([fit_linear(window, own, rows) for rows in folds.others]))
    window, steps = longest.shortened(steps, tried[scores(curves).argmin()])
    return window, window.trusted(steps)


def fit_linear(window: Window, steps: Steps, rows: Mask | slice = slice(None)) -> Plant:
    inputs = Inputs.plain(steps.x.mean(0), spread_of(steps.x))
    z = inputs(steps.x[rows])
    y = steps.y[rows]
    fitted = np.linalg.lstsq(np.column_stack([z, np.ones(len(z))]), y, 1e-8)[0]
    size = z.shape[1]
    basis = Basis(np.zeros((size, size)), 0.0, z[:0], np.eye(0), np.zeros((size, 0)))
    outputs = [
        Output(basis, np.zeros(0), own[:-1], own[-1], 0.0, np.eye(1), 0.0, 0.0, 0)
        for own in fitted.T
    ]
    regression = Regression(Hyperparameters(inputs, [], steps.x[:0], y[:0]), outputs)
    return Plant(window, regression, None, steps.y.std(0), window.far_limits(steps))


def needless_disturbances(series: Series, sensors: int, disturbances: int) -> list[int]:
    """The columns without which a linear model predicts every sensor about as well."""
    rows = series.step_rows(sensors)
    lags = np.arange(min(SCREEN_LAGS, len(rows) // (4 * series.values.shape[1])) + 1)
    rows = rows[np.isin(rows[:, None] - lags, rows).all(1)]
    x = series.values[rows[:, None] - lags]
    y = series.values[rows + 1, :sensors]
    if len(rows) < 2 * series.values.shape[1]:
        return []
    x = (x - x.mean(0)) / spread_of(x[:, 0])
    y = y - y.mean(0)

    def misfit(without: list[int]) -> Array:
        columns = np.delete(x, without, 2).reshape(len(x), -1)
        misses = y - columns @ np.linalg.lstsq(columns, y, 1e-8)[0]
        return np.log(misses.var(0) + 1e-8 * y.var(0) + 1e-300)

    needless: list[int] = []
    for column in range(sensors, sensors + disturbances):
        loss = len(rows) * (misfit([*needless, column]) - misfit(needless)).max()
        if loss < len(lags) * np.log(len(rows)):  # the BIC
            needless.append(column)
    return needless
