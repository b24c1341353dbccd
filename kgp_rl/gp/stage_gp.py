"""The GPyTorch models of one stage's Q."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor, nn

from kgp_rl.core.gradients import deferred_gradient
from kgp_rl.core.options import check
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.covariance import Covariance, as_float64, covariance, fingerprint, frozen
from kgp_rl.gp.posterior import (
    CHUNK,
    ExactPosterior,
    GrowingPosterior,
    InducingPosterior,
    Posterior,
    standard_deviation,
)


class StageGP(gpytorch.models.ExactGP):
    """An exact float64 GP whose Cholesky factor grows with its data, [P] (2).

    Args:
        kernel: any GPyTorch kernel. It is converted to float64 in place and stays shared.
        ridge: the noise variance (rho in [P], lambda in [Y]); the likelihood's trainable noise.
        prior_mean: a number, or a GPyTorch mean.

    It is built in eval mode. The factor is rebuilt whenever a hyperparameter has changed.
    """

    factor: GrowingPosterior
    train_inputs: Any
    train_targets: Any
    num_outputs = _num_outputs = 1
    batch_shape = torch.Size()

    def __init__(
        self,
        kernel: gpytorch.kernels.Kernel,
        ridge: float | Tensor,
        prior_mean: float | gpytorch.means.Mean = 0.0,
    ) -> None:
        noise = check("ridge", float(ridge), float, above=0)
        positive = gpytorch.constraints.Positive()
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=positive).double()
        likelihood.noise = torch.tensor(noise, dtype=torch.float64)
        super().__init__(None, None, likelihood)
        if not isinstance(prior_mean, nn.Module):
            prior_mean = FixedMean(check("prior_mean", float(prior_mean), float))
        self.mean_module = prior_mean.double()
        self.covar_module = as_float64(kernel)
        self._factored: tuple[Any, Any] = None, None
        """The hyperparameters and the inputs that `factor` was computed from."""
        self._solved: tuple[Tensor, Tensor] | None = None
        self.to(next(kernel.parameters(), likelihood.raw_noise).device).eval()

    def append(self, x: Tensor, y: Tensor) -> None:
        """Add inputs `x` (n, d) with targets `y` (n,)."""
        x = self._inputs(x)
        if x.ndim != 2:
            raise InputError(f"x must have shape (n, d), not {tuple(x.shape)}.")
        y = self._targets(y, len(x))
        if self.train_inputs is not None:
            x, y = torch.cat([self.train_inputs[0], x]), torch.cat([self.train_targets, y])
        if len(x):
            self._current(x)
            self.train_inputs, self.train_targets = (x.clone(),), y

    def set_targets(self, y: Tensor) -> None:
        """Replace all targets. The factor stays."""
        self.train_targets = self._targets(y, len(self.train_inputs[0]) if self.train_inputs else 0)

    def mean_std(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation at `x` (..., n, d), each (..., n)."""
        x = self._inputs(x)
        parts = [self._predict(part, joint=False) for part in x.flatten(0, -2).split(CHUNK)]
        mean, variance = torch.cat(parts).reshape(*x.shape[:-1], 2).unbind(-1)
        return mean, standard_deviation(variance)

    def information_gain(self) -> Tensor:
        """log det(I + K / ridge) / 2."""
        if self.train_inputs is None:
            return self.likelihood.noise.new_zeros(())
        gain = self._current(self.train_inputs[0]).information_gain()
        return self._with_model_gradients(gain, lambda factor, _: factor.information_gain())

    def _smoother(self, x: Tensor) -> Tensor:
        """The matrix (queries, n) that maps centred targets to the centred mean at `x`."""
        x = self._inputs(x)
        if self.train_inputs is None:
            return x.new_zeros(len(x), 0)

        def rows(factor: Posterior, at: Tensor) -> Tensor:
            return factor.explain(factor.columns(at)).T

        result = rows(self._current(self.train_inputs[0]), x)
        return self._with_model_gradients(result, lambda factor, _: rows(factor, x.detach()))

    def forward(self, x: Tensor) -> MultivariateNormal:
        """The prior at `x`."""
        gram = covariance(self.covar_module).matrix(x, x)
        return ExactNormal(self.mean_module(x), to_linear_operator(gram))

    def __call__(self, x: Tensor) -> MultivariateNormal:
        """The posterior at `x` (..., n, d); in train mode, the prior at the training inputs."""
        x = self._inputs(x)
        if self.training or gpytorch.settings.prior_mode.on():
            return super().__call__(x)
        packed = self._predict(x, joint=True)
        return ExactNormal(packed[..., 0], to_linear_operator(packed[..., 1:]))

    def posterior(
        self, X: Tensor, observation_noise: bool = False, posterior_transform: Any = None, **_: Any
    ) -> Any:
        """The posterior as BoTorch's acquisition functions expect it. Needs `botorch`."""
        from botorch.posteriors import GPyTorchPosterior

        normal = self.eval()(X)
        posterior = GPyTorchPosterior(self.likelihood(normal) if observation_noise else normal)
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def get_fantasy_model(self, inputs: Tensor, targets: Tensor, **_: Any) -> "StageGP":
        """A copy that has also seen `inputs` (n, d) and `targets` (n,)."""
        model = copy.deepcopy(self)
        model.append(inputs, targets)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "factor": None, "_factored": (None, None)}

    def _fit(self, kernel: Covariance, ridge: float | Tensor, x: Tensor) -> GrowingPosterior:
        factor = ExactPosterior(kernel, ridge, x)
        factor.extend(x)
        return factor

    def _current(self, x: Tensor) -> GrowingPosterior:
        """The factor, grown or rebuilt to hold the inputs `x`."""
        x, ridge, (before, held) = x.detach(), self.likelihood.noise.item(), self._factored
        marks = [fingerprint(self.covar_module), ridge, x.device, torch.is_inference_mode_enabled()]
        if marks != before or not torch.equal(held, x[: len(held)]):
            self.factor = self._fit(covariance(frozen(self.covar_module)), ridge, x)
        elif len(held) < len(x):
            self.factor.extend(x[len(held) :])
        else:
            return self.factor
        self._factored, self._solved = (marks, x.clone()), None
        return self.factor

    def _weights(self, factor: GrowingPosterior, residual: Tensor) -> Tensor:
        """The weights of the mean, which are solved for again only when the targets change."""
        inputs = self.train_inputs[0].detach()
        if residual.requires_grad:
            return factor.weights(inputs, residual)
        if self._solved is None or not torch.equal(self._solved[0], residual):
            self._solved = residual, factor.weights(inputs, residual)
        return self._solved[1]

    def _predict(self, x: Tensor, joint: bool) -> Tensor:
        """The mean, followed in the last dimension by the covariance or the variance."""
        prior = self.mean_module(x).unsqueeze(-1)
        if self.train_inputs is None:
            kernel = covariance(self.covar_module)
            spread = kernel.matrix(x, x) if joint else kernel.diagonal(x).unsqueeze(-1)
            return torch.cat([prior, spread], -1)
        inputs = self.train_inputs[0]
        residual = self.train_targets - self.mean_module(inputs)

        def slowly(factor: GrowingPosterior, live: Tensor) -> Tensor:
            return _packed(factor, factor.weights(live, residual.detach()), x.detach(), joint)

        factor = self._current(inputs)
        packed = _packed(factor, self._weights(factor, residual), x, joint)
        packed = self._with_model_gradients(packed, slowly)
        return torch.cat([packed[..., :1] + prior, packed[..., 1:]], -1)

    def _with_model_gradients(
        self, result: Tensor, compute: Callable[[GrowingPosterior, Tensor], Tensor]
    ) -> Tensor:
        """Attach the gradients in hyperparameters and training inputs, which `factor` lacks."""
        parameters = list(self.covar_module.parameters())

        def refit(inputs: Tensor, noise: Tensor, *leaves: Tensor) -> Tensor:
            swaps = {id(old): new for old, new in zip(parameters, leaves, strict=True)}
            kernel = covariance(copy.deepcopy(self.covar_module, swaps))
            return compute(self._fit(kernel, noise[0], inputs), inputs)

        sources = [self.train_inputs[0], self.likelihood.noise, *parameters]
        return deferred_gradient(result, refit, sources)

    def _inputs(self, x: Tensor) -> Tensor:
        if self.likelihood.raw_noise.dtype != torch.float64:
            raise InputError("StageGP is exact in float64 only. Call .double() on it.")
        x = torch.as_tensor(x, dtype=torch.float64, device=self.likelihood.raw_noise.device)
        x = x.unsqueeze(-1) if x.ndim == 1 else x
        if self.train_inputs is not None and x.shape[-1:] != self.train_inputs[0].shape[-1:]:
            width = self.train_inputs[0].shape[-1]
            raise InputError(f"x must have shape (n, {width}), not {tuple(x.shape)}.")
        if not x.isfinite().all():
            raise InputError("x holds a NaN or an infinity.")
        return x

    def _targets(self, y: Tensor, size: int) -> Tensor:
        y = torch.as_tensor(y, dtype=torch.float64, device=self.likelihood.raw_noise.device)
        if y.shape != (size,):
            raise InputError(f"y must have shape ({size},), not {tuple(y.shape)}.")
        if not y.isfinite().all():
            raise InputError("y holds a NaN or an infinity.")
        return y.clone()


