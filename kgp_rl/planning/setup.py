"""All that stays fixed over an agent's life, with the rules that follow from its options."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.kernels.config import KernelConfig
from kgp_rl.planning.betas import Schedule
from kgp_rl.planning.config import AGENTS, AgentConfig, DeclaredBounds, Parts
from kgp_rl.planning.value_steps import OptimisticProject, Project, RidgeFit, ValueStep, clip

RewardFunction = Callable[[Tensor, Tensor, int], Any]
VALUE_STEPS = ("project", "ridge", "clip")


@dataclass(frozen=True)
class Task:
    """The spaces, flattened, and the horizon in raw steps."""

    low: np.ndarray
    high: np.ndarray
    categorical: np.ndarray
    grid: Tensor
    discrete_actions: bool
    horizon: int

    @property
    def state_dim(self) -> int:
        return len(self.low)


@dataclass(frozen=True)
class Setup:
    task: Task
    config: AgentConfig
    kernel: KernelConfig | Kernel
    value_kernel: KernelConfig | Kernel | None
    """None if it is the surrogate's kernel."""
    beta: Schedule
    bounds: DeclaredBounds
    reward_fn: RewardFunction | None
    planned_episodes: int | None
    seed: int
    deployed: bool = False
    """Whether this is the one plan behind a frozen policy."""

    @property
    def parts(self) -> Parts:
        return AGENTS[self.config.name]

    @cached_property
    def value_step(self) -> ValueStep:
        choice = self.config.value_step or self.parts.value_step
        if choice == "project":
            return OptimisticProject() if self.config.projection.optimistic else Project()
        if choice == "ridge":
            return RidgeFit(self.config.value_ridge)
        return clip if isinstance(choice, str) else choice

    @property
    def on_anchors(self) -> bool:
        return getattr(self.value_step, "on_anchors", False)

    @property
    def categorical_states(self) -> bool:
        """Whether the surrogate's kernel is zero between any two different states."""
        named = isinstance(self.kernel, KernelConfig)
        return named and (self.kernel.name == "delta" or bool(self.task.categorical.all()))

    @property
    def tabular(self) -> bool:
        plain = self.parts.surrogate == "gp" and self.config.model != "reference"
        return plain and self.categorical_states and self.task.discrete_actions

    @property
    def action_sharing(self) -> float:
        """Sharing presumes that a step changes little, which jumps between categories do not."""
        return 0.0 if self.categorical_states else self.config.action_sharing

    @property
    def stationary(self) -> bool:
        """Whether one stage can stand for another, as holding and a short lookahead need."""
        continuous = not self.task.categorical.all()
        return continuous and self.config.pooled and self.config.reward != "known"

    @property
    def repeat(self) -> int:
        """For how many raw steps an action is held."""
        if self.config.repeat:
            return self.config.repeat
        holds = self.stationary and self.parts.surrogate
        return max(1, min(4, self.task.horizon // 50)) if holds else 1

    def decisions(self, repeat: int) -> int:
        return -(-self.task.horizon // repeat)

    def depth(self, repeat: int) -> int:
        """The number of stages. Dropping the repeat keeps the lookahead's length in raw steps."""
        if not (self.stationary and self.config.lookahead):
            return self.decisions(repeat)
        return min(self.decisions(repeat), self.config.lookahead * self.repeat // repeat)

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.task.grid.device)
