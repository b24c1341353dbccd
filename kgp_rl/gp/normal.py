"""The distribution that our models return."""

import sys
from typing import Any

import gpytorch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor


class ExactNormal(MultivariateNormal):
    """Keeps to Cholesky at every size, where GPyTorch turns to CG and Lanczos above 800."""

    def log_prob(self, value: Tensor) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().log_prob(value)

    def rsample(self, *args: Any, **kwargs: Any) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().rsample(*args, **kwargs)
