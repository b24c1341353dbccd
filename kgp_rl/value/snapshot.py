"""One stage of a plan as a GPyTorch model."""

from typing import Any

import gpytorch
import torch
from torch import Tensor

from kgp_rl.gp.kernels.factory import state_action_kernel
from kgp_rl.gp.posterior import chunks
from kgp_rl.gp.stage_gp import FixedMean, InducingGP, StageGP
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
            gp = StageGP(kernel, ridge, mean)
        else:
            gp = InducingGP(kernel, ridge, mean, inducing)
        gp.to(targets.device).append(data.inputs, targets)
        return gp

    regressed = setup.regressed(data)
    parts = [plan.targets(regressed.rows(rows), h) for rows in chunks(data.size)]
    targets = torch.cat([data.rewards[:0], *parts]) - stage.step_penalty
    if stage.reward is None:
        return fitted(ridge, FixedMean(float(stage.q_prior)), targets)
    reward: KnownReward | StageGP
    if isinstance(stage.reward, KnownReward):
        reward = stage.reward
    else:
        reward = fitted(setup.config.reward_ridge or ridge, FixedMean(0), data.rewards)
    mean = _MeanWithReward(float(stage.q_prior), reward, setup.state_dim)
    return fitted(ridge, mean, targets + mean.rewards(data.inputs).detach())


def _inducing_points(surrogate: Surrogate, data: Batch) -> Tensor | None:
    if isinstance(surrogate, InducingSurrogate):
        return surrogate.factor.points
    if isinstance(surrogate, TableSurrogate) and data.size > MAX_DENSE_TABLE:
        return data.inputs.unique(dim=0)
    return None


class _MeanWithReward(FixedMean):
    """A reward that was left out of the targets enters the model as a part of its prior mean."""

    def __init__(self, constant: float, reward: KnownReward | StageGP, state_dim: int) -> None:
        super().__init__(constant)
        self.reward: Any = reward
        self.state_dim = state_dim

    def rewards(self, x: Tensor) -> Tensor:
        if isinstance(self.reward, StageGP):
            return self.reward.mean_std(x)[0]
        states, actions = x.flatten(0, -2).tensor_split([self.state_dim], 1)
        return self.reward.pairs(states, actions).view(x.shape[:-1])

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) + self.rewards(x)
