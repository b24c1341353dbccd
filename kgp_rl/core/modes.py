"""Torch's modes: inference, tracing, and the casts that a parent module passes down."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

P = ParamSpec("P")
T = TypeVar("T")


def outside_inference(function: Callable[P, T]) -> Callable[P, T]:
    """Fits need autograd, which cannot use a tensor that was made in inference mode."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if not torch.is_inference_mode_enabled():
            return function(*args, **kwargs)
        with torch.inference_mode(False):
            return function(*args, **kwargs)

    return wrapper


def is_transformed() -> bool:
    """Under `torch.func` or forward-mode autograd, which see only plain operations."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced() -> bool:
    """Whether values can be neither cached nor branched on."""
    return is_transformed() or torch.compiler.is_exporting()


def is_finite(x: Tensor) -> bool:
    return is_traced() or bool(x.isfinite().all())


class Float64Module(nn.Module):
    """It follows `.to(device)`, and stays in float64 through `.float()` and `.half()`."""

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        def moved(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return (
                result
                if result.dtype in (tensor.dtype, torch.float64)
                else tensor.to(result.device)
            )

        return super()._apply(moved, *args, **kwargs)
