"""The QCQP, [P] (5), as a cvxpylayers layer. This is the definition of the projection."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

TIGHT = {f"tol_{name}": 1e-12 for name in ("gap_abs", "gap_rel", "feas")}
# Shorter steps stay nearer the central path, which gives a digit more in the answer.
SOLVER_ARGS = {"solve_method": "Clarabel", "max_step_fraction": 0.8, "n_jobs_forward": 1, **TIGHT}
BACKWARD_ARGS = {"mode": "dense", "n_jobs_backward": 1}


class Layers:
    """The layers of one factor F, each built when it is first needed. They solve

        minimise  sum weights (F w - values)^2   with  |w| <= radius,  lower <= F w <= upper.

    An interior-point solver needs numbers near 1, whatever the radius. So the variable is
    x = w x (column lengths of F) / unit, where `unit` is the size that F w can have, and the
    objective is expanded and has lost its constant.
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
        """The optimal w, for values of size `scale`.

        Pass `factor` only if a gradient in it is needed: as a parameter it costs much memory.
        """
        device = values.device
        lengths = torch.from_numpy(self._lengths)
        values, radius, lower, upper, weights = (
            tensor.cpu() for tensor in (values, radius, lower, upper, weights)
        )
        reach = radius.item() * self._lengths.max()
        unit = min(scale, reach)
        weights = weights / weights.detach().max()
        basis = torch.from_numpy(self._basis) if factor is None else factor.cpu() / lengths
        roots = (weights * unit / scale).clamp_min(1e-300).sqrt()
        inputs = [
            (weights * values / scale) @ basis,
            radius / radius.item(),
            unit / lengths / radius.item(),
        ]
        floors = lower.isfinite()
        caps = upper.isfinite()
        inputs.append(roots if factor is None else roots[:, None] * basis)
        inputs += [basis] if factor is not None and (floors | caps).any() else []
        # A bound that the ball keeps out of reach is moved closer, where it still cannot bind.
        for bound, at in ((lower, floors), (upper, caps)):
            inputs += [bound[at].clamp(-2 * reach, 2 * reach) / unit] if at.any() else []

        key = (factor is None, tuple(floors.tolist()), tuple(caps.tolist()))
        if key not in self._built:
            self._built[key] = self._build(factor is None, floors.numpy(), caps.numpy())
        backward = BACKWARD_ARGS if any(tensor.requires_grad for tensor in inputs) else {}
        (x,) = self._built[key](*inputs, solver_args={**SOLVER_ARGS, **backward})
        return (x * unit / lengths).to(device)

    def _build(self, constant: bool, floors: np.ndarray, caps: np.ndarray) -> Any:
        cp, layer = _libraries()
        size, rank = self._basis.shape
        x = cp.Variable(rank)
        slope = cp.Parameter(rank)
        shrink = cp.Parameter(rank)
        radius = cp.Parameter(nonneg=True)
        if constant:
            roots = cp.Parameter(size)
            fitted = cp.Variable(size)
            own = [roots]
            weighted = cp.multiply(roots, fitted)
            constraints = [fitted == self._basis @ x]
        else:
            own = [cp.Parameter((size, rank)), cp.Parameter((size, rank))]
            constraints = []
            weighted = own[0] @ x
            fitted = own[1] @ x
            own = own if (floors | caps).any() else own[:1]
        constraints.append(cp.norm(cp.multiply(shrink, x)) <= radius)
        for at, sign in ((floors, 1), (caps, -1)):
            if at.any():
                own.append(cp.Parameter(int(at.sum())))
                constraints.append(sign * (fitted[at] - own[-1]) >= 0)
        problem = cp.Problem(cp.Minimize(cp.sum_squares(weighted) - 2 * slope @ x), constraints)
        # From cvxpylayers 1.3 on the default is Moreau, which silently ignores SOLVER_ARGS.
        return layer(problem, [slope, radius, shrink, *own], [x], solver="DIFFCP")


@functools.cache
def _libraries() -> tuple[Any, Any]:
    """They take seconds to import, and most runs never need them."""
    import cvxpy
    from cvxpylayers.torch import CvxpyLayer

    return cvxpy, CvxpyLayer
