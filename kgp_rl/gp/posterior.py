"""The GP posterior, written once. It is described by its `points` and a matrix M:

    mean(x) = k(x, points) weights        cov(x, x') = k(x, x') - k(x, points) M k(points, x')

Subclasses differ only in how they keep M. It depends on the inputs alone, so new targets never
change it, and one posterior serves any number of outputs.

"Columns" are k(points, x), of shape (points, queries). The product columns^T M columns is the part
of the prior covariance that the data explain. A name with "host" works on NumPy arrays, which is
faster than torch for a single query.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from scipy.linalg.blas import dtrsm
from scipy.linalg.lapack import dpotrs
from torch import Tensor
from torch.linalg import solve_triangular

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.utils.memory import require_memory
from kgp_rl.utils.modes import is_traced

CHUNK = 2048
"""Rows handled at once, which bounds the memory of long inputs."""

Pair = Callable[[Array], tuple[Array, Array]]
"""`Posterior.explained_pair` for NumPy arrays."""


def chunks(size: int, step: int = CHUNK) -> Iterator[slice]:
    """Slices that cover range(size), each at most `step` long."""
    return (slice(start, start + step) for start in range(0, size, step))


def pieces(rows: Tensor, size: int = CHUNK) -> Sequence[Tensor]:
    """`rows.split(size)`, unless exporting: that would fix the loop at the example's length."""
    return [rows] if torch.compiler.is_exporting() else rows.split(size)


def require_exact_memory(size: int) -> None:
    """Refuse an exact GP that would not fit: its factor, a grown copy and a kernel matrix."""
    fix = "Use fewer points, or agent.model=auto, which moves to inducing points."
    require_memory(4 * size**2, f"An exact GP on {size:,} points", fix)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower triangular L with L L^T = `matrix`. No jitter is added."""
    if is_traced():
        return torch.linalg.cholesky(matrix)
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed.any():
        raise InputError(
            "The kernel matrix plus the ridge is not positive definite in float64. "
            "Raise the ridge, and check that the kernel gives finite values."
        )
    return factor


class Posterior(ABC):
    """The part of a posterior that the targets do not change."""

    covariance: Covariance
    ridge: float | Tensor
    points: Tensor

    @abstractmethod
    def explain(self, columns: Tensor) -> Tensor:
        """The product M columns."""

    def explained_pair(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Two matrices with left^T right = columns^T M columns."""
        return columns, self.explain(columns)

    def columns(self, x: Tensor) -> Tensor:
        """k(points, x)."""
        return self.covariance.matrix(self.points, x)

    def variance(self, columns: Tensor, prior: Tensor) -> Tensor:
        """The variance at the inputs whose kernel `columns` and `prior` variances are given."""
        left, right = self.explained_pair(columns)
        return prior - (left * right).sum(0).view_as(prior)

    def predict(self, weights: Tensor, x: Tensor, joint: bool = False) -> tuple[Tensor, Tensor]:
        """At `x` (..., n, d), the mean (..., n) and the variance or, if `joint`, the covariance."""
        columns = self.columns(x.flatten(0, -2))
        mean = (weights @ columns).reshape(x.shape[:-1])
        if not joint:
            return mean, self.variance(columns, self.covariance.diagonal(x))
        left, right = self.explained_pair(columns)
        left = left.T.reshape(*x.shape[:-1], len(left))
        right = right.T.reshape(*x.shape[:-1], len(right))
        covariance = self.covariance.matrix(x, x) - left @ right.mT
        return mean, (covariance + covariance.mT) / 2


class StoredPosterior(Posterior):
    """M as one dense matrix, as a policy file holds it."""

    def __init__(self, explainer: Tensor) -> None:
        self._explainer = explainer

    def explain(self, columns: Tensor) -> Tensor:
        return self._explainer @ columns


class GrowingPosterior(Posterior):
    """A posterior that takes in more inputs."""

    lower: Tensor

    @abstractmethod
    def extend(self, x: Tensor) -> Any:
        """Add the inputs `x` (k, d)."""

    @abstractmethod
    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        """The weights of the mean, given all the inputs so far and one target for each."""

    def path_weights(self, prior: Tensor, normal: Tensor) -> Tensor:
        """Weights that turn paths of the prior into the posterior's, less its mean.

        This is Matheron's rule: -M (prior + noise). `prior` (points, paths) has the paths at the
        points, and `normal` has as many standard normal numbers.
        """
        return -self.explain(prior + self.ridge**0.5 * normal)

    def information_gain(self) -> Tensor:
        """log det(I + K / ridge) / 2."""
        return (self.lower.diagonal(0, -2, -1) / self.ridge**0.5).log().sum(-1)


