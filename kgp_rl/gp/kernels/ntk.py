"""Neural tangent kernels of the two-layer network, [Y] (2.9), in closed form."""

import math
from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.kernels.basic import Parameterless, with_batch
from kgp_rl.gp.kernels.config import ACTIVATIONS
from kgp_rl.utils.options import check

RELU_POWERS = {"relu": 1, "relu2": 2, "relu3": 3}


def activation_slope(activation: str, u: Tensor) -> Tensor:
    """act'(u). It may overwrite `u`."""
    if activation == "sine":
        return u.cos_()
    if activation == "quadratic":
        return 2 * u
    power = RELU_POWERS[activation]
    return power * u ** (power - 1) * (u > 0)


class NeuralTangentKernel(Parameterless):
    """E[act'(w.z) act'(w.z')] z.z' with w ~ N(0, I / d). Inputs are scaled to unit length.

    The sine network has a uniformly random phase in each neuron, as in [Y] appendix B.3.
    """

    def __init__(self, activation: str = "relu", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = check("activation", activation, str, choices=ACTIVATIONS)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        x1 = with_batch(x1, self._batch_shape)
        a = torch.nn.functional.normalize(x1, dim=-1)
        b = torch.nn.functional.normalize(x2, dim=-1)
        if not diag:
            a = a.unsqueeze(-2)
            b = b.unsqueeze(-3)
        cosine = (a * b).sum(-1)
        variance = 1 / x1.shape[-1]
        if self.activation == "sine":
            return cosine * torch.exp(variance * (cosine - 1)) / 2
        if self.activation == "quadratic":
            return 4 * variance * cosine**2
        # acos(cosine) would lose half the digits, and its gradient, between close points.
        norm = torch.linalg.vector_norm
        angle = 2 * torch.atan2(norm(a - b, dim=-1), norm(a + b, dim=-1))
        power = RELU_POWERS[self.activation]
        rest = math.pi - angle
        sine = torch.sin(angle)
        # `moment` is J_(power - 1)(angle) of the arc-cosine kernels.
        if power == 1:
            moment = rest
        elif power == 2:
            moment = sine + rest * cosine
        else:
            moment = 3 * sine * cosine + rest * (1 + 2 * cosine**2)
        return cosine * power**2 * variance ** (power - 1) * moment / (2 * math.pi)
