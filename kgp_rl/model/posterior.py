"""From data to a `Regression`: hyperparameters from a sample, and the posterior from all rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dpstrf, dtrtri

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import outliers
from kgp_rl.model.disturbance import Clock, Whitener
from kgp_rl.model.likelihood import Fit, Sample, fit_output
from kgp_rl.model.prior import Inputs, Matrices, Prior, unit_rbf
from kgp_rl.model.regression import Basis, Hyperparameters, Output, Regression
from kgp_rl.model.subsets import diverse

SAMPLE_ROWS = 150
"""The rows that the hyperparameters are fitted to. The cost grows as their cube."""
LAGGED_SAMPLE_ROWS = 400
"""The same for inputs with lags, which are more and have more hyperparameters."""
CANDIDATES = 450
"""The rows among which the inducing points are picked, which bounds the cost of picking."""
INDUCING_NOVELTY = 0.1
"""Points are added while the RBF's unexplained variance exceeds this share of the noise's."""


def tune(
    x: Array,
    y: Array,
    inputs: Inputs,
    starts: Sequence[Prior] | None = None,
    *,
    robust: bool | Mask = False,
    clock: Clock | None = None,
    fresh: bool = True,
    brief: bool = False,
) -> Hyperparameters:
    """Fit each output's hyperparameters to a sample of x (n, d) and y (n, outputs).

    Args:
        starts: where each output's search begins. If they are not `fresh`, they are an earlier fit.
        robust: whether outliers are left out, for all outputs or for each.
        clock: when the rows were taken. Without it, the GP has no disturbance.
        brief: whether inputs with lags get no more rows than others do.
    """
    z = inputs(x)
    rows = sample_rows(inputs, z, brief)
    walk = clock.of(rows).walk() if clock else None
    fits = []
    for j, is_robust in enumerate(np.broadcast_to(robust, y.shape[1]).tolist()):
        start = starts[j] if starts else inputs.default_prior()
        fits.append(fit_output(Sample(inputs, z[rows], y[rows, j], walk), start, is_robust, fresh))
    return Hyperparameters(inputs, fits, x[rows], y[rows])


def sample_rows(inputs: Inputs, z: Array, brief: bool = False) -> Indices:
    """The rows that `tune` fits to."""
    return diverse(z, SAMPLE_ROWS if brief or inputs.mixing is None else LAGGED_SAMPLE_ROWS)


def condition(
    hyper: Hyperparameters, x: Array, y: Array, points: int, clock: Clock | None = None
) -> Regression:
    """The posterior given all rows that are not outliers, on at most so many inducing points."""
    table = FeatureTable(hyper, x, y, points, clock)
    return table.regression(table.solve(np.ones(len(x), bool)))


class Solution(NamedTuple):
    """One output's posterior over its features' weights, for the standardised output."""

    weights: Array
    root: Array
    """The lower Cholesky factor of the weights' precision."""
    noise: float
    """The variance of the residuals, or the fitted noise's if that is larger."""
    disturbance: Array
    """The disturbance estimate at each row, and 0 at those that were left out."""


