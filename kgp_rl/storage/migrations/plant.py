"""Models of the plant from formats 2 to 4."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from kgp_rl.core.arrays import Array
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.likelihood import Fit
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import Inputs, Matrices, Prior, unit_rbf
from kgp_rl.model.regression import Basis, Hyperparameters, Output, Regression
from kgp_rl.model.window import Window


def _regression_of_format_4(hyper: Any, outputs: list[Any]) -> Regression:
    """Formats 2 to 4 had no lags and no load, and inducing points for the whole kernel."""
    inputs = Inputs.plain(hyper.centre, hyper.scale)
    fits = []
    for old in hyper.fits:
        (lengths, slopes) = np.split(old.logs[:-2], 2)
        (smooth, noise) = old.logs[-2:].tolist()
        prior = Prior.default(len(lengths))
        prior = replace(prior, lengths=lengths, slopes=slopes, smooth=smooth, noise=noise)
        fits.append(Fit(prior, old.centre, old.scale, old.trusted, hyper.robust))
    sample = hyper.centre + np.where(hyper.x != 0, hyper.scale * hyper.x, 0)
    upgraded = [_output_of_format_4(inputs, *pair) for pair in zip(fits, outputs, strict=True)]
    return Regression(Hyperparameters(inputs, fits, sample, hyper.y), upgraded)


def _output_of_format_4(inputs: Inputs, fit: Fit, old: Any) -> Output:
    """The same mean and std. `old.root` factors the whole kernel at the points, and `old.lower`
    the precision of the values that it whitens, times the noise."""
    matrices = Matrices(fit.prior, inputs)
    points = old.points
    weights = fit.scale * old.weights
    height = fit.prior.height * (fit.scale > 0)
    averaged = points @ matrices.averages
    sizes, directions = np.linalg.eigh(height * unit_rbf(averaged, averaged))
    kept = sizes > 1e-13 * sizes.max(initial=0)
    whitener = directions[:, kept] / sizes[kept] ** 0.5
    basis = Basis(matrices.averages, height, points, whitener, matrices.linear**0.5)
    features = basis(points)
    precision = np.eye(features.shape[1])
    if len(points):
        white = solve_triangular(old.root, features, lower=True)
        seen = old.lower.T @ white / fit.prior.noise_variance**0.5
        precision += seen.T @ seen - white.T @ white
    root = cholesky(precision, lower=True)
    return Output(
        basis,
        weights,
        slopes=weights @ points @ matrices.linear,
        level=float(weights.sum() + fit.centre),
        scale=fit.scale,
        uncertainty=solve_triangular(root, np.eye(len(root)), lower=True).T.copy(),
        noise=old.noise,
        drift=0.0,
        jumps=old.jumps,
        widening=getattr(old, "widening", 1.0),
    )


def plant_of_format_4(
    regression: Regression, encoding: AngleEncoding, sensor_filter: Array
) -> Plant:
    """It predicts its history as if that were more sensors."""
    sensors = encoding.size + len(encoding.sines)
    controls = len(regression.hyper.inputs.centre) - sensors
    window = Window(encoding, 0, 0, np.zeros((controls + 1, 0)), False)
    usual = np.array([output.scale for output in regression.outputs])
    limits = np.outer([-np.inf, np.inf], np.ones(sensors))
    return Plant(window, regression, None, usual, limits, sensor_filter=sensor_filter)


UPGRADES = {
    "fit": SimpleNamespace,
    "hyperparameters": SimpleNamespace,
    "output": SimpleNamespace,
    "regression": _regression_of_format_4,
}
