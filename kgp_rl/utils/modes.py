"""Torch's modes: inference, autocast, tracing, and the casts that a parent module passes down."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

P = ParamSpec("P")
T = TypeVar("T")


def in_default_modes(function: Callable[P, T]) -> Callable[P, T]:
    """Leaves the caller's inference mode, autocast and default device while `function` runs.

    Fits need autograd, which cannot use a tensor that was made in inference mode. The other two
    would change what is computed and written.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        inference = torch.is_inference_mode_enabled()
        autocast = torch.is_autocast_enabled("cpu")
        # A default device is a function mode. Asking for it costs more, and this runs at each step.
        moved = torch._C._len_torch_function_stack() and torch.get_default_device().type != "cpu"
        if not (inference or autocast or moved):
            return function(*args, **kwargs)
        with (
            torch.inference_mode(False) if inference else nullcontext(),
            torch.autocast("cpu", enabled=False),
            torch.device("cpu") if moved else nullcontext(),
        ):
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
            is_cast = result.dtype not in (tensor.dtype, torch.float64)
            return tensor.to(result.device) if is_cast else result

        return super()._apply(moved, *args, **kwargs)
