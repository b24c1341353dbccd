"""The projection, [P] (5), as a cvxpylayers layer.

This quadratically constrained quadratic programme (QCQP) is the definition of the projection, and
the source of its gradients. `direct.py` solves the same problem faster.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

SOLVER_ARGS = {
    "solve_method": "Clarabel",
    # Shorter steps stay nearer the central path, which gives a digit more in the answer.
    "max_step_fraction": 0.8,
    "n_jobs_forward": 1,
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-12,
}
BACKWARD_ARGS = {"mode": "dense", "n_jobs_backward": 1}
"""The default mode, LSQR, gave gradients that were off by their whole size."""
MOST_LAYERS = 32
"""Each set of finite bounds needs a layer of its own, so those that are kept are limited."""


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
        lengths = torch.from_numpy(self._lengths)
        radius = radius.cpu()
        reach = radius.item() * self._lengths.max()  # no |F w| in the ball is larger
        unit = min(scale, reach)
        weights = weights.cpu()
        weights = weights / weights.detach().max()
        basis = torch.from_numpy(self._basis) if factor is None else factor.cpu() / lengths
        roots = (weights * unit / scale).clamp_min(1e-300).sqrt()
        inputs = {
            "slope": (weights * values.cpu() / scale) @ basis,
            "radius": radius / radius.item(),
            "shrink": unit / lengths / radius.item(),
        }
        is_uniform = not weights.requires_grad and bool((weights == 1).all())
        has_few_bounds = lower.isfinite().sum() + upper.isfinite().sum() <= len(values)
        if factor is None and is_uniform and has_few_bounds:
            inputs["root"] = roots[0]
        elif factor is None:
            inputs["roots"] = roots
        else:
            inputs["weighted_basis"] = roots[:, None] * basis
            inputs["basis"] = basis
        finite = {}
        for name, bound in (("lower", lower.cpu()), ("upper", upper.cpu())):
            finite[name] = tuple(bound.isfinite().tolist())
            # A bound that the ball keeps out of reach is moved closer, where it still cannot bind.
            inputs[name] = bound[bound.isfinite()].clamp(-2 * reach, 2 * reach) / unit

        structure = (*inputs, *finite.values())  # what a built layer cannot change
        if structure not in self._built:
            if len(self._built) == MOST_LAYERS:
                self._built.clear()
            self._built[structure] = self._build(set(inputs), finite)
        layer, names = self._built[structure]
        used = [inputs[name] for name in names]
        backward = BACKWARD_ARGS if any(tensor.requires_grad for tensor in used) else {}
        (x,) = layer(*used, solver_args={**SOLVER_ARGS, **backward})
        return (x * unit / lengths).to(values.device)

    def _build(self, given: set[str], finite: dict[str, tuple[bool, ...]]) -> tuple[Any, list[str]]:
        """The layer, and the names of its parameters in the order in which it takes them.

        `given` has the names of the inputs. `finite` says which anchors have each kind of bound.
        """
        # These take seconds to import, and most runs never need them.
        import cvxpy as cp
        from cvxpylayers.torch import CvxpyLayer

        size, rank = self._basis.shape
        x = cp.Variable(rank)
        slope = cp.Parameter(rank, name="slope")
        shrink = cp.Parameter(rank, name="shrink")
        radius = cp.Parameter(nonneg=True, name="radius")
        constraints = []
        if "root" in given:
            # The basis is orthonormal, so |basis x| = |x|. That spares a variable for each anchor.
            fitted: Any = self._basis @ x
            weighted = cp.Parameter(name="root") * x
        elif "roots" in given:
            fitted = cp.Variable(size)
            weighted = cp.multiply(cp.Parameter(size, name="roots"), fitted)
            constraints.append(fitted == self._basis @ x)
        else:
            # cvxpylayers allows no product of two parameters, so the weights are multiplied in.
            weighted = cp.Parameter((size, rank), name="weighted_basis") @ x
            fitted = cp.Parameter((size, rank), name="basis") @ x
        constraints.append(cp.norm(cp.multiply(shrink, x)) <= radius)
        for name, sign in (("lower", 1), ("upper", -1)):
            if any(finite[name]):
                bound = cp.Parameter(sum(finite[name]), name=name)
                constraints.append(sign * (fitted[np.array(finite[name])] - bound) >= 0)
        problem = cp.Problem(cp.Minimize(cp.sum_squares(weighted) - 2 * slope @ x), constraints)
        parameters = problem.parameters()
        # From cvxpylayers 1.3 on the default is Moreau, which silently ignores SOLVER_ARGS.
        layer = CvxpyLayer(problem, parameters, [x], solver="DIFFCP")
        return layer, [parameter.name() for parameter in parameters]
