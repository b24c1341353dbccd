"""Value steps: what turns max_a Q into the V that the stage before it regresses on.

A value step is a callable `step(values, stage)`, of one of two kinds:

- With an attribute `on_anchors = True` it gets max_a Q at the anchors, less `stage.base`, and
  returns the `RKHSFunction` that stands for V - `stage.base`.
- Otherwise it gets max_a Q at any states and returns V there, element by element.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kgp_rl.errors import InfeasibleError, OptimismWarning
from kgp_rl.projection.span import AnchorSpan, Number, RKHSFunction, clamp


@dataclass(slots=True)
class StageInfo:
    """What a value step may read: the box from `floor` to `ceiling`, and the ball of `radius`."""

    floor: Number
    ceiling: Number
    base: Number
    """The level that an anchored V falls back to, far from the anchors."""
    radius: Number = 0.0
    span: AnchorSpan | None = None
    weights: Tensor | None = None
    """The measure nu on the anchors; None is uniform."""

    def project(self, values: Tensor, lower: Number | None = None) -> RKHSFunction:
        """The QCQP for values relative to `base`. `lower` replaces the floor."""
        assert self.span is not None
        if lower is None:
            lower = self.floor - self.base
        return self.span.project(
            values,
            radius=self.radius,
            lower=lower,
            upper=self.ceiling - self.base,
            weights=self.weights,
            gram=self.span.gram,
        )


ValueStep = Callable[[Tensor, StageInfo], Any]


def works_on_anchors(step: ValueStep) -> bool:
    return getattr(step, "on_anchors", False)


def clip(values: Tensor, stage: StageInfo) -> Tensor:
    """KOVI's value step, [Y] (3.5): clip to the range of the values."""
    return clamp(values, stage.floor, stage.ceiling)


class Project:
    """KOVI-Proj's value step, [P] (5): the nearest function in the ball and the box."""

    on_anchors = True

    def __call__(self, values: Tensor, stage: StageInfo) -> RKHSFunction:
        return stage.project(values)


class OptimisticProject:
    """[P] (5), with V kept at or above the clipped targets on the anchors.

    If the ball holds no such function, it warns and projects plainly.
    """

    on_anchors = True

    def __call__(self, values: Tensor, stage: StageInfo) -> RKHSFunction:
        try:
            return stage.project(values, clip(values + stage.base, stage) - stage.base)
        except InfeasibleError:
            message = (
                "The ball is too small to stay above the targets, so the plain projection is used "
                "wherever that happens. Raise agent.projection.radius."
            )
            warnings.warn(message, OptimismWarning, stacklevel=1)
            return stage.project(values)


@dataclass
class RidgeFit:
    """KOVI0's unconstrained fit, [P] section 9."""

    ridge: float
    on_anchors = True

    def __call__(self, values: Tensor, stage: StageInfo) -> RKHSFunction:
        assert stage.span is not None
        return stage.span.ridge_fit(values, self.ridge)
