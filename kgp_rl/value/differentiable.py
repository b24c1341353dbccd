"""A whole backward pass as a differentiable function."""

import math
from collections.abc import Callable
from functools import partial

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.basic import DeltaKernel
from kgp_rl.gp.kernels.copies import as_float64, initialised, linked
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.gp.posterior import ExactPosterior
from kgp_rl.projection.span import AnchorSpan, Number, refuse_tracing
from kgp_rl.utils.options import check
from kgp_rl.value.backward import Stage, backward_pass
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors
from kgp_rl.value.surrogates.kernel import KernelSurrogate
from kgp_rl.value.value_steps import Project, StageInfo


def plan_values(
    *,
    states: Tensor,
    actions: Tensor,
    rewards: Tensor,
    next_states: Tensor,
    terminated: Tensor,
    anchors: Tensor,
    horizon: int,
    kernel: Kernel,
    ridge: Number,
    radius: Number,
    beta: Number = 0.0,
    value_kernel: Kernel | None = None,
    lower: float | None = None,
    upper: float | None = None,
    solver: str = "auto",
    discount: float = 1.0,
) -> list[Callable[[Tensor], Tensor]]:
    """KOVI-Proj's V_1 ... V_H from pooled transitions, with a zero prior mean.

    Gradients reach both kernels, `ridge`, `radius`, `beta` and the data, and pass each projection
    through the cvxpylayers layer.

    Args:
        states, next_states: (n, d).
        actions: (n,) categories. The maximum is over those that occur.
        rewards, terminated: (n,).
        anchors: (m, d).
        lower, upper: the box of every stage.
    """
    refuse_tracing("plan_values")
    as_tensor = partial(torch.as_tensor, dtype=torch.float64)
    states = as_tensor(states)
    actions = as_tensor(actions)
    rewards = as_tensor(rewards)
    next_states = as_tensor(next_states)
    terminated = as_tensor(terminated)
    anchors = as_tensor(anchors)
    _check_data(states, next_states, anchors, [actions, rewards, terminated])
    check("ridge", as_tensor(ridge).item(), float, above=0)
    check("radius", as_tensor(radius).item(), float, above=0)
    check("solver", solver, str, choices=("auto", "cvxpylayers"))
    if check("discount", discount, float, above=0) > 1:
        raise InputError(f"discount must be at most 1, not {discount}.")
    floor = -math.inf if lower is None else check("lower", lower, float)
    ceiling = math.inf if upper is None else check("upper", upper, float, least=floor)

    data = Batch(
        inputs=torch.cat([states, actions[:, None]], 1),
        rewards=rewards,
        next_states=next_states,
        alive=discount * (1 - terminated),
        stages=torch.zeros_like(rewards),
        allowed=states[:, :0],
    )
    q_kernel = linked(initialised(as_float64(kernel), states))
    v_kernel = linked(initialised(as_float64(value_kernel or kernel), states))
    product = StateActionCovariance.of(q_kernel, DeltaKernel(), states.shape[1])
    span = AnchorSpan(covariance(v_kernel), anchors, solver)
    factor = ExactPosterior(product.joint, ridge, data.inputs)
    surrogate = KernelSurrogate(product, actions.unique()[:, None], factor)
    nodes = Anchors(span)
    surrogate.update(data, data, nodes)

    query = surrogate.query(anchors)
    info = StageInfo(floor, ceiling, 0.0, radius, span)
    count = check("horizon", horizon, int, least=1)
    stages = [Stage(surrogate, nodes, query, prior=0.0, beta=beta, info=info) for _ in range(count)]
    backward_pass(stages, Project())
    return [stage.function for stage in stages if stage.function]


def _check_data(
    states: Tensor, next_states: Tensor, anchors: Tensor, columns: list[Tensor]
) -> None:
    if not (
        states.ndim == 2
        and len(states) * len(anchors) > 0
        and next_states.shape == states.shape
        and anchors.shape[1:] == states.shape[1:]
        and all(column.shape == states.shape[:1] for column in columns)
    ):
        raise InputError(
            "states and next_states must have shape (n, d), anchors (m, d), and actions, rewards "
            "and terminated (n,), with n and m at least 1."
        )
    if not all(x.isfinite().all() for x in (states, next_states, anchors, *columns)):
        raise InputError("The transitions or the anchors hold a NaN or an infinity.")
