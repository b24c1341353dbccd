"""The methods that BoTorch asks of a model. BoTorch itself is imported only by `posterior`.

A "fantasy" is BoTorch's word for a model that is conditioned on hypothetical observations.
"""

from typing import Any

import torch
from linear_operator import to_linear_operator
from linear_operator.operators import DiagLinearOperator
from torch import Tensor
from torch.linalg import solve_triangular

from kgp_rl.errors import InputError
from kgp_rl.gp.normal import ExactNormal
from kgp_rl.gp.posterior import cholesky
from kgp_rl.utils.modes import Float64Module, is_finite


class BotorchModel(Float64Module):
    """A module with a `likelihood`, whose call in eval mode gives its posterior."""

    likelihood: Any
    num_outputs = _num_outputs = 1
    batch_shape = torch.Size()

    def variance_factor(self) -> float:
        """The variances that BoTorch reads and gives, over those of the model's own call."""
        return 1.0

    def posterior(
        self,
        X: Tensor,
        output_indices: Any = None,
        observation_noise: Any = False,
        posterior_transform: Any = None,
        **_: Any,
    ) -> Any:
        """BoTorch's posterior at X (..., n, d).

        `observation_noise` is True to add the ridge to the variances, or variances (..., n, 1).
        """
        from botorch.posteriors import GPyTorchPosterior

        if output_indices not in (None, [0], (0,)):
            raise InputError("The model has one output, so output_indices must be None or [0].")
        normal = self.eval()(X)
        factor = self.variance_factor()
        if isinstance(observation_noise, Tensor) or observation_noise:
            given = observation_noise / factor if isinstance(observation_noise, Tensor) else None
            added = DiagLinearOperator(self._noises(given, normal.mean))
            normal = ExactNormal(normal.mean, normal.lazy_covariance_matrix + added)
        if factor != 1:
            normal = ExactNormal(normal.mean, to_linear_operator(factor * normal.covariance_matrix))
        posterior = GPyTorchPosterior(normal)
        return posterior_transform(posterior=posterior, X=X) if posterior_transform else posterior

    def condition_on_observations(
        self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **_: Any
    ) -> "BotorchModel":
        """A model that has also seen X (..., n, d) and Y (..., n, 1), with variances `noise`."""
        if Y.ndim < 2 or Y.shape[-1] != 1:
            raise InputError(f"Y must have shape (..., n, 1), not {tuple(Y.shape)}.")
        own_noise = None if noise is None else noise[..., 0] / self.variance_factor()
        return self.get_fantasy_model(X, Y[..., 0], noise=own_noise)

    def get_fantasy_model(
        self, inputs: Tensor, targets: Tensor, noise: Tensor | None = None, **_: Any
    ) -> "BotorchModel":
        """The same in GPyTorch's shapes, with `targets` and `noise` (..., n)."""
        x = torch.as_tensor(inputs).to(self.likelihood.noise)
        y = torch.as_tensor(targets).to(self.likelihood.noise)
        if x.ndim < 2 or y.shape[-1:] != x.shape[-2:-1] or not is_finite(y):
            raise InputError("Give inputs (..., n, d), and one finite target for each.")
        return Conditioned(self, x, y, self._noises(None if noise is None else noise[..., None], y))

    def fantasize(
        self, X: Tensor, sampler: Any, observation_noise: Tensor | None = None, **_: Any
    ) -> "BotorchModel":
        """A batch of models, each conditioned on one of the sampler's draws at X."""
        noisy = True if observation_noise is None else observation_noise
        drawn = sampler(self.posterior(X, observation_noise=noisy))
        return self.condition_on_observations(X, drawn, observation_noise)

    def transform_inputs(self, X: Tensor, input_transform: Any = None) -> Tensor:
        return X if input_transform is None else input_transform(X)

    def _noises(self, given: Tensor | None, like: Tensor) -> Tensor:
        """A noise variance for each entry of `like`: those `given` (..., n, 1), or the ridge."""
        if given is None:
            return self.likelihood.noise.expand(like.shape)
        try:
            noises = given.to(like).expand(*like.shape, 1)[..., 0]
        except RuntimeError:
            shapes = f"{tuple(given.shape)} does not fit {(*like.shape, 1)}"
            raise InputError(f"The noise of shape {shapes}.") from None
        if not is_finite(noises.sqrt()):
            raise InputError("The noise must be finite and not negative.")
        return noises


class Conditioned(BotorchModel):
    """`model`, conditioned on further inputs x (..., n, d), targets y and noise variances N.

    With m and k the mean and the covariance of the model's posterior, and L L^T = k(x, x) + N:

        mean(q) = m(q) + (L^-1 k(x, q))^T L^-1 (y - m(x))
        cov(q, q') = k(q, q') - (L^-1 k(x, q))^T L^-1 k(x, q')

    The model is shared, not copied.
    """

    x: Tensor
    y: Tensor
    noises: Tensor

    def __init__(self, model: BotorchModel, x: Tensor, y: Tensor, noises: Tensor) -> None:
        super().__init__()
        self.model = model
        self.likelihood = model.likelihood
        for name, tensor in (("x", x), ("y", y), ("noises", noises)):
            self.register_buffer(name, tensor.clone(), persistent=False)
        self.batch_shape = torch.broadcast_shapes(model.batch_shape, x.shape[:-2], y.shape[:-1])

    def variance_factor(self) -> float:
        return self.model.variance_factor()

    def forward(self, x: Tensor) -> ExactNormal:
        x = x.to(self.x)
        n = self.x.shape[-2]
        shape = torch.broadcast_shapes(x.shape[:-2], self.x.shape[:-2])
        together = torch.cat([self.x.expand(*shape, -1, -1), x.expand(*shape, -1, -1)], -2)
        prior = self.model.eval()(together)
        joint = prior.covariance_matrix
        root = cholesky(joint[..., :n, :n] + self.noises.diag_embed())
        white_cross = solve_triangular(root, joint[..., :n, n:], upper=False)
        residual = self.y - prior.mean[..., :n]
        white_residual = solve_triangular(root, residual[..., None], upper=False)
        mean = prior.mean[..., n:] + (white_cross * white_residual).sum(-2)
        covariance = joint[..., n:, n:] - white_cross.mT @ white_cross
        return ExactNormal(mean, to_linear_operator(covariance.expand(*mean.shape, -1)))

    def mean_std(self, x: Tensor) -> tuple[Tensor, Tensor]:
        normal = self(x)
        return normal.mean, normal.stddev
