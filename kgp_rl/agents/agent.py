"""The agent: act, observe and plan."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from kgp_rl.agents.policy import Policy
from kgp_rl.core import files
from kgp_rl.core.arrays import Array
from kgp_rl.core.clock import Hold, check_step, check_within
from kgp_rl.core.functions import wrapped
from kgp_rl.core.learner import Learner
from kgp_rl.core.logs.loading import load_log
from kgp_rl.core.options import build
from kgp_rl.core.storage import PathLike
from kgp_rl.core.task import LogConfig, Task
from kgp_rl.core.transitions import EPISODE, STEP, Columns, Transitions, continues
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
    learned: Transitions
    """The transitions as the learner sees them."""
    view: View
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
        self.columns = Columns(self.task.observations, self.task.actions)
        self.data, self._hold, self._next_observed = Transitions(self.columns), Hold(), 0
        self._has_acted, self._history_chosen_at = False, 0
        self.recipe = self._look_through(view)
        self._start_episode()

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

    def act(self, observation: Any, step: int) -> Any:
        """The action for `observation` at raw step `step`, which counts from 0."""
        state = self.task.observations.encode(observation, "observation")
        return self.task.actions.decode(self._act(state, step))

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
    ) -> None:
        """Record one raw step. `action` is what was done, which need not be what was proposed."""
        check_step(step, self._next_observed, self.task.horizon, "observe")
        outcome = (reward, next_observation, terminated, truncated)
        self.observe_row(self.columns.row(self.episodes, step, observation, action, *outcome))
        if self._hold.step != step + 1 or not self._next_observed:
            # The caller has acted without asking, or the episode is over.
            self._hold = Hold(None, self._next_observed)

    def plan(self) -> None:
        """Let the learner take in new data. `act` does so at step 0 if you have not."""
        self._review_history()
        if not self._updates or self._updates[-1][0] < self.data.size:
            self.learner.update(self.learned)
            self._updates.append((self.data.size, self.episodes))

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
        rows, summary = load_log(source, build(LogConfig, names, "log."), self.task, self.columns)
        rows[:, EPISODE] = self.episodes - 1 + (~continues(rows)).cumsum()
        self._store(rows, int(rows[-1, EPISODE]) + 1)
        self._next_observed, self._hold = 0, Hold()
        log.info("%s", summary)
        return summary

    def dynamics_model(self) -> Any:
        """An independent GPyTorch model from (observation, action) to the next observation."""
        return self.learner.dynamics_model()

    def stage_model(self, step: int) -> Any:
        """An independent `StageGP` of Q at raw step `step`, without the bonus.

        Its input is the flattened observation, in the environment's units, and then the action.
        """
        check_within(step, self.task.horizon)
        return self.learner.stage_model(step)

    def policy(self, *, pessimistic: bool = False) -> Policy:
        """A frozen policy, which has learned from all data and does not explore.

        A `pessimistic` one stays where the data are, which suits logs of another controller.
        """
        if self.data.only_logged:
            self._review_history()
        controller = self.learner.freeze(pessimistic)
        return Policy(controller, controller.repeat or self.repeat, self.view)

    def save(self, path: PathLike) -> None:
        """Write the agent to `path`, at any moment of an episode. `load_agent` reads it."""
        state = {
            "recipe": self.recipe,
            "transitions": torch.from_numpy(self.data.rows.copy()),
            "updates": self._updates,
            "learner": self.learner.state_dict(),
            "episodes": [self.episodes, self.learned.episode],
            "history": [self.history, self._history_chosen_at, self._past],
            "logged": [self.data.logged, self._has_acted],
            "steps": [self._next_observed, self._hold.step],
            "held": self._hold.action,
            "generator": self._rng.bit_generator.state,
        }
        files.write(path, "agent", state)

    def restore(self, state: dict[str, Any]) -> None:
        """Bring a new agent to a saved state. Without the learner's, replay its updates."""
        rows, data = state["transitions"].numpy(), self.data
        history, self._history_chosen_at, past = state["history"]
        if history != self.history:
            self._look_through(View(self.task, history, self.view.move_penalty))
        self._has_acted = True  # so that storing the rows leaves `logged` as it was saved
        data.logged = self.learned.logged = state["logged"][0]
        if state["learner"] is None:
            for size, episodes in state["updates"]:
                self._store(rows[data.size : size], episodes)
                self.plan()
        self._updates, (episodes, self.learned.episode) = state["updates"], state["episodes"]
        self._store(rows[data.size :], episodes)
        if state["learner"] is not None:
            self.learner.load_state_dict(state["learner"], self.learned)
        self._past, self._has_acted = past, state["logged"][1]
        self._next_observed, step = state["steps"]
        self._hold = Hold(state["held"], step)
        self._rng.bit_generator.state = state["generator"]

    def observe_row(self, row: list[float] | Array) -> None:
        """`observe`, for a row that has been checked."""
        step = int(row[STEP])
        episodes = self.episodes + (step == 0)
        self._store([[episodes - 1, *row[1:]]], episodes)
        self._next_observed = 0 if row[-2] or row[-1] or step + 1 == self.task.horizon else step + 1

    def observe_own(self, rows: Array) -> None:
        """Rows that the agent itself has played, so that they are not taken for a log."""
        self._has_acted = True
        for row in rows:
            self.observe_row(row)

    def replay(self, rows: Array) -> None:
        """Go through a stored episode again. It acts too, since a learner may learn as it acts."""
        for row in rows:
            self._act(row[self.columns.state], int(row[STEP]))
            self.observe_row(row)

    def _review_history(self) -> None:
        if not self._choose_history or self.data.size <= GROWTH * self._history_chosen_at:
            return
        self._history_chosen_at, penalty = self.data.size, self.view.move_penalty
        history = max(self._choose_history(self.data), int(penalty > 0))
        if history != self.history:
            message = "After %d steps, the plant's lags call for a history of %d steps."
            log.info(message, self.data.size, history)
            self._look_through(View(self.task, history, penalty))

    def _look_through(self, view: View) -> dict[str, Any]:
        """Start a new learner on the data so far, and return the options that make it again."""
        learner, recipe = self._make(view.task)
        data = self.data
        learned = Transitions(Columns(view.task.observations, view.task.actions))
        rows = view.rows(data, 0) if data.size and not view.is_raw else None
        self._updates = []
        if data.size:
            learner.update(learned)
            learned.extend(data.rows if rows is None else rows)
            learned.episodes, learned.logged = data.episodes, data.logged
            learned.episode, self._updates = self.learned.episode, [(0, 0)]
        self.learned = data if view.is_raw and not data.size else learned
        self.view, self.learner = view, learner
        self._past = self._past_in_data()
        return recipe

    def _store(self, rows: Any, episodes: int) -> None:
        data, start = self.data, self.data.size
        data.extend(rows)
        if self.learned is not data and len(rows):
            try:
                self.learned.extend(self.view.rows(data, start))
            except BaseException:
                data.size = start
                raise
        data.episodes = self.learned.episodes = episodes
        if not self._has_acted:
            data.logged = self.learned.logged = data.size
        self._past = self._past_in_data()

    def _past_in_data(self) -> list[float] | None:
        if not (self.history and self.learned.size):
            return None
        return self.learned.next_states[-1, self.task.observations.size :].tolist()

    def _act(self, observation: Any, step: int) -> list[float]:
        def decide() -> list[float]:
            if step == 0 or (self.task.endless and self._plan_is_due()):
                self.plan()
            if step == 0 and self.learned.episode != self.episodes:
                self._start_episode()
            self._has_acted = True
            state = self.view.state(observation, self._past if step else None)
            return self.task.actions.checked(self.learner.act(state, step, self._rng))

        action = self._hold.advance(step, self.task.horizon, self.learner.repeat, decide)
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
