"""The QCQP, [P] (5), as a cvxpylayers layer. This is the definition of the projection."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

TIGHT = {f"tol_{name}": 1e-12 for name in ("gap_abs", "gap_rel", "feas")}
SOLVER_ARGS = {"solve_method": "Clarabel", "n_jobs_forward": 1, **TIGHT}
BACKWARD_ARGS = {"mode": "dense", "n_jobs_backward": 1}


class Layers:
    """The layers of one factor F, each built when it is first needed.

    They solve   minimise |root_weights (F w - values)|   with  |w| <= radius, lower <= F w <= upper
    for the variable x = w x column lengths of F, and on values scaled to about 1.
    """

    def __init__(self, factor: np.ndarray) -> None:
        self._lengths = np.linalg.norm(factor, axis=0)
        self._basis = factor / self._lengths
        self._built: dict[tuple[Any, ...], Any] = {}

    def solve(
        self,
        values: Tensor,
        radius: Tensor,
        lower: Tensor,
        upper: Tensor,
        weights: Tensor,
        factor: Tensor | None = None,
        *,
        scale: float,
    ) -> Tensor:
        """The optimal w. Pass `factor` only if a gradient in it is needed: that costs memory."""
        arguments = [values, radius, lower, upper, weights]
        values, radius, lower, upper, weights = (tensor.cpu() for tensor in arguments)
        lengths = torch.from_numpy(self._lengths)
        roots = (weights / weights.detach().max()).clamp_min(1e-300).sqrt()
        # In units of `reach`, the ball's radius is at most 1 and the constraint is well scaled.
        reach = max(radius.item() / scale, 1.0)
        shrink = 1 / (lengths * reach)
        floors, caps = lower.isfinite(), upper.isfinite()
        inputs = [roots * values / scale, radius / (scale * reach), shrink]
        if factor is None:
            inputs.append(roots)
        else:
            basis = factor.cpu() / lengths
            inputs += [roots[:, None] * basis, basis]
        inputs += [bound[at] / scale for bound, at in ((lower, floors), (upper, caps)) if at.any()]
        key = (factor is None, tuple(floors.tolist()), tuple(caps.tolist()))
        if key not in self._built:
            self._built[key] = self._build(factor is None, floors.numpy(), caps.numpy())
        backward = BACKWARD_ARGS if any(tensor.requires_grad for tensor in inputs) else {}
        (x,) = self._built[key](*inputs, solver_args={**SOLVER_ARGS, **backward})
        return (x * scale / lengths).to(arguments[0].device)

    def _build(self, constant: bool, floors: np.ndarray, caps: np.ndarray) -> Any:
        cp, layer = _libraries()
        size, rank = self._basis.shape
        x, target, radius = cp.Variable(rank), cp.Parameter(size), cp.Parameter(nonneg=True)
        shrink = cp.Parameter(rank)
        if constant:
            roots, fitted = cp.Parameter(size), cp.Variable(size)
            own, weighted = [roots], cp.multiply(roots, fitted)
            constraints = [fitted == self._basis @ x]
        else:
            own, constraints = [cp.Parameter((size, rank)), cp.Parameter((size, rank))], []
            weighted, fitted = own[0] @ x, own[1] @ x
        constraints.append(cp.norm(cp.multiply(shrink, x)) <= radius)
        for at, sign in ((floors, 1), (caps, -1)):
            if at.any():
                own.append(cp.Parameter(int(at.sum())))
                constraints.append(sign * (fitted[at] - own[-1]) >= 0)
        problem = cp.Problem(cp.Minimize(cp.sum_squares(weighted - target)), constraints)
        return layer(problem, parameters=[target, radius, shrink, *own], variables=[x])


@functools.cache
def _libraries() -> tuple[Any, Any]:
    """They take seconds to import, and most runs never need them."""
    import cvxpy
    from cvxpylayers.torch import CvxpyLayer

    return cvxpy, CvxpyLayer
