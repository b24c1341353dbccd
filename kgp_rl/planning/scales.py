"""The hyperparameters in force, and the kernels that they give."""

import math
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.kernels.config import STATIONARY, KernelConfig
from kgp_rl.kernels.covariance import covariance
from kgp_rl.kernels.factory import StateActionCovariance, action_kernel, state_kernel
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.setup import Setup

LENGTH = 0.17
"""A length-scale is this x sqrt(dimensions) x the range seen."""
RIDGE = 0.03
MATERIAL_GROWTH = 1.1
IGNORED = 1e30
"""The length-scale of a dimension that has not varied."""


class Scales:
    """The range of the states seen, and the factors that learning has put on the defaults."""

    def __init__(self, setup: Setup) -> None:
        zeros = setup.task.grid.new_zeros(setup.task.state_dim)
        self.low, self.high = zeros + math.inf, zeros - math.inf
        self.centre, self.width, self.stretch = zeros, zeros, zeros + 1
        self.ridge = setup.config.ridge or RIDGE
        self.radius_factor = 1.0
        self.fitted_on = 0

    def cover(self, new: Batch) -> bool:
        """Take in new states. Return whether a range has grown enough to rescale."""
        if not new.size:
            return False
        low, high = torch.cat([new.states, new.next_states]).aminmax(dim=0)
        self.low, self.high = self.low.minimum(low), self.high.maximum(high)
        width, centre = self.high - self.low, (self.high + self.low) / 2
        width = torch.where(width > 1e-13 * centre.abs(), width, 0.0)
        if not (width > MATERIAL_GROWTH * self.width).any():
            return False
        self.centre, self.width = centre, width
        return True

    def varying(self, setup: Setup) -> Tensor:
        return (self.width > 0) & ~setup.tensor(setup.task.categorical)

    def default_lengths(self, setup: Setup) -> Tensor:
        varying = self.varying(setup)
        return torch.where(varying, LENGTH * varying.sum().item() ** 0.5 * self.width, IGNORED)

    def placement(self, setup: Setup, choice: KernelConfig | Kernel) -> tuple[Tensor, Tensor]:
        """The centre and the length-scales of a kernel."""
        if not follows_data(setup, choice):
            length = (choice.lengthscale or 1.0) if isinstance(choice, KernelConfig) else 1.0
            learned = self.stretch if choice is setup.kernel else torch.ones_like(self.stretch)
            return torch.zeros_like(self.centre), length * learned
        lengths = self.default_lengths(setup) * self.stretch
        if isinstance(choice, Kernel):
            numeric = ~setup.tensor(setup.task.categorical)
            return self.centre * numeric, torch.where(numeric, lengths, 1.0)
        # Kernels of inner products, and the network, want the states inside the unit ball.
        local = choice.name in STATIONARY and setup.parts.surrogate == "gp"
        return self.centre, lengths if local else lengths / (2 * LENGTH)


def follows_data(setup: Setup, choice: Any) -> bool:
    """Whether a kernel's length-scales come from the range of the states."""
    if isinstance(choice, KernelConfig):
        numeric = choice.name != "delta" and not setup.task.categorical.all()
        return numeric and choice.lengthscale is None
    return choice is not None and bool(setup.config.rescale_kernel)


class Kernels:
    """The GPyTorch kernels at given scales, and their fast forms."""

    def __init__(self, setup: Setup, scales: Scales) -> None:
        task = setup.task
        categorical = setup.tensor(task.categorical)
        self.centre, self.lengths = scales.placement(setup, setup.kernel)
        self.state = self.value = state_kernel(setup.kernel, categorical, self.centre, self.lengths)
        if setup.value_kernel is not None:
            placement = scales.placement(setup, setup.value_kernel)
            self.value = state_kernel(setup.value_kernel, categorical, *placement)
        self.action = action_kernel(task.grid, task.discrete_actions, setup.action_sharing)
        self.product = StateActionCovariance.of(self.state, self.action, task.state_dim)
        self.value_covariance = covariance(self.value)
