"""A learned terminal value V, as a planner reads it and a policy file holds it."""

from dataclasses import dataclass
from functools import cached_property

import torch
from gpytorch.kernels import MaternKernel

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.covariance import Covariance, covariance


@dataclass
class LearnedValue:
    """V_h(x) = offsets[h] + sum_j coefficients[h, j] k((x - centre) / scale, anchors[j]).

    It has one such function for each stage h of a backward pass.
    """

    centre: Array
    scale: Array
    anchors: Array
    lengthscale: float
    coefficients: Array
    offsets: Array
    boxes: Array
    """(stages, 2): V is read within its range on the anchors, as an interpolant overshoots."""
    stage_steps: int
    """The raw steps of a stage."""

    def __call__(self, observations: Array, steps_left: int) -> Array:
        stages_left = max(round(steps_left / self.stage_steps), 1)
        stage = max(len(self.offsets) - stages_left, 0)
        inputs = torch.from_numpy((observations - self.centre) / self.scale)
        basis = self._kernel.matrix(inputs, torch.from_numpy(self.anchors))
        values = (basis @ torch.from_numpy(self.coefficients[stage])).numpy() + self.offsets[stage]
        return values.clip(*self.boxes[stage])

    @cached_property
    def _kernel(self) -> Covariance:
        return matern(self.lengthscale)


def matern(lengthscale: float) -> Covariance:
    kernel = MaternKernel(1.5).double().requires_grad_(False)
    kernel.lengthscale = lengthscale
    return covariance(kernel)