class InducingGP(StageGP):
    """A `StageGP` whose data are projected on fixed inducing points, so it is approximate."""

    inducing_points: Tensor

    def __init__(
        self,
        kernel: gpytorch.kernels.Kernel,
        ridge: float,
        prior_mean: float | gpytorch.means.Mean,
        inducing_points: Tensor,
    ) -> None:
        super().__init__(kernel, ridge, prior_mean)
        self.register_buffer("inducing_points", inducing_points.clone())

    def _fit(self, kernel: Covariance, ridge: float | Tensor, x: Tensor) -> GrowingPosterior:
        factor = InducingPosterior(kernel, ridge, self.inducing_points)
        factor.extend(x)
        return factor


class FixedMean(gpytorch.means.Mean):
    """A constant prior mean that training leaves alone."""

    constant: Tensor

    def __init__(self, constant: float) -> None:
        super().__init__()
        self.register_buffer("constant", torch.tensor(constant, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        return self.constant.expand(x.shape[:-1])


class ExactNormal(MultivariateNormal):
    """Keeps to Cholesky at every size, where GPyTorch turns to CG and Lanczos above 800."""

    def log_prob(self, value: Tensor) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().log_prob(value)

    def rsample(self, *args: Any, **kwargs: Any) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().rsample(*args, **kwargs)


def _packed(factor: Posterior, weights: Tensor, x: Tensor, joint: bool) -> Tensor:
    """The mean, followed in the last dimension by the covariance or the variance."""
    mean, spread = factor.predict(weights, x, joint)
    return torch.cat([mean.unsqueeze(-1), spread if joint else spread.unsqueeze(-1)], -1)
