"""One stage of a plan as a GPyTorch model."""

import gpytorch
import torch
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.gp.calibrated import CalibratedGP, CalibratedInducingGP
from kgp_rl.gp.kernels.factory import state_action_kernel
from kgp_rl.gp.posterior import chunks
from kgp_rl.gp.stage_gp import FixedMean, StageGP
from kgp_rl.value.batch import Batch
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.rewards import KnownReward
from kgp_rl.value.surrogates.base import Surrogate
from kgp_rl.value.surrogates.kernel import InducingSurrogate
from kgp_rl.value.surrogates.table import TableSurrogate

MAX_DENSE_TABLE = 2000
"""Above this many rows a table's model merges duplicates, by inducing points at its cells."""


def stage_snapshot(planner: Planner, plan: Plan, decision: int, since_plan: Batch) -> StageGP:
    """The model of Q at a decision. `since_plan` holds the decisions made since the plan."""
    setup = planner.setup
    if setup.surrogate == "network":
        raise InputError("This agent has no GP of Q, so no stage model.")
    kernels = planner.kernels
    ridge = planner.scales.ridge
    h = plan.index(decision)
    stage = plan.stages[h]
    data = setup.rows_of_stage(planner.data, h)
    if plan.refresh:
        data = data.join(since_plan)
    kernel = state_action_kernel(
        kernels.state, kernels.action, setup.state_dim, setup.grid.shape[1]
    )
    inducing = _inducing_points(stage.surrogate, data)

    def fitted(ridge: float, mean: gpytorch.means.Mean, targets: Tensor) -> StageGP:
        if inducing is None:
            gp = CalibratedGP(kernel, ridge, mean)
        else:
            gp = CalibratedInducingGP(kernel, ridge, mean, inducing)
        gp.usual_variance = float(planner.bounds.seen.scale) ** 2
        gp.to(targets.device).append(data.inputs, targets)
        return gp

    regressed = setup.regressed(data)
    parts = [plan.targets(regressed.rows(rows), h) for rows in chunks(data.size)]
    targets = torch.cat([data.rewards[:0], *parts]) - stage.step_penalty
    mean = FixedMean(float(stage.q_prior))
    if stage.reward is None:
        return fitted(ridge, mean, targets)
    reward: torch.nn.Module
    if isinstance(stage.reward, KnownReward):
        reward = _Known(stage.reward, setup.state_dim)
    else:
        reward = _Regressed(fitted(setup.config.reward_ridge or ridge, FixedMean(0), data.rewards))
    return fitted(ridge, _Sum(mean, reward), targets + reward(data.inputs).detach())


def _inducing_points(surrogate: Surrogate, data: Batch) -> Tensor | None:
    if isinstance(surrogate, InducingSurrogate):
        return surrogate.factor.points
    if isinstance(surrogate, TableSurrogate) and data.size > MAX_DENSE_TABLE:
        return data.inputs.unique(dim=0)
    return None


class _Sum(gpytorch.means.Mean):
    """A reward that was left out of the targets enters the model as a part of its prior mean."""

    def __init__(self, constant: gpytorch.means.Mean, reward: torch.nn.Module) -> None:
        super().__init__()
        self.constant = constant
        self.reward = reward

    def forward(self, x: Tensor) -> Tensor:
        return self.constant(x) + self.reward(x)


class _Known(torch.nn.Module):
    def __init__(self, reward: KnownReward, state_dim: int) -> None:
        super().__init__()
        self.reward = reward
        self.state_dim = state_dim

    def forward(self, x: Tensor) -> Tensor:
        states, actions = x.flatten(0, -2).tensor_split([self.state_dim], 1)
        return self.reward.pairs(states, actions).view(x.shape[:-1])


class _Regressed(torch.nn.Module):
    def __init__(self, gp: StageGP) -> None:
        super().__init__()
        self.gp = gp

    def forward(self, x: Tensor) -> Tensor:
        return self.gp.mean_std(x)[0]
