"""All that stays fixed over an agent's life, with the rules that follow from its options."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.core.spaces import Points
from kgp_rl.core.task import Task
from kgp_rl.gp.betas import Schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.value.batch import Batch
from kgp_rl.value.config import AGENTS, GRID_POINTS, Parts, ValueConfig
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

MAX_GRID_POINTS = 800
"""The default of `max_points` on a grid of actions."""
LOOKAHEAD = 50
"""The default of `lookahead`, in decisions."""
MAX_REPEAT = 4
"""One short step changes Q too little for the regression to tell the actions apart, so by default
an action is repeated for up to so many steps."""
MIN_DECISIONS = 50
"""The default repeat leaves an episode at least so many decisions, so that control stays fine."""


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
    grid_points: Points | None = GRID_POINTS
    """What `Actions.grid` makes them from."""
    why_a_grid: str | None = None
    """What keeps KOVI-Proj from the whole box of actions, if something does."""
    bonus_sign: int = 1
    """1 to explore. The plan behind a frozen policy has 0, or -1 to stay near the data."""

    @property
    def explores(self) -> bool:
        return self.bonus_sign > 0

    @property
    def has_margin(self) -> bool:
        """Whether the ceiling gets an optimism margin. A declared ceiling never does."""
        declared = self.task.bounds
        estimated = declared.max_value is None and declared.max_reward is None
        config = self.config
        return estimated and self.explores and config.probe and config.prior_mean == "ceiling"

    @cached_property
    def parts(self) -> Parts:
        return AGENTS[self.config.name]

    @property
    def max_grid_points(self) -> int:
        return self.config.max_points or MAX_GRID_POINTS

    @cached_property
    def action_bounds(self) -> tuple[Tensor, Tensor]:
        actions = self.task.actions
        return self.grid.new_tensor(actions.low), self.grid.new_tensor(actions.high)

    @property
    def categorical(self) -> np.ndarray:
        return self.task.observations.categorical

    @property
    def state_dim(self) -> int:
        return self.task.observations.size

    @property
    def kernels(self) -> list[KernelConfig | Kernel]:
        """The surrogate's kernel, and then the value kernel if that differs."""
        return [self.kernel] if self.value_kernel is None else [self.kernel, self.value_kernel]

    def scales_with_data(self, kernel: KernelConfig | Kernel) -> bool:
        """Whether a kernel's length-scales come from the range of the states."""
        if isinstance(kernel, KernelConfig):
            numeric = kernel.name != "delta" and not self.categorical.all()
            return numeric and kernel.lengthscale is None
        return bool(self.config.rescale_kernel)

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
    def projects(self) -> bool:
        """Whether the value step may solve the QCQP, as one of the user's own on anchors may."""
        return self.on_anchors and not isinstance(self.value_step, RidgeFit)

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
        """Actions share data if a step changes the state little, which categories never do."""
        return 0.0 if self.categorical_states else self.config.action_sharing

    @property
    def stationary(self) -> bool:
        """Whether one stage can stand for another, as action repeat and a lookahead need."""
        continuous = not self.categorical.all()
        return continuous and self.config.pooled and self.config.reward != "known"

    @property
    def repeat(self) -> int:
        """For how many raw steps an action is repeated."""
        if self.config.repeat:
            return self.config.repeat
        can_repeat = self.stationary and not (self.task.masked or self.task.endless)
        if not (can_repeat and self.parts.surrogate):
            return 1
        return max(1, min(MAX_REPEAT, self.task.horizon // MIN_DECISIONS))

    def depth(self, repeat: int) -> int:
        """The number of stages. Dropping the repeat keeps the lookahead's length in raw steps."""
        if not ((self.stationary or self.task.endless) and self.config.lookahead):
            return self.task.decisions(repeat)
        lookahead = LOOKAHEAD if self.config.lookahead == "auto" else self.config.lookahead
        return min(self.task.decisions(repeat), lookahead * self.repeat // repeat)

    def rows_of_stage(self, data: Batch, h: int) -> Batch:
        """The part of `data` that stage `h` is fitted to."""
        config = self.config
        own = data if config.pooled else data.rows(data.stages == h)
        return own.rows(slice(-config.buffer, None)) if config.buffer else own

    def regressed(self, data: Batch) -> Batch:
        """`data` as Q's surrogate sees it: without the rewards, unless those are in the targets."""
        learned = self.config.reward == "learned"
        return data if learned else data._replace(rewards=torch.zeros_like(data.rewards))

    def tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values, device=self.grid.device)
