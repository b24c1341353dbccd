"""The kernels of a plant's model, for GPyTorch. `prior` has the same in NumPy, for the fit.

The first two take rows that hold several signals, one after the other, each with its latest value
first. `lags` gives each signal's number of columns.
"""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch import kernels
from torch import Tensor, nn

from kgp_rl.errors import InputError
from kgp_rl.model import constants
from kgp_rl.model.prior import LAGS_PER_UNIT, Inputs, Prior
from kgp_rl.utils.options import check


class _OverLags(kernels.Kernel):
    signals: Tensor
    lags: Tensor

    def __init__(self, lags: Sequence[int], active_dims: Any, **starts: str) -> None:
        """Each of `starts` names a parameter, and the field of `Prior` that it starts from."""
        super().__init__(active_dims=active_dims)
        if not isinstance(lags, Sequence) or not lags:
            raise InputError(f"lags must list the number of columns of each signal, not {lags!r}.")
        counts = [check("lags", count, int, least=1) for count in lags]
        self.register_buffer(
            "signals", torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        )
        self.register_buffer("lags", torch.cat([torch.arange(count) for count in counts]))
        for name, field in starts.items():
            start = getattr(Prior.default(len(counts)), field).tolist()
            self.register_parameter(name, nn.Parameter(torch.tensor(start)))

    def _check(self, x: Tensor) -> None:
        if x.shape[-1] != len(self.lags):
            raise InputError(f"The kernel's lags add up to {len(self.lags)}, not {x.shape[-1]}.")


class FadingMemoryKernel(_OverLags):
    """Linear, with coefficients that shrink and vary smoothly with the lag (the DC kernel).

    A signal's coefficients at lags i and j have the covariance
    slope^2 exp(-(i + j) / (2 fading) - |i - j| / likeness).
    """

    log_slopes: Tensor
    log_fading: Tensor
    log_likeness: Tensor

    def __init__(self, lags: Sequence[int], active_dims: Any = None) -> None:
        starts = {"log_slopes": "slopes", "log_fading": "fading", "log_likeness": "likeness"}
        super().__init__(lags, active_dims, **starts)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        self._check(x1)
        own = self.signals
        lags = self.lags
        sizes = (self.log_slopes[own] - lags / self.log_fading[own].exp() / 2).exp()
        alike = (-(lags[:, None] - lags).abs() / self.log_likeness[own].exp()).exp()
        pulled = x1 @ (sizes[:, None] * sizes * alike * (own[:, None] == own)).to(x1)
        return (pulled * x2).sum(-1) if diag else pulled @ x2.mT


class LagAverageKernel(_OverLags):
    """An RBF on one weighted average of each signal's lags, so it stays low-dimensional.

    The weights are a bell curve around the lag 3 x `centres`, which can find a dead time.
    """

    log_lengths: Tensor
    centres: Tensor
    log_widths: Tensor

    def __init__(self, lags: Sequence[int], active_dims: Any = None) -> None:
        starts = {"log_lengths": "lengths", "centres": "centres", "log_widths": "widths"}
        super().__init__(lags, active_dims, **starts)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        self._check(x1)
        offsets = (self.lags[:, None] - LAGS_PER_UNIT * self.centres) / self.log_widths.exp()
        others = self.signals[:, None] != torch.arange(len(self.centres), device=x1.device)
        bells = (-offsets.square().clamp_max(200)).masked_fill(others, -torch.inf)
        averages = (bells.softmax(0) / self.log_lengths.exp()).to(x1)
        a = x1 @ averages
        b = x2 @ averages
        if diag:
            return (-(a - b).square().sum(-1) / 2).exp()
        halves = [x.square().sum(-1, keepdim=True) / 2 for x in (a, b)]
        return (a @ b.mT - halves[0] - halves[1].mT).clamp_min(-60).exp()


class DriftKernel(kernels.Kernel):
    """A unit random walk within each episode, on rows (episode, step). Scale it to get a load.

    At step 0 it has already walked for 20 steps.
    """

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if x1.shape[-1] != 2:
            raise InputError("DriftKernel takes rows (episode, step). Pick them with active_dims.")
        a, b = (x1, x2) if diag else (x1.unsqueeze(-2), x2.unsqueeze(-3))
        walked = constants.HEAD_START + torch.minimum(a[..., 1], b[..., 1])
        return walked * (a[..., 0] == b[..., 0])


def make_kernel(prior: Prior, inputs: Inputs) -> Any:
    """The RBF, the linear kernel and the constant of `prior`, in that order and in float64."""
    lags = inputs.members.sum(0).astype(int).tolist()
    averaged = LagAverageKernel(lags).double()
    linear = FadingMemoryKernel(lags).double()
    smooth = kernels.ScaleKernel(averaged).double()
    constant = kernels.ConstantKernel().double()
    for parameter, values in (
        (averaged.log_lengths, prior.lengths),
        (averaged.centres, prior.centres),
        (averaged.log_widths, prior.widths),
        (linear.log_slopes, prior.slopes),
        (linear.log_fading, prior.fading),
        (linear.log_likeness, prior.likeness),
    ):
        parameter.data = torch.tensor(values)
    smooth.outputscale = torch.tensor(max(prior.height, 1e-300), dtype=torch.float64)
    constant.constant = torch.tensor(1.0, dtype=torch.float64)
    return (smooth + linear + constant).requires_grad_(False)
