"""Models of the plant from earlier files, as the stored data of today's "plant" record.

Nothing here imports the model, so a change to the model cannot change how an old file is read.
The numbers and formulas are those of the formats, and must not follow the model's.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular

Array = NDArray[np.float64]
Stored = dict[str, Any]
"""A record as a file holds it: its "type", with tensors, plain data and other records."""

NOISE_FLOOR = 1e-6
"""The variance that was added to each output's fitted noise."""
BAND_ROWS = 13
"""A band is tabulated after 1, 2, 4, ..., 4096 steps."""


def plant_of_format_4(regression: Stored, chart: Stored) -> Stored:
    """A plant with the same mean and std, from the "regression" and "chart" of formats 2 to 4.

    Those formats had no lags and no disturbance. They predicted a history as if it were more
    sensors, so the window has no history, and carries no past actions.
    """
    hyper = _hyperparameters(regression["hyper"])
    fits = hyper["fits"]
    outputs = [_output(old, fit) for old, fit in zip(regression["outputs"], fits, strict=True)]
    sensors = len(chart["plain"]) + 2 * len(chart["sines"])
    controls = len(regression["hyper"]["centre"]) - sensors
    window = _record(
        "window",
        chart=chart,
        disturbances=0,
        history=0,
        decoding=np.zeros((controls + 1, 0)),
        discrete=False,
        unread=[],
    )
    plant = _record(
        "plant",
        window=window,
        regression=_record("gp", hyper=hyper, outputs=outputs),
        physics=None,
        usual_changes=np.array([fit["scale"] for fit in fits], float),
        limits=np.outer([-np.inf, np.inf], np.ones(sensors)),
    )
    return plant_of_format_5(plant)


def plant_of_format_5(plant: Stored) -> Stored:
    """A "plant" of format 5, which has no band and no recipe if it began in an earlier format.

    Its sensor filter is dropped. A plant that lacks nothing keeps all its other parts.
    """
    plant = {key: part for key, part in plant.items() if key != "sensor_filter"}
    if plant.get("band") is None:
        plant["band"] = torch.from_numpy(_random_walk_band(plant))
    if plant.get("recipe") is None:
        plant["recipe"] = _record("recipe", parts=[plant["regression"]["hyper"]], refinements=0)
    return plant


def _random_walk_band(plant: Stored) -> Array:
    """(BAND_ROWS, sensors): the calibration of one step, times the root of the number of steps."""
    chart = plant["window"]["chart"]
    widenings = np.array([output["widening"] for output in plant["regression"]["outputs"]])
    of_plain, of_angles = np.split(widenings, [len(chart["plain"])])
    one_step = np.empty(len(of_plain) + 2 * len(of_angles))
    one_step[chart["plain"].numpy()] = of_plain
    one_step[chart["sines"].numpy()] = of_angles
    one_step[chart["cosines"].numpy()] = of_angles
    return np.outer(np.sqrt(2.0 ** np.arange(BAND_ROWS)), one_step)


def _hyperparameters(old: Stored) -> Stored:
    """The old sample was standardised, and today's is in the data's units."""
    centre = old["centre"].numpy()
    scale = old["scale"].numpy()
    standardised = old["x"].numpy()
    inputs = _record(
        "gp_inputs",
        centre=centre,
        scale=scale,
        mixing=None,
        signals=np.arange(len(scale)),
        lags=np.zeros(len(scale), int),
    )
    return _record(
        "gp_sample",
        inputs=inputs,
        fits=[_fit(fit, old["robust"]) for fit in old["fits"]],
        x=centre + np.where(standardised != 0, scale * standardised, 0),
        y=old["y"],
    )


def _fit(old: Stored, robust: bool) -> Stored:
    """`logs` has the logarithms of the lengths, the slopes, the RBF's std and the noise's std.

    What describes the lags and the disturbance gets the values from which format 5 began a fit.
    """
    logs = old["logs"].numpy()
    lengths, slopes = np.split(logs[:-2], 2)
    prior = _record(
        "gp_prior",
        lengths=lengths,
        slopes=slopes,
        fading=np.full(len(lengths), 1.2),
        likeness=np.ones(len(lengths)),
        centres=np.zeros(len(lengths)),
        widths=np.full(len(lengths), 0.5),
        smooth=float(logs[-2]),
        noise=float(logs[-1]),
        drift=-4.0,
    )
    return _record(
        "gp_fit",
        prior=prior,
        centre=old["centre"],
        scale=old["scale"],
        trusted=old["trusted"],
        robust=robust,
    )


class _Basis(NamedTuple):
    """The parts of a "basis", whose features of z are [rbf(z, points) @ whitener, z @ roots, 1]."""

    averages: Array
    height: float
    points: Array
    whitener: Array
    roots: Array


def _output(old: Stored, fit: Stored) -> Stored:
    """The old mean was k(z, points) @ weights, for the whole kernel k = RBF + linear + 1."""
    prior = fit["prior"]
    points = old["points"].numpy()
    weights = fit["scale"] * old["weights"].numpy()
    basis, features = _basis_and_features(fit, points)
    noise_variance = NOISE_FLOOR + math.exp(2 * prior["noise"])
    return _record(
        "gp_output",
        basis=_record("basis", **basis._asdict()),
        weights=weights,
        slopes=weights @ points @ basis.roots**2,
        level=float(weights.sum() + fit["centre"]),
        scale=fit["scale"],
        uncertainty=_uncertainty(old, features, noise_variance),
        noise=old["noise"],
        drift=0.0,
        jumps=old["jumps"],
        widening=old.get("widening", 1.0),
    )


def _basis_and_features(fit: Stored, points: Array) -> tuple[_Basis, Array]:
    """The basis on those inducing points, and its features at them."""
    prior = fit["prior"]
    averages = np.diag(np.exp(-prior["lengths"].numpy()))
    roots = np.diag(np.exp(prior["slopes"].numpy()))
    height = math.exp(2 * prior["smooth"]) if fit["scale"] > 0 else 0.0
    scaled = points @ averages
    halves = np.square(scaled).sum(1) / 2
    rbf = height * np.exp(np.maximum(scaled @ scaled.T - halves[:, None] - halves, -60))
    # The points were chosen for the whole kernel, so the RBF alone may be singular at them.
    eigenvalues, eigenvectors = np.linalg.eigh(rbf)
    kept = eigenvalues > 1e-13 * eigenvalues.max(initial=0)
    whitener = eigenvectors[:, kept] / eigenvalues[kept] ** 0.5
    features = np.hstack([rbf @ whitener, points @ roots, np.ones((len(points), 1))])
    return _Basis(averages, height, points, whitener, roots), features


def _uncertainty(old: Stored, features: Array, noise_variance: float) -> Array:
    """U, upper triangular, such that the weights of the `features` have the covariance U U'.

    `old["root"]` factors the whole kernel at the points. `old["lower"]` factors the precision of
    the values that it whitens, times the noise's variance.
    """
    precision = np.eye(features.shape[1])
    if len(features):
        white = solve_triangular(old["root"].numpy(), features, lower=True)
        seen = old["lower"].numpy().T @ white / noise_variance**0.5
        precision += seen.T @ seen - white.T @ white
    root = cholesky(precision, lower=True)
    return solve_triangular(root, np.eye(len(root)), lower=True).T.copy()


def _record(kind: str, **parts: Any) -> Stored:
    """Arrays are stored as tensors."""
    stored: Stored = {"type": kind}
    for key, part in parts.items():
        stored[key] = torch.from_numpy(part.copy("K")) if isinstance(part, np.ndarray) else part
    return stored
