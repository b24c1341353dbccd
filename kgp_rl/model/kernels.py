"""The kernels of a plant's model, for GPyTorch. `prior` has the same in NumPy, for the fit.

The first two take rows that hold several signals, one after the other, each with its latest value
first. `lags` gives each signal's number of columns.
"""

from collections.abc import Sequence
from typing import Any

import torch
from gpytorch import kernels
from torch import Tensor, nn

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.model.constants import INITIAL_WALK_STEPS
from kgp_rl.model.prior import LAGS_PER_UNIT, Inputs, Prior
from kgp_rl.utils.options import check


class _OverLags(kernels.Kernel):
    """Column i of a row is signal `signals[i]` at the lag `lags[i]`."""

    signals: Tensor
    lags: Tensor

    def __init__(self, lags: Sequence[int], active_dims: Any) -> None:
        super().__init__(active_dims=active_dims)
        if not isinstance(lags, Sequence) or not lags:
            raise InputError(f"lags must list the number of columns of each signal, not {lags!r}.")
        counts = [check("lags", count, int, least=1) for count in lags]
        signals = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
        self.register_buffer("signals", signals)
        self.register_buffer("lags", torch.cat([torch.arange(count) for count in counts]))

    def _check(self, x: Tensor) -> None:
        if x.shape[-1] != len(self.lags):
            raise InputError(f"The kernel's lags add up to {len(self.lags)}, not {x.shape[-1]}.")


class FadingMemoryKernel(_OverLags):
    """Linear, with coefficients that shrink and vary smoothly with the lag (the DC kernel).

    A signal's coefficients at lags i and j have the covariance
    slope^2 exp(-(i + j) / (2 fading) - |i - j| / likeness).
    """

    def __init__(self, lags: Sequence[int], active_dims: Any = None) -> None:
        super().__init__(lags, active_dims)
        start = Prior.default(len(lags))
        self.log_slopes = _parameter(start.slopes)
        self.log_fading = _parameter(start.fading)
        self.log_likeness = _parameter(start.likeness)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        self._check(x1)
        signals = self.signals
        lags = self.lags
        stds = (self.log_slopes[signals] - lags / self.log_fading[signals].exp() / 2).exp()
        correlations = (-(lags[:, None] - lags).abs() / self.log_likeness[signals].exp()).exp()
        same_signal = signals[:, None] == signals
        weighted = x1 @ (stds[:, None] * stds * correlations * same_signal).to(x1)
        return (weighted * x2).sum(-1) if diag else weighted @ x2.mT


class LagAverageKernel(_OverLags):
    """An RBF on one weighted average of each signal's lags, so it stays low-dimensional.

    The weights are a bell curve around the lag 3 x `centres`, which can find a dead time.
    """

    def __init__(self, lags: Sequence[int], active_dims: Any = None) -> None:
        super().__init__(lags, active_dims)
        start = Prior.default(len(lags))
        self.log_lengths = _parameter(start.lengths)
        self.centres = _parameter(start.centres)
        self.log_widths = _parameter(start.widths)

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
        half_a = a.square().sum(-1, keepdim=True) / 2
        half_b = b.square().sum(-1, keepdim=True) / 2
        return (a @ b.mT - half_a - half_b.mT).clamp_min(-60).exp()


class DriftKernel(kernels.Kernel):
    """A unit random walk within each episode, on rows (episode, step).

    Scale it to model an unmeasured disturbance. At step 0 it has already walked for 20 steps.
    """

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        if x1.shape[-1] != 2:
            raise InputError("DriftKernel takes rows (episode, step). Pick them with active_dims.")
        if not diag:
            x1 = x1.unsqueeze(-2)
            x2 = x2.unsqueeze(-3)
        same_episode = x1[..., 0] == x2[..., 0]
        return (INITIAL_WALK_STEPS + torch.minimum(x1[..., 1], x2[..., 1])) * same_episode


def make_kernel(prior: Prior, inputs: Inputs) -> Any:
    """The RBF, the linear kernel and the constant of `prior`, in that order and in float64."""
    lags = inputs.members.sum(0).astype(int).tolist()
    averaged = LagAverageKernel(lags).double()
    linear = FadingMemoryKernel(lags).double()
    smooth = kernels.ScaleKernel(averaged).double()
    constant = kernels.ConstantKernel().double()
    averaged.log_lengths.data = torch.tensor(prior.lengths)
    averaged.centres.data = torch.tensor(prior.centres)
    averaged.log_widths.data = torch.tensor(prior.widths)
    linear.log_slopes.data = torch.tensor(prior.slopes)
    linear.log_fading.data = torch.tensor(prior.fading)
    linear.log_likeness.data = torch.tensor(prior.likeness)
    smooth.outputscale = torch.tensor(max(prior.height, 1e-300), dtype=torch.float64)
    constant.constant = torch.tensor(1.0, dtype=torch.float64)
    return (smooth + linear + constant).requires_grad_(False)


def _parameter(start: Array) -> nn.Parameter:
    """In torch's default dtype, as a GPyTorch kernel's own parameters are."""
    return nn.Parameter(torch.tensor(start.tolist()))
