"""One GP for each output, and their means as one fast NumPy function."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.linalg.blas import dtrsm

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants, likelihood
from kgp_rl.dynamics.likelihood import Fit
from kgp_rl.dynamics.memory import diverse
from kgp_rl.gp.kernels.covariance import Covariance, covariance
from kgp_rl.gp.kernels.pivots import pick_pivots
from kgp_rl.gp.posterior import ExactPosterior, LowNoisePosterior

IGNORED = 1e30
"""The scale of an input that has not varied."""


@dataclass
class Hyperparameters:
    """The scaling of the inputs, and each output's fit to the sample (x, y)."""

    centre: Array
    scale: Array
    fits: list[Fit]
    x: Array
    y: Array
    robust: bool

    def loss(self) -> float:
        """The first output's negative log marginal likelihood, in the data's units."""
        fit, y = self.fits[0], self.y[:, 0]
        scale = fit.scale or 1e-300
        loss = likelihood.loss_and_gradient(fit.logs, self.x, (y - fit.centre) / scale)[0]
        return loss + len(y) * math.log(scale)


@dataclass
class Output:
    """One output's posterior, in standard units. `root` and `lower` are the posterior's factors."""

    points: Array
    weights: Array
    root: Array
    lower: Array
    noise: float
    """The variance of what the mean leaves unexplained."""
    jumps: int
    widening: float = 1.0
    """The factor on the std that has covered 95% of the latest steps, before they were learned."""


def spread_of(x: Array) -> Array:
    """Each column's std, or IGNORED."""
    std = x.std(0)
    return np.where(std > 1e-9 * np.abs(x).max(0), std, IGNORED)


def tune(
    x: Array, y: Array, scale: Array, before: Hyperparameters | None, *, robust: bool
) -> Hyperparameters:
    """Fit hyperparameters to a sample of x (n, d) and y (n, outputs), starting from `before`."""
    centre = x.mean(0)
    rows = diverse((x - centre) / scale, constants.FIT_SAMPLE)
    x, y = (x[rows] - centre) / scale, y[rows]
    starts = [fit.logs for fit in before.fits] if before else [None] * y.shape[1]
    fits = [likelihood.fit_output(x, *pair, robust) for pair in zip(y.T, starts, strict=True)]
    return Hyperparameters(centre, scale, fits, x, y, robust)


def condition(hyper: Hyperparameters, x: Array, y: Array, points: int) -> "Regression":
    """The posterior given all rows that are not jumps, on at most so many inducing points."""
    inputs, outputs = torch.from_numpy((x - hyper.centre) / hyper.scale), []
    candidates = inputs[diverse(inputs.numpy(), constants.CANDIDATES)]
    for j, fit in enumerate(hyper.fits):
        if not fit.scale:
            moved = int((np.abs(y[:, j] - fit.centre) > 1e-9 * np.abs(y[:, j]).max()).sum())
            outputs.append(Output(x[:0].copy(), np.zeros(0), np.eye(0), np.eye(0), 0.0, moved))
            continue
        kernel = covariance(likelihood.make_kernel(fit.logs), centred=True)
        ridge = likelihood.noise_variance(fit.logs)
        targets = torch.from_numpy((y[:, j] - fit.centre) / fit.scale)
        novelty = constants.INDUCING_NOVELTY * ridge / kernel.diagonal(candidates).max().item()
        chosen = pick_pivots(kernel, candidates[:0], candidates, novelty=novelty, limit=points)
        posterior = LowNoisePosterior(kernel, ridge, chosen)
        kept = _not_jumps(hyper, j, kernel, inputs, targets)
        weights, misses = posterior.fit(inputs[kept], targets[kept])
        noise = max(ridge, misses.square().mean().item())
        root, lower, jumps = posterior.root.numpy().copy(), posterior.lower.numpy().copy(), ~kept
        outputs.append(
            Output(chosen.numpy(), weights.numpy(), root, lower, noise, int(jumps.sum()))
        )
    return Regression(hyper, outputs)