class FeatureTable:
    """Each output's features at all rows, so that any part of the rows can be fitted cheaply.

    `outliers` (rows, outputs) marks the rows that each output's fit leaves out.
    """

    def __init__(
        self, hyper: Hyperparameters, x: Array, y: Array, points: int, clock: Clock | None
    ) -> None:
        self._hyper = hyper
        self._clock = clock
        z = hyper.inputs(x)
        candidates = z[diverse(z, CANDIDATES)]
        self._bases = [_basis(fit, hyper.inputs, candidates, points) for fit in hyper.fits]
        self._features = [basis(z) for basis in self._bases]
        centred = y - [fit.centre for fit in hyper.fits]
        self._targets = centred / [fit.scale or np.inf for fit in hyper.fits]
        self.outliers = np.zeros(y.shape, bool)
        for j, fit in enumerate(hyper.fits):
            if not fit.scale:  # any move of an output that otherwise never changes
                self.outliers[:, j] = np.abs(centred[:, j]) > 1e-9 * np.abs(y[:, j]).max()
            elif fit.robust:
                self.outliers[self._outliers(j), j] = True

    def solve(self, rows: Mask) -> list[Solution]:
        """Each output's posterior, given those of the `rows` that are not its outliers."""
        return [self._solve(j, rows & ~self.outliers[:, j]) for j in range(len(self._bases))]

    def regression(self, solutions: Sequence[Solution]) -> Regression:
        return Regression(self._hyper, [self._output(j, own) for j, own in enumerate(solutions)])

    def _output(self, j: int, solution: Solution) -> Output:
        fit = self._hyper.fits[j]
        weights, slopes, level = self._bases[j].coefficients(fit.scale * solution.weights)
        return Output(
            self._bases[j],
            weights,
            slopes,
            level + fit.centre,
            fit.scale,
            uncertainty=_transposed_inverse(solution.root),
            noise=solution.noise,
            drift=fit.prior.drift_variance if self._clock else 0.0,
            outliers=int(self.outliers[:, j].sum()),
        )

    def _solve(self, j: int, rows: Mask) -> Solution:
        fit = self._hyper.fits[j]
        features = self._features[j][rows]
        disturbance = np.zeros(len(rows))
        if not (fit.scale and rows.any()):  # the prior, which takes all variance for noise
            size = features.shape[1]
            return Solution(np.zeros(size), np.eye(size), 1.0 if fit.scale else 0.0, disturbance)
        targets = self._targets[rows, j]
        noise = fit.prior.noise_variance
        table = np.column_stack([features, targets])
        if self._clock:
            whitener = Whitener(self._clock.of(rows), noise, fit.prior.drift_variance)
            weights, root = _weights(whitener(table))
            residuals = targets - features @ weights
            estimates = whitener.disturbance(residuals)
            residuals -= estimates
            # The mean disturbance goes into the constant, as the best guess at a new episode's.
            weights[-1] += estimates.mean()
            disturbance[rows] = estimates - estimates.mean()
        else:
            weights, root = _weights(table / noise**0.5)
            residuals = targets - features @ weights
        return Solution(weights, root, max(noise, float(np.square(residuals).mean())), disturbance)

    def _outliers(self, j: int) -> Indices:
        """The GP of the sample's inliers predicts all rows. The disturbance counts as noise."""
        hyper = self._hyper
        fit = hyper.fits[j]
        basis = self._bases[j]
        noise = fit.prior.noise_variance
        if self._clock:
            noise += fit.prior.drift_variance * self._clock.ages().mean()
        targets = (hyper.y[fit.inliers, j] - fit.centre) / fit.scale
        table = np.column_stack([basis(hyper.inputs(hyper.x[fit.inliers])), targets])
        weights, root = _weights(table / noise**0.5)
        residuals = self._targets[:, j] - self._features[j] @ weights
        # A variance is costly, so only the rows with large residuals are tested.
        large = np.flatnonzero(np.abs(residuals) > outliers.LEAST_SIZE)
        large = large[np.argsort(-np.abs(residuals[large]))]
        features = self._features[j][large]
        of_weights = np.vecdot(features, cho_solve((root, True), features.T).T)
        variances = of_weights + noise + basis.unspanned(features[:, : basis.rank])
        found = large[outliers.is_outlier(residuals[large], variances)]
        return found[: int(outliers.MOST_SHARE * len(residuals))]


def _weights(white: Array) -> tuple[Array, Array]:
    """The weights' posterior mean and their precision's factor, under a standard normal prior.

    `white` is [F, y] with a noise of unit variance. The mean is (F'F + I)^-1 F'y.
    """
    products = white.T @ white
    root = cholesky(products[:-1, :-1] + np.eye(len(products) - 1), lower=True)
    return cho_solve((root, True), products[:-1, -1]), root


def _basis(fit: Fit, inputs: Inputs, candidates: Array, most_points: int) -> Basis:
    """The inducing points are the pivots of a pivoted Cholesky factorisation of the RBF."""
    matrices = Matrices(fit.prior, inputs)
    height = fit.prior.height if fit.scale else 0.0
    negligible = INDUCING_NOVELTY * fit.prior.noise_variance
    points = candidates[:0].copy()
    whitener = np.eye(0)
    if height > negligible:
        averaged = candidates @ matrices.averages
        matrix = height * unit_rbf(averaged, averaged)
        root, pivots, rank, _ = dpstrf(matrix, tol=negligible, lower=1)
        rank = min(rank, most_points)
        points = candidates[pivots[:rank] - 1]  # LAPACK counts from 1
        whitener = _transposed_inverse(np.tril(root[:rank, :rank]))
    variances, directions = np.linalg.eigh(matrices.linear)
    kept = (variances > 1e-6 * negligible) & (fit.scale > 0)
    roots = directions[:, kept] * variances[kept] ** 0.5
    roots[matrices.linear.diagonal() == 0] = (
        0.0  # no rounding is left of a signal that is ruled out
    )
    return Basis(matrices.averages, height, points, whitener, roots)


def _transposed_inverse(lower: Array) -> Array:
    return dtrtri(lower, lower=1)[0].T.copy()
