"""The policies of `auto` that hold both a planner and model-free KOVI-Proj."""

from functools import partial
from typing import Any

import torch

from kgp_rl.control.frozen import MpcController
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.value.controller import GreedyController


class MpcWithQ(MpcController):
    """It acts by its plans. Q is for programs that call a policy for sparse rewards as a module."""

    kind = "mpc_with_q"

    def __init__(self, task: Task, saved: dict[str, Any], **own: Any) -> None:
        super().__init__(task, saved)
        self.q = GreedyController(task, saved["value"], **own)
        self.own = self.q.own

    def current(self) -> dict[str, Any]:
        return self.saved | {"value": self.q.current()}

    def forward(self, states: torch.Tensor, step: int) -> torch.Tensor:
        return self.q(states, step)


class GuidedController(MpcController):
    """As format 4 stored it: its plans end in that value."""

    kind = "guided_mpc"

    def __init__(self, task: Task, saved: dict[str, Any], **own: Any) -> None:
        guide = GreedyController(task, saved["value"], **own)
        super().__init__(task, saved, partial(_value, guide))
        self.own = guide.own


def _value(controller: GreedyController, observations: Array, steps_left: int) -> Array:
    states = torch.from_numpy(observations)
    return controller(states, controller.task.horizon - steps_left).amax(1).numpy(force=True)
