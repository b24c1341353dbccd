"""One draw from the posterior of the plant's model, to plan through in place of its mean."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import likelihood
from kgp_rl.dynamics.regression import Regression

WAVES = 64
"""Random Fourier features in each output's prior path. Planning pays for each."""


@dataclass
class SampledRegression(Regression):
    """A path of the prior, and inducing weights that both give the mean and cancel that path."""

    waves: Array
    """(d + 1, outputs, WAVES): frequencies and a phase."""
    heights: Array
    planes: Array
    """(d + 1, outputs): the linear kernel's part, and the constant's."""

    def __call__(self, x: Array) -> Array:
        u = self._lifted(x)
        prior = (np.cos(np.tensordot(u, self.waves, 1)) * self.heights).sum(-1) + u @ self.planes
        return super().__call__(x) + prior

    def with_slopes(self, x: Array) -> tuple[Array, Array]:
        falls = np.sin(np.tensordot(self._lifted(x), self.waves, 1)) * self.heights
        slopes = self.planes[:-1].T - np.einsum("now,dow->nod", falls, self.waves[:-1])
        return self(x), super().with_slopes(x)[1] + slopes / self.hyper.scale

    def _lifted(self, x: Array) -> Array:
        return np.column_stack([(x - self.hyper.centre) / self.hyper.scale, np.ones(len(x))])


def sample(model: Regression, rng: np.random.Generator) -> SampledRegression:
    """It has the mean and the covariance of `dynamics_model()`, with its widening."""
    size, parts = len(model.hyper.centre), []
    for fit, output in zip(model.hyper.fits, model.outputs, strict=True):
        lengths, slopes = np.split(np.exp(fit.logs[:-2]), 2)
        waves = np.vstack(
            [rng.normal(size=(WAVES, size)).T / lengths[:, None], rng.uniform(0, math.tau, WAVES)]
        )
        heights = rng.normal(0, math.exp(fit.logs[-2]) * math.sqrt(2 / WAVES), WAVES)
        plane, change = rng.normal(0, np.append(slopes, 1)), output.weights
        if len(output.points):
            points = np.column_stack([output.points, np.ones(len(output.points))])
            noise = rng.normal(0, likelihood.noise_variance(fit.logs) ** 0.5, len(points))
            change = solve_triangular(output.root.T, solve_triangular(output.lower.T, noise))
            change -= cho_solve(
                (output.root, True), np.cos(points @ waves) @ heights + points @ plane
            )
        own, unit = (
            replace(output, weights=output.weights + output.widening * change),
            fit.scale * output.widening,
        )
        parts.append((own, waves, unit * heights, unit * plane))
    outputs, *columns = zip(*parts, strict=True)
    return SampledRegression(model.hyper, list(outputs), *map(np.stack, columns, (1, 0, 1)))
