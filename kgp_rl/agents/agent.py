"""The agent: act, observe and plan."""

import dataclasses
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from kgp_rl.agents.policy import Policy
from kgp_rl.core import files
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.clock import Hold, check_step, check_within
from kgp_rl.core.experience import Experience
from kgp_rl.core.functions import wrapped
from kgp_rl.core.learner import Learner
from kgp_rl.core.logs.loading import load_log
from kgp_rl.core.logs.log import Log
from kgp_rl.core.masks import allows, chosen, flat_mask
from kgp_rl.core.modes import outside_inference
from kgp_rl.core.options import build
from kgp_rl.core.reuse import LastObservation
from kgp_rl.core.screen import Screen
from kgp_rl.core.storage import PathLike
from kgp_rl.core.task import LogConfig, Task
from kgp_rl.core.transitions import STEP, Columns, Transitions
from kgp_rl.core.view import View

log = logging.getLogger("kgp_rl")

GROWTH, MOST_STEPS = 1.5, 1000
"""The history is chosen again when the data have grown by half. Without a horizon, `act` calls
`plan` then too, and at the latest after 1,000 steps."""


class Agent:
    """Make one with `make_agent`. Call `act` and `observe` once per raw step, in order.

    It checks the input, keeps the order of the steps and the transitions, and leaves the rest to
    its `learner`, which `make` builds anew when the objective or the history changes. `recipe`
    holds the arguments that make the agent again.
    """

    learner: Learner
    _updates: list[tuple[int, int]]
    """The raw steps and the episodes that each `update` of the learner has seen."""

    def __init__(
        self,
        view: View,
        make: Callable[[Task], tuple[Learner, dict[str, Any]]],
        choose_history: Callable[[Transitions], int] | None = None,
    ) -> None:
        self.task, self._make, self._choose_history = view.raw, make, choose_history
        self.horizon: Any = None if self.task.endless else self.task.horizon
        self._experience, self._hold, self._next_observed = Experience(view), Hold(), 0
        self._last, self._history_chosen_at = LastObservation(), 0
        self.recipe = self._look_through(view)
        self._start_episode()

    @property
    def data(self) -> Transitions:
        return self._experience.data

    @property
    def columns(self) -> Columns:
        return self._experience.data.columns

    @property
    def view(self) -> View:
        return self._experience.view

    @property
    def learned(self) -> Transitions:
        """The transitions as the learner sees them."""
        return self._experience.learned

    @property
    def history(self) -> int:
        """The past observations and actions that the learner's state includes."""
        return self.view.history

    @property
    def episodes(self) -> int:
        return self.data.episodes

    @property
    def repeat(self) -> int:
        """For how many raw steps each action is held."""
        return self.learner.repeat

    def act(self, observation: Any, step: int, mask: Any = None) -> Any:
        """The action for `observation` at raw step `step`, which counts from 0.

        A `mask` has a flag for each discrete action, which is set if that action is allowed.
        """
        state = self.task.observations.encode(observation, "observation")
        allowed = None if mask is None else flat_mask(self.task.actions, mask)
        action = self._act(state, step, allowed)
        self._last.note(observation, step, state, mask)
        return self.task.actions.decode(action)

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        *,
        step: int,
        terminated: bool = False,
        truncated: bool = False,
        next_mask: Any = None,
    ) -> None:
        """Record one raw step. `action` is what was done, which need not be what was proposed.

        The mask of `next_observation` comes from the next `act`, unless it is given here.
        """
        check_step(step, self._next_observed, self.task.horizon, "observe")
        if next_mask is not None:
            flat_mask(self.task.actions, next_mask, may_be_empty=True)
            self.use_masks()
        outcome = reward, next_observation, terminated, truncated, self._last.mask(step), next_mask
        row = self.columns.row(self.episodes, step, observation, action, *outcome)
        if before := self._last.recall(observation, next_observation, step):
            row[self.columns.state] = before
        self._keep(row)
        self._last.note(next_observation, step + 1, row[self.columns.next_state], next_mask)
        if self._hold.step != step + 1 or not self._next_observed:
            # The caller has acted without asking, or the episode is over.
            self._hold = Hold(None, self._next_observed)
        self._experience.warn()

    def plan(self) -> None:
        """Let the learner take in new data. `act` does so at step 0 if you have not."""
        self._review()
        self._update()
        self._experience.warn()

    def set_objective(self, objective: Any) -> None:
        """Aim at a new objective, with all the data so far. None goes back to their rewards."""
        given = wrapped({"objective": objective}, self.task.observations, self.task.actions)
        task = dataclasses.replace(self.task, objective=given.get("objective"))
        self._look_through(View(task, self.history, self.view.move_penalty))
        self.task, self.recipe["objective"] = task, files.stored_function(objective)
        self.plan()

    def observe_log(self, source: Any, **names: Any) -> str:
        """Record the transitions of a CSV file or a DataFrame, and say what was read.

        It has the columns of `transitions.csv`, unless you name your own: `observations`,
        `actions` and `time`, with `sampling` in seconds to resample it, and `time_format`.
        """
        config = build(LogConfig, names, "log.")
        return self.take_log(load_log(source, config, self.task, self.columns))

    def use_masks(self) -> None:
        """The first mask gives the record its columns for them, and the learner a new start."""
        if not self.task.masked:
            self.task = dataclasses.replace(self.task, masked=True)
            view, learned = (
                View(self.task, self.history, self.view.move_penalty),
                self._has_learned(),
            )
            self._experience = self._experience.with_masks(view)
            self._look_through(view)
            if learned or not self.data.size:
                self._update()

    def take_log(self, read: Log) -> str:
        if read.rows.shape[1] > self.columns.width:
            self.use_masks()
        self._experience.add_log(read)
        self._next_observed, self._hold = 0, Hold()
        self._catch_up()
        log.info("%s", read.summary)
        self._experience.warn()
        return read.summary

    @outside_inference
    def dynamics_model(self) -> Any:
        """An independent GPyTorch model from (observation, action) to the next observation."""
        return self.learner.dynamics_model()

    @outside_inference
    def stage_model(self, step: int) -> Any:
        """An independent `StageGP` of Q at raw step `step`, without the bonus.

        Its input is the flattened observation, in the environment's units, and then the action.
        """
        check_within(step, self.task.horizon)
        return self.learner.stage_model(step)

    @outside_inference
    def policy(self, *, pessimistic: bool = False) -> Policy:
        """A frozen policy, which has learned from all data and does not explore.

        A `pessimistic` one stays where the data are, which suits logs of another controller.
        """
        self._review(history=self.data.only_logged)
        self._experience.warn()
        controller = self.learner.freeze(pessimistic)
        return Policy(controller, controller.repeat or self.repeat, self.view)

    def save(self, path: PathLike) -> None:
        """Write the agent to `path`, at any moment of an episode. `load_agent` reads it."""
        files.write(path, "agent", self._state())

    @outside_inference
    def restore(self, state: dict[str, Any]) -> None:
        """Bring a new agent to a saved state. Without the learner's, replay its updates."""
        if state["transitions"].shape[1] > self.columns.width:
            self.use_masks()
        data, experience = self.data, self._experience
        rows = self.columns.widened(state["transitions"].numpy())
        history, self._history_chosen_at, past = state["history"]
        if history != self.history:
            self._look_through(View(self.task, history, self.view.move_penalty))
        experience.has_acted, data.logged = True, state["logged"][0]
        if state["learner"] is None:
            for size, episodes in state["updates"]:
                self.learned.logged = data.logged - np.sum(experience.screen.wild < data.logged)
                experience.add(rows[data.size : size], episodes)
                self._review()
                self._update()
            experience.add(rows[data.size :], state["episodes"][0])
            self._catch_up()
        else:
            data.extend(rows[data.size :])
            data.episodes, experience.screen = state["episodes"][0], Screen(self.columns)
            if "screen" in state:
                experience.screen.load_state_dict(state["screen"])
            experience.look_through(self.view, lambda _: None)
            self.learner.load_state_dict(state["learner"], self.learned)
        self._updates, self.learned.episode = list(state["updates"]), state["episodes"][1]
        if not math.isclose(earned := self._earned(), state.get("earned", earned), rel_tol=1e-6):
            log.info("The objective is not the one it was saved with, so the agent plans anew.")
            self._look_through(self.view)
            self._update()
        self._past, experience.has_acted = past, state["logged"][1]
        self._next_observed, step = state["steps"]
        self._hold = Hold(state["held"], step)
        self._rng.bit_generator.state = state["generator"]

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A built-in learner holds closures, so a pickle or a copy is made from its state."""
        if not type(self.learner).__module__.startswith("kgp_rl."):
            return super().__reduce_ex__(protocol)
        view = View(self.task, self.history, self.view.move_penalty)
        return _rebuilt, (view, self._make, self._choose_history, self._state())

    def observe_row(self, row: list[float] | Array) -> None:
        """`observe`, for a row that has been checked."""
        self._keep(row)
        self._experience.warn()

    def observe_own(self, rows: Array) -> None:
        """Rows that the agent itself has played, so that they are not taken for a log."""
        self._experience.has_acted = True
        for row in rows:
            self.observe_row(row)

    def replay(self, rows: Array) -> None:
        """Go through a stored episode again. It acts too, since a learner may learn as it acts."""
        for row in rows:
            mask = row[self.columns.mask] > 0
            self._act(row[self.columns.state], int(row[STEP]), mask if mask.any() else None)
            self.observe_row(row)

    def _state(self) -> dict[str, Any]:
        return {
            "recipe": self.recipe,
            "transitions": torch.from_numpy(self.data.rows.copy()),
            "screen": self._experience.screen.state_dict(),
            "earned": self._earned(),
            "updates": self._updates,
            "learner": self.learner.state_dict(),
            "episodes": [self.episodes, self.learned.episode],
            "history": [self.history, self._history_chosen_at, self._past],
            "logged": [self.data.logged, self._experience.has_acted],
            "steps": [self._next_observed, self._hold.step],
            "held": self._hold.action,
            "generator": self._rng.bit_generator.state,
        }

    def _earned(self) -> float:
        """It shows whether a loaded agent has been given another objective."""
        return float(self.learned.rewards.sum()) if self.task.objective else 0.0

    def _keep(self, row: list[float] | Array) -> None:
        step = int(row[STEP])
        episodes = self.episodes + (step == 0)
        rows: Any = [[episodes - 1, *row[1:]]]
        if len(row) < self.columns.width:  # it was stored before the first mask came
            rows = self.columns.widened(np.array(rows))
        self._experience.add(rows, episodes)
        self._next_observed = 0 if row[-2] or row[-1] or step + 1 == self.task.horizon else step + 1
        self._catch_up()

    def _catch_up(self) -> None:
        """After new rows. A learner that has taken in a wild one is replaced."""
        if self._experience.outdated:
            had_learned = self._has_learned()
            self._look_through(self.view)
            if had_learned:
                self._update()
        self._past = self.view.past(self.data)

    @outside_inference
    def _has_learned(self) -> bool:
        return self._experience.has_acted or any(size for size, _ in self._updates)

    def _update(self) -> None:
        if not self._updates or self._updates[-1][0] < self.data.size:
            self.learner.update(self.learned)
            self._updates.append((self.data.size, self.episodes))

    @outside_inference
    def _review(self, history: bool = True) -> None:
        """Look again at any reward that is taken on trust, and at the history."""
        self._experience.review()
        if self._experience.outdated:
            self._catch_up()
        if history and self._choose_history and self.data.size > GROWTH * self._history_chosen_at:
            self._history_chosen_at, penalty = self.data.size, self.view.move_penalty
            steps = max(self._choose_history(self._experience.clean()), int(penalty > 0))
            if steps != self.history:
                message = "After %d steps, the plant's lags call for a history of %d steps."
                log.info(message, self.data.size, steps)
                self._look_through(View(self.task, steps, penalty))

    @outside_inference
    def _look_through(self, view: View) -> dict[str, Any]:
        """Start a new learner on the data so far, and return the options that make it again."""
        learner, recipe = self._make(view.task)
        self._experience.look_through(view, learner.update)
        self.learner, self._updates = learner, [(0, 0)] if self.data.size else []
        self._past = view.past(self.data)
        return recipe

    @outside_inference
    def _act(self, observation: Any, step: int, mask: Mask | None) -> list[float]:
        if mask is not None:
            self.use_masks()
            if step and step == self._next_observed:
                self._experience.note_mask(mask)

        def decide() -> list[float]:
            if step == 0 or (self.task.endless and self._plan_is_due()):
                self.plan()
            if step == 0 and self.learned.episode != self.episodes:
                self._start_episode()
            self._experience.has_acted = True
            state = self.view.state(observation, self._past if step else None)
            return chosen(self.learner, self.task.actions, mask, state, step, self._rng)

        action = self._hold.advance(
            step,
            self.task.horizon,
            self.learner.repeat,
            decide,
            partial(allows, self.task.actions, mask),
        )
        if self.history:
            self._past = self.view.following(observation, self._past if step else None, action)
        return action

    def _plan_is_due(self) -> bool:
        planned = self._updates[-1][0]
        due = self.data.size > min(GROWTH * planned, planned + MOST_STEPS)
        return due and self.recipe.get("refit_in_episodes", True)

    def _start_episode(self) -> None:
        self.learned.episode = self.episodes
        self._rng = np.random.default_rng([self.task.seed, 1, self.episodes])


def _rebuilt(view: View, make: Any, choose_history: Any, state: dict[str, Any]) -> Agent:
    agent = Agent(view, make, choose_history)
    agent.recipe = dict(state["recipe"])
    agent.restore(files.plain(state, "agent"))
    return agent
