"""One GP for each output, and their means as one fast NumPy function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.likelihood import Fit, Sample
from kgp_rl.model.prior import Inputs, Prior, unit_rbf

RULED_OUT = 1e3
"""A log length scale, or minus a log std, that leaves exactly nothing of a signal."""


@dataclass
class Hyperparameters:
    """Each output's fit to the sample (x, y), which is in the data's units."""

    inputs: Inputs
    fits: list[Fit]
    x: Array
    y: Array

    @property
    def priors(self) -> list[Prior]:
        return [fit.prior for fit in self.fits]

    def without(self, signals: Mask) -> "Hyperparameters":
        """With those `signals` (outputs, signals) ruled out."""
        fits = []
        for fit, is_out in zip(self.fits, signals, strict=True):
            lengths = np.where(is_out, RULED_OUT, fit.prior.lengths)
            slopes = np.where(is_out, -RULED_OUT, fit.prior.slopes)
            fits.append(replace(fit, prior=replace(fit.prior, lengths=lengths, slopes=slopes)))
        return replace(self, fits=fits)

    def loss(self) -> float:
        """The first output's negative log marginal likelihood, without a disturbance."""
        return self.fits[0].loss(Sample(self.inputs, self.inputs(self.x), self.y[:, 0]))


@dataclass
class Basis:
    """Features of z whose weights are independent standard normals under the prior.

    They are [rbf(z) @ whitener, z @ roots, 1]. `averages` and `height` are as in `prior.py`, and
    roots @ roots' is its P.
    """

    averages: Array
    height: float
    points: Array
    """The inducing points."""
    whitener: Array
    roots: Array

    @property
    def rank(self) -> int:
        """The number of the RBF's features."""
        return self.whitener.shape[1]

    def __call__(self, z: Array) -> Array:
        return np.hstack([self.rbf(z) @ self.whitener, z @ self.roots, np.ones((len(z), 1))])

    def rbf(self, z: Array) -> Array:
        """(n, points): the RBF between z and the inducing points."""
        return self.height * unit_rbf(z @ self.averages, self.points @ self.averages)

    def unspanned(self, rbf_features: Array) -> Array:
        """(n,): the RBF's prior variance that its features (n, rank) do not carry."""
        return np.maximum(self.height - np.vecdot(rbf_features, rbf_features), 0)

    def coefficients(self, weights: Array) -> tuple[Array, Array, float]:
        """From the features' weights to those of the RBF at each point, of z and of 1."""
        of_rbf, of_linear = np.split(weights[:-1], [self.rank])
        return self.whitener @ of_rbf, self.roots @ of_linear, float(weights[-1])


@dataclass
class Output:
    """One output's posterior. Its mean is basis.rbf(z) @ weights + z @ slopes + level."""

    basis: Basis
    weights: Array
    slopes: Array
    level: float
    scale: float
    """The unit of the standardised output, which the next three are in."""
    uncertainty: Array
    """U, upper triangular, such that the features' weights have the covariance U U'."""
    noise: float
    """The variance of what the mean and the disturbance leave unexplained."""
    drift: float
    """The variance of the disturbance's step."""
    outliers: int
    """The number of rows that were left out as outliers."""
    widening: float = 1.0
    """The factor on the std with which 95% of held-out steps lie in the 95% band."""

    @property
    def std_unit(self) -> float:
        """The factor from a std of the standardised output to a calibrated one in its own unit."""
        return self.scale * self.widening

    @cached_property
    def deviations(self) -> tuple[Array, Array, Array]:
        """features @ U, in parts: the matrices for the RBF's features and for z, and a constant."""
        of_rbf, of_linear = np.split(self.uncertainty[:-1], [self.basis.rank])
        return of_rbf, self.basis.roots @ of_linear, self.uncertainty[-1]

    def std(self, z: Array) -> Array:
        """(n,): the calibrated posterior std, without the noise."""
        basis = self.basis
        of_rbf, of_z, constant = self.deviations
        deviations = z.dot(of_z) + constant
        unspanned: Array | float = basis.height
        if len(basis.points):
            rbf_features = basis.rbf(z).dot(basis.whitener)
            deviations += rbf_features.dot(of_rbf)
            unspanned = basis.unspanned(rbf_features)
        return self.std_unit * np.sqrt(unspanned + np.vecdot(deviations, deviations))


class JointMean(NamedTuple):
    """All outputs' means as two matrix products, which is what makes planning fast.

    An RBF's exponent is quadratic. So with v = (x - centre) / scale and the terms
    f = [v, (v @ squared)^2, 1], the means are exp(f @ exponents) @ weights + f @ linear.
    """

    squared: Array | None
    """None stands for the identity. Without lags, all outputs share the squares of v."""
    exponents: Array
    """(terms, points), for all outputs' inducing points, one output after the other."""
    weights: Array
    """(points, outputs)."""
    linear: Array
    """(terms, outputs)."""

    @classmethod
    def of(cls, inputs: Inputs, outputs: list[Output]) -> "JointMean":
        maps = [inputs.pulled_back(output.basis.averages) for output in outputs]
        on_v = []
        on_squares = []
        on_one = []
        weights = []
        for output, averages, column in zip(outputs, maps, np.eye(len(outputs)), strict=True):
            points = output.basis.points @ output.basis.averages
            sizes = averages.diagonal() ** 2 if inputs.mixing is None else np.ones(points.shape[1])
            on_v.append(averages @ points.T)
            on_squares.append(np.outer(sizes, np.full(len(points), -0.5)))
            on_one.append(-np.vecdot(points, points) / 2)
            weights.append(np.outer(output.basis.height * output.weights, column))
        if inputs.mixing is None:
            squared = None
            quadratic = np.hstack(on_squares)
        else:
            squared = np.hstack(maps)
            quadratic = block_diag(*on_squares)
        exponents = np.vstack([np.hstack(on_v), quadratic, np.hstack(on_one)])
        slopes, levels = _linear_part(inputs, outputs)
        linear = np.vstack([slopes, np.zeros((len(quadratic), len(outputs))), levels])
        return cls(squared, exponents, np.vstack(weights), linear)


