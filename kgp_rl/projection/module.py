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
        anchors = self._keep("anchors", anchors, None)
        if anchors.ndim not in (1, 2) or not anchors.numel() or not anchors.isfinite().all():
            raise InputError("anchors must be finite, with shape (m, d) and m at least 1.")
        radius = self._keep("radius", radius, anchors.device)
        if radius.numel() != 1:
            raise InputError(f"radius must be one number, not of shape {tuple(radius.shape)}.")
        check("radius", radius.item(), float, above=0)
        initialised(self.kernel.to(anchors.device), anchors.reshape(len(anchors), -1))
        self._cache: tuple[list[Any], AnchorSpan] | None = None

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
        live = None
        gram = None
        sources = (anchors, *self.kernel.parameters()) if torch.is_grad_enabled() else ()
        if any(tensor.requires_grad for tensor in sources):
            live = covariance(linked(self.kernel))
            gram = live.matrix(anchors, anchors)

        if values.ndim == 1:
            result = span.project(values, gram=gram, **options)
        else:
            rows = [
                span.project(row, gram=gram, **{k: _row(v, i) for k, v in options.items()})
                for i, row in enumerate(values)
            ]
            parts = zip(*((f.coefficients, f.values, f.norm()) for f in rows), strict=True)
            result = RKHSFunction(span.covariance, anchors, *(torch.stack(p) for p in parts))
        result.values = result.values.to(dtype)
        if live:
            result.covariance = live
            result.anchors = anchors
        return result

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_cache": None}

    def _keep(self, name: str, value: Any, device: torch.device | None) -> Tensor:
        if isinstance(value, nn.Parameter):
            self.register_parameter(name, value)
        else:
            tensor = torch.as_tensor(value, dtype=torch.float64, device=device)
            self.register_buffer(name, tensor.clone())
        return getattr(self, name)

    def _span(self, anchors: Tensor) -> AnchorSpan:
        marks = [fingerprint(self.kernel), self.solver, anchors.device]
        marks.append(torch.is_inference_mode_enabled())
        cache = self._cache
        if cache is None or cache[0] != marks or not torch.equal(cache[1].anchors, anchors):
            span = AnchorSpan(
                covariance(frozen(self.kernel)), anchors.detach().clone(), self.solver
            )
            cache = self._cache = marks, span
        return cache[1]


def _checked(
    values: Tensor, radius: Number, lower: Number | None, upper: Number | None, weights: Any
) -> dict[str, Any]:
    def shaped(name: str, x: Any, shape: tuple[int, ...]) -> Any:
        if isinstance(x, int | float):
            return float(x)
        x = torch.as_tensor(x, dtype=torch.float64, device=values.device)
        try:
            return (x.reshape(()) if x.numel() == 1 else x).expand(shape)
        except RuntimeError:
            raise InputError(f"{name} of shape {tuple(x.shape)} does not fit {shape}.") from None

    def holds(condition: Any) -> bool:
        return condition if isinstance(condition, bool) else bool(condition.all())

    shape = tuple(values.shape)
    radius = shaped("radius", radius, shape[:-1])
    lower = shaped("lower", -math.inf if lower is None else lower, shape)
    upper = shaped("upper", math.inf if upper is None else upper, shape)
    if not math.isfinite(values.sum().item()):
        raise InputError("values hold a NaN or an infinity.")
    if not holds((radius >= 0) & (radius < math.inf)):
        raise InputError("radius must be finite and not negative.")
    if not holds((lower < math.inf) & (upper > -math.inf)):
        raise InputError("lower or upper holds a NaN, or an infinity on the wrong side.")
    if not holds(lower <= upper):
        raise InfeasibleError("lower is above upper, so no function lies between them.")
    if weights is not None:
        weights = shaped("weights", torch.as_tensor(weights, dtype=torch.float64), shape)
        if not (holds((weights >= 0) & weights.isfinite()) and holds(weights.sum(-1) > 0)):
            raise InputError("weights must be finite, not negative and not all zero.")
    return {"radius": radius, "lower": lower, "upper": upper, "weights": weights}


def _row(option: Any, index: int) -> Any:
    return option[index] if isinstance(option, Tensor) else option
