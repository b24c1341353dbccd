"""The linear algebra of the GP posteriors.

Both factors describe a posterior through its `points` and a matrix M:

    mean(x) = k(x, points) weights        cov(x, x') = k(x, x') - k(x, points) M k(points, x')

They depend on the inputs alone, so new targets never change them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import psutil
import torch
from scipy.linalg.blas import dtrsm
from torch import Tensor
from torch.linalg import solve_triangular

from kgp_rl.errors import InputError
from kgp_rl.kernels.covariance import Array, Covariance

CHUNK = 2048
"""Rows handled at once, which bounds the memory of long inputs."""


def chunks(size: int, step: int = CHUNK) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, size, step))


def require_memory(numbers: int, what: str, fix: str) -> None:
    """Refuse, before allocating, `numbers` float64 values that memory cannot hold."""
    needed = 8 * numbers
    if needed > 2**28 and needed > (free := psutil.virtual_memory().available):
        raise InputError(
            f"{what} needs {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. {fix}"
        )


def require_exact_memory(size: int) -> None:
    """An exact GP holds its factor, the grown copy and the kernel matrix of the new rows."""
    fix = "Use fewer points, or agent.model=auto, which moves to inducing points."
    require_memory(4 * size**2, f"An exact GP on {size:,} points", fix)


def cholesky(matrix: Tensor) -> Tensor:
    """The lower factor, with no jitter."""
    factor, failed = torch.linalg.cholesky_ex(matrix)
    if failed.any():
        raise InputError(
            "The kernel matrix plus the ridge is not positive definite in float64. "
            "Raise the ridge, and check that the kernel gives finite values."
        )
    return factor


class Factor(ABC):
    """What the exact and the inducing-point posterior have in common."""

    covariance: Covariance
    ridge: float | Tensor
    points: Tensor
    lower: Tensor

    @abstractmethod
    def extend(self, x: Tensor) -> None:
        """Add the inputs `x` (k, d)."""

    @abstractmethod
    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        """The weights of the mean, given all the inputs so far and one target for each."""

    @abstractmethod
    def explain(self, columns: Tensor) -> Tensor:
        """M columns."""

    @abstractmethod
    def explained_pair(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Two matrices with left^T right = columns^T M columns."""

    @abstractmethod
    def host_pair(self) -> Callable[[Array], tuple[Array, Array]]:
        """`explained_pair` of the factor as it is now, for NumPy arrays."""

    def explained_variance(self, columns: Tensor) -> Tensor:
        """The diagonal of columns^T M columns."""
        left, right = self.explained_pair(columns)
        return (left * right).sum(0)

    def information_gain(self) -> Tensor:
        """log det(I + K / ridge) / 2."""
        return (self.lower.diagonal(0, -2, -1) / self.ridge**0.5).log().sum(-1)


class ExactFactor(Factor):
    """`lower` is L with L L^T = K + ridge I, and M = (L L^T)^-1. It grows by bordering."""

    def __init__(self, covariance: Covariance, ridge: float | Tensor, like: Tensor) -> None:
        self.covariance, self.ridge = covariance, ridge
        self.points = like[..., :0, :].detach()
        self.lower = like.new_zeros(*like.shape[:-2], 0, 0)

    @classmethod
    def holding(
        cls, covariance: Covariance, ridge: float | Tensor, points: Tensor, lower: Tensor
    ) -> "ExactFactor":
        """A factor that has been computed elsewhere."""
        factor = cls.__new__(cls)
        factor.covariance, factor.ridge = covariance, ridge
        factor.points, factor.lower = points, lower
        return factor

    def extend(self, x: Tensor) -> None:
        """Add the inputs `x` (k, d) in O(k n^2), or (batch, k, d) to a batch of factors."""
        old, added = self.points.shape[-2], x.shape[-2]
        require_exact_memory(old + added)
        points = torch.cat([self.points, x], -2)
        columns = self.covariance.matrix(points, x)
        border = self.whiten(columns[..., :old, :]).mT
        corner = columns[..., old:, :] - border @ border.mT
        corner.diagonal(0, -2, -1).add_(self.ridge)
        lower = torch.constant_pad_nd(self.lower, (0, added, 0, added))
        lower[..., old:, :] = torch.cat([border, cholesky(corner)], -1)
        self.points, self.lower = points, lower

    def whiten(self, columns: Tensor) -> Tensor:
        """L^-1 columns."""
        return solve_triangular(self.lower, columns, upper=False)

    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        return self.explain(targets.unsqueeze(1)).squeeze(1)

    def explain(self, columns: Tensor) -> Tensor:
        return solve_triangular(self.lower.T, self.whiten(columns), upper=True)

    def explained_pair(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        white = self.whiten(columns)
        return white, white

    def host_pair(self) -> Callable[[Array], tuple[Array, Array]]:
        upper = self.lower.numpy(force=True).T

        def pair(columns: Array) -> tuple[Array, Array]:
            white = dtrsm(1.0, upper, columns, trans_a=1) if len(columns) else columns
            return white, white

        return pair


class InducingFactor(Factor):
    """The posterior with the data projected on fixed inducing points (DTC).

    Let C C^T be the points' kernel matrix, and f(x) = C^-1 k(points, x). `lower` is the factor of
    A = ridge I + the sum of f f^T over the data, and M = C^-T (I - ridge A^-1) C^-1.
    """

    def __init__(self, covariance: Covariance, ridge: float | Tensor, points: Tensor) -> None:
        self.covariance, self.ridge, self.points = covariance, ridge, points
        eye = torch.eye(len(points)).to(points)
        self._root = cholesky(covariance.matrix(points, points))
        self._prior_precision = torch.cholesky_inverse(self._root)
        self._precision = ridge * eye

    def extend(self, x: Tensor, visit: Callable[[slice, Tensor], None] | None = None) -> None:
        """Add inputs. `visit(rows, k(points, x[rows]))` lets a caller keep sums of its own."""
        for rows in chunks(len(x)):
            columns = self.covariance.matrix(self.points, x[rows])
            features = solve_triangular(self._root, columns, upper=False)
            self._precision = torch.addmm(self._precision, features, features.T)
            if visit:
                visit(rows, columns)
        self.lower = cholesky(self._precision)
        self.solver = torch.cholesky_inverse(self._root @ self.lower)
        """C^-T A^-1 C^-1, which turns the sum of k(points, x) y into the weights."""
        self._explainer = self._prior_precision - self.ridge * self.solver

    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        parts = (self.covariance.matrix(self.points, x[r]) @ targets[r] for r in chunks(len(x)))
        return self.solver @ sum(parts)

    def explain(self, columns: Tensor) -> Tensor:
        return self._explainer @ columns

    def explained_pair(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        return columns, self.explain(columns)

    def host_pair(self) -> Callable[[Array], tuple[Array, Array]]:
        explainer = self._explainer.numpy(force=True)
        return lambda columns: (columns, (columns.T @ explainer).T)


def standard_deviation(variance: Tensor) -> Tensor:
    """The square root, with a finite gradient where rounding has left no variance."""
    return variance.clamp_min(math.ulp(0.0) ** 0.5).sqrt()
