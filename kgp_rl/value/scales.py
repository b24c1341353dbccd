"""The hyperparameters in force, and the kernels that they give."""

import math
from functools import cached_property
from typing import NamedTuple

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
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors, grid_anchors
from kgp_rl.value.setup import Setup

LENGTH = 0.17
"""A default length-scale is this x sqrt(dimensions) x the range seen. Distances grow with that
root."""
ACTION_LENGTH = 0.5
"""The length-scale of a continuous action, as a share of its range: a grid of three spans two."""
RIDGE = 0.03
"""This default is small, so that one visit removes most of the bonus and the agent moves on."""
RESCALE_GROWTH = 1.1
"""The kernel is rebuilt only once a range has grown by a tenth, since that costs a new factor."""
REFIT_GROWTH = 1.2
"""Fits and choices of points come when the data have grown by this factor, which keeps their cost
per decision bounded."""
LARGE_DATA = 5000
"""Beyond so many decisions new data change those little, so they wait until the data double."""


def has_grown(then: int, now: int) -> bool:
    """Whether the data have grown enough for a new fit, or for a new choice of points."""
    return now > then * (2 if then >= LARGE_DATA else REFIT_GROWTH)


class Placement(NamedTuple):
    """A kernel reads a state as (state - centre) / lengths."""

    centre: Tensor
    lengths: Tensor


class Scales:
    """The range of the states seen, and the factors that learning has put on the defaults.

    A checkpoint stores these attributes under their names.
    """

    def __init__(self, setup: Setup) -> None:
        zeros = setup.grid.new_zeros(setup.state_dim)
        self.low = zeros + math.inf
        self.high = zeros - math.inf
        self.centre = zeros
        self.width = zeros
        """With `centre`, the range as it was at the last rescaling."""
        self.stretch = zeros + 1
        """The learned factor on each default length-scale."""
        self.ridge = setup.config.ridge or RIDGE
        self.radius_factor = 1.0
        self.fitted_on = 0
        """The number of decisions at the last fit."""

    def cover(self, new: Batch) -> bool:
        """Take in new states. Return whether a range has grown enough to rescale."""
        if not new.size:
            return False
        low, high = torch.cat([new.states, new.next_states]).aminmax(dim=0)
        self.low = self.low.minimum(low)
        self.high = self.high.maximum(high)
        width = self.high - self.low
        centre = (self.high + self.low) / 2
        width = torch.where(width > 1e-13 * centre.abs(), width, 0.0)  # rounding is no range
        if not (width > RESCALE_GROWTH * self.width).any():
            return False
        self.centre = centre
        self.width = width
        return True

    def varying(self, setup: Setup) -> Tensor:
        """Marks the continuous dimensions that have varied."""
        return (self.width > 0) & ~setup.tensor(setup.categorical)

    def default_lengths(self, setup: Setup) -> Tensor:
        varying = self.varying(setup)
        lengths = LENGTH * varying.sum().item() ** 0.5 * self.width
        return torch.where(varying, lengths, 1e30)  # the kernel ignores the other dimensions

    def placement(self, setup: Setup, kernel: KernelConfig | Kernel) -> Placement:
        if not setup.scales_with_data(kernel):
            length = (kernel.lengthscale or 1.0) if isinstance(kernel, KernelConfig) else 1.0
            learned = self.stretch if kernel is setup.kernel else torch.ones_like(self.stretch)
            return Placement(torch.zeros_like(self.centre), length * learned)
        lengths = self.default_lengths(setup) * self.stretch
        if isinstance(kernel, Kernel):
            numeric = ~setup.tensor(setup.categorical)
            return Placement(self.centre * numeric, torch.where(numeric, lengths, 1.0))
        if kernel.name in STATIONARY and setup.parts.surrogate == "gp":
            return Placement(self.centre, lengths)
        # Kernels of inner products, and the network, want the states inside the unit ball.
        return Placement(self.centre, lengths / (2 * LENGTH))


class Kernels:
    """The GPyTorch kernels at a placement for each of `setup.kernels`, and their fast forms."""

    def __init__(self, setup: Setup, placements: list[Placement]) -> None:
        options = setup.config.projection
        grid = setup.grid
        categorical = setup.tensor(setup.categorical)
        self.placements = placements
        self.centre, self.lengths = placements[0]
        self.state = state_kernel(setup.kernel, categorical, *placements[0])
        self.action = action_kernel(
            grid, setup.task.actions.discrete, setup.action_sharing, ACTION_LENGTH
        )
        self.product = StateActionCovariance.of(self.state, self.action, setup.state_dim)
        """The kernel of Q's regression, on a state and an action."""
        value = self.state
        if setup.value_kernel is not None:
            value = state_kernel(setup.value_kernel, categorical, *placements[1])
        self.value_covariance = covariance(value)
        """The kernel of the space that V is projected onto."""
        self.anchor_grid: Anchors | None = None
        if setup.on_anchors and options.anchors == "grid":
            points = grid_anchors(setup.task.observations, options.max_anchors).to(grid)
            self.anchor_grid = Anchors(AnchorSpan(self.value_covariance, points, options.solver))
        self._action_dim = grid.shape[1]

    @cached_property
    def model(self) -> Kernel:
        """`product` as a GPyTorch kernel, which the agent's GPs share."""
        state_dim = self.product.state_dim
        kernel = state_action_kernel(self.state, self.action, state_dim, self._action_dim)
        return kernel.to(self.centre.device).requires_grad_(False)
