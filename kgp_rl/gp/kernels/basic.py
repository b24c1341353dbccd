"""The kernels that GPyTorch lacks: on categories, and on transformed inputs."""

from functools import reduce
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from kgp_rl.core.options import check


class DeltaKernel(Kernel):
    """k(x, x') = the product over dimensions of 1 where equal, and `sharing` where not."""

    def __init__(self, sharing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.sharing = check("sharing", sharing, float, least=0, below=1)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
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

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        return self.base_kernel(self.extractor(x1), self.extractor(x2), diag=diag).to_dense()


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
