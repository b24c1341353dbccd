"""A fast result whose derivatives come from recomputing it, slowly, with autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from kgp_rl.errors import InputError

Recompute = Callable[..., Tensor]


def deferred_gradient(
    result: Tensor,
    recompute: Recompute,
    inputs: Sequence[Tensor],
    *,
    known: Sequence[Tensor] = (),
    only_once: str | None = None,
) -> Tensor:
    """Return `result`, with the derivatives of `recompute(*inputs, *known)`, which must equal it.

    `result` has no gradient in `inputs`, and already has its gradient in `known`. `recompute` runs
    only if backpropagation reaches `inputs`, or builds a graph for a higher derivative. If it has
    no higher derivative, `only_once` is the message that refuses one.
    """
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)):
        return result
    if any(tensor.requires_grad for tensor in known):
        result = _GradientInKnown.apply((recompute, inputs), result, *known)
    zero = torch.zeros_like(result)
    return result + _GradientInInputs.apply((recompute, known, only_once), zero, *inputs)


class _Identity(torch.autograd.Function):
    """Returns `value`, and keeps `arguments` and `tensors` for a subclass's `backward`.

    Inside `backward`, grad mode is on exactly when the caller wants a higher derivative.
    """

    @staticmethod
    def forward(ctx: Any, arguments: Any, value: Tensor, *tensors: Tensor) -> Tensor:
        ctx.arguments = arguments
        ctx.save_for_backward(*tensors)
        return value.clone()


class _GradientInInputs(_Identity):
    """Zero, with the gradient of `recompute` in the inputs."""

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        recompute, known, only_once = ctx.arguments
        inputs = ctx.saved_tensors
        higher_order = torch.is_grad_enabled()
        if not higher_order:
            known = [tensor.detach() for tensor in known]
        gradients = _vector_jacobian_products(
            lambda *aliases: recompute(*aliases, *known),
            inputs,
            upstream,
            create_graph=higher_order and not only_once,
        )
        if higher_order and only_once:
            for i, gradient in enumerate(gradients):
                if gradient is not None:
                    gradients[i] = _NotDifferentiable.apply(only_once, gradient, upstream, *inputs)
        return None, None, *gradients


class _GradientInKnown(_Identity):
    """The fast result, whose own gradient in `known` serves for first derivatives.

    That gradient is not a function of the inputs in autograd's graph, so mixed second derivatives
    would be lost. For a higher derivative it therefore comes from `recompute`.
    """

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        recompute, inputs = ctx.arguments
        known = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return None, upstream, *[None] * len(known)
        gradients = _vector_jacobian_products(
            lambda *aliases: recompute(*inputs, *aliases), known, upstream, create_graph=True
        )
        return None, None, *gradients


class _NotDifferentiable(torch.autograd.Function):
    """A gradient that refuses to be differentiated, where torch would take it for a constant."""

    @staticmethod
    def forward(ctx: Any, message: str, gradient: Tensor, *_: Tensor) -> Tensor:
        ctx.message = message
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> NoReturn:
        raise InputError(ctx.message)


def _vector_jacobian_products(
    function: Recompute, inputs: Sequence[Tensor], upstream: Tensor, *, create_graph: bool
) -> list[Any]:
    """upstream^T d function / d input for each of the `inputs`, or None where there is none.

    One input may be computed from another. Each gets an alias, so that the derivatives are partial.
    """
    with torch.enable_grad():
        if create_graph:
            aliases = [x.view_as(x) for x in inputs]
        else:
            aliases = [x.detach().requires_grad_(x.requires_grad) for x in inputs]
        output = function(*aliases)
        wanted = [x for x in aliases if x.requires_grad]
    if not output.requires_grad:
        return [None] * len(inputs)
    found = iter(
        torch.autograd.grad(output, wanted, upstream, create_graph=create_graph, allow_unused=True)
    )
    return [next(found) if x.requires_grad else None for x in aliases]
