"""A `Plant` as a differentiable GPyTorch model."""

import math
from dataclasses import replace
from typing import NamedTuple

import gpytorch
import torch
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor, nn

from kgp_rl.data.functions import own_copy
from kgp_rl.errors import InputError
from kgp_rl.gp.posterior import pieces, standard_deviation
from kgp_rl.model.kernels import make_kernel
from kgp_rl.model.likelihood import Fit
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import Inputs
from kgp_rl.model.regression import Output
from kgp_rl.utils.modes import Float64Module, is_finite

TINY = 1e-30
"""The variance of what is not predicted, since a normal distribution needs one."""


class _Normal(NamedTuple):
    """The posterior of one number at n inputs."""

    mean: Tensor
    """(..., n)."""
    variance: Tensor
    """(n,) or, for the joint posterior, the covariance (..., n, n)."""


class TorchPlant(Float64Module, gpytorch.models.GP):
    """From rows (observation, history, action) to the next observation and history, in float64.

    It is differentiable in its inputs. Its hyperparameters and its data are fixed. The outputs are
    independent, and the variance of a sine and a cosine is that of their angle, to first order.
    Disturbances come out as they went in.
    """

    centre: Tensor
    scale: Tensor
    mixing: Tensor | None

    def __init__(self, plant: Plant, normaliser: ActionNormaliser) -> None:
        super().__init__()
        hyper = plant.regression.hyper
        self._window = plant.window
        self._normaliser = normaliser
        for name in "centre", "scale", "mixing":
            array = getattr(hyper.inputs, name)
            self.register_buffer(name, None if array is None else torch.tensor(array))
        pairs = zip(hyper.fits, plant.regression.outputs, strict=True)
        self.changes = nn.ModuleList(_Change(hyper.inputs, *pair) for pair in pairs)
        self.physics = None
        """The user's function, or a copy of their module with the fitted parameters."""
        self._prior_mean = None
        if plant.physics:
            self.physics = own_copy(plant.physics.function)
            self._prior_mean = replace(plant.physics, function=self.physics)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor, noise: bool = False) -> MultitaskMultivariateNormal:
        """The joint posterior at x (..., n, d + m). With `noise`, that of a measurement."""
        mean, covariance = self._predict(self._checked(x), noise, joint=True)
        each = MultivariateNormal(mean.mT, to_linear_operator(covariance))
        return MultitaskMultivariateNormal.from_batch_mvn(each)

    def __call__(self, x: Tensor, noise: bool = False) -> MultitaskMultivariateNormal:
        return self.forward(x, noise)

    def mean_std(self, x: Tensor, noise: bool = False) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, each (..., d), without the joint covariance."""
        x = self._checked(x)
        parts = [self._predict(part, noise, joint=False) for part in pieces(x.flatten(0, -2))]
        means, variances = zip(*parts, strict=True)
        shape = (*x.shape[:-1], self._window.width)
        std = standard_deviation(torch.cat(variances, 1).T)
        return torch.cat(means).reshape(shape), std.reshape(shape)

    def _predict(self, x: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        """The mean (..., n, d), and the variance (d, n) or the covariance (..., d, n, n)."""
        window = self._window
        encoding = window.encoding
        before = x[..., : window.width]
        actions = x[..., window.width :]
        changes = self._changes(before, actions, noise, joint)

        # What the GP does not predict is certain: the disturbances, and the history, which shifts.
        observation = before[..., : window.observed]
        shifted = torch.cat([observation, observation, actions, before[..., window.observed :]], -1)
        certain = torch.zeros_like(changes[0].variance)
        certain += TINY * torch.eye(x.shape[-2]).to(x) if joint else TINY
        columns = [_Normal(shifted[..., j], certain) for j in range(window.width)]

        for j, change in zip(encoding.plain, changes[: len(encoding.plain)], strict=True):
            columns[j] = _Normal(before[..., j] + change.mean, change.variance)
        turns = changes[encoding.angles]
        pairs = len(turns) - len(encoding.dials)
        dials = zip(encoding.dials, encoding.origins, encoding.periods, turns[pairs:], strict=True)
        for j, origin, period, turn in dials:
            reading = before[..., j] + turn.mean
            wrapped = reading if math.isnan(origin) else origin + (reading - origin) % period
            columns[j] = _Normal(wrapped, turn.variance)
        for sine, cosine, turn in zip(
            encoding.sines, encoding.cosines, turns[:pairs], strict=False
        ):
            angle = torch.atan2(before[..., sine], before[..., cosine]) + turn.mean
            columns[sine] = _Normal(angle.sin(), _on_circle(turn.variance, angle.cos(), joint))
            columns[cosine] = _Normal(angle.cos(), _on_circle(turn.variance, angle.sin(), joint))
        means = torch.stack([column.mean for column in columns], -1)
        return means, torch.stack([column.variance for column in columns], -3 if joint else 0)

    def _changes(self, before: Tensor, actions: Tensor, noise: bool, joint: bool) -> list[_Normal]:
        """Each output's change, as in `Plant.predict`."""
        outputs = len(self.changes)
        x = torch.cat([before, self._normaliser.encode(actions)], -1)
        guess = x.new_zeros(outputs)
        rows = x.flatten(0, -2)
        x = self._window.extended(x)
        if self._prior_mean:
            guess = self._prior_mean.change(self._window, rows)
            guess = guess.reshape(*x.shape[:-1], outputs)
            x = torch.cat([x, guess], -1)
        z = (x - self.centre) / self.scale
        if self.mixing is not None:
            z = z @ self.mixing
        parts = [change(z, noise, joint) for change in self.changes]
        return [_Normal(mean + guess[..., j], variance) for j, (mean, variance) in enumerate(parts)]

    def _checked(self, x: Tensor) -> Tensor:
        x = torch.as_tensor(x, dtype=torch.float64, device=self.centre.device)
        width = self._window.width + self._normaliser.actions
        if x.ndim < 2 or x.shape[-1] != width:
            raise InputError(f"x must have shape (n, {width}), not {tuple(x.shape)}.")
        if not is_finite(x):
            raise InputError("x holds a NaN or an infinity.")
        return x


