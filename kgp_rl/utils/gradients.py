"""A fast forward result whose derivatives come from a slower, differentiable twin."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from kgp_rl.errors import InputError

Twin = Callable[..., Tensor]


def deferred_gradient(
    result: Tensor,
    twin: Twin,
    inputs: Sequence[Tensor],
    *,
    known: Sequence[Tensor] = (),
    only_once: str | None = None,
) -> Tensor:
    """Return `result`, with the derivatives of `twin(*inputs, *known)`, which must equal it.

    `result` already has its gradient in `known`. The twin runs only if backpropagation reaches
    `inputs`, or builds a graph for a higher derivative. If the twin has no higher derivative,
    `only_once` is the message that refuses one.
    """
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)):
        return result
    if any(tensor.requires_grad for tensor in known):
        result = _Mixed.apply((twin, inputs), result, *known)
    return result + _Deferred.apply((twin, known, only_once), torch.zeros_like(result), *inputs)


class _Passed(torch.autograd.Function):
    """Hands `value` on, and keeps `parts` and `tensors` for a subclass's `backward`."""

    @staticmethod
    def forward(ctx: Any, parts: Any, value: Tensor, *tensors: Tensor) -> Tensor:
        ctx.parts = parts
        ctx.save_for_backward(*tensors)
        return value.clone()


class _Deferred(_Passed):
    """Zero, with the twin's gradient in the inputs."""

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (twin, known, only_once) = ctx.parts
        inputs = ctx.saved_tensors
        again = torch.is_grad_enabled()
        if not again:
            known = [tensor.detach() for tensor in known]
        slopes = _pull(lambda *own: twin(*own, *known), inputs, upstream, again and not only_once)
        if again and only_once:
            slopes = [
                s if s is None else _Last.apply(only_once, s, upstream, *inputs) for s in slopes
            ]
        return None, None, *slopes


class _Mixed(_Passed):
    """The fast result's gradient in `known` is right, but is no function of the inputs."""

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        (twin, inputs) = ctx.parts
        known = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return None, upstream, *[None] * len(known)
        return None, None, *_pull(lambda *own: twin(*inputs, *own), known, upstream, True)


class _Last(torch.autograd.Function):
    """A gradient that refuses to be differentiated, where torch would take it for a constant."""

    @staticmethod
    def forward(ctx: Any, message: str, slope: Tensor, *_: Tensor) -> Tensor:
        ctx.message = message
        return slope.clone()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> NoReturn:
        raise InputError(ctx.message)


def _pull(twin: Twin, inputs: Sequence[Tensor], upstream: Tensor, graph: bool) -> list[Any]:
    """Partial derivatives. Each input gets an alias, since one may be computed from another."""
    with torch.enable_grad():
        aliases = [
            x.view_as(x) if graph else x.detach().requires_grad_(x.requires_grad) for x in inputs
        ]
        output = twin(*aliases)
        wanted = [x for x in aliases if x.requires_grad]
    if not output.requires_grad:
        return [None] * len(inputs)
    found = iter(
        torch.autograd.grad(output, wanted, upstream, create_graph=graph, allow_unused=True)
    )
    return [next(found) if x.requires_grad else None for x in aliases]