def calibrate(new: "Regression", old: "Regression", x: Array, y: Array) -> None:
    """Widen `new` by as much as `old` fell short on rows that it had not seen.

    A few rows say little, so they move the factor only part of the way.
    """
    misses, stds = np.abs(y - old(x)), old.relative_std(x, range(y.shape[1]))
    trust = len(x) / (len(x) + constants.CALIBRATION_ROWS)
    for j, (fit, before) in enumerate(zip(old.hyper.fits, old.outputs, strict=True)):
        std = fit.scale * np.sqrt(stds[:, j] ** 2 + before.noise)
        needed = np.quantile(misses[:, j] / std, 0.95) / 1.96 if fit.scale else 1.0
        needed = np.clip(needed, 1, constants.MAX_WIDENING)
        new.outputs[j].widening = float(needed**trust * before.widening ** (1 - trust))


def _not_jumps(
    hyper: Hyperparameters, j: int, kernel: Covariance, x: torch.Tensor, y: torch.Tensor
) -> torch.Tensor:
    """Rows are judged by the exact GP on the trusted sample, which no jump has bent."""
    fit, kept = hyper.fits[j], torch.ones(len(x), dtype=torch.bool)
    if not hyper.robust:
        return kept
    ridge, sample = likelihood.noise_variance(fit.logs), torch.from_numpy(hyper.x[fit.trusted])
    judge = ExactPosterior(kernel, ridge, sample)
    judge.extend(sample)
    targets = torch.from_numpy((hyper.y[fit.trusted, j] - fit.centre) / fit.scale)
    weights = judge.weights(sample, targets)
    misses = (y - weights @ judge.columns(x)).abs()
    large = (misses > constants.OUTLIER_SIZE).nonzero()[:, 0]
    large = large[misses[large].argsort(descending=True)]
    variances = judge.predict(weights, x[large])[1] + ridge
    jumps = large[torch.from_numpy(likelihood.is_jump(misses[large].numpy(), variances.numpy()))]
    kept[jumps[: int(constants.OUTLIER_SHARE * len(x))]] = False
    return kept