def _on_circle(variance: Tensor, slope: Tensor, joint: bool) -> Tensor:
    """The variance of a sine or a cosine with that `slope`, from the `variance` of its angle.

    The second-order term keeps it positive where the slope is 0.
    """
    gain = slope[..., None] * slope[..., None, :] if joint else slope**2
    return variance * gain + variance**2 / 2


class _Change(nn.Module):
    """One `Output`, on the kernel's inputs z."""

    points: Tensor
    whitener: Tensor
    roots: Tensor
    weights: Tensor
    slopes: Tensor
    uncertainty: Tensor
    levels: Tensor

    def __init__(self, inputs: Inputs, fit: Fit, output: Output) -> None:
        super().__init__()
        self.covar_module = make_kernel(fit.prior, inputs)
        levels = [output.level, output.std_unit, output.noise]
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float64))
        for name in "points", "whitener", "roots":
            self.register_buffer(name, torch.tensor(getattr(output.basis, name)))
        for name in "weights", "slopes", "uncertainty":
            self.register_buffer(name, torch.tensor(getattr(output, name)))

    def forward(self, z: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        """The mean, and the variance or, if `joint`, the covariance."""
        level, unit, noise_variance = self.levels.unbind()
        kernel = self.covar_module.kernels[0]
        height = kernel.outputscale
        unit_rbf = kernel.base_kernel.forward
        rbf = height * unit_rbf(z, self.points)
        spanned = rbf @ self.whitener
        features = torch.cat([spanned, z @ self.roots, z.new_ones(*z.shape[:-1], 1)], -1)
        deviations = features @ self.uncertainty
        if joint:
            identity = torch.eye(z.shape[-2]).to(z)
            variance = height * unit_rbf(z, z) - spanned @ spanned.mT + deviations @ deviations.mT
        else:
            identity = z.new_ones(())
            unspanned = (height - spanned.square().sum(-1)).clamp_min(0)
            variance = unspanned + deviations.square().sum(-1)
        if noise:
            variance = variance + noise_variance * identity
        mean = rbf @ self.weights + z @ self.slopes + level
        return mean, unit**2 * variance + TINY * identity