@dataclass
class Regression:
    """The posterior of all outputs. Its predictions are in the data's own units."""

    hyper: Hyperparameters
    outputs: list[Output]

    def __call__(self, x: Array) -> Array:
        """The means (n, outputs) at x (n, d)."""
        if self._affine:
            slopes, levels = self._affine
            return (x - self.hyper.inputs.centre).dot(slopes) + levels
        terms, rbf = self._terms_and_rbf(x)
        return rbf.dot(self.joint.weights) + terms.dot(self.joint.linear)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The means, and their Jacobians (n, outputs, d)."""
        if self._affine:
            return Regression.__call__(self, x), self._affine[0].T[None].repeat(len(x), 0)
        squared, exponents, weights, linear = self.joint
        size = x.shape[1]
        terms, rbf = self._terms_and_rbf(x)
        # The derivatives of each output's RBF part in the terms, apart from the constant one.
        in_terms = np.empty((len(x), len(self.outputs), len(exponents) - 1))
        start = 0
        for j, output in enumerate(self.outputs):
            points = slice(start, start + len(output.weights))
            in_terms[:, j] = (rbf[:, points] * weights[points, j]) @ exponents[:-1, points].T
            start = points.stop
        v = terms[:, None, :size]
        if squared is None:
            through_squares = v * in_terms[..., size:]
        else:
            in_mapped = (v[:, 0] @ squared)[:, None] * in_terms[..., size:]
            flat = in_mapped.reshape(-1, squared.shape[1])  # one product, and not one for each row
            through_squares = flat.dot(squared.T).reshape(len(x), -1, size)
        slopes = np.multiply(through_squares, 2, out=through_squares)
        slopes += in_terms[..., :size]
        slopes += linear[:size].T
        slopes /= self.hyper.inputs.scale
        return rbf @ weights + terms @ linear, slopes

    def curvatures(self, x: Array) -> Array:
        """The second derivative (n, d) in each input, for a single output without lags."""
        size = x.shape[1]
        terms, rbf = self._terms_and_rbf(x)
        rbf *= self.joint.weights[:, 0]
        # An exponent is a v + b v^2 + c, so its term has the factor (a + 2 b v)^2 + 2 b.
        a = self.joint.exponents[:size].T
        b = -(self.outputs[0].basis.averages.diagonal() ** 2) / 2
        two_b_v = 2 * b * terms[:, :size]
        total = rbf.sum(1, keepdims=True)
        second = rbf @ a**2 + 2 * two_b_v * (rbf @ a) + (two_b_v**2 + 2 * b) * total
        return second / self.hyper.inputs.scale**2

    def std(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """The calibrated posterior std (n, outputs), without the noise."""
        z = self.hyper.inputs(x)
        chosen = self.outputs if outputs is None else [self.outputs[j] for j in outputs]
        return np.array([output.std(z) for output in chosen]).T

    @cached_property
    def noise_stds(self) -> Array:
        """The calibrated std of each output's noise."""
        return np.array([output.std_unit * output.noise**0.5 for output in self.outputs])

    @cached_property
    def drift_stds(self) -> Array:
        """The calibrated std of a step of each output's disturbance."""
        return np.array([output.std_unit * output.drift**0.5 for output in self.outputs])

    @property
    def widenings(self) -> Array:
        return np.array([output.widening for output in self.outputs])

    def information_gain(self) -> float:
        """log det(I + K / noise) / 2, summed over the outputs."""
        return -float(sum(np.log(output.uncertainty.diagonal()).sum() for output in self.outputs))

    def _terms_and_rbf(self, x: Array) -> tuple[Array, Array]:
        """f and exp(f @ exponents) of `JointMean`."""
        squared = self.joint.squared
        exponents = self.joint.exponents
        inputs = self.hyper.inputs
        size = x.shape[1]
        terms = np.empty((len(x), len(exponents)))
        v = np.divide(x - inputs.centre, inputs.scale, out=terms[:, :size])
        np.square(v if squared is None else v.dot(squared), out=terms[:, size:-1])
        terms[:, -1] = 1.0
        rbf = terms.dot(exponents)
        np.maximum(rbf, -60.0, out=rbf)  # as in `unit_rbf`
        return terms, np.exp(rbf, out=rbf)

    @cached_property
    def joint(self) -> JointMean:
        return JointMean.of(self.hyper.inputs, self.outputs)

    @cached_property
    def _affine(self) -> tuple[Array, Array] | None:
        """If no output has an RBF, the means are just (x - centre) @ slopes + levels."""
        if any(len(output.weights) for output in self.outputs):
            return None
        inputs = self.hyper.inputs
        slopes, levels = _linear_part(inputs, self.outputs)
        return slopes / inputs.scale[:, None], levels


def _linear_part(inputs: Inputs, outputs: list[Output]) -> tuple[Array, Array]:
    """The slopes (d, outputs) in (x - centre) / scale, and the levels."""
    slopes = inputs.pulled_back(np.transpose([output.slopes for output in outputs]))
    return np.ascontiguousarray(slopes), np.array([output.level for output in outputs])
