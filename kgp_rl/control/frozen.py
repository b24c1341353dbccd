"""The frozen form of `gp_mpc`: it still plans, but its model is fixed."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from kgp_rl.control.controller import Mpc
from kgp_rl.control.export.distil import distil
from kgp_rl.control.export.source import write_c
from kgp_rl.control.export.tables import tables_of
from kgp_rl.control.model import Model
from kgp_rl.control.plan import last_plan
from kgp_rl.control.report import Report, report
from kgp_rl.control.retargeting import rescored
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.core.plan import Plan
from kgp_rl.core.status import Status
from kgp_rl.core.task import FUNCTIONS, Task
from kgp_rl.data.view import View
from kgp_rl.errors import InputError
from kgp_rl.storage.schemas import pack, unpack
from kgp_rl.utils.threads import single_threaded_numpy


class MpcController(Controller):
    kind = "mpc"
    gaps = True

    def __init__(self, task: Task, saved: dict[str, Any], **_: Any) -> None:
        missing = [name for name in saved["needs"] if getattr(task, name) is None]
        if missing:
            names = ", ".join(f"{name}=" for name in missing)
            raise InputError(f"It was saved with your own {' and '.join(missing)}. Pass {names}.")
        model: Model | None = unpack(saved["model"])
        if model:
            model.attach(task)
        value = unpack(saved["terminal_value"])
        super().__init__(task, saved)
        self._memory = ControllerState.at_start()
        self._use(Mpc(task, model, saved["beta"], value, design=unpack(saved["first_design"])))

    def _use(self, mpc: Mpc) -> None:
        # A terminal value that has just been learned is kept, so that loading need not learn it.
        self.saved = self.saved | {"terminal_value": pack(mpc.value)}
        model = self.model = mpc.model
        self.design = mpc.design
        self.repeat = model.repeat if model else None
        self._mpc = mpc
        if mpc.design.fallback:
            trust = model.trust if model and self.saved["trusted"] else None
            self.plan_share = trust.share if trust else 0.0

    def retarget(self, task: Task, *, new_objective: bool) -> None:
        model = self.model
        beta = self.saved["beta"]
        if model and new_objective:
            before = model.scales.reward_spread
            model = rescored(model, task)
            beta *= model.scales.reward_spread / (before or 1)
        mpc = Mpc(task, model, beta, design=self.design)
        needs = [name for name in FUNCTIONS if getattr(task, name)]
        self.saved = self.saved | {"model": pack(model), "beta": beta, "needs": needs}
        self.task = task
        self._use(mpc)

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Array:
        if step == 0:
            self._memory = ControllerState.at_start()
        if not (self.model and self._mpc.solver.local):  # that draws nothing
            rng = self._generator(step)
        return self._mpc.act(
            self._memory, state, step, rng, mask, forecast, applied, trusted=self.saved["trusted"]
        )

    @property
    def status(self) -> Status:  # type: ignore[override]
        return self._memory.status

    @property
    def last_plan(self) -> Plan | None:  # type: ignore[override]
        return last_plan(self._memory, self.model, self.task)

    def report(self, names: list[str]) -> Report:
        return report(self.task, self.model, self._memory.decisions, names)

    def write_c(self, view: View, origin: dict[str, Any], path: Path) -> dict[str, Any]:
        return write_c(tables_of(self._mpc, self.task, self.saved["trusted"]), view, origin, path)

    def as_module(self) -> tuple[nn.Module, dict[str, Any]]:
        if self.model is None:
            raise InputError("This policy has no model yet, so nothing to export. Play an episode.")
        with single_threaded_numpy():
            starts = unpack(self.saved["starts"])
            return distil(self._mpc, self.task, starts, self.saved["trusted"])

    def uncertainty(self, state: Array, step: int) -> float:
        if self.model is None:
            return 1.0
        x = self._mpc.planned(state, step, self._generator(step))
        if x is None:
            return 1.0
        return min(self.model.dynamics.relative_std(x[None]).max().item(), 1.0)

    def _generator(self, step: int) -> np.random.Generator:
        """The draws depend only on the step, so the same episode gets the same actions."""
        return np.random.default_rng([self.task.seed, step])
