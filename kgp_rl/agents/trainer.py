"""Keeping a learner in step with the data."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kgp_rl.agents.config import MODEL_BASED
from kgp_rl.core.learner import Learner
from kgp_rl.core.task import DECLARATIONS, Task
from kgp_rl.core.tracking import Tracking
from kgp_rl.core.transitions import Transitions
from kgp_rl.data.declarations import declared
from kgp_rl.data.experience import Experience, table_for
from kgp_rl.data.screen import Screen
from kgp_rl.data.view import View
from kgp_rl.utils.modes import in_default_modes

log = logging.getLogger("kgp_rl")

GROWTH, MOST_STEPS = 1.5, 1000
"""The history is chosen again when the data have grown by half. Without a horizon, an update is
due then too, and at the latest after 1,000 steps."""

Make = Callable[[Task], tuple[Learner, dict[str, Any]]]
ChooseHistory = Callable[[Transitions, Task, bool], int] | None


class Fitted(NamedTuple):
    history: int
    learner: Any
    screen: Screen
    updates: list[tuple[int, int]]
    history_chosen_at: int


class Trainer:
    """`make` builds a new learner whenever its view of the past has changed.

    That comes with a new objective or history, the first mask, or a wild value.
    """

    learner: Learner
    _updates: list[tuple[int, int]]
    """The raw steps and the episodes that each `update` of the learner has seen."""

    def __init__(self, view: View, make: Make, choose_history: ChooseHistory) -> None:
        self.make = make
        self.choose_history = choose_history
        self.experience = Experience(view)
        self._history_chosen_at = 0
        self.recipe = self._start(view)
        self._ranges: tuple[int, Any] = 0, None

    @in_default_modes
    def update(self) -> None:
        data = self.experience.data
        if not self._updates or self._updates[-1][0] < data.size:
            self.learner.update(self.experience.learned)
            self._updates.append((data.size, data.episodes))

    @property
    def planned_on(self) -> int:
        """The raw steps that the last update has seen."""
        return self._updates[-1][0] if self._updates else 0

    def update_is_due(self) -> bool:
        """In a task without a horizon."""
        planned = self.planned_on
        due = self.experience.data.size > min(GROWTH * planned, planned + MOST_STEPS)
        return due and self.recipe.get("refit_in_episodes", True)

    def history_is_urgent(self) -> bool:
        """A dead time that is overlooked breaks limits, so it is sought within episodes too."""
        raw = self.experience.view.raw
        guarded = self.choose_history and (raw.is_process or raw.baseline)
        return bool(guarded and self.recipe["refit_in_episodes"])

    def update_if_new(self) -> None:
        if not self.planned_on:
            self.update()

    def catch_up(self) -> None:
        """After new rows. A learner that has taken in a wild one is replaced."""
        if self.experience.outdated:
            self._start_again(self.experience.view)

    @in_default_modes
    def review(self, *, history: bool = True) -> None:
        """Look again at any reward that is taken on trust, and at the history."""
        experience = self.experience
        size = self.experience.data.size
        if experience.screen.on_trust:
            experience.review()
            self.catch_up()
        if history and self.choose_history and size > GROWTH * self._history_chosen_at:
            self._history_chosen_at = size
            view = experience.view
            least = int(view.move_penalty > 0)
            bare = View(dataclasses.replace(view.raw, objective=None), 0)
            chosen = self.choose_history(experience.clean(bare), bare.task, view.history > least)
            steps = max(chosen, least)
            if steps != view.history:
                message = "After %d steps, the plant's lags call for a history of %d steps."
                log.info(message, size, steps)
                self._start(self._view(steps))

    def aim_at(self, objective: Any, tracking: Tracking | None) -> None:
        view = self._view(objective=objective, tracking=tracking)
        if self.recipe["agent"] in tuple(MODEL_BASED):
            task = declared(view.raw, *(getattr(view.raw, key) for key in DECLARATIONS))
            view = View(task, view.history, view.move_penalty)
        self._start(view)
        if view.raw.exogenous:
            self.recipe["exogenous"] = view.raw.exogenous
        if self.experience.data.size:  # the rewards are screened only while they are learned from
            self.experience.review()
            self.catch_up()

    def use_masks(self) -> None:
        """The first mask gives the record its columns for them."""
        if not self.experience.view.raw.masked:
            self.experience = self.experience.with_masks(view := self._view(masked=True))
            self._start_again(view)

    def learned_ranges(self) -> Any:
        """Those of the observations that the last update has seen."""
        if self._ranges[0] != (size := self.planned_on):
            self._ranges = size, self.experience.ranges(size)
        return self._ranges[1]

    def origin(self) -> dict[str, Any]:
        """What a policy knows of the data that it comes from."""
        experience = self.experience
        ranges = experience.ranges(experience.data.size)
        return {"ranges": ranges, "names": experience.names, "seconds": experience.seconds}

    def fitted(self) -> Fitted:
        """What has been learned, for a study in another process that has the same rows."""
        learner: Any = self.learner
        experience = self.experience
        counts = (self._updates[-1:], self._history_chosen_at)
        return Fitted(experience.view.history, learner.fitted(), experience.screen, *counts)

    def prepared(self, fitted: Fitted) -> Callable[[], None]:
        """Do the slow part of taking that over, which changes nothing. The result does the rest."""
        view = self.experience.view
        view = view if fitted.history == view.history else self._view(fitted.history)
        learner: Any = self.make(view.task)[0]
        learned = table_for(view)
        learner.take_fitted(fitted.learner, learned)

        def swap() -> None:
            learner.succeed(self.learner)
            self.experience.adopt(view, learned, fitted.screen, fitted.updates[-1][0])
            self.learner = learner
            self._updates = fitted.updates
            self._history_chosen_at = fitted.history_chosen_at

        return swap

    def state_dict(self) -> dict[str, Any]:
        experience = self.experience
        data = self.experience.data
        return {
            "recipe": self.recipe,
            "transitions": torch.from_numpy(data.rows.copy()),
            "screen": experience.screen.state_dict(),
            "earned": self._earned(),
            "updates": self._updates,
            "learner": self.learner.state_dict(),
            "episodes": [data.episodes, experience.learned.episode],
            "history": [experience.view.history, self._history_chosen_at],
            "logged": [data.logged, experience.has_acted],
            "source": [experience.names, experience.seconds],
        }

    @in_default_modes
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Without the learner's state, its updates are replayed."""
        if state["transitions"].shape[1] > self.experience.data.columns.width:
            self.use_masks()
        experience = self.experience
        data = self.experience.data
        rows = state["transitions"].numpy()
        (history, self._history_chosen_at, *_) = state["history"]
        if history != experience.view.history:
            self._start(self._view(history))
        experience.has_acted = True
        data.logged = state["logged"][0]
        if state["learner"] is None:
            for size, episodes in state["updates"]:
                experience.add(rows[data.size : size], episodes)
                self.catch_up()
                self.review()
                self.update()
            experience.add(rows[data.size :], state["episodes"][0])
            self.catch_up()
        else:
            data.extend(rows[data.size :])
            data.episodes, experience.screen = state["episodes"][0], Screen(data.columns)
            if "screen" in state:
                experience.screen.load_state_dict(state["screen"])
            experience.look_through(experience.view, lambda _: None)
            self.learner.load_state_dict(state["learner"], experience.learned)
        self._updates = list(state["updates"])
        experience.learned.episode = state["episodes"][1]
        experience.has_acted = state["logged"][1]
        experience.names, experience.seconds = state.get("source", (experience.names, None))
        if not math.isclose(earned := self._earned(), state.get("earned", earned), rel_tol=1e-6):
            log.info("The objective is not the one it was saved with, so the agent plans anew.")
            self._start_again(experience.view)

    def _earned(self) -> float:
        """It shows whether a loaded agent has been given another objective."""
        scored = self.experience.view.raw.objective
        return float(self.experience.learned.rewards.sum()) if scored else 0.0

    def _view(self, history: int | None = None, **changes: Any) -> View:
        view = self.experience.view
        task = dataclasses.replace(view.raw, **changes)
        return View(task, view.history if history is None else history, view.move_penalty)

    def _start_again(self, view: View) -> None:
        """The new learner is brought as far as the old one, since it may have to act at once."""
        learned = self.experience.has_acted or any(size for size, _ in self._updates)
        self._start(view)
        if learned or not self.experience.data.size:
            self.update()

    @in_default_modes
    def _start(self, view: View) -> dict[str, Any]:
        """Make a learner for the data so far, and return the options that make it again."""
        learner, recipe = self.make(view.task)
        self.experience.look_through(view, learner.update)
        self.learner, self._updates = learner, [(0, 0)] if self.experience.data.size else []
        return recipe
