"""The functions that a set of anchors spans, and the projection onto a ball of them."""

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
    """Gram = factor factor^T. The coefficients of the function with values factor w are dual w."""

    eigenvalues: Array
    factor: Array
    dual: Array


class AnchorSpan:
    """A kernel at fixed hyperparameters on fixed anchors, with what projections can share."""

    def __init__(self, covariance: Covariance, anchors: Tensor, solver: str = "auto") -> None:
        self.covariance = covariance
        self.anchors = anchors
        self.solver = solver
        self.gram = covariance.matrix(anchors, anchors)
        self._weighted: tuple[Array, Array, Array, Array] | None = None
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
        given = values, radius, lower, upper, weights, gram
        if not (torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in given)):
            shortcut = self._interpolate(values, float(radius), lower, upper)
            return shortcut or self._function(self._solve(values, radius, lower, upper, weights)[0])

        solved, scale = self._solve(values, radius, lower, upper, weights)
        inputs = self._as_tensors(values, radius, lower, upper, weights)
        factor, dual = self._differentiable_whitening(gram)
        w = torch.from_numpy(solved).to(values.device)
        if factor.requires_grad and len(factor) <= MAX_ANCHORS_FOR_KERNEL_GRADIENTS:
            inputs.append(factor)
        elif factor.requires_grad:
            w = deferred_gradient(w, _refuse_kernel_gradients, [factor])
        if inputs[1] > 0:
            layer = partial(self._through_layer, scale=scale)
            w = deferred_gradient(w, layer, inputs, only_once=ONLY_ONCE)
        return RKHSFunction(self.covariance, self.anchors, dual @ w, factor @ w, w.norm())

    def ridge_fit(self, values: Tensor, ridge: float) -> RKHSFunction:
        """Kernel ridge regression on the anchors: no ball and no box."""
        eigenvalues, factor, _ = self._whitening
        return self._function(_array(values) @ factor / (eigenvalues + ridge))

    def smallest_radius(self, lower: Array, upper: Array) -> float:
        """The least norm of a function between the bounds; infinite if there is none."""
        scale = max(np.abs(lower).max(), np.abs(upper).max()) or 1.0
        box = Box(self._whitening.factor, lower, upper, scale)
        return direct.smallest_norm(box)

    @cached_property
    def norm_of_one(self) -> float:
        """The norm of the constant 1, within the numerical range of the Gram matrix."""
        if self._inverse is not None:
            return math.sqrt(self._inverse.sum().item())
        return float(np.linalg.norm(self._whitening.dual.sum(0)))

    @cached_property
    def _whitening(self) -> _Whitening:
        eigenvalues, vectors = (_array(t.flip(-1)) for t in torch.linalg.eigh(self.gram.detach()))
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
        """The optimal w, and the size of the values."""
        target = _array(values)
        low = _plain(lower)
        high = _plain(upper)
        limit = float(_plain(radius))
        forced = max(direct.largest(low), direct.largest(-high))
        scale = max(direct.largest(np.abs(target)), forced) or 1.0
        if not math.isfinite(scale):
            raise InputError("The values to project hold a NaN or an infinity.")
        eigenvalues, factor, _ = self._whitening
        box = Box(factor, low, high, scale)
        if forced > 0 and (needed := direct.smallest_norm(box)) > limit * (1 + 1e-9):
            raise InfeasibleError(
                f"No function with a norm of at most {limit:.6g} lies between the bounds; the "
                f"least norm there is {needed:.6g}. Raise the radius or widen the bounds."
            )
        if limit == 0:
            return np.zeros(len(eigenvalues)), scale
        if self.solver == "auto":
            if weights is None:
                w = direct.solve(eigenvalues, target.dot(factor), limit, box)
            else:
                mass, curvature, turned, turn = self._turned(_array(weights))
                slope = (mass * target) @ turned
                w = direct.solve(curvature, slope, limit, Box(turned, low, high, scale))
                w = None if w is None else w @ turn
            if w is not None:
                return w, scale
        inputs = self._as_tensors(values, radius, lower, upper, weights)
        return _array(self._through_layer(*(x.detach() for x in inputs), scale=scale)), scale

    def _turned(self, mass: Array) -> tuple[Array, Array, Array, Array]:
        """The factor, rotated so that the weighted objective is diagonal again."""
        if self._weighted is None or not np.array_equal(self._weighted[0], mass):
            factor = self._whitening.factor
            _, singular, turn = np.linalg.svd(mass[:, None] ** 0.5 * factor, full_matrices=False)
            self._weighted = mass.copy(), singular**2, factor @ turn.T, turn
        return self._weighted

    def _through_layer(self, *inputs: Tensor, scale: float) -> Tensor:
        """The layer does not report failure, so its answer is checked against the constraints."""
        w = self._layers.solve(*inputs, scale=scale)
        radius, lower, upper = (_array(tensor) for tensor in inputs[1:4])
        solved = _array(w)
        inside = Box(self._whitening.factor, lower, upper, scale).excess(solved) <= 1e-5
        if not (inside and np.linalg.norm(solved) <= radius * (1 + 1e-5)):
            raise InfeasibleError(
                "The solver found no function that meets the radius and the bounds. "
                "Raise the radius or widen the bounds."
            )
        return w

    def _as_tensors(
        self, values: Tensor, radius: Number, lower: Number, upper: Number, weights: Tensor | None
    ) -> list[Tensor]:
        tensor = partial(torch.as_tensor, dtype=values.dtype, device=values.device)
        rows = (lower, upper, 1.0 if weights is None else weights)
        return [values, tensor(radius), *(tensor(row).expand_as(values) for row in rows)]

    def _differentiable_whitening(self, gram: Tensor | None) -> tuple[Tensor, Tensor]:
        """The factor and its dual, with first-order terms in a change of `gram` that is zero.

        The derivative of `eigh` divides by gaps between eigenvalues. Keeping the directions of
        the coefficients fixed, and whitening within them, does not.
        """
        factor, dual = (torch.from_numpy(x).to(self.gram.device) for x in self._whitening[1:])
        if gram is None or not gram.requires_grad:
            return factor, dual
        change = gram - gram.detach()
        moved = change @ dual
        inner = dual.T @ moved / 2
        return factor + moved - factor @ inner, dual - dual @ inner

    def _function(self, w: Array) -> RKHSFunction:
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
    """`Tensor.clamp`, which cannot take one number and one tensor."""
    if type(lower) is float and type(upper) is float:
        return values.clamp(lower, upper)
    return values.clamp_min(lower).clamp_max(upper)


def refuse_tracing(name: str) -> None:
    if is_traced():
        raise InputError(
            f"{name} calls a solver, so torch.func, forward-mode autograd and torch.export cannot "
            "see through it. Use backward or torch.autograd.grad."
        )


def _array(x: Tensor) -> Array:
    return x.numpy(force=True)


def _plain(x: Number) -> Array | float:
    return x if type(x) is float or not isinstance(x, Tensor) else _array(x)


def _refuse_kernel_gradients(_: Tensor) -> NoReturn:
    raise InputError(
        f"Gradients in the kernel or the anchors need at most {MAX_ANCHORS_FOR_KERNEL_GRADIENTS} "
        "anchors. Use fewer, or freeze the kernel with kernel.requires_grad_(False)."
    )
