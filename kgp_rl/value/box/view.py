"""One stage of a plan over a box of actions, for a user to look into."""

import copy
from functools import cached_property
from typing import Any

import gpytorch
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from kgp_rl.gp.kernels.basic import FeatureKernel
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.gp.posterior import UnevenPosterior
from kgp_rl.gp.stage_gp import StageGP
from kgp_rl.utils.buffers import Buffers
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.value.box.kernel import NextStateKernel
from kgp_rl.value.box.outcomes import Outcomes
from kgp_rl.value.box.plan import BoxPlan
from kgp_rl.value.box.planner import BoxPlanner
from kgp_rl.value.box.surrogate import Fit
from kgp_rl.value.nodes import ZERO
from kgp_rl.value.scales import Kernels
from kgp_rl.value.stage_view import StageView

LEAST_AMPLITUDE = 1e-6
"""Targets that equal their prior mean have none, and a GP needs some."""


class BoxStageView(StageView):
    """A plan over the box never changes, so this needs no copy of it."""

    _plan: BoxPlan

    def __init__(self, planner: BoxPlanner, plan: BoxPlan, decision: int) -> None:
        super().__init__(planner, plan, decision)
        self._kernels = planner.kernels

    def _q(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._plan.q(states, actions[:, None], self._index)[:, 0]

    @cached_property
    @in_default_modes
    def model(self) -> StageGP:
        """The GP of Q on the plan's transitions, without the bonus and the cap."""
        plan = self._plan
        h = self._index
        surrogate = plan.surrogate
        targets = surrogate.targets(plan.stages[h + 1].value if h + 1 < len(plan.stages) else ZERO)
        gp = BoxGP(plan, plan.stages[h].weights, self._kernels).to(targets.device)
        gp.append(surrogate.data.inputs.clone(), targets.clone())
        return gp


class BoxGP(StageGP):
    """On rows of a state and an action. `likelihood.noise` is the noise where the shortfall is 0.

    Its own std is the one that beta multiplies, and `posterior` has the calibrated one.
    """

    def __init__(self, plan: BoxPlan, fit: Fit, kernels: Kernels) -> None:
        reader = plan.surrogate.reader
        features = _Features(reader.outcomes)
        module = _KernelModule(reader.kernel.logs, kernels)
        variance = max(float(fit.amplitude), LEAST_AMPLITUDE) ** 2
        kernel = gpytorch.kernels.ScaleKernel(FeatureKernel(features, module)).double()
        kernel.outputscale = torch.tensor(variance, dtype=torch.float64)
        super().__init__(kernel, variance * float(reader.kernel.ridge), _Mean(features, fit))
        self._features = features
        self._noise_shape = copy.deepcopy(module).requires_grad_(False)
        self._variance_factor = plan.surrogate.beta_unit**2

    def variance_factor(self) -> float:
        return self._variance_factor

    def _fit(self, kernel: Covariance, ridge: float | Tensor, x: Tensor) -> UnevenPosterior:
        shape = self._noise_shape.at_present()

        def noise(inputs: Tensor) -> Tensor:
            return ridge / shape.ridge * shape.noise(self._features(inputs))

        factor = UnevenPosterior(kernel, noise, x)
        factor.extend(x)
        return factor


class _Features(nn.Module):
    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__()
        # Autograd cannot use the tensors that a pass has made.
        self.tensors = Buffers(tree_map_only(Tensor, torch.clone, outcomes.as_dict()))

    def with_rewards(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return Outcomes.of(self.tensors.content())(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_rewards(x)[1]


class _Mean(gpytorch.means.Mean):
    def __init__(self, features: _Features, fit: Fit) -> None:
        super().__init__()
        self.features = features
        self.ceiling = float(fit.ceiling)
        self.slope = float(fit.slope)

    def forward(self, x: Tensor) -> Tensor:
        rewards, features = self.features.with_rewards(x.flatten(0, -2))
        shortfalls = features[:, -x.shape[-1] - 1]
        return (rewards + self.ceiling - self.slope * shortfalls).view(x.shape[:-1])


class _KernelModule(gpytorch.kernels.Kernel):
    """`NextStateKernel` for GPyTorch, with its hyperparameters as a parameter."""

    def __init__(self, logs: Tensor, kernels: Kernels) -> None:
        super().__init__()
        self.logs = nn.Parameter(logs.clone())
        self.on_states = copy.deepcopy(kernels.state)
        self.on_actions = copy.deepcopy(kernels.action)
        self._state_dim = kernels.product.state_dim

    def at_present(self) -> NextStateKernel:
        grid_kernel = StateActionCovariance.of(self.on_states, self.on_actions, self._state_dim)
        return NextStateKernel(self.logs, grid_kernel)

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **_: Any) -> Tensor:
        kernel = self.at_present()
        if not diag:
            return kernel.matrix(x1, x2)
        return kernel.matrix(x1[..., None, :], x2[..., None, :])[..., 0, 0]
