"""Stored policies of `auto` whose plans end in the value of model-free KOVI-Proj."""

from functools import partial
from typing import Any

import torch

from kgp_rl.control.frozen import MpcController
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.value.controller import GreedyController


class GuidedController(MpcController):
    kind = "guided_mpc"

    def __init__(self, task: Task, saved: dict[str, Any], **own: Any) -> None:
        guide = GreedyController(task, saved["value"], **own)
        super().__init__(task, saved, partial(_value, guide))
        self.own = guide.own


def _value(controller: GreedyController, observations: Array, steps_left: int) -> Array:
    states = torch.from_numpy(observations)
    return controller(states, controller.task.horizon - steps_left).amax(1).numpy(force=True)
