"""One GP for each output, and their means as one fast NumPy function."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.core.arrays import Array
from kgp_rl.model.likelihood import Fit, Sample
from kgp_rl.model.prior import Inputs, unit_rbf


@dataclass
class Hyperparameters:
    """Each output's fit to the sample (x, y), which is in the data's units."""

    inputs: Inputs
    fits: list[Fit]
    x: Array
    y: Array

    def loss(self) -> float:
        """The first output's negative log marginal likelihood, without a load."""
        return self.fits[0].loss(Sample(self.inputs, self.inputs(self.x), self.y[:, 0]))


@dataclass
class Basis:
    """Features of z whose weights are independent standard normals under the prior.

    They are the RBF at the inducing `points` times `whitener`, z times `roots`, and 1.
    """

    averages: Array
    height: float
    points: Array
    whitener: Array
    roots: Array

    def smooth(self, z: Array) -> Array:
        return self.height * unit_rbf(z @ self.averages, self.points @ self.averages)

    def __call__(self, z: Array) -> Array:
        return np.hstack([self.smooth(z) @ self.whitener, z @ self.roots, np.ones((len(z), 1))])

    def coefficients(self, weights: Array) -> tuple[Array, Array, float]:
        """From the features' weights to those of the RBF at each point, of z and of 1."""
        smooth, linear = np.split(weights[:-1], [self.whitener.shape[1]])
        return self.whitener @ smooth, self.roots @ linear, float(weights[-1])


@dataclass
class Output:
    """One output's posterior. Its mean is basis.smooth(z) @ weights + z @ slopes + level."""

    basis: Basis
    weights: Array
    slopes: Array
    level: float
    scale: float
    """The unit of the standardised output, which the next three are in."""
    uncertainty: Array
    """U, upper triangular, such that the features' weights have the covariance U U'."""
    noise: float
    """The variance of what the mean and the load leave unexplained."""
    drift: float
    """The variance of the load's step."""
    jumps: int
    widening: float = 1.0
    """The factor on the std with which 95% of held-out steps lie in the 95% band."""

    @cached_property
    def deviations(self) -> tuple[Array, Array, Array]:
        """features @ U, in parts: on the whitened RBF, on z and on 1."""
        smooth, linear = np.split(self.uncertainty[:-1], [self.basis.whitener.shape[1]])
        return smooth, self.basis.roots @ linear, self.uncertainty[-1]


class _Flat(NamedTuple):
    """With v = (x - centre) / scale and f = [v, (v @ squared)^2, 1], the means are
    exp(f @ exponents) @ weights + f @ linear."""

    squared: Array | None
    exponents: Array
    weights: Array
    linear: Array


