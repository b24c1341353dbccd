"""The kernels that GPyTorch lacks: on categories, and on transformed inputs."""

import copy
from functools import reduce
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from kgp_rl.utils.options import check


def with_batch(x: Tensor, batch_shape: torch.Size) -> Tensor:
    """`x` (..., n, d), with its leading dimensions broadcast against a kernel's batch."""
    if not batch_shape:
        return x
    return x.expand(*torch.broadcast_shapes(x.shape[:-2], batch_shape), -1, -1)


class Parameterless(Kernel):
    """A kernel without parameters, from which GPyTorch would read its dtype, device and batch.

    The empty tensor `_like` follows every cast and move in their place.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._like = torch.zeros(0)

    @property
    def dtype(self) -> torch.dtype:
        dtypes = {self._like.dtype, *(parameter.dtype for parameter in self.parameters())}
        if len(dtypes) > 1:
            raise RuntimeError(f"The kernel's parameters have multiple dtypes: {dtypes}.")
        return self._like.dtype

    @property
    def device(self) -> torch.device:
        return self._like.device

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        self._like = fn(self._like)
        return super()._apply(fn, recurse)

    def __getitem__(self, index: Any) -> Kernel:
        kernel = copy.deepcopy(self)
        if self.batch_shape:
            kernel.batch_shape = torch.empty(self.batch_shape)[index].shape
        return kernel


class DeltaKernel(Parameterless):
    """k(x, x') = the product over dimensions of 1 where equal, and `sharing` where not."""

    def __init__(self, sharing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sharing = check("sharing", sharing, float, least=0, below=1)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        x1 = with_batch(x1, self._batch_shape)
        if diag:
            return self.sharing ** (x1 != x2).sum(-1, dtype=x1.dtype)
        if x1.shape[-1] > 1:
            return reduce(torch.mul, map(self.forward, x1.split(1, -1), x2.split(1, -1)))
        same = (x1 == x2.mT).to(x1.dtype)
        return same.clamp_min_(self.sharing) if self.sharing else same


class FeatureKernel(Kernel):
    """k(x, x') = base_kernel(extractor(x), extractor(x')), for any `nn.Module` extractor."""

    def __init__(self, extractor: nn.Module, base_kernel: Kernel, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.extractor = extractor
        self.base_kernel = base_kernel

    def features(self, x: Tensor) -> Tensor:
        """extractor(x), called on rows (n, d): BatchNorm would take a third axis for channels."""
        if x.ndim <= 2 or self._batch_shape:
            return self.extractor(x)
        return self.extractor(x.flatten(0, -2)).unflatten(0, x.shape[:-1])

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        # Equal inputs share one call of the extractor, or Dropout would give them different
        # features. With active dimensions, GPyTorch passes one input as two equal copies.
        first = self.features(x1)
        same = x1 is x2 or (
            self.training and torch.equal(x1, x2) and not x2.requires_grad and not x1.requires_grad
        )
        second = first if same else self.features(x2)
        return self.base_kernel(with_batch(first, self.batch_shape), second, diag=diag).to_dense()

    def __getitem__(self, index: Any) -> Kernel:
        kernel = copy.deepcopy(self)
        if self.batch_shape:
            kernel.batch_shape = torch.empty(self.batch_shape)[index].shape
            kernel.base_kernel = self.base_kernel.expand_batch(self.batch_shape)[index]
        return kernel


class Rescale(nn.Module):
    """x -> (x - centre) / scale."""

    centre: Tensor
    scale: Tensor

    def __init__(self, centre: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.scale


class OntoSphere(nn.Module):
    """x -> (x, 1) / |(x, 1)|, which is one-to-one."""

    def forward(self, x: Tensor) -> Tensor:
        lifted = torch.cat([x, x.new_ones(*x.shape[:-1], 1)], -1)
        return lifted / torch.linalg.vector_norm(lifted, dim=-1, keepdim=True)