class ExactPosterior(GrowingPosterior):
    """The exact posterior: `lower` is L with L L^T = K + ridge I, and M = (L L^T)^-1.

    The points are all the inputs. New inputs x add rows to L and leave its old ones as they are:

        [ L       0 ]    border = (L^-1 k(points, x))^T
        [ border  C ]    C C^T = k(x, x) + ridge I - border border^T
    """

    def __init__(self, covariance: Covariance, ridge: float | Tensor, like: Tensor) -> None:
        self.covariance = covariance
        self.ridge = ridge
        self.points = like[..., :0, :].detach()
        self.lower = like.new_zeros(*like.shape[:-2], 0, 0)

    def extend(self, x: Tensor) -> None:
        """Add the inputs `x` (k, d) in O(k n^2), or (batch, k, d) to a batch of factors."""
        old = self.points.shape[-2]
        added = x.shape[-2]
        require_exact_memory(old + added)
        points = torch.cat([self.points, x], -2)
        columns = self.covariance.matrix(points, x)
        border = self.whiten(columns[..., :old, :]).mT
        corner = columns[..., old:, :] - border @ border.mT
        corner.diagonal(0, -2, -1).add_(self.noise_at(x))
        lower = torch.constant_pad_nd(self.lower, (0, added, 0, added))
        lower[..., old:, :] = torch.cat([border, cholesky(corner)], -1)
        self.points = points
        self.lower = lower

    def noise_at(self, x: Tensor) -> float | Tensor:
        return self.ridge

    def whiten(self, columns: Tensor) -> Tensor:
        """L^-1 columns."""
        return solve_triangular(self.lower, columns, upper=False)

    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        """(K + ridge I)^-1 targets, the solve of [P] (2)."""
        return self.explain(targets.unsqueeze(1)).squeeze(1)

    def explain(self, columns: Tensor) -> Tensor:
        """L^-T L^-1 columns."""
        return solve_triangular(self.lower.T, self.whiten(columns), upper=True)

    def explained_pair(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        white = self.whiten(columns)
        return white, white

    def host_pair(self) -> Pair:
        """`explained_pair` of the posterior as it is now, for NumPy arrays."""
        return host_pair(self.lower.numpy(force=True))


class UnevenPosterior(ExactPosterior):
    """The exact posterior where the variance of the `noise` is a function of the input."""

    def __init__(
        self, covariance: Covariance, noise: Callable[[Tensor], Tensor], like: Tensor
    ) -> None:
        super().__init__(covariance, math.nan, like)
        self._noise = noise

    def noise_at(self, x: Tensor) -> Tensor:
        return self._noise(x)

    def information_gain(self) -> Tensor:
        return (self.lower.diagonal() / self._noise(self.points).sqrt()).log().sum()


def host_pair(lower: Array) -> Pair:
    """`ExactPosterior.explained_pair`, for a factor in NumPy."""
    upper = lower.T

    def pair(columns: Array) -> tuple[Array, Array]:
        white = dtrsm(1.0, upper, columns, trans_a=1) if len(columns) else columns
        return white, white

    return pair


def host_explain(lower: Array, columns: Any) -> Array:
    """`ExactPosterior.explain`, for a factor in NumPy."""
    return dpotrs(lower.T, columns)[0] if len(columns) else columns


class InducingPosterior(GrowingPosterior):
    """The posterior with the data projected on fixed inducing points.

    This is the deterministic training conditional (DTC). With features f(x) = C^-1 k(points, x):

        `root`       C, where C C^T = k(points, points)
        `precision`  A = ridge I + the sum of f f^T over the data
        `lower`      the Cholesky factor of A
        M = C^-T (I - ridge A^-1) C^-1
    """

    def __init__(self, covariance: Covariance, ridge: float | Tensor, points: Tensor) -> None:
        self.covariance = covariance
        self.ridge = ridge
        self.points = points
        self.root = cholesky(covariance.matrix(points, points))
        self.precision = ridge * torch.eye(len(points)).to(points)

    def extend(self, x: Tensor, visit: Callable[[slice, Tensor], None] | None = None) -> None:
        """Add inputs. `visit(rows, k(points, x[rows]))` lets a caller keep sums of its own."""
        for rows in chunks(len(x)):
            columns = self.columns(x[rows])
            features = solve_triangular(self.root, columns, upper=False)
            self.precision = torch.addmm(self.precision, features, features.T)
            if visit:
                visit(rows, columns)
        self.lower = cholesky(self.precision)
        for stale in ("solver", "_explainer"):
            vars(self).pop(stale, None)

    def path_weights(self, prior: Tensor, normal: Tensor) -> Tensor:
        """The weights that replace the prior's values at the points by a posterior draw."""
        drawn = solve_triangular((self.root @ self.lower).T, self.ridge**0.5 * normal, upper=True)
        return drawn - torch.cholesky_solve(prior, self.root)

    @cached_property
    def solver(self) -> Tensor:
        """C^-T A^-1 C^-1, which turns the sum of k(points, x) y into the weights."""
        return torch.cholesky_inverse(self.root @ self.lower)

    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        return self.solver @ sum(self.columns(x[rows]) @ targets[rows] for rows in chunks(len(x)))

    def explain(self, columns: Tensor) -> Tensor:
        return self._explainer @ columns

    def host_pair(self) -> Pair:
        """`explained_pair` of the posterior as it is now, for NumPy arrays."""
        explainer = self._explainer.numpy(force=True)
        return lambda columns: (columns, (columns.T @ explainer).T)

    @cached_property
    def _explainer(self) -> Tensor:
        return self._prior_precision - self.ridge * self.solver

    @cached_property
    def _prior_precision(self) -> Tensor:
        return torch.cholesky_inverse(self.root)


def standard_deviation(variance: Tensor) -> Tensor:
    """The square root, with a finite gradient where rounding has left no variance."""
    return variance.clamp_min(math.ulp(0.0) ** 0.5).sqrt()