@dataclass
class Regression:
    """Predictions in the data's own units."""

    hyper: Hyperparameters
    outputs: list[Output]

    def __call__(self, x: Array) -> Array:
        """The means (n, outputs) at x (n, d)."""
        if self._affine:
            return (x - self.hyper.inputs.centre).dot(self._affine[0]) + self._affine[1]
        features, smooth = self._features(x)
        return smooth.dot(self._flat.weights) + features.dot(self._flat.linear)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The means, and their Jacobians (n, outputs, d)."""
        if self._affine:
            return Regression.__call__(self, x), self._affine[0].T[None].repeat(len(x), 0)
        (squared, exponents, weights, linear) = self._flat
        size = x.shape[1]
        features, smooth = self._features(x)
        sums = np.empty((len(x), len(self.outputs), len(exponents) - 1))
        start = 0
        for j, output in enumerate(self.outputs):
            own = slice(start, start := start + len(output.weights))
            sums[:, j] = (smooth[:, own] * weights[own, j]) @ exponents[:-1, own].T
        v = features[:, None, :size]
        if squared is None:
            curved = v * sums[..., size:]
        else:
            curved = (v[:, 0] @ squared)[:, None] * sums[..., size:] @ squared.T
        slopes = sums[..., :size] + 2 * curved + linear[:size].T
        return smooth @ weights + features @ linear, slopes / self.hyper.inputs.scale

    def curvatures(self, x: Array) -> Array:
        """The second derivative (n, d) in each input, for a single output without lags."""
        (_, exponents, weights, _) = self._flat
        size = x.shape[1]
        features, smooth = self._features(x)
        smooth *= weights[:, 0]
        # An exponent is a v + b v^2 + c, so its term has the factor (a + 2 b v)^2 + 2 b.
        a = exponents[:size].T
        b = -(self.outputs[0].basis.averages.diagonal() ** 2) / 2
        pull = 2 * b * features[:, :size]
        total = smooth.sum(1, keepdims=True)
        second = smooth @ a**2 + 2 * pull * (smooth @ a) + (pull**2 + 2 * b) * total
        return second / self.hyper.inputs.scale**2

    def std(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """The calibrated posterior std (n, outputs), without the noise."""
        z = self.hyper.inputs(x)
        columns = []
        for output in self.outputs if outputs is None else [self.outputs[j] for j in outputs]:
            basis = output.basis
            (in_smooth, in_z, constant) = output.deviations
            drawn = z.dot(in_z) + constant
            unspanned = basis.height
            if len(basis.points):
                spanned = basis.smooth(z).dot(basis.whitener)
                drawn += spanned.dot(in_smooth)
                unspanned = np.maximum(unspanned - np.vecdot(spanned, spanned), 0)
            columns.append(
                output.scale * output.widening * np.sqrt(unspanned + np.vecdot(drawn, drawn))
            )
        return np.array(columns).T

    @cached_property
    def noise_stds(self) -> Array:
        """Calibrated, and in the data's units, as is `drift_stds`."""
        return np.array([o.scale * o.widening * o.noise**0.5 for o in self.outputs])

    @cached_property
    def drift_stds(self) -> Array:
        return np.array([o.scale * o.widening * o.drift**0.5 for o in self.outputs])

    def information_gain(self) -> float:
        """log det(I + K / noise) / 2, summed over the outputs."""
        return -float(sum(np.log(o.uncertainty.diagonal()).sum() for o in self.outputs))

    def _features(self, x: Array) -> tuple[Array, Array]:
        """f of `_Flat`, and the RBF at all outputs' points."""
        (squared, exponents, *_) = self._flat
        inputs = self.hyper.inputs
        size = x.shape[1]
        features = np.empty((len(x), len(exponents)))
        v = np.divide(x - inputs.centre, inputs.scale, out=features[:, :size])
        np.square(v if squared is None else v.dot(squared), out=features[:, size:-1])
        features[:, -1] = 1.0
        smooth = features.dot(exponents)
        return features, np.exp(np.maximum(smooth, -60.0, out=smooth), out=smooth)

    @cached_property
    def _affine(self) -> tuple[Array, Array] | None:
        """The slopes and the levels, if no output has an RBF."""
        linear = self._flat.linear
        scale = self.hyper.inputs.scale
        return (
            None if len(self._flat.weights) else (linear[: len(scale)] / scale[:, None], linear[-1])
        )

    @cached_property
    def _flat(self) -> _Flat:
        inputs = self.hyper.inputs
        count = len(self.outputs)
        maps = [inputs.pulled_back(output.basis.averages) for output in self.outputs]
        crosses = []
        squares = []
        levels = []
        weights = []
        for j, (output, averages) in enumerate(zip(self.outputs, maps, strict=True)):
            points = output.basis.points @ output.basis.averages
            crosses.append(averages @ points.T)
            # Without lags all outputs share the squares of v, which saves most of the work.
            own = averages.diagonal() ** 2 if inputs.mixing is None else np.ones(points.shape[1])
            squares.append(np.outer(own, np.full(len(points), -0.5)))
            levels.append(-np.vecdot(points, points) / 2)
            weights.append(np.outer(output.basis.height * output.weights, np.eye(count)[j]))
        curved = np.hstack(squares) if inputs.mixing is None else block_diag(*squares)
        slopes = inputs.pulled_back(np.transpose([output.slopes for output in self.outputs]))
        return _Flat(
            None if inputs.mixing is None else np.hstack(maps),
            np.vstack([np.hstack(crosses), curved, np.hstack(levels)]),
            np.vstack(weights),
            np.vstack([slopes, np.zeros((len(curved), count)), [o.level for o in self.outputs]]),
        )
