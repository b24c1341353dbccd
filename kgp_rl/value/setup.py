"""All that stays fixed over an agent's life, with the rules that follow from its options."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.core.task import Task
from kgp_rl.gp.betas import Schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.config import AGENTS, Parts, ValueConfig
from kgp_rl.value.value_steps import (
    OptimisticProject,
    Project,
    RidgeFit,
    ValueStep,
    clip,
    works_on_anchors,
)

RewardFunction = Callable[[Tensor, Tensor, int], Any]
VALUE_STEPS = ("project", "ridge", "clip")


@dataclass(frozen=True)
class Setup:
    task: Task
    config: ValueConfig
    kernel: KernelConfig | Kernel
    value_kernel: KernelConfig | Kernel | None
    """None if it is the surrogate's kernel."""
    beta: Schedule
    reward_fn: RewardFunction | None
    grid: Tensor
    """The actions to choose from, (A, m)."""
    deployed: bool = False
    """Whether this is the one plan behind a frozen policy."""

    @cached_property
    def parts(self) -> Parts:
        return AGENTS[self.config.name]

    @property
    def categorical(self) -> np.ndarray:
        return self.task.observations.categorical

    @property
    def state_dim(self) -> int:
        return self.task.observations.size

    @cached_property
    def value_step(self) -> ValueStep:
        choice = self.config.value_step or self.parts.value_step
        if choice == "project":
            return OptimisticProject() if self.config.projection.optimistic else Project()
        if choice == "ridge":
            return RidgeFit(self.config.value_ridge)
        return clip if isinstance(choice, str) else choice

    @cached_property
    def on_anchors(self) -> bool:
        return works_on_anchors(self.value_step)

    @property
    def categorical_states(self) -> bool:
        """Whether the surrogate's kernel is zero between any two different states."""
        named = isinstance(self.kernel, KernelConfig)
        return named and (self.kernel.name == "delta" or bool(self.categorical.all()))

    @cached_property
    def surrogate(self) -> str:
        """Which regression stands for Q: kernel, table, reference or network."""
        if self.parts.surrogate == "network":
            return "network"
        if self.config.model == "reference":
            return "reference"
        return "table" if self.categorical_states and self.task.actions.discrete else "kernel"

    @property
    def action_sharing(self) -> float:
        """Actions share data because one step changes the state little. Categories jump."""
        return 0.0 if self.categorical_states else self.config.action_sharing

    @property
    def stationary(self) -> bool:
        """Whether one stage can stand for another, as holding and a short lookahead need."""
        continuous = not self.categorical.all()
        return continuous and self.config.pooled and self.config.reward != "known"

    @property
    def repeat(self) -> int:
        """For how many raw steps an action is held."""
        if self.config.repeat:
            return self.config.repeat
        longest = min(constants.MAX_REPEAT, self.task.horizon // constants.MIN_DECISIONS)
        holds = (
            self.stationary and self.parts.surrogate and not (self.task.masked or self.task.endless)
        )
        return max(1, longest) if holds else 1

    def decisions(self, repeat: int) -> int:
        return -(-self.task.horizon // repeat)

    def depth(self, repeat: int) -> int:
        """The number of stages. Dropping the repeat keeps the lookahead's length in raw steps."""
        if not ((self.stationary or self.task.endless) and self.config.lookahead):
            return self.decisions(repeat)
        return min(self.decisions(repeat), self.config.lookahead * self.repeat // repeat)

    def regressed(self, data: Batch) -> Batch:
        """`data` as Q's surrogate sees it: without the rewards, unless those are in the targets."""
        learned = self.config.reward == "learned"
        return data if learned else data._replace(rewards=torch.zeros_like(data.rewards))

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.grid.device)
