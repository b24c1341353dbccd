"""One draw from the posterior, to use in place of its mean."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.regression import Regression

WAVES = 64
"""Random Fourier features in each output's prior path. Planning pays for each."""


@dataclass
class SampledRegression(Regression):
    """Drawn weights, plus a path of the RBF's prior that is cancelled at the inducing points."""

    waves: Array
    """(d + 1, outputs, WAVES): frequencies and a phase."""
    heights: Array

    def __call__(self, x: Array) -> Array:
        return super().__call__(x) + (np.cos(self._phases(x)) * self.heights).sum(-1)

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        slopes = np.einsum("now,dow->nod", np.sin(self._phases(x)) * self.heights, self.waves[:-1])
        return self(x), super().with_slopes(x)[1] - slopes / self.hyper.inputs.scale

    def _phases(self, x: Array) -> Array:
        inputs = self.hyper.inputs
        return np.tensordot((x - inputs.centre) / inputs.scale, self.waves[:-1], 1) + self.waves[-1]


def sample(model: Regression, rng: np.random.Generator) -> SampledRegression:
    """It has the mean and the calibrated covariance of `model`."""
    parts = []
    for output in model.outputs:
        basis = output.basis
        unit = output.scale * output.widening
        frequencies = basis.averages @ rng.normal(size=(basis.averages.shape[1], WAVES))
        phases = rng.uniform(0, math.tau, WAVES)
        heights = rng.normal(0, math.sqrt(2 * basis.height / WAVES), WAVES)
        drawn = output.uncertainty @ rng.normal(size=len(output.uncertainty))
        at_points = np.cos(basis.points @ frequencies + phases) @ heights
        drawn[: basis.whitener.shape[1]] -= at_points @ basis.whitener
        weights, slopes, level = basis.coefficients(unit * drawn)
        own = replace(
            output,
            weights=output.weights + weights,
            slopes=output.slopes + slopes,
            level=output.level + level,
        )
        waves = np.vstack([model.hyper.inputs.pulled_back(frequencies), phases])
        parts.append((own, waves, unit * heights))
    outputs, waves_of, heights_of = zip(*parts, strict=True)
    return SampledRegression(
        model.hyper, list(outputs), np.stack(waves_of, 1), np.stack(heights_of)
    )
