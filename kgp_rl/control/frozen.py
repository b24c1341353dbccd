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
from kgp_rl.control.report import Report, report
from kgp_rl.control.state import ControllerState
from kgp_rl.control.terminal.base import ValueFunction
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.data.view import View
from kgp_rl.errors import InputError
from kgp_rl.storage.schemas import unpack
from kgp_rl.utils.threads import single_threaded_numpy


class MpcController(Controller):
    kind, gaps = "mpc", True

    def __init__(
        self, task: Task, saved: dict[str, Any], value: ValueFunction | None = None, **_: Any
    ) -> None:
        super().__init__(task, saved)
        self.model: Model | None = unpack(saved["model"])
        needed = [name for name in saved["needs"] if getattr(task, name) is None]
        if needed:
            names = ", ".join(f"{name}=" for name in needed)
            raise InputError(f"It was saved with your own {' and '.join(needed)}. Pass {names}.")
        if self.model:
            self.model.attach(task)
        self.repeat = self.model.repeat if self.model else None
        self._mpc = Mpc(task, self.model, saved["beta"], value)
        self._memory = ControllerState()
        if task.baseline or (self.model and self.model.logged_controller):
            trust = saved["trusted"] and self.model and self.model.trust
            self.plan_share = trust.share if trust else 0.0

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Array:
        self._memory = self._memory if step else ControllerState.at_start()
        if not (self.model and self._mpc.problem.local):
            # The draws depend only on the step, so the same episode gets the same actions.
            rng = np.random.default_rng([self.task.seed, step])
        return self._mpc.act(
            self._memory, state, step, rng, mask, forecast, applied, trusted=self.saved["trusted"]
        )

    @property
    def status(self) -> Status:  # type: ignore[override]
        return self._memory.status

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
        x = self._mpc.planned(state, step, np.random.default_rng([self.task.seed, step]))
        return (
            1.0 if x is None else min(self.model.dynamics.relative_std(x[None]).max().item(), 1.0)
        )
