"""One output's hyperparameters, by marginal likelihood, with its jumps left out.

The gradient has a closed form in NumPy, which is several times faster than autograd at these sizes.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import constants
from kgp_rl.model.prior import LAGS_PER_UNIT, OFF, Inputs, Matrices, Prior, unit_rbf


class Sample(NamedTuple):
    """The kernel's inputs z, one output, and the covariance of a unit load if there is one."""

    inputs: Inputs
    z: Array
    y: Array
    walk: Array | None = None

    def of(self, rows: Indices, centre: float, scale: float) -> "Sample":
        walk = None if self.walk is None else self.walk[np.ix_(rows, rows)]
        return Sample(self.inputs, self.z[rows], (self.y[rows] - centre) / scale, walk)


@dataclass
class Fit:
    """The GP of (y - centre) / scale. A scale of 0 is an output that never changes."""

    prior: Prior
    centre: float
    scale: float
    trusted: Indices
    """The rows of the sample that are not jumps."""
    robust: bool
    """Whether jumps are looked for."""

    def loss(self, sample: Sample) -> float:
        """The negative log marginal likelihood of the trusted rows, in the data's units."""
        scale = self.scale or 1e-300
        standard = sample.of(self.trusted, self.centre, scale)
        return _Solved(self.prior, standard).loss + len(self.trusted) * math.log(scale)


def fit_output(
    sample: Sample,
    start: Prior | None,
    robust: bool,
    fresh: bool = True,
) -> Fit:
    """Fit, leave out the rows that the others cannot predict, and fit again.

    The RBF stays off if it is so at the `start`. A start that is not `fresh` is an earlier fit.
    """
    y = sample.y
    prior = start or Prior.default(sample.inputs.members.shape[1])
    trusted = np.arange(len(y))
    allowed = int(constants.OUTLIER_SHARE * len(y)) * robust
    for turn in range(3):
        centre = float(y[trusted].mean())
        scale = float(y[trusted].std())
        if scale <= 1e-12 * abs(centre) or scale == 0:
            return Fit(prior, centre, 0.0, trusted, robust)
        standard = sample.of(trusted, centre, scale)
        prior = _maximise(prior, standard, 1 + (fresh and not turn))
        fit = Fit(prior, centre, scale, trusted, robust)
        jumps = _jumps(prior, standard, allowed - len(y) + len(trusted))
        if not jumps:
            break
        trusted = np.delete(trusted, jumps)
    return fit


def is_jump(misses: Array, variances: Array) -> Mask:
    return np.abs(misses) > np.maximum(constants.OUTLIER_Z * variances**0.5, constants.OUTLIER_SIZE)


def loss_and_gradient(prior: Prior, sample: Sample) -> tuple[float, Array]:
    """The negative log marginal likelihood up to a constant, and its gradient in the vector."""
    solved = _Solved(prior, sample)
    z = sample.z
    # Twice the loss's gradient in the kernel matrix.
    slope = solved.inverse - np.outer(solved.weights, solved.weights)
    in_averages = np.zeros_like(solved.matrices.averages)
    smooth = 0.0
    if prior.height:
        weighted = np.multiply(solved.smooth, slope, out=solved.smooth)
        u = solved.averaged
        sums = weighted.sum(1)
        in_averages = z.T @ (weighted @ u - sums[:, None] * u)
        smooth = sums.sum()
    drift = 0.0 if sample.walk is None else prior.drift_variance * np.vdot(slope, sample.walk)
    noise = math.exp(2 * prior.noise) * slope.trace() + drift
    each = solved.matrices.gradient(z.T @ (slope @ z) / 2, in_averages)
    return solved.loss, np.append(each, [smooth, noise, drift])


def _maximise(start: Prior, sample: Sample, effort: int) -> Prior:
    count = len(start.lengths)
    longest = sample.inputs.lags.max() / LAGS_PER_UNIT
    usual = replace(Prior.default(count), centres=start.centres)
    centre = (usual if start.height else replace(usual, smooth=OFF)).vector()

    def penalised(vector: Array) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(Prior.of(vector), sample)
        pull = (vector - centre) / constants.PRIOR_SD**2
        return loss + float(pull @ (vector - centre)) / 2, gradient + pull

    each = [(-2.5, 9.0), (-12.0, 1.5), (-2.0, 5.0), (-2.0, 5.0), (-0.5, longest), (-1.0, 3.0)]
    smooth = (-12.0, 1.5) if start.height else (OFF, OFF)
    limits = [*np.repeat(each, count, 0), smooth, (-8.0, 0.5), (-12.0, 2.0)]
    options = {"maxfun": constants.FIT_EVALUATIONS * effort, "ftol": 1e-4}
    best = minimize(
        penalised, start.vector(), jac=True, method="L-BFGS-B", bounds=limits, options=options
    )
    return Prior.of(best.x)


def _jumps(prior: Prior, sample: Sample, allowed: int) -> list[int]:
    """One row at a time, by leave-one-out misses, since a jump also spoils its neighbours'."""
    found: list[int] = []
    inverse = _Solved(prior, sample).inverse if allowed > 0 else np.eye(0)
    while len(found) < allowed:
        precisions = inverse.diagonal().copy()
        precisions[found] = 1.0
        misses = inverse @ sample.y / precisions
        scores = np.abs(misses) * precisions**0.5
        # The jumps have inflated the fitted noise, so the bulk of the scores sets their scale.
        bulk = min(np.quantile(scores, 0.85) / 1.44, 1.0)
        suspects = is_jump(misses, bulk**2 / precisions) & (scores > constants.OUTLIER_Z / 2)
        if not suspects.any():
            break
        found.append(worst := int((scores * suspects).argmax()))
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / precisions[worst]
    return found


class _Solved:
    """The exact GP on a sample."""

    def __init__(self, prior: Prior, sample: Sample) -> None:
        z = sample.z
        self.matrices = Matrices(prior, sample.inputs)
        matrix = z @ self.matrices.linear @ z.T + 1
        if prior.height:
            self.averaged = z @ self.matrices.averages
            self.smooth = prior.height * unit_rbf(self.averaged, self.averaged)
            matrix += self.smooth
        if sample.walk is not None:
            matrix += prior.drift_variance * sample.walk
        matrix.flat[:: len(z) + 1] += prior.noise_variance
        root, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
        if failed:
            raise np.linalg.LinAlgError(
                "A kernel matrix of the plant's model is not positive definite."
            )
        half_log_determinant = np.log(root.diagonal()).sum()
        lower = dpotri(root, lower=1, overwrite_c=1)[0]
        self.inverse = lower + lower.T
        self.inverse.flat[:: len(z) + 1] /= 2
        self.weights = self.inverse @ sample.y
        self.loss = float(sample.y @ self.weights / 2 + half_log_determinant)
