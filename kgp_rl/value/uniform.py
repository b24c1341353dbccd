"""The baseline that picks actions at random from the value learner's grid."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller, Learner
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.value.setup import Setup
from kgp_rl.value.statistics import STATISTICS


class UniformController(Controller):
    kind = "uniform"

    def __init__(self, task: Task, saved: dict[str, Any], **_: Any) -> None:
        super().__init__(task, saved)
        self._grid = task.actions.grid(saved["action_grid"])

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        grid = self._grid if mask is None else self._grid[mask]
        return grid[rng.integers(len(grid))]


class UniformLearner(Learner):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.task)
        self.repeat = setup.config.repeat or 1
        self._controller = UniformController(setup.task, {"action_grid": setup.grid_points})

    def update(self, data: Transitions) -> None:
        """There is nothing to learn."""

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        rng.random()  # the draw of epsilon-greedy, so that a seed gives the episodes it always has
        return self._controller.act(state, step, rng, mask)

    def freeze(self, pessimistic: bool) -> Controller:
        return self._controller

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        """There is nothing to restore."""

    def statistics(self) -> dict[str, float | None]:
        return dict.fromkeys(STATISTICS)
