"""The frozen form of `gp_mpc`: it still plans, but its model is fixed."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.learner import Controller
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.search import Search
from kgp_rl.dynamics.simulator import Beyond, Simulator
from kgp_rl.dynamics.stored import unpack
from kgp_rl.errors import InputError


class MpcController(Controller):
    kind = "mpc"

    def __init__(
        self, task: Task, saved: dict[str, Any], beyond: Beyond | None = None, **_: Any
    ) -> None:
        super().__init__(task, saved)
        self._model, self._codes = unpack(saved["model"]), Codes(task.actions)
        self._plans: Plans | None = None
        if self._model is None:
            return
        if not (self._model.reward or task.objective):
            raise InputError("It was saved with your own objective. Pass it as objective=.")
        self.repeat = self._model.repeat
        simulator = Simulator(self._model, self._codes, task.objective, beyond)
        self._search = Search(simulator, saved["beta"])

    def act(self, state: Array, step: int, rng: np.random.Generator) -> Array:
        if self._model is None:
            return self._codes.decode(self._codes.random(rng))
        code, self._plans = self._decide(self._plans if step else None, state, step)
        return self._codes.decode(code)

    def uncertainty(self, state: Array, step: int) -> float:
        if self._model is None:
            return 1.0
        inputs = np.r_[state, self._decide(None, state, step)[0]][None]
        stds = self._model.dynamics.relative_std(inputs, range(self._model.chart.size))
        return min(stds.max().item(), 1.0)

    def _decide(self, plans: Plans | None, state: Array, step: int) -> tuple[Array, Plans]:
        """The draws depend only on the step, so the same episode gets the same actions."""
        with single_threaded_numpy():
            rng = np.random.default_rng([self.task.seed, step])
            return self._search.decide(plans, state, self.task.horizon - step, rng)
