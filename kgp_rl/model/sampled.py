"""One draw from the posterior, to use in place of its mean."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.prior import Inputs
from kgp_rl.model.regression import Output, Regression

WAVES = 64
"""The random Fourier features in each output's prior path. Each one makes planning slower."""


@dataclass
class SampledRegression(Regression):
    """Drawn weights, plus a path of the RBF's prior that is cancelled at the inducing points.

    The path is the sum of heights x cos([(x - centre) / scale, 1] @ waves).
    """

    waves: Array
    """(d + 1, outputs, WAVES): frequencies and a phase."""
    heights: Array
    """(outputs, WAVES)."""

    def __call__(self, x: Array) -> Array:
        return super().__call__(x) + (np.cos(self._phases(x)) * self.heights).sum(-1)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        slopes = np.einsum("now,dow->nod", np.sin(self._phases(x)) * self.heights, self.waves[:-1])
        return self(x), super().with_slopes(x)[1] - slopes / self.hyper.inputs.scale

    def _phases(self, x: Array) -> Array:
        inputs = self.hyper.inputs
        return np.tensordot((x - inputs.centre) / inputs.scale, self.waves[:-1], 1) + self.waves[-1]


def sample(model: Regression, rng: np.random.Generator) -> SampledRegression:
    """A random function with the mean and the calibrated covariance of `model`."""
    draws = [_draw(output, model.hyper.inputs, rng) for output in model.outputs]
    outputs, waves, heights = zip(*draws, strict=True)
    return SampledRegression(model.hyper, list(outputs), np.stack(waves, 1), np.stack(heights))


def _draw(output: Output, inputs: Inputs, rng: np.random.Generator) -> tuple[Output, Array, Array]:
    """The output with drawn weights, and the waves and the heights of its path."""
    basis = output.basis
    frequencies = basis.averages @ rng.normal(size=(basis.averages.shape[1], WAVES))
    phases = rng.uniform(0, math.tau, WAVES)
    heights = rng.normal(0, math.sqrt(2 * basis.height / WAVES), WAVES)
    deviations = output.uncertainty @ rng.normal(size=len(output.uncertainty))
    path_at_points = np.cos(basis.points @ frequencies + phases) @ heights
    deviations[: basis.rank] -= path_at_points @ basis.whitener
    weights, slopes, level = basis.coefficients(output.std_unit * deviations)
    drawn = replace(
        output,
        weights=output.weights + weights,
        slopes=output.slopes + slopes,
        level=output.level + level,
    )
    return drawn, np.vstack([inputs.pulled_back(frequencies), phases]), output.std_unit * heights