@dataclass
class Regression:
    """Predictions in the data's own units."""

    hyper: Hyperparameters
    outputs: list[Output]

    def __call__(self, x: Array) -> Array:
        """The means (n, outputs) at x (n, d)."""
        features, smooth = self._features(x)
        return smooth @ self._flat[1] + features @ self._flat[2]

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The means, and their Jacobians (n, outputs, d)."""
        (exponents, weights, linear), size = self._flat, x.shape[1]
        features, smooth = self._features(x)
        sums, start = np.empty((len(x), len(self.outputs), 2 * size)), 0
        for j, output in enumerate(self.outputs):
            own = slice(start, start := start + len(output.weights))
            sums[:, j] = (smooth[:, own] * weights[own, j]) @ exponents[:-1, own].T
        slopes = (
            sums[..., :size] + 2 * features[:, None, :size] * sums[..., size:] + linear[:size].T
        )
        return smooth @ weights + features @ linear, slopes / self.hyper.scale

    def bends(self, x: Array) -> Array:
        """The second derivative (n, d) in each input, for a single output."""
        (exponents, weights, _), size = self._flat, x.shape[1]
        features, smooth = self._features(x)
        smooth *= weights[:, 0]
        # An exponent is a u + b u^2 + c, so its term bends by (a + 2 b u)^2 + 2 b.
        a, b, total = exponents[:size].T, exponents[size:-1, :1].T, smooth.sum(1, keepdims=True)
        pull = 2 * b * features[:, :size]
        bends = smooth @ a**2 + 2 * pull * (smooth @ a) + (pull**2 + 2 * b) * total
        return bends / self.hyper.scale**2

    def relative_std(self, x: Array, outputs: Sequence[int], against: Array | None = None) -> Array:
        """The posterior std (n, outputs), without the noise, as a share of each output's spread.

        With `against`, it is that of the difference from the value there.
        """
        size, columns = x.shape[1], []
        features = self._features(x, smooth=False)[0]
        others = None if against is None else self._features(against, smooth=False)[0]
        for j in outputs:
            logs, output = self.hyper.fits[j].logs, self.outputs[j]
            if not len(output.weights):
                columns.append(np.zeros(len(x)))
                continue
            cross, inputs, level = (
                self._cross(features, j),
                features[:, :size],
                np.exp(2 * logs[-2]),
            )
            if others is None:
                prior = level + 1
            else:
                cross, inputs = cross - self._cross(others, j), inputs - others[:, :size]
                prior = -2 * level * np.expm1(-(inputs**2) @ np.exp(-2 * logs[:size]) / 2)
            prior = prior + inputs**2 @ np.exp(2 * logs[size:-2])
            white = dtrsm(1.0, output.root.T, cross.T, trans_a=1)
            left = dtrsm(1.0, output.lower.T, white, trans_a=1)
            ridge = likelihood.noise_variance(logs)
            columns.append(prior - (white * white).sum(0) + ridge * (left * left).sum(0))
        return np.sqrt(np.maximum(columns, 0)).T

    def _cross(self, features: Array, j: int) -> Array:
        """Output j's kernel between the rows of `features` and its points."""
        size, points = len(self.hyper.centre), self.outputs[j].points
        start = sum(len(output.weights) for output in self.outputs[:j])
        exponents = features @ self._flat[0][:, start : start + len(points)]
        sloped = features[:, :size] * np.exp(2 * self.hyper.fits[j].logs[size:-2])
        return np.exp(np.maximum(exponents, -60)) + sloped @ points.T + 1

    def noise_stds(self, widened: bool = False) -> Array:
        """Of what the means leave unexplained, in the data's units."""
        pairs = zip(self.hyper.fits, self.outputs, strict=True)
        return np.array([fit.scale * o.noise**0.5 * o.widening**widened for fit, o in pairs])

    def information_gain(self) -> float:
        """log det(I + K / ridge) / 2, summed over the outputs."""
        ridges = (likelihood.noise_variance(fit.logs) for fit in self.hyper.fits)
        pairs = zip(self.outputs, ridges, strict=True)
        return float(sum(np.log(o.lower.diagonal() / ridge**0.5).sum() for o, ridge in pairs))

    def _features(self, x: Array, smooth: bool = True) -> tuple[Array, Array]:
        """[u, u^2, 1] of the standardised inputs, and the RBF at all outputs' points."""
        size = x.shape[1]
        features = np.ones((len(x), 2 * size + 1))
        u = np.divide(x - self.hyper.centre, self.hyper.scale, out=features[:, :size])
        np.multiply(u, u, out=features[:, size:-1])
        if not smooth:
            return features, features[:, :0]
        exponents = features @ self._flat[0]
        return features, np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)

    @cached_property
    def _flat(self) -> tuple[Array, Array, Array]:
        """(E, W, L) such that the means are exp(f E) W + f L, with f from `_features`."""
        size, count = len(self.hyper.centre), len(self.outputs)
        exponents, weights, linear = [], [], np.zeros((2 * size + 1, count))
        for j, (fit, output) in enumerate(zip(self.hyper.fits, self.outputs, strict=True)):
            points, own = output.points, fit.scale * output.weights
            precisions = np.exp(-2 * fit.logs[:size])
            squares = np.broadcast_to(-precisions / 2, points.shape)
            level = 2 * fit.logs[-2] - (points * points) @ precisions / 2
            exponents.append(np.column_stack([points * precisions, squares, level]))
            weights.append(np.outer(own, np.eye(count)[j]))
            linear[:size, j] = own @ points * np.exp(2 * fit.logs[size:-2])
            linear[-1, j] = own.sum() + fit.centre
        return np.concatenate(exponents).T.copy(), np.concatenate(weights), linear
