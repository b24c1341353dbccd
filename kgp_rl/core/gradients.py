"""A fast forward result whose gradient comes from a slower, differentiable twin."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def deferred_gradient(
    result: Tensor, recompute: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> Tensor:
    """Return `result`, with the gradient that `recompute(*inputs)` has in `inputs`.

    `recompute` must give the same numbers. It runs only if backpropagation reaches `inputs`.
    """
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)):
        return result
    return result + _Deferred.apply(recompute, torch.zeros_like(result), *inputs)


class _Deferred(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recompute: Callable[..., Tensor], zero: Tensor, *inputs: Tensor) -> Any:
        ctx.recompute = recompute
        ctx.save_for_backward(*inputs)
        return zero.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> Any:
        needed = ctx.needs_input_grad[2:]
        pairs = zip(ctx.saved_tensors, needed, strict=True)
        leaves = [tensor.detach().requires_grad_(need) for tensor, need in pairs]
        with torch.enable_grad():
            output = ctx.recompute(*leaves)
            if output.requires_grad:
                output.backward(upstream)
        return None, None, *(leaf.grad for leaf in leaves)
