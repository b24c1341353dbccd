"""GPyTorch kernels as plain functions of two tensors.

A call through `Kernel.__call__` costs about 200 microseconds, and its distances lose half their
digits at duplicate points. `covariance` reads the hyperparameters once and evaluates the common
kernels directly. Any other kernel, subclasses included, is called through GPyTorch.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from gpytorch import kernels, settings
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.basic import DeltaKernel, FeatureKernel
from kgp_rl.gp.kernels.copies import device_of
from kgp_rl.utils.modes import is_transformed

_FIRST_DERIVATIVES_ONLY = ContextVar("first_derivatives_only", default=False)


class Covariance(NamedTuple):
    """A kernel k at fixed hyperparameters."""

    matrix: Callable[[Tensor, Tensor], Tensor]
    """k(a, b), from (..., n, d) and (..., m, d) to (..., n, m)."""
    diagonal: Callable[[Tensor], Tensor]
    """k(x, x), from (..., n, d) to (..., n)."""
    host_row: Callable[[Array, Array], Array] | None = None
    """`row` written in NumPy, for the kernels that have it."""
    device: torch.device | None = None

    def row(self, columns: Array, point: Array) -> Array:
        """k(point, each of `columns` (d, m)), in NumPy."""
        if self.host_row:
            return self.host_row(columns, point)
        a = torch.as_tensor(point[None], device=self.device)
        b = torch.as_tensor(columns.T, device=self.device)
        return self.matrix(a, b).numpy(force=True)[0]

    def row_and_variance(self, columns: Array, point: Array) -> tuple[Array, float]:
        """`row`, and k(point, point)."""
        if self.diagonal is _ones:
            return self.row(columns, point), 1.0
        row = self.row(np.column_stack([columns, point]), point)
        return row[:-1], row[-1]


def covariance(kernel: kernels.Kernel) -> Covariance:
    """The kernel at its present hyperparameters, differentiable in them."""
    result = _direct(kernel)
    dims = kernel.active_dims
    if result is None:
        call = functools.partial(_through_gpytorch, kernel)
        result = Covariance(call, lambda x: call(x, x, diag=True))
    elif dims is not None:
        result = _after(lambda x: x.index_select(-1, dims.to(x.device)), result)
    return result._replace(device=device_of(kernel))


@contextmanager
def first_derivatives_only() -> Iterator[None]:
    """In this block, Matern 3/2 has only first derivatives right, for a third of the work."""
    token = _FIRST_DERIVATIVES_ONLY.set(True)
    try:
        yield
    finally:
        _FIRST_DERIVATIVES_ONLY.reset(token)


def _through_gpytorch(kernel: kernels.Kernel, a: Tensor, b: Tensor, diag: bool = False) -> Tensor:
    if not torch.compiler.is_exporting():
        return kernel(a, b, diag=diag).to_dense()
    with _EqualIfSame(), settings.lazily_evaluate_kernels(False):
        return kernel(a, b, diag=diag).to_dense()


class _EqualIfSame(TorchFunctionMode):
    """Makes `torch.equal(a, b)` mean `a is b`.

    GPyTorch takes a shortcut if its two inputs are equal, and an export cannot branch on values.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] is args[1] if func is torch.equal else func(*args, **kwargs or {})


def _direct(kernel: kernels.Kernel) -> Covariance | None:
    """The kernel without its own `active_dims`, or None if its type is not known here."""
    # torch.export may wrap a module in a subclass of its own.
    kind = type(kernel.get_base() if hasattr(type(kernel), "get_base") else kernel)
    if kind in (kernels.RBFKernel, kernels.MaternKernel):
        return _stationary(kernel.lengthscale.double(), getattr(kernel, "nu", None))
    if kind is kernels.LinearKernel:
        variance = kernel.variance.double()
        return Covariance(lambda a, b: a * variance @ b.mT, lambda x: (x * x * variance).sum(-1))
    if kind is DeltaKernel:
        return Covariance(
            kernel.forward,
            _ones,
            host_row=lambda columns, point: kernel.sharing ** (point != columns.T).sum(1),
        )
    if kind is FeatureKernel:
        return _after(kernel.features, covariance(kernel.base_kernel))
    if kind is kernels.ConstantKernel:
        level = kernel.constant.double()
        return Covariance(
            lambda a, b: _ones(a).unsqueeze(-1) * _ones(b).unsqueeze(-2) * level,
            lambda x: _ones(x) * level,
        )
    if kind is kernels.ScaleKernel:
        # A ScaleKernel takes over its base's active dimensions, so they are not applied twice.
        base = _direct(kernel.base_kernel)
        return None if base is None else _scaled(kernel.outputscale.double(), base)
    if kind in (kernels.AdditiveKernel, kernels.ProductKernel):
        return _combined(operator.add if kind is kernels.AdditiveKernel else operator.mul, kernel)
    return None


