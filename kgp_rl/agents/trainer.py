"""Keeping a learner in step with the data."""

import dataclasses
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from kgp_rl.core.learner import Learner
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.data import schedule
from kgp_rl.data.experience import Experience, table_for
from kgp_rl.data.screen import Screen
from kgp_rl.data.view import View
from kgp_rl.utils.modes import in_default_modes

log = logging.getLogger("kgp_rl")

Make = Callable[[Task], tuple[Learner, dict[str, Any]]]
"""From a task to a new learner, and the options that make it again."""
ChooseHistory = Callable[[Transitions, Task, bool], int] | None
"""From the data and the task without a history, and whether one is in use, to the one needed."""


class Update(NamedTuple):
    """What the learner had seen at one of its updates."""

    steps: int
    episodes: int


class Fitted(NamedTuple):
    """What has been learned, for a trainer in another process that has the same rows."""

    history: int
    learner: Any
    screen: Screen
    update: Update
    history_chosen_at: int


class Trainer:
    """Has the data and the learner. It makes a new learner whenever the past looks different.

    That comes with a new objective or history, with the first mask, and when a row that has been
    learned from turns out to hold an outlier.
    """

    learner: Learner
    _updates: list[Update]

    def __init__(self, view: View, make: Make, choose_history: ChooseHistory) -> None:
        self.make = make
        self.choose_history = choose_history
        self.experience = Experience(view)
        self._history_chosen_at = 0
        self.recipe = self._start(view)
        self._ranges: tuple[int, Any] = 0, None

    @property
    def planned_on(self) -> int:
        """The raw steps that the last update has seen."""
        return self._updates[-1].steps if self._updates else 0

    @property
    def refits_in_episodes(self) -> bool:
        return self.recipe.get("refit_in_episodes", True)

    @in_default_modes
    def update(self) -> None:
        data = self.experience.data
        if not self._updates or self.planned_on < data.size:
            self.learner.update(self.experience.learned)
            self._updates.append(Update(data.size, data.episodes))

    def endless_update_is_due(self) -> bool:
        size = self.experience.data.size
        return schedule.endless_update_is_due(size, self.planned_on) and self.refits_in_episodes

    def reviews_within_episodes(self) -> bool:
        if not (self.choose_history and self.refits_in_episodes):
            return False
        design = self.learner.design
        return design is not None and design.history_in_episodes

    def catch_up(self) -> None:
        """After new rows. A learner that has taken in an outlier is replaced."""
        if self.experience.outdated:
            self._start_again(self.experience.view)

    @in_default_modes
    def review(self, *, history: bool = True) -> None:
        """Look again at any far reward that has been accepted so far, and at the history."""
        if self.experience.screen.on_trust:
            self.experience.review()
            self.catch_up()
        size = self.experience.data.size
        if history and schedule.history_is_due(size, self._history_chosen_at):
            self._choose_history()

    @in_default_modes
    def retarget(self, task: Task) -> bool:
        """Go on in `task`, which has another objective or other limits.

        Return whether the new learner has taken over what the old one had learned.
        """
        before = self.learner
        updates = self._updates
        old = self.experience.view
        self._start(View(task, old.history, old.move_penalty))
        inherits = task.exogenous == old.raw.exogenous and bool(self.experience.data.size)
        inherits = inherits and self.learner.inherit(before, self.experience.learned)
        if inherits:
            self._updates = updates
        if self.experience.data.size and bool(task.objective) != bool(old.raw.objective):
            self.experience.review()  # the rewards are screened only while they are learned from
            self.catch_up()
        return inherits

    def use_masks(self) -> None:
        """The first mask gives the record its columns for them."""
        if not self.experience.view.raw.masked:
            view = self._view(masked=True)
            self.experience = self.experience.with_masks(view)
            self._start_again(view)

    def learned_ranges(self) -> Any:
        """Those of the observations that the last update has seen."""
        size = self.planned_on
        if self._ranges[0] != size:
            self._ranges = size, self.experience.ranges(size)
        return self._ranges[1]

    def origin(self) -> dict[str, Any]:
        """What a policy knows of the data that it comes from."""
        experience = self.experience
        ranges = experience.ranges(experience.data.size)
        return {"ranges": ranges, "names": experience.names, "seconds": experience.seconds}

    def fitted(self) -> Fitted:
        learner: Any = self.learner
        return Fitted(
            history=self.experience.view.history,
            learner=learner.fitted(),
            screen=self.experience.screen,
            update=self._updates[-1],
            history_chosen_at=self._history_chosen_at,
        )

    def prepared(self, fitted: Fitted) -> Callable[[], None]:
        """Do the slow part of taking a fit over. Only calling the result changes anything."""
        view = self.experience.view
        if fitted.history != view.history:
            view = self._view(fitted.history)
        learner: Any = self.make(view.task)[0]
        learned = table_for(view)
        learner.take_fitted(fitted.learner, learned)

        def swap() -> None:
            learner.succeed(self.learner)
            self.experience.adopt(view, learned, fitted.screen, fitted.update.steps)
            self.learner = learner
            self._updates = [fitted.update]
            self._history_chosen_at = fitted.history_chosen_at

        return swap

    def state_dict(self) -> dict[str, Any]:
        experience = self.experience
        data = experience.data
        return {
            "recipe": self.recipe,
            "transitions": torch.from_numpy(data.rows.copy()),
            "screen": experience.screen.state_dict(),
            "earned": self._objective_total(),
            "updates": [tuple(update) for update in self._updates],
            "learner": self.learner.state_dict(),
            "episodes": [data.episodes, experience.learned.episode],
            "history": [experience.view.history, self._history_chosen_at],
            "logged": [data.logged, experience.has_acted],
            "source": [experience.names, experience.seconds],
        }

    @in_default_modes
    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["transitions"].shape[1] > self.experience.data.columns.width:
            self.use_masks()
        experience = self.experience
        history, self._history_chosen_at = state["history"][:2]
        if history != experience.view.history:
            self._start(self._view(history))
        experience.data.logged, has_acted = state["logged"]
        experience.has_acted = True  # so that the rows which follow are not counted as a log
        if state["learner"] is None:
            self._replay_updates(state)
        else:
            self._load_learner(state)
        self._updates = [Update(*update) for update in state["updates"]]
        experience.learned.episode = state["episodes"][1]
        experience.has_acted = has_acted
        experience.names, experience.seconds = state["source"]
        if not math.isclose(self._objective_total(), state["earned"], rel_tol=1e-6):
            log.info("The objective may not be the one it was saved with, so the agent plans anew.")
            self._start_again(experience.view)

    def _replay_updates(self, state: dict[str, Any]) -> None:
        """For a learner that saves no state of its own."""
        experience = self.experience
        rows = state["transitions"].numpy()
        for steps, episodes in state["updates"]:
            experience.add(rows[experience.data.size : steps], episodes)
            self.catch_up()
            self.review()
            self.update()
        experience.add(rows[experience.data.size :], state["episodes"][0])
        self.catch_up()

    def _load_learner(self, state: dict[str, Any]) -> None:
        experience = self.experience
        data = experience.data
        data.extend(state["transitions"].numpy()[data.size :])
        data.episodes = state["episodes"][0]
        experience.screen = Screen(data.columns)
        experience.screen.load_state_dict(state["screen"])
        experience.look_through(experience.view, lambda _: None)
        self.learner.load_state_dict(state["learner"], experience.learned)

    def _objective_total(self) -> float:
        """It shows whether a loaded agent has been given another objective."""
        if not self.experience.view.raw.objective:
            return 0.0
        return float(self.experience.learned.rewards.sum())

    def _choose_history(self) -> None:
        if not self.choose_history:
            return
        self._history_chosen_at = self.experience.data.size
        view = self.experience.view
        least = 1 if view.move_penalty else 0
        bare = View(dataclasses.replace(view.raw, objective=None), 0)
        needed = self.choose_history(self.experience.clean(bare), bare.task, view.history > least)
        if max(needed, least) != view.history:
            self._start(self._view(max(needed, least)))

    def _view(self, history: int | None = None, **changes: Any) -> View:
        view = self.experience.view
        task = dataclasses.replace(view.raw, **changes)
        return View(task, view.history if history is None else history, view.move_penalty)

    def _start_again(self, view: View) -> None:
        """The new learner is brought as far as the old one, since it may have to act at once."""
        has_learned = self.experience.has_acted or self.planned_on > 0
        self._start(view)
        if has_learned or not self.experience.data.size:
            self.update()

    @in_default_modes
    def _start(self, view: View) -> dict[str, Any]:
        """Make a learner for the data so far, and return the options that make it again."""
        learner, recipe = self.make(view.task)
        self.experience.look_through(view, learner.update)
        self.learner = learner
        self._updates = [Update(0, 0)] if self.experience.data.size else []
        return recipe
