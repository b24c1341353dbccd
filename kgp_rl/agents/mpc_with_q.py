"""The policy of `auto` for sparse rewards, which holds both a planner and KOVI-Proj's Q."""

from typing import Any

import torch

from kgp_rl.control.frozen import MpcController
from kgp_rl.core.task import Task
from kgp_rl.value.controller import GreedyController


class MpcWithQ(MpcController):
    """It acts by its plans. Q is for programs that call the policy as a module."""

    kind = "mpc_with_q"

    def __init__(self, task: Task, saved: dict[str, Any], **own: Any) -> None:
        super().__init__(task, saved)
        self.q = GreedyController(task, saved["value"], **own)
        self.own = self.q.own

    def current(self) -> dict[str, Any]:
        return self.saved | {"value": self.q.current()}

    def forward(self, states: torch.Tensor, step: int) -> torch.Tensor:
        return self.q(states, step)

    def q_of(self, states: torch.Tensor, actions: torch.Tensor, step: int) -> torch.Tensor:
        return self.q.q_of(states, actions, step)
