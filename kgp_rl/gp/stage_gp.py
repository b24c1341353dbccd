"""The GPyTorch models of one stage's Q."""

import copy
from collections.abc import Callable
from typing import Any

import gpytorch
import torch
from gpytorch.distributions import MultivariateNormal
from linear_operator import to_linear_operator
from torch import Tensor, nn

from kgp_rl.errors import InputError
from kgp_rl.gp.fantasies import BotorchModel
from kgp_rl.gp.kernels.copies import (
    as_float64,
    device_of,
    evaluating,
    fingerprint,
    frozen,
    initialised,
    linked,
)
from kgp_rl.gp.kernels.covariance import Covariance, covariance
from kgp_rl.gp.normal import ExactNormal
from kgp_rl.gp.posterior import (
    ExactPosterior,
    GrowingPosterior,
    InducingPosterior,
    pieces,
    standard_deviation,
)
from kgp_rl.utils.gradients import deferred_gradient
from kgp_rl.utils.modes import is_finite, is_traced
from kgp_rl.utils.options import check


class StageGP(BotorchModel, gpytorch.models.ExactGP):
    """An exact float64 GP whose Cholesky factor grows with its data, [P] (2).

        mean(x) = m(x) + k(x, X) (K + ridge I)^-1 (y - m(X))
        cov(x, x') = k(x, x') - k(x, X) (K + ridge I)^-1 k(X, x')

    X and y are the data, K = k(X, X), and m is the prior mean.

    Args:
        kernel: any GPyTorch kernel. It is converted to float64 in place and stays shared.
        ridge: the noise variance (rho in [P], lambda in [Y]); the likelihood's trainable noise.
        prior_mean: a number, or a GPyTorch mean.

    It is built in eval mode. The factor is rebuilt whenever a hyperparameter has changed.
    """

    factor: GrowingPosterior
    _factored_inputs: Tensor
    train_inputs: Any
    train_targets: Any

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
        self._factored: list[Any] | None = None
        """The fingerprint at which `factor` was computed, from `_factored_inputs`."""
        self._solved: tuple[Tensor, Tensor] | None = None
        """The targets less the prior mean, and the weights that were solved for them."""
        self.to(device_of(kernel)).eval()

    def append(self, x: Tensor, y: Tensor) -> None:
        """Add inputs `x` (n, d) with targets `y` (n,)."""
        x = self._inputs(x)
        if x.ndim != 2:
            raise InputError(f"x must have shape (n, d), not {tuple(x.shape)}.")
        y = self._targets(y, len(x))
        if self.train_inputs is not None:
            x = torch.cat([self.train_inputs[0], x])
            y = torch.cat([self.train_targets, y])
        if len(x):
            if not is_traced():
                self._current(x)
            self.train_inputs = (x.clone(),)
            self.train_targets = y

    def set_targets(self, y: Tensor) -> None:
        """Replace all targets. The factor stays."""
        size = len(self.train_inputs[0]) if self.train_inputs else 0
        self.train_targets = self._targets(y, size)

    def mean_std(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior mean and standard deviation at `x` (..., n, d), each (..., n)."""
        x = self._inputs(x)
        parts = [self._predict(part, joint=False) for part in pieces(x.flatten(0, -2))]
        mean, variance = torch.cat(parts).reshape(*x.shape[:-1], 2).unbind(-1)
        return mean, standard_deviation(variance)

    def set_train_data(self, inputs: Any = None, targets: Any = None, strict: bool = True) -> None:
        """GPyTorch's way to replace the data. Any dtype will do."""
        if inputs is not None:
            (inputs,) = inputs if isinstance(inputs, list | tuple) else (inputs,)
            inputs = self._inputs(inputs)
        if targets is not None:
            targets = self._targets(targets, len(targets))
        super().set_train_data(inputs, targets, strict)

    def information_gain(self) -> Tensor:
        """log det(I + K / ridge) / 2."""
        if self.train_inputs is None:
            return self.likelihood.noise.new_zeros(())
        return self._from_factor(lambda factor, _: factor.information_gain())

    def _smoother(self, x: Tensor) -> Tensor:
        """The matrix (queries, n) that maps centred targets to the centred mean at `x`."""
        x = self._inputs(x)
        if self.train_inputs is None:
            return x.new_zeros(len(x), 0)
        return self._from_factor(lambda factor, _, at: factor.explain(factor.columns(at)).T, x)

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

    def get_fantasy_model(
        self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None, **_: Any
    ) -> Any:
        """A copy that has also seen `inputs` (n, d) and `targets` (n,), or a batch of models."""
        inputs = self._inputs(inputs)
        if noise is not None or inputs.ndim > 2 or torch.as_tensor(targets).ndim > 1:
            return super().get_fantasy_model(inputs, targets, noise)
        # The data are shared, because a tensor inside an autograd graph cannot be deep-copied.
        shared = [*(self.train_inputs or ()), self.train_targets]
        model = copy.deepcopy(self, {id(data): data for data in shared})
        model.append(inputs, targets)
        return model

    def __getstate__(self) -> dict[str, Any]:
        caches = ("factor", "_factored", "_factored_inputs", "_solved")
        return super().__getstate__() | dict.fromkeys(caches)

    def _fit(self, kernel: Covariance, ridge: float | Tensor, x: Tensor) -> GrowingPosterior:
        factor = ExactPosterior(kernel, ridge, x)
        factor.extend(x)
        return factor

    def _current(self, x: Tensor) -> GrowingPosterior:
        """`factor`, grown or rebuilt to hold the inputs `x`. A subclass may keep it by itself."""
        x = x.detach()
        if self._factored != self._fingerprint(x) or not torch.equal(
            self._factored_inputs, x[: len(self._factored_inputs)]
        ):
            kernel = covariance(frozen(initialised(self.covar_module, x)))
            self.factor = self._fit(kernel, self.likelihood.noise.item(), x)
            # The fingerprint is taken again, because a lazy kernel has only now drawn its weights.
            self._factored = self._fingerprint(x)
        elif len(self._factored_inputs) < len(x):
            self.factor.extend(x[len(self._factored_inputs) :])
        else:
            return self.factor
        self._factored_inputs = x.clone()
        self._solved = None
        return self.factor

    def _fingerprint(self, x: Tensor) -> list[Any]:
        """Everything that the factor depends on, apart from the values of the inputs."""
        ridge = self.likelihood.noise.item()
        return [fingerprint(self.covar_module), ridge, x.device, torch.is_inference_mode_enabled()]

    def _weights(self, factor: GrowingPosterior, inputs: Tensor, residual: Tensor) -> Tensor:
        """The weights of the mean, which are solved for again only when the targets change."""
        if residual.requires_grad or factor is not getattr(self, "factor", None):
            return factor.weights(inputs, residual)
        if self._solved is None or not torch.equal(self._solved[0], residual):
            self._solved = (residual, factor.weights(inputs, residual))
        return self._solved[1]

    def _predict(self, x: Tensor, joint: bool) -> Tensor:
        """The mean and the variance as (..., n, 2) or, if `joint`, the covariance: (..., n, 1 + n).

        They are packed into one tensor so that they can share one deferred gradient.
        """
        prior = self.mean_module(x).unsqueeze(-1)
        if self.train_inputs is None:
            with evaluating(self.covar_module):
                kernel = covariance(self.covar_module)
                spread = kernel.matrix(x, x) if joint else kernel.diagonal(x).unsqueeze(-1)
            return torch.cat([prior, spread], -1)

        def packed(
            factor: GrowingPosterior, inputs: Tensor, queries: Tensor, residual: Tensor
        ) -> Tensor:
            mean, spread = factor.predict(self._weights(factor, inputs, residual), queries, joint)
            return torch.cat([mean.unsqueeze(-1), spread if joint else spread.unsqueeze(-1)], -1)

        residual = self.train_targets - self.mean_module(self.train_inputs[0])
        result = self._from_factor(packed, x, residual)
        return torch.cat([result[..., :1] + prior, result[..., 1:]], -1)

    def _from_factor(self, compute: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        """compute(factor, training inputs, *arguments), differentiable in everything.

        The cached factor has no gradient in the hyperparameters or the training inputs. If
        backpropagation asks for one, the factor is computed again with autograd.
        """
        inputs = self.train_inputs[0]
        noise = self.likelihood.noise
        kernel = self.covar_module
        if is_traced():
            with evaluating(kernel):
                return compute(self._fit(covariance(kernel), noise[0], inputs), inputs, *arguments)
        result = compute(self._current(inputs), inputs.detach(), *arguments)
        parameters = list(kernel.parameters())
        buffers = [buffer.clone() for buffer in kernel.buffers()]  # BatchNorm may change them

        def refit(inputs: Tensor, noise: Tensor, *rest: Tensor) -> Tensor:
            """`rest` is the kernel's parameters, followed by the arguments."""
            count = len(parameters)
            relinked = covariance(linked(kernel, [*rest[:count], *buffers]))
            return compute(self._fit(relinked, noise[0], inputs), inputs, *rest[count:])

        return deferred_gradient(result, refit, [inputs, noise, *parameters], known=arguments)

    def _inputs(self, x: Tensor) -> Tensor:
        """`x`, checked, in float64 and on the model's device. Shape (n,) becomes (n, 1)."""
        x = torch.as_tensor(x, dtype=torch.float64, device=self.likelihood.raw_noise.device)
        x = x.unsqueeze(-1) if x.ndim == 1 else x
        if self.train_inputs is not None and x.shape[-1:] != self.train_inputs[0].shape[-1:]:
            width = self.train_inputs[0].shape[-1]
            raise InputError(f"x must have shape (n, {width}), not {tuple(x.shape)}.")
        if not is_finite(x):
            raise InputError("x holds a NaN or an infinity.")
        return x

    def _targets(self, y: Tensor, size: int) -> Tensor:
        """A checked copy of `y`, in float64 and on the model's device."""
        y = torch.as_tensor(y, dtype=torch.float64, device=self.likelihood.raw_noise.device)
        if y.shape != (size,):
            raise InputError(f"y must have shape ({size},), not {tuple(y.shape)}.")
        if not is_finite(y):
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

    def _fingerprint(self, x: Tensor) -> list[Any]:
        return [*super()._fingerprint(x), self.inducing_points.tolist()]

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
