"""The functions that a set of anchors spans, and the projection onto a ball of them.

Such a function is V = sum_j alpha_j l(., anchor_j). With G the Gram matrix of the m anchors, its
values there are G alpha and its squared RKHS norm is alpha^T G alpha. Write G = F F^T, with F of
shape (m, rank). In the whitened coordinates w = F^T alpha, the values are F w and the norm is |w|.
So the projection, [P] (5), is

    minimise  sum weights (F w - values)^2   with  |w| <= radius,  lower <= F w <= upper.

`direct.py` solves this fast. `layer.py` gives its gradients, and takes over if `direct.py` fails.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InfeasibleError, InputError
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.projection import direct
from kgp_rl.projection.direct import Box
from kgp_rl.projection.layer import Layers
from kgp_rl.utils.gradients import deferred_gradient
from kgp_rl.utils.modes import is_finite, is_traced

CUTOFF = 1e-10
"""Eigenvalues of the Gram matrix under this share of the largest are dropped, by definition."""
MAX_ANCHORS_FOR_KERNEL_GRADIENTS = 150
"""With F as a parameter, the layer's memory grows steeply with the number of anchors."""
LAYER_TOLERANCE = 1e-5
"""An answer of the layer that breaks a constraint by a larger share is taken as a failure."""
SLACK = 1e-3
"""A bound that the solution clears by this share of the values' size has no part in its gradient.
The layer is not given such bounds, since its time grows as the cube of its constraints."""
FEW_ANCHORS = 32
"""Up to so many it keeps them all, which costs less than building a layer for those that bind."""

ONLY_ONCE = "The projection has first derivatives only, as its cvxpylayers layer does."

Number = float | Tensor


@dataclass
class RKHSFunction:
    """V(s) = sum_j coefficients_j l(s, anchor_j), or a batch of such functions."""

    covariance: Covariance
    anchors: Tensor
    coefficients: Tensor
    values: Tensor
    """V at the anchors."""
    rkhs_norm: Number

    def __call__(self, states: Tensor) -> Tensor:
        """V at `states` (n, d): shape (n,), or (batch, n)."""
        states = torch.as_tensor(states, dtype=torch.float64, device=self.anchors.device)
        states = states.unsqueeze(-1) if states.ndim == 1 else states
        if states.shape[1:] != self.anchors.shape[1:] or not is_finite(states):
            raise InputError(f"states must be finite, with shape (n, {self.anchors.shape[1]}).")
        values = self.coefficients @ self.covariance.matrix(self.anchors, states)
        return values.to(self.values.dtype)

    def norm(self) -> Tensor:
        """The RKHS norm: a scalar, or (batch,)."""
        return torch.as_tensor(self.rkhs_norm, dtype=self.values.dtype, device=self.values.device)


class _Whitening(NamedTuple):
    """The eigendecomposition G = U diag(eigenvalues) U^T, with the eigenvalues descending."""

    eigenvalues: Array
    factor: Array
    """F = U diag(eigenvalues)^1/2, (m, rank). The values at the anchors are F w."""
    dual: Array
    """U diag(eigenvalues)^-1/2, (m, rank). The coefficients alpha are dual w."""


