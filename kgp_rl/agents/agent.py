"""The agent: act, observe and plan."""

from typing import Any

import numpy as np
import torch

from kgp_rl.agents.policy import Policy
from kgp_rl.core import files
from kgp_rl.core.arrays import Array
from kgp_rl.core.clock import Hold, check_step, check_within
from kgp_rl.core.learner import Learner
from kgp_rl.core.logs import read_log
from kgp_rl.core.storage import PathLike
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import EPISODE, STEP, Columns, Transitions, continues


class Agent:
    """Make one with `make_agent`. Call `act` and `observe` once per raw step, in order.

    It checks the input, keeps the order of the steps and the transitions, and leaves the rest to
    its `learner`. `recipe` holds the arguments that make it again.
    """

    def __init__(self, task: Task, learner: Learner, recipe: dict[str, Any]) -> None:
        self.task, self.learner, self.recipe, self.horizon = task, learner, recipe, task.horizon
        self.columns = Columns(task.observations, task.actions)
        self.data, self._hold, self._next_observed = Transitions(self.columns), Hold(), 0
        self._learned = Transitions(self.columns) if task.objective else self.data
        """The transitions as the learner sees them, with any objective as their reward."""
        self._updates: list[tuple[int, int]] = []
        """The raw steps and the episodes that each `update` of the learner has seen."""
        self._start_episode()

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
        check_step(step, self._next_observed, self.horizon, "observe")
        outcome = (reward, next_observation, terminated, truncated)
        self.observe_row(self.columns.row(self.episodes, step, observation, action, *outcome))
        if self._hold.step != step + 1 or not self._next_observed:
            # The caller has acted without asking, or the episode is over.
            self._hold = Hold(None, self._next_observed)

    def plan(self) -> None:
        """Let the learner take in new data. `act` does so at step 0 if you have not."""
        if not self._updates or self._updates[-1][0] < self.data.size:
            self.learner.update(self._learned)
            self._updates.append((self.data.size, self.episodes))

    def observe_log(self, path: PathLike) -> None:
        """Record the transitions of a CSV file that has the columns of `transitions.csv`."""
        rows = read_log(path, self.columns, self.horizon)
        rows[:, EPISODE] = self.episodes - 1 + (~continues(rows)).cumsum()
        self._store(rows, int(rows[-1, EPISODE]) + 1)
        self._next_observed, self._hold = 0, Hold()

    def dynamics_model(self) -> Any:
        """An independent GPyTorch model from (observation, action) to the next observation."""
        return self.learner.dynamics_model()

    def stage_model(self, step: int) -> Any:
        """An independent `StageGP` of Q at raw step `step`, without the bonus.

        Its input is the flattened observation, in the environment's units, and then the action.
        """
        check_within(step, self.horizon)
        return self.learner.stage_model(step)

    def policy(self, *, pessimistic: bool = False) -> Policy:
        """A frozen policy, which has learned from all data and does not explore.

        A `pessimistic` one stays where the data are, which suits logs of another controller.
        """
        controller = self.learner.freeze(pessimistic)
        return Policy(controller, controller.repeat or self.repeat)

    def save(self, path: PathLike) -> None:
        """Write the agent to `path`, at any moment of an episode. `load_agent` reads it."""
        state = {
            "recipe": self.recipe,
            "transitions": torch.from_numpy(self.data.rows.copy()),
            "updates": self._updates,
            "learner": self.learner.state_dict(),
            "episodes": [self.episodes, self._learned.episode],
            "steps": [self._next_observed, self._hold.step],
            "held": self._hold.action,
            "generator": self._rng.bit_generator.state,
        }
        files.write(path, "agent", state)

    def restore(self, state: dict[str, Any]) -> None:
        """Bring a new agent to a saved state. Without the learner's, replay its updates."""
        rows, data = state["transitions"].numpy(), self.data
        if state["learner"] is None:
            for size, episodes in state["updates"]:
                self._store(rows[data.size : size], episodes)
                self.plan()
        self._updates, (episodes, self._learned.episode) = state["updates"], state["episodes"]
        self._store(rows[data.size :], episodes)
        if state["learner"] is not None:
            self.learner.load_state_dict(state["learner"], self._learned)
        self._next_observed, step = state["steps"]
        self._hold = Hold(state["held"], step)
        self._rng.bit_generator.state = state["generator"]

    def observe_row(self, row: list[float] | Array) -> None:
        """`observe`, for a row that has been checked."""
        step = int(row[STEP])
        episodes = self.episodes + (step == 0)
        self._store([[episodes - 1, *row[1:]]], episodes)
        self._next_observed = 0 if row[-2] or row[-1] or step + 1 == self.horizon else step + 1

    def replay(self, rows: Array) -> None:
        """Go through a stored episode again. It acts too, since a learner may learn as it acts."""
        for row in rows:
            self._act(row[self.columns.state], int(row[STEP]))
            self.observe_row(row)

    def _store(self, rows: Any, episodes: int) -> None:
        if self.task.objective and len(rows):
            self._learned.extend(self.task.objective.relabel(rows, self.columns))
        self.data.extend(rows)
        self.data.episodes = self._learned.episodes = episodes

    def _act(self, state: Any, step: int) -> list[float]:
        def decide() -> list[float]:
            if step == 0:
                self.plan()
                if self._learned.episode != self.episodes:
                    self._start_episode()
            return self.task.actions.checked(self.learner.act(np.array(state), step, self._rng))

        return self._hold.advance(step, self.horizon, self.learner.repeat, decide)

    def _start_episode(self) -> None:
        self._learned.episode = self.episodes
        self._rng = np.random.default_rng([self.task.seed, 1, self.episodes])
