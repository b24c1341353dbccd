"""One output's hyperparameters, by marginal likelihood, with its jumps left out.

The kernel is an ARD RBF, plus an ARD linear kernel, plus 1. Its log hyperparameters are one vector:
the length-scales, the slopes, the RBF's std and the noise's std. The fit uses the gradient's closed
form in NumPy, which is several times faster than autograd at these sizes.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from gpytorch import kernels
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.dynamics import constants


@dataclass
class Fit:
    """The GP of (y - centre) / scale. A scale of 0 is an output that never changes."""

    logs: Array
    centre: float
    scale: float
    trusted: Indices
    """The rows of the sample that are not jumps."""


def default_logs(inputs: int) -> Array:
    """The prior mean: a smooth function, most of whose variance is linear."""
    lengths, slopes = math.log(1.5 * inputs**0.5), -math.log(inputs) / 2
    return np.array([*[lengths] * inputs, *[slopes] * inputs, -1.0, -3.0])


def noise_variance(logs: Array) -> float:
    return constants.NOISE_FLOOR + math.exp(2 * logs[-1])


def make_kernel(logs: Array) -> kernels.Kernel:
    lengths, slopes = torch.from_numpy(np.exp(logs[:-2])).chunk(2)
    smooth = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=len(lengths))).double()
    linear = kernels.LinearKernel(ard_num_dims=len(slopes)).double()
    constant = kernels.ConstantKernel().double()
    smooth.base_kernel.lengthscale, linear.variance = lengths, slopes[None] ** 2
    smooth.outputscale = lengths.new_tensor(math.exp(2 * logs[-2]))
    constant.constant = lengths.new_tensor(1.0)
    return (smooth + linear + constant).requires_grad_(False)


def loss_and_gradient(logs: Array, x: Array, y: Array) -> tuple[float, Array]:
    """The negative log marginal likelihood, up to a constant."""
    size = x.shape[1]
    u, v = x * np.exp(-logs[:size]), x * np.exp(logs[size:-2])
    smooth, inverse, half_log_determinant = _solve(logs, x)
    weights = inverse @ y
    slope = inverse - np.outer(weights, weights)  # twice the loss's gradient in the kernel matrix
    smooth *= slope
    sums = smooth.sum(1)
    lengths = sums @ (u * u) - (u * (smooth @ u)).sum(0)
    slopes, noise = (v * (slope @ v)).sum(0), math.exp(2 * logs[-1]) * slope.trace()
    loss = float(y @ weights) / 2 + half_log_determinant
    return loss, np.r_[lengths, slopes, sums.sum(), noise]


def fit_output(x: Array, y: Array, start: Array | None, robust: bool) -> Fit:
    """Fit, leave out the rows that the others cannot predict, and fit again."""
    trusted, allowed = np.arange(len(y)), int(constants.OUTLIER_SHARE * len(y)) * robust
    logs = default_logs(x.shape[1]) if start is None else start
    for _ in range(3):
        centre, scale = y[trusted].mean(), y[trusted].std()
        if scale <= 1e-12 * abs(centre) or scale == 0:
            return Fit(logs, float(centre), 0.0, trusted)
        targets = (y[trusted] - centre) / scale
        logs = _maximise(logs, x[trusted], targets)
        fit = Fit(logs, float(centre), float(scale), trusted)
        jumps = _jumps(logs, x[trusted], targets, allowed - len(y) + len(trusted))
        if not jumps:
            break
        trusted = np.delete(trusted, jumps)
    return fit


def left_out_misses(logs: Array, x: Array, y: Array) -> Array:
    """How far each row is from what the others predict."""
    inverse = _solve(logs, x)[1]
    return inverse @ y / inverse.diagonal()


def is_jump(misses: Array, variances: Array) -> Mask:
    return np.abs(misses) > np.maximum(constants.OUTLIER_Z * variances**0.5, constants.OUTLIER_SIZE)


def _maximise(start: Array, x: Array, y: Array) -> Array:
    prior, size = default_logs(x.shape[1]), x.shape[1]

    def penalised(logs: Array) -> tuple[float, Array]:
        loss, gradient = loss_and_gradient(logs, x, y)
        pull = (logs - prior) / constants.PRIOR_SD**2
        return loss + float(pull @ (logs - prior)) / 2, gradient + pull

    limits = [(-2.5, 9.0)] * size + [(-12.0, 1.5)] * (size + 1) + [(-8.0, 0.5)]
    effort = {
        "maxfun": constants.FIT_EVALUATIONS * (1 + np.array_equal(start, prior)),
        "ftol": 1e-4,
    }
    return minimize(penalised, start, jac=True, method="L-BFGS-B", bounds=limits, options=effort).x


def _jumps(logs: Array, x: Array, y: Array, allowed: int) -> list[int]:
    """One row at a time, by leave-one-out misses, since a jump also spoils its neighbours'."""
    inverse, found = _solve(logs, x)[1], []  # type: ignore[var-annotated]
    while len(found) < allowed:
        precisions = inverse.diagonal().copy()
        precisions[found] = 1.0
        misses = inverse @ y / precisions
        scores = np.abs(misses) * precisions**0.5
        # The jumps have inflated the fitted noise, so the bulk of the scores sets their scale.
        bulk = min(np.quantile(scores, 0.85) / 1.44, 1.0)
        suspects = is_jump(misses, bulk**2 / precisions) & (scores > constants.OUTLIER_Z / 2)
        if not suspects.any():
            break
        found.append(worst := int((scores * suspects).argmax()))
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) / precisions[worst]
    return found


def _solve(logs: Array, x: Array) -> tuple[Array, Array, float]:
    """The RBF's matrix, and the inverse and half the log determinant of the whole with noise."""
    size = x.shape[1]
    u, v = x * np.exp(-logs[:size]), x * np.exp(logs[size:-2])
    halves = (u * u).sum(1) / 2 - logs[-2]
    smooth = np.exp(np.maximum(u @ u.T - halves - halves[:, None], -60))
    matrix = smooth + v @ v.T + 1
    matrix.flat[:: len(x) + 1] += noise_variance(logs)
    root, failed = dpotrf(matrix.T, lower=1, overwrite_a=1)
    if failed:
        raise np.linalg.LinAlgError(
            "A kernel matrix of the plant's model is not positive definite."
        )
    half_log_determinant = np.log(root.diagonal()).sum()
    lower = dpotri(root, lower=1, overwrite_c=1)[0]
    inverse = lower + lower.T
    inverse.flat[:: len(x) + 1] /= 2
    return smooth, inverse, half_log_determinant
