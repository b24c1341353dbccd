"""A `Plant` as a differentiable GPyTorch model."""

from dataclasses import replace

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
        self.physics = plant.physics and own_copy(plant.physics.function)
        """The user's function, or a copy of their module with the fitted parameters."""
        self._mean = plant.physics and replace(plant.physics, function=self.physics)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor, noise: bool = False) -> MultitaskMultivariateNormal:
        """The joint posterior at x (..., n, d + m). With `noise`, that of a measurement."""
        mean, spread = self._predict(self._checked(x), noise, joint=True)
        each = MultivariateNormal(mean.mT, to_linear_operator(spread))
        return MultitaskMultivariateNormal.from_batch_mvn(each)

    def __call__(self, x: Tensor, noise: bool = False) -> MultitaskMultivariateNormal:
        return self.forward(x, noise)

    def mean_std(self, x: Tensor, noise: bool = False) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation, each (..., d), without the joint covariance."""
        x = self._checked(x)
        parts = [self._predict(part, noise, joint=False) for part in pieces(x.flatten(0, -2))]
        means, variances = zip(*parts, strict=True)
        shape = *x.shape[:-1], self._window.width
        std = standard_deviation(torch.cat(variances, 1).T)
        return torch.cat(means).reshape(shape), std.reshape(shape)

    def _predict(self, x: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        """The mean (..., n, d), and the variance (d, n) or the covariance (..., d, n, n)."""
        window = self._window
        encoding = self._window.encoding
        seen = x[..., : window.width]
        actions = x[..., window.width :]
        x, guess = (
            torch.cat([seen, self._normaliser.encode(actions)], -1),
            x.new_zeros(encoding.size),
        )
        if self._mean:
            guess = self._mean.change(window, x.flatten(0, -2)).reshape(
                *x.shape[:-1], encoding.size
            )
            x = torch.cat([x, guess], -1)
        z = (x - self.centre) / self.scale
        z = z if self.mixing is None else z @ self.mixing
        parts = [change(z, noise, joint) for change in self.changes]
        parts = [(mean + guess[..., j], spread) for j, (mean, spread) in enumerate(parts)]
        columns = {
            j: (seen[..., j] + m, v) for j, (m, v) in zip(encoding.plain, parts, strict=False)
        }
        for i, j, (turn, spread) in zip(
            encoding.sines, encoding.cosines, parts[encoding.angles], strict=True
        ):
            angle = torch.atan2(seen[..., i], seen[..., j]) + turn
            for column, mean, slope in (i, angle.sin(), angle.cos()), (j, angle.cos(), angle.sin()):
                gain = slope[..., None] * slope[..., None, :] if joint else slope**2
                columns[column] = mean, spread * gain + spread**2 / 2
        now = seen[..., : window.observed]
        carried = torch.cat([now, now, actions, seen[..., window.observed :]], -1)
        sure = TINY * (torch.eye(x.shape[-2]).to(x) if joint else 1.0) + 0 * parts[0][1].detach()
        whole = (columns.get(j, (carried[..., j], sure)) for j in range(window.width))
        means, spreads = zip(*whole, strict=True)
        return torch.stack(means, -1), torch.stack(spreads, -3 if joint else 0)

    def _checked(self, x: Tensor) -> Tensor:
        x = torch.as_tensor(x, dtype=torch.float64, device=self.centre.device)
        if x.ndim < 2 or x.shape[-1] != self._window.width + self._normaliser.actions:
            shape = f"(n, {self._window.width + self._normaliser.actions})"
            raise InputError(f"x must have shape {shape}, not {tuple(x.shape)}.")
        if not is_finite(x):
            raise InputError("x holds a NaN or an infinity.")
        return x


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
        levels = [output.level, output.scale * output.widening, output.noise]
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float64))
        for name in "points", "whitener", "roots":
            self.register_buffer(name, torch.tensor(getattr(output.basis, name)))
        for name in "weights", "slopes", "uncertainty":
            self.register_buffer(name, torch.tensor(getattr(output, name)))

    def forward(self, z: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        (level, unit, variance) = self.levels.unbind()
        kernel = self.covar_module.kernels[0]
        height = kernel.outputscale
        rbf = kernel.base_kernel.forward
        smooth = height * rbf(z, self.points)
        spanned = smooth @ self.whitener
        features = torch.cat([spanned, z @ self.roots, z.new_ones(*z.shape[:-1], 1)], -1)
        drawn = features @ self.uncertainty
        if joint:
            itself = torch.eye(z.shape[-2]).to(z)
            spread = height * rbf(z, z) - spanned @ spanned.mT + drawn @ drawn.mT
        else:
            itself = z.new_ones(())
            spread = (height - spanned.square().sum(-1)).clamp_min(0) + drawn.square().sum(-1)
        mean = smooth @ self.weights + z @ self.slopes + level
        return mean, unit**2 * (spread + noise * variance * itself) + TINY * itself
