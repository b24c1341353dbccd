"""The distribution that our models return."""

import sys
from typing import Any

import gpytorch
from gpytorch.distributions import MultivariateNormal
from torch import Tensor


class ExactNormal(MultivariateNormal):
    """A normal that uses Cholesky at every size. GPyTorch's own approximates above 800 points."""

    def log_prob(self, value: Tensor) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().log_prob(value)

    def rsample(self, *args: Any, **kwargs: Any) -> Tensor:
        with gpytorch.settings.max_cholesky_size(sys.maxsize):
            return super().rsample(*args, **kwargs)
