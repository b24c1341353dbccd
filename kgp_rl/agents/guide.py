"""KOVI-Proj's value beyond the depth of MPC's plans, and the evidence for using it."""

from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import torch

from kgp_rl.agents import constants
from kgp_rl.control.frozen import MpcController
from kgp_rl.control.terminal import ValueFunction
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.value.controller import GreedyController


@dataclass
class Trial:
    """The value is tried once plans are too short, and dropped for good if returns then fall."""

    unguided: list[float] = field(default_factory=list)
    """The returns of the latest episodes in a row whose plans were too short."""
    guided: list[float] = field(default_factory=list)
    planned_on: int = 0

    def record(self, earned: float, unsettled_share: float) -> None:
        if self.running:
            self.guided = [*self.guided, earned][-2 * constants.EPISODES :]
        elif not self.guided:
            self.unguided = (
                [*self.unguided, earned] if unsettled_share > constants.UNSETTLED else []
            )

    @property
    def running(self) -> bool:
        failed = len(self.guided) >= constants.EPISODES and fmean(self.guided) < fmean(
            self.unguided
        )
        return len(self.unguided) >= constants.EPISODES and not failed


class GuidedController(MpcController):
    kind = "guided_mpc"

    def __init__(self, task: Task, saved: dict[str, Any], **own: Any) -> None:
        guide = GreedyController(task, saved["value"], **own)
        super().__init__(task, saved, value_of(guide))
        self.own = guide.own


def value_of(controller: GreedyController) -> ValueFunction:
    return partial(_value, controller)


def _value(controller: GreedyController, observations: Array, steps_left: int) -> Array:
    states = torch.from_numpy(observations)
    return controller(states, controller.task.horizon - steps_left).amax(1).numpy(force=True)
