"""From options to kernels on states, on actions and on both."""

import copy
from dataclasses import dataclass

import torch
from gpytorch import kernels
from torch import Tensor

from kgp_rl.gp.kernels.basic import DeltaKernel, FeatureKernel, OntoSphere, Rescale
from kgp_rl.gp.kernels.config import MATERN_SMOOTHNESS, STATIONARY, KernelConfig
from kgp_rl.gp.kernels.copies import frozen
from kgp_rl.gp.kernels.covariance import Covariance, covariance
from kgp_rl.gp.kernels.ntk import NeuralTangentKernel


def state_kernel(
    choice: KernelConfig | kernels.Kernel, categorical: Tensor, centre: Tensor, scale: Tensor
) -> kernels.Kernel:
    """The kernel on flattened observations, with length-scale `scale` in each dimension.

    Named kernels see the numeric dimensions and are zero between different categories. A user's
    own kernel sees every dimension.
    """
    if isinstance(choice, kernels.Kernel):
        return frozen(FeatureKernel(Rescale(centre, scale), choice)).to(scale.device)
    if choice.name == "delta" or categorical.all():
        return DeltaKernel().to(scale.device)
    numeric = ~categorical
    kernel = _numeric_kernel(choice, centre[numeric], scale[numeric])
    if categorical.any():
        kernel.active_dims = numeric.nonzero()[:, 0]
        kernel = kernel * DeltaKernel(active_dims=categorical.nonzero()[:, 0].tolist())
    return kernel.to(scale.device).requires_grad_(False)


def _numeric_kernel(config: KernelConfig, centre: Tensor, scale: Tensor) -> kernels.Kernel:
    """The named kernel on numeric dimensions. A stationary kernel does not use `centre`."""
    if config.name in STATIONARY:
        if config.name == "rbf":
            kernel = kernels.RBFKernel(ard_num_dims=len(scale))
        else:
            kernel = kernels.MaternKernel(MATERN_SMOOTHNESS[config.name], ard_num_dims=len(scale))
        kernel.to(scale).lengthscale = scale
        return kernel
    if config.name == "ntk":
        base = FeatureKernel(OntoSphere(), NeuralTangentKernel(config.activation))
    else:
        base = kernels.PolynomialKernel(1 if config.name == "linear" else config.degree).double()
        base.offset = torch.ones(1, dtype=torch.float64)
    return FeatureKernel(Rescale(centre, scale), base)


def action_kernel(grid: Tensor, categorical: bool, sharing: float, reach: float) -> kernels.Kernel:
    """The kernel on actions. Any two actions have a correlation of at least `sharing`.

    `reach` is the length-scale between continuous actions, as a share of their range.
    """
    if categorical:
        return DeltaKernel(sharing).to(grid.device)
    width = grid.amax(0) - grid.amin(0)
    length = reach * torch.where(width > 0, width, 1.0)
    kernel = _numeric_kernel(KernelConfig("matern32"), length, length)
    if sharing:
        common = kernels.ConstantKernel().to(grid)
        own = kernels.ScaleKernel(kernel).to(grid)
        common.constant = grid.new_tensor(sharing)
        own.outputscale = grid.new_tensor(1 - sharing)
        kernel = common + own
    return kernel.to(grid.device).requires_grad_(False)


@dataclass(frozen=True)
class StateActionCovariance:
    """k((s, a), (s', a')) = state(s, s') x action(a, a'), with the factors kept apart."""

    state: Covariance
    action: Covariance
    state_dim: int

    def matrix(self, a: Tensor, b: Tensor) -> Tensor:
        d = self.state_dim
        on_states = self.state.matrix(a[..., :d], b[..., :d])
        return on_states * self.action.matrix(a[..., d:], b[..., d:])

    def diagonal(self, x: Tensor) -> Tensor:
        d = self.state_dim
        return self.state.diagonal(x[..., :d]) * self.action.diagonal(x[..., d:])

    @property
    def joint(self) -> Covariance:
        return Covariance(self.matrix, self.diagonal)

    @classmethod
    def of(
        cls, state: kernels.Kernel, action: kernels.Kernel, state_dim: int
    ) -> "StateActionCovariance":
        return cls(covariance(state), covariance(action), state_dim)


def state_action_kernel(
    state: kernels.Kernel, action: kernels.Kernel, state_dim: int, action_dim: int
) -> kernels.Kernel:
    """`StateActionCovariance`'s product as one independent, trainable GPyTorch kernel."""
    dims = range(state_dim + action_dim)
    parts = [
        FeatureKernel(torch.nn.Identity(), copy.deepcopy(part), active_dims=tuple(active))
        for part, active in ((state, dims[:state_dim]), (action, dims[state_dim:]))
    ]
    return kernels.ProductKernel(*parts).requires_grad_(True)
