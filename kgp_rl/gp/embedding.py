"""The conditional mean embedding, [P] section 3."""

from collections.abc import Callable

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.gp.betas import confidence_multiplier
from kgp_rl.gp.stage_gp import StageGP
from kgp_rl.utils.modes import Float64Module
from kgp_rl.utils.options import check


class ConditionalMeanEmbedding(Float64Module):
    """The estimate mu(z) = sum_i weights_i(z) l(., s'_i) of the distribution of s' given z.

    `kernel` is k, on the inputs z, and `ridge` is rho. The kernel l on states is never evaluated.
    """

    next_states: Tensor | None

    def __init__(self, kernel: Kernel, ridge: float) -> None:
        super().__init__()
        self.gp = StageGP(kernel, ridge)
        self.register_buffer("next_states", None, persistent=False)

    def append(self, inputs: Tensor, next_states: Tensor) -> None:
        """Add inputs (n, d) and the states (n, e) that followed them."""
        states = torch.as_tensor(next_states, dtype=torch.float64).to(self.gp.likelihood.noise)
        states = states.unsqueeze(-1) if states.ndim == 1 else states
        if len(states) != len(inputs) or not states.isfinite().all():
            raise InputError(f"next_states must be finite, with {len(inputs)} rows like inputs.")
        earlier = [] if self.next_states is None else [self.next_states]
        grown = torch.cat([*earlier, states])
        # Only the GP's inputs matter: the weights and the std do not depend on its targets.
        self.gp.append(inputs, torch.zeros(len(states)))
        self.next_states = grown

    def weights(self, inputs: Tensor) -> Tensor:
        """alpha(z) = (K + ridge I)^-1 k(z) of proposition 3.1, shape (queries, n)."""
        return self.gp._smoother(inputs)

    def expectation(self, value: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """The estimate of E[value(s') | z]. `value` maps states (n, e) to (n,)."""
        weights = self.weights(inputs)
        if self.next_states is None:
            return weights.sum(1)  # zeros, the prior mean
        return torch.as_tensor(value(self.next_states)).to(weights) @ weights.T

    def confidence_bound(
        self,
        inputs: Tensor,
        *,
        radius: float,
        embedding_norm: float,
        noise: float = 2.0,
        delta: float = 0.1,
        printed: bool = False,
    ) -> Tensor:
        """Theorem 3.3: a bound on the error of `expectation`, for all V of norm at most `radius`.

        It holds at every input at once with probability 1 - delta, if `embedding_norm` (U) bounds
        the true embedding's norm and `noise` (sigma) bounds the RKHS norm of the noise.
        """
        multiplier = confidence_multiplier(
            norm=check("embedding_norm", embedding_norm, float, least=0),
            noise=check("noise", noise, float, least=0),
            ridge=self.gp.likelihood.noise.item(),
            information_gain=self.gp.information_gain().item(),
            delta=check("delta", delta, float, above=0, below=1),
            printed=printed,
        )
        radius = check("radius", radius, float, least=0)
        _, std = self.gp.mean_std(inputs)
        return radius * multiplier * std
