"""One stage of a plan as a GPyTorch model."""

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
from kgp_rl.value.surrogates.kernel import InducingSurrogate

MAX_DENSE_TABLE = 2000
"""Above this many rows a table's model merges duplicates, by inducing points at its cells."""


def stage_snapshot(planner: Planner, plan: Plan, decision: int, fresh: Batch) -> StageGP:
    """The model of Q at a decision. `fresh` holds the decisions made since the plan."""
    setup = planner.setup
    kernels = planner.kernels
    h = plan.index(decision)
    stage = plan.stages[h]
    data = planner.regressions.rows_of(planner.data, h)
    data = data.join(fresh) if plan.refresh else data
    width = setup.state_dim
    ridge = planner.scales.ridge
    kernel = state_action_kernel(kernels.state, kernels.action, width, setup.grid.shape[1])

    inducing = None
    if isinstance(stage.surrogate, InducingSurrogate):
        inducing = stage.surrogate.factor.points
    elif setup.surrogate == "table" and data.size > MAX_DENSE_TABLE:
        inducing = data.inputs.unique(dim=0)

    def model(ridge: float, mean: gpytorch.means.Mean, targets: Tensor) -> StageGP:
        gp = (
            StageGP(kernel, ridge, mean)
            if inducing is None
            else InducingGP(kernel, ridge, mean, inducing)
        )
        gp.to(targets.device).append(data.inputs, targets)
        return gp

    regressed = setup.regressed(data)
    targets = torch.cat(
        [data.rewards[:0], *(plan.targets(regressed.rows(r), h) for r in chunks(data.size))]
    )
    mean: gpytorch.means.Mean = FixedMean(float(stage.prior) - stage.step_penalty)
    targets = targets - stage.step_penalty
    if stage.reward:
        if isinstance(stage.reward, KnownReward):
            reward: torch.nn.Module = _Known(stage.reward, width)
        else:
            reward = _Regressed(
                model(setup.config.reward_ridge or ridge, FixedMean(0), data.rewards)
            )
        mean = _Sum(mean, reward)
        targets = targets + reward(data.inputs).detach()
    return model(ridge, mean, targets)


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
        return self.reward.pairs(*x.flatten(0, -2).tensor_split([self.state_dim], 1)).view(
            x.shape[:-1]
        )


class _Regressed(torch.nn.Module):
    def __init__(self, gp: StageGP) -> None:
        super().__init__()
        self.gp = gp

    def forward(self, x: Tensor) -> Tensor:
        return self.gp.mean_std(x)[0]