class AnchorSpan:
    """A kernel at fixed hyperparameters on fixed anchors, with what projections can share."""

    def __init__(self, covariance: Covariance, anchors: Tensor, solver: str = "auto") -> None:
        self.covariance = covariance
        self.anchors = anchors
        self.solver = solver
        self.gram = covariance.matrix(anchors, anchors)
        self._weights: Array | None = None
        """Those of the last weighted projection."""
        if not self.gram.isfinite().all() or not self.gram.diagonal().max() > 0:
            raise InputError("The kernel is zero or not finite on the anchors.")

    def project(
        self,
        values: Tensor,
        *,
        radius: Number,
        lower: Number = -math.inf,
        upper: Number = math.inf,
        weights: Tensor | None = None,
        gram: Tensor | None = None,
    ) -> RKHSFunction:
        """Solve [P] (5) for `values` (m,). Gradients in the kernel flow into `gram`, if given."""
        given = (values, radius, lower, upper, weights, gram)
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in given):
            return self._project_with_gradients(*given)
        interpolant = self._interpolate(values, float(radius), lower, upper)
        if interpolant is not None:
            return interpolant
        w, _ = self._solve(values, radius, lower, upper, weights)
        return self._function(w)

    def ridge_fit(self, values: Tensor, ridge: float) -> RKHSFunction:
        """Kernel ridge regression, alpha = (G + ridge I)^-1 values, with no ball and no box."""
        eigenvalues, factor, _ = self._whitening
        return self._function(_array(values) @ factor / (eigenvalues + ridge))

    def smallest_radius(self, lower: Array, upper: Array) -> float:
        """The least norm of a function between the bounds; infinite if there is none."""
        scale = max(np.abs(lower).max(), np.abs(upper).max()) or 1.0
        return direct.smallest_norm(Box(self._whitening.factor, lower, upper, scale))

    @cached_property
    def norm_of_one(self) -> float:
        """The norm of the constant 1, within the numerical range of the Gram matrix."""
        if self._inverse is not None:
            return math.sqrt(self._inverse.sum().item())
        return float(np.linalg.norm(self._whitening.dual.sum(0)))

    @cached_property
    def _whitening(self) -> _Whitening:
        ascending = torch.linalg.eigh(self.gram.detach())
        eigenvalues = _array(ascending.eigenvalues.flip(-1))
        vectors = _array(ascending.eigenvectors.flip(-1))
        kept = eigenvalues > CUTOFF * eigenvalues[0]
        eigenvalues = eigenvalues[kept]
        vectors = vectors[:, kept]
        return _Whitening(eigenvalues, vectors * eigenvalues**0.5, vectors / eigenvalues**0.5)

    @cached_property
    def _inverse(self) -> Tensor | None:
        """The Gram matrix's inverse, if the cutoff surely drops nothing. It spares the `eigh`."""
        if self.solver != "auto":
            return None
        gram = self.gram.detach()
        root, failed = torch.linalg.cholesky_ex(gram)
        if failed:
            return None
        inverse = torch.cholesky_inverse(root)
        return inverse if gram.norm() * inverse.norm() < 1 / CUTOFF else None

    @cached_property
    def _layers(self) -> Layers:
        return Layers(self._whitening.factor)

    def _project_with_gradients(
        self,
        values: Tensor,
        radius: Number,
        lower: Number,
        upper: Number,
        weights: Tensor | None,
        gram: Tensor | None,
    ) -> RKHSFunction:
        """Solve as without gradients. The layer runs only when backpropagation reaches w."""
        solved, scale = self._solve(values, radius, lower, upper, weights)
        w = torch.from_numpy(solved).to(values.device)
        factor, dual = self._differentiable_whitening(gram)
        if len(values) > FEW_ANCHORS:
            fitted = factor.detach() @ w
            lower = _where_binding(lower, fitted - lower, scale, -math.inf)
            upper = _where_binding(upper, upper - fitted, scale, math.inf)
        inputs = _layer_inputs(values, radius, lower, upper, weights)
        if factor.requires_grad and len(factor) <= MAX_ANCHORS_FOR_KERNEL_GRADIENTS:
            inputs.append(factor)
        elif factor.requires_grad:
            w = deferred_gradient(w, _refuse_kernel_gradients, [factor])
        if radius > 0:
            layer = partial(self._through_layer, scale=scale)
            w = deferred_gradient(w, layer, inputs, only_once=ONLY_ONCE)
        return RKHSFunction(self.covariance, self.anchors, dual @ w, factor @ w, w.norm())

    def _interpolate(
        self, values: Tensor, radius: float, lower: Number, upper: Number
    ) -> RKHSFunction | None:
        """At full rank the clipped values are the answer, if their interpolant is in the ball."""
        if self._inverse is None:
            return None
        clipped = clamp(values, lower, upper)
        coefficients = self._inverse.mv(clipped)
        norm = math.sqrt(coefficients.dot(clipped).item())
        if not norm <= radius:
            return None
        return RKHSFunction(self.covariance, self.anchors, coefficients, clipped, norm)

    def _solve(
        self, values: Tensor, radius: Number, lower: Number, upper: Number, weights: Tensor | None
    ) -> tuple[Array, float]:
        """The optimal w, and the size of the values, to which the tolerances are relative."""
        target = _array(values)
        low = _host(lower)
        high = _host(upper)
        max_norm = float(_host(radius))
        # This is positive if the bounds exclude V = 0. Only then can the problem be infeasible.
        distance_from_zero = max(direct.largest(low), direct.largest(-high))
        scale = max(direct.largest(np.abs(target)), distance_from_zero) or 1.0
        if not math.isfinite(scale):
            raise InputError("The values to project hold a NaN or an infinity.")
        eigenvalues, factor, _ = self._whitening
        box = Box(factor, low, high, scale)
        if distance_from_zero > 0:
            _require_feasible(box, max_norm)
        if max_norm == 0:
            return np.zeros(len(eigenvalues)), scale
        if self.solver == "auto":
            if weights is None:
                w = direct.solve(eigenvalues, target.dot(factor), max_norm, box)
            else:
                w = self._solve_weighted(target, _array(weights), max_norm, box)
            if w is not None:
                return w, scale
        inputs = [x.detach() for x in _layer_inputs(values, radius, lower, upper, weights)]
        return _array(self._through_layer(*inputs, scale=scale)), scale

    def _solve_weighted(
        self, target: Array, weights: Array, radius: float, box: Box
    ) -> Array | None:
        """`direct.solve` for u = rotation w, which makes F^T diag(weights) F diagonal again."""
        if self._weights is None or not np.array_equal(self._weights, weights):
            weighted_factor = weights[:, None] ** 0.5 * box.factor
            _, singular, rotation = np.linalg.svd(weighted_factor, full_matrices=False)
            self._weights = weights.copy()
            self._rotated = (singular**2, box.factor @ rotation.T, rotation)
        curvature, factor, rotation = self._rotated
        slope = (weights * target) @ factor
        u = direct.solve(curvature, slope, radius, Box(factor, box.lower, box.upper, box.scale))
        return None if u is None else u @ rotation

    def _through_layer(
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
        """The layer's w. The layer does not report failure, so the constraints are checked here."""
        w = self._layers.solve(values, radius, lower, upper, weights, factor, scale=scale)
        solved = _array(w)
        box = Box(self._whitening.factor, _array(lower), _array(upper), scale)
        in_box = box.excess(solved) <= LAYER_TOLERANCE
        in_ball = np.linalg.norm(solved) <= _array(radius) * (1 + LAYER_TOLERANCE)
        if not (in_box and in_ball):
            raise InfeasibleError(
                "The solver found no function that meets the radius and the bounds. "
                "Raise the radius or widen the bounds."
            )
        return w

    def _differentiable_whitening(self, gram: Tensor | None) -> tuple[Tensor, Tensor]:
        """F and its dual D as tensors, with their first derivatives in `gram`.

        The derivative of `eigh` divides by gaps between eigenvalues. Keeping the directions of
        the coefficients fixed, and whitening within them, does not. With E = D^T dG D / 2:

            dF = dG D - F E        dD = -D E
        """
        factor = torch.from_numpy(self._whitening.factor).to(self.gram.device)
        dual = torch.from_numpy(self._whitening.dual).to(self.gram.device)
        if gram is None or not gram.requires_grad:
            return factor, dual
        change = gram - gram.detach()  # dG: zero, with the derivatives of G
        moved = change @ dual
        inner = dual.T @ moved / 2
        return factor + moved - factor @ inner, dual - dual @ inner

    def _function(self, w: Array) -> RKHSFunction:
        """The function whose whitened coordinates are `w`."""
        _, factor, dual = self._whitening
        coefficients = torch.from_numpy(dual.dot(w))
        values = torch.from_numpy(factor.dot(w))
        if not self.anchors.is_cpu:
            coefficients = coefficients.to(self.anchors)
            values = values.to(self.anchors)
        return RKHSFunction(
            self.covariance, self.anchors, coefficients, values, math.sqrt(w.dot(w))
        )


def clamp(values: Tensor, lower: Number, upper: Number) -> Tensor:
    """Like `Tensor.clamp`, but one bound may be a number while the other is a tensor."""
    if type(lower) is float and type(upper) is float:
        return values.clamp(lower, upper)
    return values.clamp_min(lower).clamp_max(upper)


def refuse_tracing(name: str) -> None:
    if is_traced():
        raise InputError(
            f"{name} calls a solver, so torch.func, forward-mode autograd and torch.export cannot "
            "see through it. Use backward or torch.autograd.grad."
        )


def _require_feasible(box: Box, radius: float) -> None:
    needed = direct.smallest_norm(box)
    if needed > radius * (1 + 1e-9):
        raise InfeasibleError(
            f"No function with a norm of at most {radius:.6g} lies between the bounds; the "
            f"least norm there is {needed:.6g}. Raise the radius or widen the bounds."
        )


def _where_binding(bound: Number, slack: Tensor, scale: float, otherwise: float) -> Tensor:
    kept = torch.as_tensor(bound, dtype=slack.dtype, device=slack.device)
    return torch.where(slack > SLACK * scale, otherwise, kept)


def _layer_inputs(
    values: Tensor, radius: Number, lower: Number, upper: Number, weights: Tensor | None
) -> list[Tensor]:
    """The same arguments as tensors, with the bounds and the weights of shape (m,)."""
    tensor = partial(torch.as_tensor, dtype=values.dtype, device=values.device)
    rows = (lower, upper, 1.0 if weights is None else weights)
    return [values, tensor(radius), *(tensor(row).expand_as(values) for row in rows)]


def _array(x: Tensor) -> Array:
    return x.numpy(force=True)


def _host(x: Number) -> Array | float:
    """A tensor as an array, and a number as it is. The first test is the quicker one."""
    return x if type(x) is float or not isinstance(x, Tensor) else _array(x)


def _refuse_kernel_gradients(_: Tensor) -> NoReturn:
    raise InputError(
        f"Gradients in the kernel or the anchors need at most {MAX_ANCHORS_FOR_KERNEL_GRADIENTS} "
        "anchors. Use fewer, or freeze the kernel with kernel.requires_grad_(False)."
    )
