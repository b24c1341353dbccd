"""From data to a `Regression`: hyperparameters from a sample, and the posterior from all rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dpstrf, dtrtri

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import constants, likelihood
from kgp_rl.model.disturbance import Clock, Whitener
from kgp_rl.model.likelihood import Fit, Sample
from kgp_rl.model.prior import Inputs, Matrices, Prior, unit_rbf
from kgp_rl.model.regression import Basis, Hyperparameters, Output, Regression
from kgp_rl.model.subsets import diverse


def tune(
    x: Array,
    y: Array,
    inputs: Inputs,
    starts: Sequence[Prior] | None = None,
    *,
    robust: Any = False,
    clock: Clock | None = None,
    fresh: bool = True,
) -> Hyperparameters:
    """Fit to a sample of x (n, d) and y (n, outputs). Without a `clock` there is no load.

    `robust` is a flag, or one for each output. Starts that are not `fresh` are an earlier fit.
    """
    rows = sample_rows(inputs, z := inputs(x))
    walk = clock.of(rows).walk() if clock else None
    fits = [
        likelihood.fit_output(
            Sample(inputs, z[rows], y[rows, j], walk), starts[j] if starts else None, own, fresh
        )
        for j, own in enumerate(np.broadcast_to(robust, y.shape[1]).tolist())
    ]
    return Hyperparameters(inputs, fits, x[rows], y[rows])


def sample_rows(inputs: Inputs, z: Array) -> Any:
    return diverse(
        z, constants.FIT_SAMPLE if inputs.mixing is None else constants.LAGGED_FIT_SAMPLE
    )


def condition(
    hyper: Hyperparameters, x: Array, y: Array, points: int, clock: Clock | None = None
) -> Regression:
    """The posterior given all rows that are not jumps, on at most so many inducing points."""
    design = Design(hyper, x, y, points, clock)
    return design.regression(design.solve(np.ones(len(x), bool)))


class Solution(NamedTuple):
    """One output's posterior over the features' weights, in standard units."""

    weights: Array
    root: Array
    """The lower factor of their precision."""
    noise: float
    disturbance: Array
    """At each row, and 0 at those that were left out."""


class Design:
    """Each output's features at all rows, so that any part of the rows can be fitted cheaply."""

    def __init__(
        self, hyper: Hyperparameters, x: Array, y: Array, points: int, clock: Clock | None
    ) -> None:
        self.hyper = hyper
        self._clock = clock
        z = hyper.inputs(x)
        candidates = z[diverse(z, constants.CANDIDATES)]
        self.bases = [_basis(fit, hyper.inputs, candidates, points) for fit in hyper.fits]
        self._features = [basis(z) for basis in self.bases]
        centres, scales = np.transpose([(fit.centre, fit.scale) for fit in hyper.fits])
        self._targets = (y - centres) / np.where(scales > 0, scales, np.inf)
        self.jumps = np.abs(y - centres) > 1e-9 * np.abs(y).max(0)
        """(rows, outputs). Each move of an output that otherwise never changes is one."""
        for j in scales.nonzero()[0]:
            self.jumps[:, j] = self._jumps(j)

    def solve(self, rows: Mask) -> list[Solution]:
        return [self._solve(j, rows & ~self.jumps[:, j]) for j in range(len(self.bases))]

    def regression(self, solutions: Sequence[Solution]) -> Regression:
        outputs = []
        for j, (fit, basis) in enumerate(zip(self.hyper.fits, self.bases, strict=True)):
            weights, slopes, level = basis.coefficients(fit.scale * solutions[j].weights)
            output = Output(
                basis,
                weights,
                slopes,
                level + fit.centre,
                fit.scale,
                uncertainty=dtrtri(solutions[j].root, lower=1)[0].T.copy(),
                noise=solutions[j].noise,
                drift=fit.prior.drift_variance if self._clock else 0.0,
                jumps=int(self.jumps[:, j].sum()),
            )
            outputs.append(output)
        return Regression(self.hyper, outputs)

    def _solve(self, j: int, rows: Mask) -> Solution:
        fit = self.hyper.fits[j]
        features = self._features[j][rows]
        load = np.zeros(len(rows))
        if not (fit.scale and rows.any()):
            size = features.shape[1]
            return Solution(np.zeros(size), np.eye(size), float(fit.scale > 0), load)
        targets = self._targets[rows, j]
        noise = fit.prior.noise_variance
        table = np.column_stack([features, targets])
        whiten = self._clock and Whitener(self._clock.of(rows), noise, fit.prior.drift_variance)
        weights, root = _weights(whiten(table) if whiten else table / noise**0.5)
        misses = targets - features @ weights
        if whiten:  # the mean load goes into the constant, as the best guess at a new episode's
            drifted = whiten.load(misses)
            misses = misses - drifted
            load[rows] = drifted - drifted.mean()
            weights[-1] += drifted.mean()
        return Solution(weights, root, max(noise, float(np.square(misses).mean())), load)

    def _jumps(self, j: int) -> Mask:
        """Rows are judged by the GP of the trusted sample, which no jump has bent."""
        hyper = self.hyper
        basis = self.bases[j]
        features = self._features[j]
        fit = hyper.fits[j]
        jumps = np.zeros(len(features), bool)
        if not fit.robust:
            return jumps
        scatter = fit.prior.noise_variance
        scatter += fit.prior.drift_variance * self._clock.ages()[0].mean() if self._clock else 0
        targets = (hyper.y[fit.trusted, j] - fit.centre) / fit.scale
        table = np.column_stack([basis(hyper.inputs(hyper.x[fit.trusted])), targets])
        weights, root = _weights(table / scatter**0.5)
        misses = np.abs(self._targets[:, j] - features @ weights)
        large = (misses > constants.OUTLIER_SIZE).nonzero()[0]
        large = large[np.argsort(-misses[large])]
        own = features[large]
        spanned = features[large, : basis.whitener.shape[1]]
        variances = np.vecdot(own, cho_solve((root, True), own.T).T) + scatter
        variances += np.maximum(basis.height - np.vecdot(spanned, spanned), 0)
        found = large[likelihood.is_jump(misses[large], variances)]
        jumps[found[: int(constants.OUTLIER_SHARE * len(jumps))]] = True
        return jumps


def _weights(white: Array) -> tuple[Array, Array]:
    """The mean and the precision's factor, from whitened rows of the features and the target."""
    products = white.T @ white
    root = cholesky(products[:-1, :-1] + np.eye(len(products) - 1), lower=True)
    return cho_solve((root, True), products[:-1, -1]), root


def _basis(fit: Fit, inputs: Inputs, candidates: Array, limit: int) -> Basis:
    matrices = Matrices(fit.prior, inputs)
    height = fit.prior.height * (fit.scale > 0)
    least = constants.INDUCING_NOVELTY * fit.prior.noise_variance
    points = candidates[:0].copy()
    whitener = np.eye(0)
    if height > least:
        averaged = candidates @ matrices.averages
        root, order, rank, _ = dpstrf(height * unit_rbf(averaged, averaged), tol=least, lower=1)
        rank = min(rank, limit)
        points = candidates[order[:rank] - 1]
        whitener = dtrtri(np.tril(root[:rank, :rank]), lower=1)[0].T.copy()
    sizes, directions = np.linalg.eigh(matrices.linear)
    kept = (sizes > 1e-6 * least) & (fit.scale > 0)
    return Basis(
        matrices.averages, height, points, whitener, directions[:, kept] * sizes[kept] ** 0.5
    )
