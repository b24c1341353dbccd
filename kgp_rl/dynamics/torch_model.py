"""The model of the plant as a GPyTorch model."""

import gpytorch
import torch
from gpytorch.distributions import MultitaskMultivariateNormal, MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor, nn

from kgp_rl.core.modes import Float64Module, is_finite
from kgp_rl.dynamics import likelihood
from kgp_rl.dynamics.chart import Chart
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.likelihood import Fit
from kgp_rl.dynamics.regression import Output, Regression
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.gp.posterior import LowNoisePosterior, pieces, standard_deviation

TINY = 1e-30
"""The variance of an observation that never changes, since a normal distribution needs one."""


class DynamicsModel(Float64Module, gpytorch.models.GP):
    """From rows (observation, action) to the next observation, in the plant's units and float64.

    It is differentiable in its inputs. Its hyperparameters and its data are fixed. The outputs are
    independent, and the variance of a sine and a cosine is that of their angle, to first order.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, regression: Regression, chart: Chart, codes: Codes) -> None:
        super().__init__()
        self._chart, self._codes, self._size = chart, codes, chart.size + len(chart.sines)
        self.register_buffer("centre", torch.tensor(regression.hyper.centre))
        self.register_buffer("scale", torch.tensor(regression.hyper.scale))
        self.changes = nn.ModuleList(map(_Change, regression.hyper.fits, regression.outputs))
        self.eval()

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
        shape = *x.shape[:-1], self._size
        std = standard_deviation(torch.cat(variances, 1).T)
        return torch.cat(means).reshape(shape), std.reshape(shape)

    def _predict(self, x: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        """The mean (..., n, d), and the variance (d, n) or the covariance (..., d, n, n)."""
        chart, seen, actions = self._chart, x[..., : self._size], x[..., self._size :]
        inputs = (torch.cat([seen, self._codes.encode(actions)], -1) - self.centre) / self.scale
        parts = [change(inputs, noise, joint) for change in self.changes]
        columns = {j: (seen[..., j] + m, v) for j, (m, v) in zip(chart.plain, parts, strict=False)}
        for i, j, (turn, spread) in zip(
            chart.sines, chart.cosines, parts[chart.angles], strict=True
        ):
            angle = torch.atan2(seen[..., i], seen[..., j]) + turn
            for column, mean, slope in (i, angle.sin(), angle.cos()), (j, angle.cos(), angle.sin()):
                gain = slope[..., None] * slope[..., None, :] if joint else slope**2
                columns[column] = mean, spread * gain + spread**2 / 2
        means, spreads = zip(*(columns[j] for j in range(self._size)), strict=True)
        return torch.stack(means, -1), torch.stack(spreads, -3 if joint else 0)

    def _checked(self, x: Tensor) -> Tensor:
        x = torch.as_tensor(x, dtype=torch.float64, device=self.centre.device)
        if x.ndim < 2 or x.shape[-1] != self._size + self._codes.actions:
            shape = f"(n, {self._size + self._codes.actions})"
            raise InputError(f"x must have shape {shape}, not {tuple(x.shape)}.")
        if not is_finite(x):
            raise InputError("x holds a NaN or an infinity.")
        return x


class _Change(nn.Module):
    """The GP of one state's change, on standardised inputs."""

    points: Tensor
    weights: Tensor
    lower: Tensor
    levels: Tensor

    def __init__(self, fit: Fit, output: Output) -> None:
        super().__init__()
        self.covar_module, ridge = (
            likelihood.make_kernel(fit.logs),
            likelihood.noise_variance(fit.logs),
        )
        levels = [fit.centre, fit.scale, ridge, output.noise, output.widening]
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float64))
        for name in ("points", "weights", "lower"):
            self.register_buffer(name, torch.tensor(getattr(output, name)))

    def forward(self, x: Tensor, noise: bool, joint: bool) -> tuple[Tensor, Tensor]:
        centre, scale, ridge, variance, widening = self.levels.unbind()
        posterior = LowNoisePosterior(covariance(self.covar_module), ridge, self.points)
        posterior.lower = self.lower
        mean, spread = posterior.predict(self.weights, x, joint)
        itself = torch.eye(x.shape[-2]).to(x) if joint else 1.0
        spread = (widening * scale) ** 2 * (spread + noise * variance * itself)
        return centre + scale * mean, spread + TINY * itself
