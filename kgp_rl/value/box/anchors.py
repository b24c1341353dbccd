"""The space of functions that V is projected onto, where actions are a box."""

from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.projection.span import AnchorSpan, RKHSFunction
from kgp_rl.value.box.kernel import NextStateKernel
from kgp_rl.value.box.outcomes import Outcomes

SLOPE_VARIANCE = 100.0
"""Of V's part that is a multiple of the shortfall. It is wide, so the ball leaves that alone."""


def value_covariance(outcomes: Outcomes, kernel: NextStateKernel) -> Covariance:
    """Q's kernel between steps that rest in a state, with its noise and its prior mean's slope.

    With the noise in it, a V of a large enough norm takes any values at the anchors.
    """

    def features(states: Tensor) -> Tensor:
        return outcomes.features(outcomes.at_rest(states), states)

    def matrix(a: Tensor, b: Tensor) -> Tensor:
        left = features(a)
        right = features(b)
        slopes = SLOPE_VARIANCE * torch.outer(kernel.shortfalls(left), kernel.shortfalls(right))
        noises = (torch.cdist(a, b, p=1) == 0) * kernel.noise(left)[:, None]
        return kernel.matrix(left, right) + slopes + noises

    def diagonal(states: Tensor) -> Tensor:
        x = features(states)
        return kernel.diagonal(x) + SLOPE_VARIANCE * kernel.shortfalls(x) ** 2 + kernel.noise(x)

    return Covariance(matrix, diagonal)


class RelativeSpan(AnchorSpan):
    """The measure nu of [P] (4) is one over the prior variance, so errors count by their share.

    The variances span ten orders of magnitude or more. So it projects the values over their prior
    stds, with the kernel's correlations, which is the same problem in better units.
    """

    def __init__(self, covariance: Covariance, anchors: Tensor, solver: str) -> None:
        super().__init__(covariance, anchors, solver)
        self._stds = self.gram.diagonal().sqrt()
        correlations = self.gram / torch.outer(self._stds, self._stds)
        at_anchors = Covariance(lambda *_: correlations, torch.ones_like)
        self._relative = AnchorSpan(at_anchors, anchors, solver)

    def project(self, values: Tensor, *, radius: Any, **box: Any) -> RKHSFunction:
        bounds = {key: box[key] / self._stds for key in ("lower", "upper") if key in box}
        return self._absolute(self._relative.project(values / self._stds, radius=radius, **bounds))

    def ridge_fit(self, values: Tensor, ridge: float) -> RKHSFunction:
        return self._absolute(self._relative.ridge_fit(values / self._stds, ridge))

    def _absolute(self, relative: RKHSFunction) -> RKHSFunction:
        coefficients = relative.coefficients / self._stds
        values = relative.values * self._stds
        return RKHSFunction(self.covariance, self.anchors, coefficients, values, relative.rkhs_norm)
