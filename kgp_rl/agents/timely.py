"""An agent with a deadline: `act` and `observe` never fit."""

import dataclasses
import warnings
from typing import Any

from kgp_rl.agents.agent import Agent
from kgp_rl.agents.background import Background
from kgp_rl.agents.trainer import ChooseHistory, Make
from kgp_rl.core.learner import Learner
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.data import schedule
from kgp_rl.data.log import Log
from kgp_rl.data.view import View
from kgp_rl.errors import PlanningWarning


class TimelyAgent(Agent):
    """Steps only go to the record. The learner sees them in `plan`, or in another process."""

    def __init__(self, view: View, make: Make, choose_history: ChooseHistory = None) -> None:
        super().__init__(view, make, choose_history)
        self._background = Background()

    @property
    def learner(self) -> Learner:
        self._settle()
        return self._trainer.learner

    @property
    def learned(self) -> Transitions:
        self._settle()
        return self._trainer.experience.learned

    def plan(self) -> None:
        super().plan()
        self._share()
        if self.horizon is None and self._trainer.refits_in_episodes:
            self._background.start()

    def take_log(self, read: Log) -> str:
        self._settle()
        summary = super().take_log(read)
        self.plan()
        return summary

    def use_masks(self) -> None:
        if not self.task.masked:
            self._settle()
            super().use_masks()
            self._share()

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._share()

    def _retarget(self, task: Task) -> None:
        self._settle()
        super()._retarget(task)
        self._share()

    def _state(self) -> dict[str, Any]:
        self._settle()
        return super()._state()

    def _review(self, history: bool = True) -> None:
        self._settle()
        super()._review(history)

    def _settle(self) -> None:
        self._trainer.experience.settle()
        if self._trainer.experience.outdated:
            self._catch_up()
            self._share()

    def _add(self, row: list[float]) -> None:
        self._trainer.experience.record(row)
        self._past = self.view.past(self.data)

    def _learn_if_due(self, step: int) -> None:
        self._take_finished_fit()
        background = self._background
        size = self.data.size
        if self.horizon is None:
            due = schedule.background_fit_is_due(size, background.size)
        else:
            due = step == 0 and size > background.size
        if due and self._trainer.refits_in_episodes and not background.is_busy:
            if self.horizon:
                message = "With a deadline, act does not fit, so this episode's model comes late."
                warnings.warn(f"{message} Call plan between episodes.", PlanningWarning, 5)
            background.fit(self._trainer)

    def _take_finished_fit(self) -> None:
        if swap := self._background.finished():
            before = self.history
            swap()
            if self.history != before:
                self._past = self.view.past(self.data)

    def _share(self) -> None:
        """The other process starts anew from the trainer as it is. It never calls a baseline."""
        trainer = self._trainer
        if not trainer.refits_in_episodes:
            return
        view = self.view
        task = dataclasses.replace(view.raw, baseline=_never_called if view.raw.baseline else None)
        parts = View(task, view.history, view.move_penalty), trainer.make, trainer.choose_history
        self._background.reset(parts, trainer.state_dict(), trainer.planned_on)


def _never_called(*_: Any) -> Any:
    raise AssertionError