def _scaled(scale: Tensor, base: Covariance) -> Covariance:
    return Covariance(lambda a, b: scale * base.matrix(a, b), lambda x: scale * base.diagonal(x))


def _combined(join: Callable[[Tensor, Tensor], Tensor], kernel: kernels.Kernel) -> Covariance:
    """The sum or the product of a composite kernel's parts."""
    parts = [covariance(part) for part in kernel.kernels]
    return Covariance(
        lambda a, b: functools.reduce(join, [part.matrix(a, b) for part in parts]),
        lambda x: functools.reduce(join, [part.diagonal(x) for part in parts]),
    )


def _after(transform: Callable[[Tensor], Tensor], base: Covariance) -> Covariance:
    """k(a, b) = base(transform(a), transform(b))."""

    def matrix(a: Tensor, b: Tensor) -> Tensor:
        # One input is transformed once, or Dropout would give its two sides different features.
        first = transform(a)
        return base.matrix(first, first if b is a else transform(b))

    return Covariance(matrix, lambda x: base.diagonal(transform(x)))


def _ones(x: Tensor) -> Tensor:
    return x.new_ones(x.shape[:-1])


def _stationary(lengthscale: Tensor, smoothness: float | None) -> Covariance:
    """The RBF kernel (`smoothness` None), or the Matern kernel of that smoothness nu.

    RBF          exp(-r^2)                   r = |a - b| / (sqrt(2) lengthscale)
    Matern 1/2   exp(-r)                     r = sqrt(2 nu) |a - b| / lengthscale
    Matern 3/2   exp(-r) (1 + r)
    Matern 5/2   exp(-r) (1 + r + r^2 / 3)
    """
    gain = math.sqrt(2 * smoothness if smoothness else 0.5) / lengthscale
    width = gain.shape[-1]

    def matrix(a: Tensor, b: Tensor) -> Tensor:
        if width not in (1, a.shape[-1]):
            raise InputError(f"The kernel has {width} length-scales for {a.shape[-1]} dimensions.")
        a = a * gain
        b = b * gain
        if a.requires_grad or b.requires_grad or is_transformed():
            return _differentiable(a, b, smoothness)
        r = _distances(a, b)
        if smoothness is None:
            return (r * r).neg_().exp_()
        decay = r.neg().exp_()
        if smoothness == 0.5:
            return decay
        return decay.addcmul_(decay, r if smoothness == 1.5 else r + r * r / 3)

    @functools.cache
    def squared_gains(dimensions: int) -> Array:
        return np.resize(gain.numpy(force=True) ** 2, dimensions)

    def host_row(columns: Array, point: Array) -> Array:
        offsets = columns - point[:, None]
        squares = squared_gains(len(point)).dot(offsets * offsets)
        if smoothness is None:
            return np.exp(-squares)
        r = np.sqrt(squares)
        if smoothness == 0.5:
            return np.exp(-r)
        if smoothness == 1.5:
            return np.exp(-r) * (1 + r)
        return np.exp(-r) * (1 + r + squares / 3)

    return Covariance(matrix, _ones, host_row)


def _distances(a: Tensor, b: Tensor) -> Tensor:
    """|a - b|, from the differences themselves, so that it is exactly 0 at duplicates."""
    return torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")


def _differentiable(a: Tensor, b: Tensor, smoothness: float | None) -> Tensor:
    """The values of `_stationary` at scaled inputs, with derivatives of every order.

    `cdist` has only first derivatives. So the value of r^2 comes from `cdist`, and its derivatives
    from |a|^2 + |b|^2 - 2 a.b. At r = 0 the root has none, and the kernel's Taylor series is used.
    """
    exact = _distances(a.detach(), b.detach())
    centre = b.detach().sum(-2, keepdim=True) / max(b.shape[-2], 1)  # less is lost to cancellation
    a = a - centre
    b = b - centre
    expanded = a.square().sum(-1).unsqueeze(-1) + b.square().sum(-1).unsqueeze(-2) - 2 * a @ b.mT
    change = expanded - expanded.detach()  # zero, with the derivatives of r^2
    if smoothness == 1.5 and _FIRST_DERIVATIVES_ONLY.get():
        decay = exact.neg().exp_()
        return torch.addcmul(decay.addcmul(decay, exact), decay, change, value=-0.5)
    squares = exact * exact + change
    if smoothness is None:
        return (-squares).exp()
    apart = exact > 1e-10  # nearer points count as r = 0
    r = torch.where(apart, squares, 1.0).sqrt()
    if smoothness == 0.5:
        return torch.where(apart, (-r).exp(), 1 - exact)
    if smoothness == 1.5:
        return torch.where(apart, (1 + r) * (-r).exp(), 1 - squares / 2)
    return torch.where(apart, (1 + r + squares / 3) * (-r).exp(), 1 - squares / 6 + squares**2 / 24)
