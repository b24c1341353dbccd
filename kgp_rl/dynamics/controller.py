"""The frozen form of `gp_mpc`: it still plans, but its model is fixed."""

from typing import Any

import numpy as np
from torch import nn

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.dynamics.distil import distil
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.pilot import Course, Pilot
from kgp_rl.dynamics.simulator import Beyond
from kgp_rl.dynamics.stored import SCHEMA
from kgp_rl.errors import InputError


class MpcController(Controller):
    kind = "mpc"

    def __init__(
        self, task: Task, saved: dict[str, Any], beyond: Beyond | None = None, **_: Any
    ) -> None:
        super().__init__(task, saved)
        self.model: Model | None = SCHEMA.unpack(saved["model"])
        needed = [name for name in saved["needs"] if getattr(task, name) is None]
        if needed:
            names = ", ".join(f"{name}=" for name in needed)
            raise InputError(f"It was saved with your own {' and '.join(needed)}. Pass {names}.")
        if self.model:
            self.model.attach(task.physics)
        self.repeat = self.model.repeat if self.model else None
        self.pilot, self.course = Pilot(task, self.model, saved["beta"], beyond), Course()

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        self.course = self.course if step else Course()
        # The draws depend only on the step, so the same episode gets the same actions.
        rng = np.random.default_rng([self.task.seed, step])
        return self.pilot.act(
            self.course, state, step, rng, trusted=self.saved["trusted"], mask=mask
        )

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        if self.model is None:
            raise InputError("This policy has no model yet, so nothing to export. Play an episode.")
        with single_threaded_numpy():
            return distil(
                self.pilot, self.task, SCHEMA.unpack(self.saved["starts"]), self.saved["trusted"]
            )

    def uncertainty(self, state: Array, step: int) -> float:
        if self.model is None:
            return 1.0
        code = self.pilot.planned(state, step, np.random.default_rng([self.task.seed, step]))
        dynamics = self.model.cautious or self.model.dynamics
        stds = dynamics.relative_std(np.r_[state, code][None])
        return min(stds.max().item(), 1.0)
