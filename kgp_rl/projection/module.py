"""The projection as a torch layer."""

import math
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor, nn

from kgp_rl.errors import InfeasibleError, InputError
from kgp_rl.gp.kernels.copies import as_float64, fingerprint, frozen, initialised, linked
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.projection.span import AnchorSpan, Number, RKHSFunction, refuse_tracing
from kgp_rl.utils.modes import Float64Module
from kgp_rl.utils.options import check


class RKHSProjection(Float64Module):
    """The least-squares fit to values on the anchors, within an RKHS ball and a box, [P] (5):

        minimise  sum_j weights_j (V(s_j) - values_j)^2
        with      |V| <= radius  and  lower <= V(s_j) <= upper

    Args:
        kernel: any GPyTorch kernel (l in [P]). It is converted to float64 in place.
        anchors: the states s_j, (m, d).
        radius: B in [P]. Pass an `nn.Parameter` to train it.
        solver: "auto" solves directly and runs the cvxpylayers layer for gradients, or if the
            direct answer fails its KKT check. "cvxpylayers" always runs the layer.

    The kernel is always evaluated as in eval mode.
    """

    anchors: Tensor
    radius: Tensor

    def __init__(
        self, kernel: Kernel, anchors: Tensor, radius: Number, solver: str = "auto"
    ) -> None:
        super().__init__()
        self.solver = check("solver", solver, str, choices=("auto", "cvxpylayers"))
        self.kernel = as_float64(kernel)
        anchors = self._register("anchors", anchors, None)
        if anchors.ndim not in (1, 2) or not anchors.numel() or not anchors.isfinite().all():
            raise InputError("anchors must be finite, with shape (m, d) and m at least 1.")
        radius = self._register("radius", radius, anchors.device)
        if radius.numel() != 1:
            raise InputError(f"radius must be one number, not of shape {tuple(radius.shape)}.")
        check("radius", radius.item(), float, above=0)
        initialised(self.kernel.to(anchors.device), anchors.reshape(len(anchors), -1))
        self._cache: tuple[list[Any], AnchorSpan] | None = None
        """The last span, after all that it depends on apart from the values of its anchors."""

    def forward(
        self,
        values: Tensor,
        lower: Number | None = None,
        upper: Number | None = None,
        *,
        radius: Number | None = None,
        weights: Tensor | None = None,
    ) -> RKHSFunction:
        """Project `values` (m,) or (batch, m), and return the function or the batch of them.

        `lower`, `upper` and `weights` broadcast against `values`; `radius` is one number, or one
        per row. The work is done in float64, and float32 values give float32 results.
        """
        refuse_tracing("RKHSProjection")
        anchors = self.anchors.double().reshape(len(self.anchors), -1)
        dtype = torch.float32 if getattr(values, "dtype", None) == torch.float32 else torch.float64
        values = torch.as_tensor(values, dtype=torch.float64, device=anchors.device)
        if values.ndim not in (1, 2) or values.shape[-1] != len(anchors) or not len(values):
            shapes = f"({len(anchors)},) or (batch, {len(anchors)})"
            raise InputError(f"values must have shape {shapes}, not {tuple(values.shape)}.")
        options = _checked(values, self.radius if radius is None else radius, lower, upper, weights)

        span = self._span(anchors)
        sources = (anchors, *self.kernel.parameters()) if torch.is_grad_enabled() else ()
        if any(tensor.requires_grad for tensor in sources):
            # The span's kernel is a frozen copy. Gradients need one that shares the parameters.
            kernel = covariance(linked(self.kernel))
            result = _project(span, values, kernel.matrix(anchors, anchors), options)
            result.covariance = kernel
            result.anchors = anchors
        else:
            result = _project(span, values, None, options)
        result.values = result.values.to(dtype)
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": None}

    def _register(self, name: str, value: Any, device: torch.device | None) -> Tensor:
        """Keep `value` as a parameter if it is one, and otherwise a copy of it as a buffer."""
        if isinstance(value, nn.Parameter):
            self.register_parameter(name, value)
        else:
            tensor = torch.as_tensor(value, dtype=torch.float64, device=device)
            self.register_buffer(name, tensor.clone())
        return getattr(self, name)

    def _span(self, anchors: Tensor) -> AnchorSpan:
        """The cached span, which is built again if the kernel or the anchors have changed."""
        modes = [self.solver, anchors.device, torch.is_inference_mode_enabled()]
        now = [fingerprint(self.kernel), *modes]
        if self._cache:
            then, span = self._cache
            if then == now and torch.equal(span.anchors, anchors):
                return span
        span = AnchorSpan(covariance(frozen(self.kernel)), anchors.detach().clone(), self.solver)
        self._cache = (now, span)
        return span


def _project(
    span: AnchorSpan, values: Tensor, gram: Tensor | None, options: dict[str, Any]
) -> RKHSFunction:
    """Project `values` (m,), or each row of `values` (batch, m) with its own row of `options`."""
    if values.ndim == 1:
        return span.project(values, gram=gram, **options)
    functions = []
    for i, row in enumerate(values):
        own = {name: x[i] if isinstance(x, Tensor) else x for name, x in options.items()}
        functions.append(span.project(row, gram=gram, **own))
    return RKHSFunction(
        span.covariance,
        span.anchors,
        coefficients=torch.stack([function.coefficients for function in functions]),
        values=torch.stack([function.values for function in functions]),
        rkhs_norm=torch.stack([function.norm() for function in functions]),
    )


def _checked(
    values: Tensor, radius: Number, lower: Number | None, upper: Number | None, weights: Any
) -> dict[str, Any]:
    """The keywords of `AnchorSpan.project`, checked, and broadcast against `values`."""
    shape = tuple(values.shape)
    device = values.device
    radius = _broadcast("radius", radius, shape[:-1], device)
    lower = _broadcast("lower", -math.inf if lower is None else lower, shape, device)
    upper = _broadcast("upper", math.inf if upper is None else upper, shape, device)
    if not math.isfinite(values.sum().item()):
        raise InputError("values hold a NaN or an infinity.")
    if not _all((radius >= 0) & (radius < math.inf)):
        raise InputError("radius must be finite and not negative.")
    if not _all((lower < math.inf) & (upper > -math.inf)):
        raise InputError("lower or upper holds a NaN, or an infinity on the wrong side.")
    if not _all(lower <= upper):
        raise InfeasibleError("lower is above upper, so no function lies between them.")
    if weights is not None:
        weights = torch.as_tensor(weights, dtype=torch.float64)
        weights = _broadcast("weights", weights, shape, device)
        if not (_all((weights >= 0) & weights.isfinite()) and _all(weights.sum(-1) > 0)):
            raise InputError("weights must be finite, not negative and not all zero.")
    return {"radius": radius, "lower": lower, "upper": upper, "weights": weights}


def _broadcast(name: str, x: Any, shape: tuple[int, ...], device: torch.device) -> Any:
    """`x` as a float64 tensor of `shape`. A Python number stays a float, which is faster."""
    if isinstance(x, int | float):
        return float(x)
    x = torch.as_tensor(x, dtype=torch.float64, device=device)
    try:
        return (x.reshape(()) if x.numel() == 1 else x).expand(shape)
    except RuntimeError:
        raise InputError(f"{name} of shape {tuple(x.shape)} does not fit {shape}.") from None


def _all(condition: bool | Tensor) -> bool:
    return condition if isinstance(condition, bool) else bool(condition.all())
