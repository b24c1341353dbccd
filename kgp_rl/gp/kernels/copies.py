"""Checking a user's kernel, and the copies of it from which results are computed.

Every copy is in eval mode. With Dropout or BatchNorm active, each call would see another kernel.
"""

import copy
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from gpytorch import kernels
from torch import Tensor, nn

from kgp_rl.errors import InputError

APPROXIMATE = (kernels.GridKernel, kernels.InducingPointKernel)
"""These are refused: their matrices depend on which points are asked for together."""


def as_float64(kernel: Any) -> kernels.Kernel:
    """Convert a user's kernel in place, so that it stays shared with its owner."""
    if not isinstance(kernel, kernels.Kernel) or _is_batched(kernel):
        raise InputError(f"The kernel must be an unbatched gpytorch Kernel, not {kernel!r}.")
    for part in kernel.modules():
        if isinstance(part, APPROXIMATE):
            name = type(part).__name__
            raise InputError(
                f"{name} is an approximation, and is not supported. Use its base_kernel."
            )
    return kernel.double()


def _is_batched(kernel: kernels.Kernel) -> bool:
    """Whether any part has a batch.

    Reading GPyTorch's `batch_shape` of a composite makes torch import SymPy, which takes half a
    second. So the property is read only where a subclass has overridden it.
    """
    for part in (kernel, *kernel.sub_kernels()):
        overridden = type(part).batch_shape is not kernels.Kernel.batch_shape
        batch_shape = part.batch_shape if overridden else part._batch_shape
        if batch_shape:
            return True
    return False


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put `module` in eval mode for the block, without the side effects of `eval()`."""
    training = [part for part in module.modules() if part.training]
    try:
        for part in training:
            part.training = False
        yield
    finally:
        for part in training:
            part.training = True


def initialised(kernel: kernels.Kernel, x: Tensor) -> kernels.Kernel:
    """Call the kernel itself once on inputs like `x`, so that no copy draws lazy weights anew."""
    with torch.inference_mode(False), torch.no_grad(), evaluating(kernel):
        like = next((p for p in kernel.parameters() if p.is_floating_point()), x)
        point = torch.zeros(1, x.shape[-1], dtype=like.dtype, device=like.device)
        try:
            outputs = kernel(point, point).to_dense().numel()
        except RuntimeError as error:
            raise InputError(f"The kernel fails on {x.shape[-1]} dimensions: {error}") from error
    if outputs != 1:
        raise InputError(f"{type(kernel).__name__} has several outputs, and only one is supported.")
    return kernel


def frozen(kernel: kernels.Kernel) -> kernels.Kernel:
    """A float64 copy that later changes and gradients do not reach."""
    return copy.deepcopy(kernel).double().requires_grad_(False).eval()


def linked(kernel: kernels.Kernel, tensors: Sequence[Tensor] | None = None) -> kernels.Kernel:
    """A float64 copy that shares the kernel's parameters and buffers, or has these `tensors`."""
    own = [*kernel.parameters(), *kernel.buffers()]
    pairs = zip(own, own if tensors is None else tensors, strict=True)
    swaps = {id(old): new.double() if new.is_floating_point() else new for old, new in pairs}
    return copy.deepcopy(kernel, swaps).eval()


def device_of(module: nn.Module) -> torch.device | None:
    """The device of the first tensor in `module`, or else its own `device` if it has one."""
    first = next(itertools.chain(module.parameters(), module.buffers()), module)
    return getattr(first, "device", None)


def fingerprint(module: nn.Module) -> list[Any]:
    """A value that changes whenever a hyperparameter does, by whatever route it was set."""
    parts: list[Any] = [type(module)]
    for name, value in vars(module).items():
        if type(value) in (int, float, str) and name[0] != "_":
            parts.append(value)
    for tensor in (*module._parameters.values(), *module._buffers.values()):
        if tensor is not None and not nn.parameter.is_lazy(tensor):
            parts += (tensor.device, tensor.tolist())
    parts.extend(fingerprint(child) for child in module._modules.values() if child is not None)
    return parts
