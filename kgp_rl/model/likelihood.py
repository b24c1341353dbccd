"""One output's hyperparameters, by marginal likelihood, with its outliers left out.

The gradient has a closed form in NumPy, which is several times faster than autograd at these sizes.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model import outliers
from kgp_rl.model.prior import LAGS_PER_UNIT, OFF, Inputs, Matrices, Prior, unit_rbf

PRIOR_SD = 2.0
"""The std of the Gaussian prior on each hyperparameter: wide, so that an input can drop out."""
EVALUATIONS = 20
"""The evaluations of the likelihood in a fit that starts from an earlier one. A first fit gets
twice as many."""


class Sample(NamedTuple):
    """The rows that one output's hyperparameters are fitted to."""

    inputs: Inputs
    z: Array
    y: Array
    walk: Array | None = None
    """The covariance of a disturbance with a drift of 1, or None for a GP without one."""

    def standardised(self, rows: Indices, centre: float, scale: float) -> "Sample":
        """Those rows, with the targets (y - centre) / scale."""
        walk = None if self.walk is None else self.walk[np.ix_(rows, rows)]
        return Sample(self.inputs, self.z[rows], (self.y[rows] - centre) / scale, walk)


@dataclass
class Fit:
    """The GP of (y - centre) / scale. A scale of 0 is an output that never changes."""

    prior: Prior
    centre: float
    scale: float
    inliers: Indices
    """The rows of the sample that are not outliers."""
    robust: bool
    """Whether outliers are looked for."""

    def loss(self, sample: Sample) -> float:
        """The negative log marginal likelihood of the inliers, in the data's units."""
        scale = self.scale or 1e-300
        standard = sample.standardised(self.inliers, self.centre, scale)
        return _ExactGp(self.prior, standard).loss + len(self.inliers) * math.log(scale)


def fit_output(sample: Sample, start: Prior, robust: bool, fresh: bool) -> Fit:
    """Fit, and if `robust` leave out the outliers and fit again, up to twice.

    The RBF stays off if it is off in `start`. A start that is not `fresh` is an earlier fit.
    """
    y = sample.y
    prior = start
    inliers = np.arange(len(y))
    allowed = int(outliers.MOST_SHARE * len(y)) if robust else 0
    evaluations = 2 * EVALUATIONS if fresh else EVALUATIONS
    for _ in range(3):
        centre = float(y[inliers].mean())
        scale = float(y[inliers].std())
        if scale <= 1e-12 * abs(centre):
            return Fit(prior, centre, 0.0, inliers, robust)
        standard = sample.standardised(inliers, centre, scale)
        prior = _maximise(prior, standard, evaluations)
        fit = Fit(prior, centre, scale, inliers, robust)
        if not allowed:
            break
        found = outliers.by_leave_one_out(_ExactGp(prior, standard).inverse, standard.y, allowed)
        if not found:
            break
        inliers = np.delete(inliers, found)
        allowed -= len(found)
        evaluations = EVALUATIONS
    return fit


def loss_and_gradient(prior: Prior, sample: Sample) -> tuple[float, Array]:
    """The negative log marginal likelihood up to a constant, and its gradient in `Prior.vector`.

    With the kernel matrix K and w = K^-1 y, the gradient in K is (K^-1 - w w') / 2.
    """
    gp = _ExactGp(prior, sample)
    z = sample.z
    twice_in_matrix = gp.inverse
    twice_in_matrix -= np.outer(gp.weights, gp.weights)
    in_averages = np.zeros_like(gp.matrices.averages)
    in_smooth = 0.0
    if prior.height:
        weighted = np.multiply(gp.rbf, twice_in_matrix, out=gp.rbf)
        sums = weighted.sum(1)
        in_averages = z.T @ (weighted @ gp.averaged - sums[:, None] * gp.averaged)
        in_smooth = sums.sum()
    in_drift = 0.0
    if sample.walk is not None:
        in_drift = prior.drift_variance * np.vdot(twice_in_matrix, sample.walk)
    in_noise = math.exp(2 * prior.noise) * twice_in_matrix.trace() + in_drift
    in_linear = z.T @ (twice_in_matrix @ z) / 2
    in_arrays = gp.matrices.gradient(in_linear, in_averages)
    return gp.loss, np.append(in_arrays, [in_smooth, in_noise, in_drift])


def _maximise(start: Prior, sample: Sample, evaluations: int) -> Prior:
    """The hyperparameters of the highest posterior, under a Gaussian prior around the default."""
    usual = replace(sample.inputs.default_prior(), centres=start.centres)
    if not start.height:
        usual.smooth = OFF
    mean = usual.vector()

    def penalised(vector: Array) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(Prior.of(vector), sample)
        pull = (vector - mean) / PRIOR_SD**2
        return loss + float(pull @ (vector - mean)) / 2, gradient + pull

    best = minimize(
        penalised,
        start.vector(),
        jac=True,
        method="L-BFGS-B",
        bounds=_bounds(start, sample.inputs),
        options={"maxfun": evaluations, "ftol": 1e-4},
    )
    return Prior.of(best.x)


def _bounds(start: Prior, inputs: Inputs) -> Array:
    """(len(vector), 2): the range of each hyperparameter."""
    of_each_signal = [
        (-2.5, 9.0),  # lengths
        (-12.0, 1.5),  # slopes
        (-2.0, 5.0),  # fading
        (-2.0, 5.0),  # likeness
        (-0.5, inputs.lags.max() / LAGS_PER_UNIT),  # centres
        (-1.0, 3.0),  # widths
    ]
    smooth = (-12.0, 1.5) if start.height else (OFF, OFF)
    noise = (-8.0, 0.5)
    drift = (-12.0, 2.0)
    return np.vstack([np.repeat(of_each_signal, len(start.lengths), 0), smooth, noise, drift])


class _ExactGp:
    """The GP on a sample: K^-1 as `inverse`, K^-1 y as `weights`, and the `loss`.

    The loss is y' K^-1 y / 2 + log det K / 2.
    """

    def __init__(self, prior: Prior, sample: Sample) -> None:
        z = sample.z
        diagonal = np.s_[:: len(z) + 1]
        self.matrices = Matrices(prior, sample.inputs)
        matrix = z @ self.matrices.linear @ z.T
        matrix += 1
        if prior.height:
            self.averaged = z @ self.matrices.averages
            self.rbf = unit_rbf(self.averaged, self.averaged)
            self.rbf *= prior.height
            matrix += self.rbf
        if sample.walk is not None:
            matrix += prior.drift_variance * sample.walk
        matrix.flat[diagonal] += prior.noise_variance

        root, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError(
                "A kernel matrix of the plant's model is not positive definite."
            )
        half_log_determinant = np.log(root.diagonal()).sum()
        lower = dpotri(root, lower=1, overwrite_c=1)[0]  # LAPACK fills only one triangle
        self.inverse = lower + lower.T
        self.inverse.flat[diagonal] /= 2
        self.weights = self.inverse @ sample.y
        self.loss = float(sample.y @ self.weights / 2 + half_log_determinant)
