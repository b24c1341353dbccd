"""The hyperparameters in force, and the kernels that they give."""

import math
from functools import cached_property
from typing import Any

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.gp.kernels.config import STATIONARY, KernelConfig
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.gp.kernels.factory import (
    StateActionCovariance,
    action_kernel,
    state_action_kernel,
    state_kernel,
)
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors, grid_anchors
from kgp_rl.value.setup import Setup

IGNORED = 1e30
"""The length-scale of a dimension that has not varied."""


class Scales:
    """The range of the states seen, and the factors that learning has put on the defaults."""

    def __init__(self, setup: Setup) -> None:
        zeros = setup.grid.new_zeros(setup.state_dim)
        self.low = zeros + math.inf
        self.high = zeros - math.inf
        self.centre = zeros
        self.width = zeros
        self.stretch = zeros + 1
        self.ridge = setup.config.ridge or constants.RIDGE
        self.radius_factor = 1.0
        self.fitted_on = 0

    def cover(self, new: Batch) -> bool:
        """Take in new states. Return whether a range has grown enough to rescale."""
        if not new.size:
            return False
        low, high = torch.cat([new.states, new.next_states]).aminmax(dim=0)
        self.low, self.high = self.low.minimum(low), self.high.maximum(high)
        width = self.high - self.low
        centre = (self.high + self.low) / 2
        width = torch.where(width > 1e-13 * centre.abs(), width, 0.0)
        if not (width > constants.RESCALE_GROWTH * self.width).any():
            return False
        self.centre = centre
        self.width = width
        return True

    def varying(self, setup: Setup) -> Tensor:
        return (self.width > 0) & ~setup.tensor(setup.categorical)

    def default_lengths(self, setup: Setup) -> Tensor:
        varying = self.varying(setup)
        lengths = constants.LENGTH * varying.sum().item() ** 0.5 * self.width
        return torch.where(varying, lengths, IGNORED)

    def placements(self, setup: Setup) -> list[tuple[Tensor, Tensor]]:
        """Of the surrogate's kernel, and of the value kernel if that differs."""
        choices = setup.kernel, setup.value_kernel
        return [self.placement(setup, choice) for choice in choices if choice is not None]

    def placement(self, setup: Setup, choice: KernelConfig | Kernel) -> tuple[Tensor, Tensor]:
        """The centre and the length-scales of a kernel."""
        if not follows_data(setup, choice):
            length = (choice.lengthscale or 1.0) if isinstance(choice, KernelConfig) else 1.0
            learned = self.stretch if choice is setup.kernel else torch.ones_like(self.stretch)
            return torch.zeros_like(self.centre), length * learned
        lengths = self.default_lengths(setup) * self.stretch
        if isinstance(choice, Kernel):
            numeric = ~setup.tensor(setup.categorical)
            return self.centre * numeric, torch.where(numeric, lengths, 1.0)
        # Kernels of inner products, and the network, want the states inside the unit ball.
        local = choice.name in STATIONARY and setup.parts.surrogate == "gp"
        return self.centre, lengths if local else lengths / (2 * constants.LENGTH)


def follows_data(setup: Setup, choice: Any) -> bool:
    """Whether a kernel's length-scales come from the range of the states."""
    if isinstance(choice, KernelConfig):
        numeric = choice.name != "delta" and not setup.categorical.all()
        return numeric and choice.lengthscale is None
    return choice is not None and bool(setup.config.rescale_kernel)


def outgrown(then: int, now: int) -> bool:
    """Whether the data have grown enough for a new fit, or a new choice of points."""
    large = then >= constants.LARGE_DATA
    return now > then * (constants.LARGE_REFIT_GROWTH if large else constants.REFIT_GROWTH)


class Kernels:
    """The GPyTorch kernels at the result of `Scales.placements`, and their fast forms."""

    def __init__(self, setup: Setup, placements: list[tuple[Tensor, Tensor]]) -> None:
        task = setup.task
        options = setup.config.projection
        grid = setup.grid
        self.placements = placements
        (self.centre, self.lengths) = placements[0]
        categorical = setup.tensor(setup.categorical)
        sharing = setup.action_sharing
        self.state = self.value = state_kernel(setup.kernel, categorical, *placements[0])
        if setup.value_kernel is not None:
            self.value = state_kernel(setup.value_kernel, categorical, *placements[1])
        self.action = action_kernel(grid, task.actions.discrete, sharing, constants.ACTION_LENGTH)
        self.product = StateActionCovariance.of(self.state, self.action, setup.state_dim)
        self.value_covariance = covariance(self.value)
        self._action_dim = grid.shape[1]
        self.anchor_grid: Anchors | None = None
        if setup.on_anchors and options.anchors == "grid":
            points = grid_anchors(task.observations, options.max_anchors).to(grid)
            self.anchor_grid = Anchors(AnchorSpan(self.value_covariance, points, options.solver))

    @cached_property
    def model(self) -> Kernel:
        """`product` as a GPyTorch kernel, which the agent's GPs share."""
        dimensions = self.product.state_dim, self._action_dim
        kernel = state_action_kernel(self.state, self.action, *dimensions)
        return kernel.to(self.centre.device).requires_grad_(False)
