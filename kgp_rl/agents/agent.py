"""The agent: act, observe and plan."""

import logging
import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from kgp_rl.agents import files
from kgp_rl.agents.clock import Hold, check_step, check_within
from kgp_rl.agents.logs import read_log
from kgp_rl.agents.policy import Policy, freeze
from kgp_rl.agents.snapshot import stage_snapshot
from kgp_rl.agents.threads import single_threaded_numpy
from kgp_rl.agents.transitions import EPISODE, TERMINATED, Columns, Table, continues
from kgp_rl.envs.model import Array
from kgp_rl.errors import InputError
from kgp_rl.models.stage_gp import StageGP
from kgp_rl.planning.actor import Actor
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.plan import Plan
from kgp_rl.planning.planner import Planner
from kgp_rl.planning.setup import Setup
from kgp_rl.storage import PathLike

log = logging.getLogger("kgp_rl")

TIE = 1e-10
"""Actions whose Q are this close, relative to the size of the values, are tied."""


class Agent:
    """Make one with `make_agent`. Call `act` and `observe` once per raw step, in order.

    Its state follows from its options, its transitions and the moments at which it planned. That
    is all that a saved agent holds.
    """

    def __init__(self, setup: Setup, columns: Columns, recipe: dict[str, Any]) -> None:
        self.setup, self.columns, self._recipe = setup, columns, recipe
        self.horizon, self.episodes = setup.task.horizon, 0
        self._raw, self._hold, self._next_observed = Table(len(columns.names)), Hold(), 0
        self._plans: list[tuple[int, int]] = []
        self._start_episode()
        self._start_planner(setup.repeat)
        self._replan()

    @property
    def repeat(self) -> int:
        """For how many raw steps each action is held."""
        return self.planner.repeat

    @property
    def latest_plan(self) -> Plan | None:
        return self.planner.latest

    def act(self, observation: Any, step: int) -> Any:
        """The action for `observation` at raw step `step`, which counts from 0."""
        state = self.columns.observations.encode(observation, "observation")
        index = self._hold.advance(
            step, self.horizon, self.repeat, lambda: self._decide(state, step)
        )
        return self.columns.actions.decode(index)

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
        """Run a backward pass if one is due. `act` does so at step 0 if you have not."""
        config = self.setup.config
        rows, episodes = self._plans[-1]
        early = rows and config.plan_every > 1 and self.episodes < episodes + config.plan_every
        if rows < self._raw.size and self.episodes >= config.warm_start and not early:
            self._replan()

    def observe_log(self, path: PathLike) -> None:
        """Record the transitions of a CSV file that has the columns of `transitions.csv`."""
        rows = read_log(path, self.columns, self.horizon)
        rows[:, EPISODE] = self.episodes - 1 + (~continues(rows)).cumsum()
        self._raw.extend(rows)
        self.episodes, self._next_observed, self._hold = int(rows[-1, EPISODE]) + 1, 0, Hold()

    def stage_model(self, step: int) -> StageGP:
        """An independent GPyTorch model of Q at raw step `step`, without the bonus.

        Its input is the flattened observation, in the environment's units, and then the action.
        """
        if self.setup.parts.surrogate != "gp":
            raise InputError(f"The agent {self.setup.config.name} has no GP, so no stage model.")
        check_within(step, self.horizon)
        plan = self._current_plan()
        return stage_snapshot(self.planner, plan, step // self.repeat, self._batch(self._planned))

    def policy(self, *, pessimistic: bool = False) -> Policy:
        """A frozen policy, planned on all data with no bonus and no pull toward the unvisited.

        `pessimistic` also subtracts the bonus, so that the policy stays where the data are.
        Use it for logs that the agent did not collect.
        """
        self._merge()
        planner = self.planner.for_deployment(pessimistic=pessimistic)
        if self.setup.parts.surrogate:
            with single_threaded_numpy():
                planner.plan(self._batch(0), self.episodes)
        return freeze(planner, self.columns)

    def save(self, path: PathLike) -> None:
        """Write the agent to `path`, at any moment of an episode. `load_agent` reads it."""
        state = {
            "transitions": self.setup.tensor(self._raw.rows.copy()).cpu(),
            "plans": self._plans,
            "episodes": [self.episodes, self._episode],
            "steps": [self._next_observed, self._hold.step],
            "held": self._hold.action,
            "generator": self._rng.bit_generator.state,
        }
        files.write(path, "agent", {"recipe": self._recipe, **state})

    def restore(self, state: dict[str, Any]) -> None:
        """Repeat the life of a saved agent on this new one."""
        rows = state["transitions"].numpy()
        for size, self.episodes in state["plans"][1:]:
            self._raw.extend(rows[self._raw.size : size])
            self._replan()
        self._raw.extend(rows[self._raw.size :])
        self.episodes, self._episode = state["episodes"]
        self._next_observed, step = state["steps"]
        self._hold = Hold(state["held"], step)
        self._rng.bit_generator.state = state["generator"]

    def observe_row(self, row: list[float] | Array) -> None:
        """`observe`, for a row that has been checked."""
        step = int(row[1])
        self.episodes += step == 0
        self._raw.extend([[self.episodes - 1, *row[1:]]])
        self._next_observed = 0 if row[-2] or row[-1] or step + 1 == self.horizon else step + 1

    def _decide(self, state: list[float], step: int) -> int:
        config, actions = self.setup.config, len(self.columns.actions.grid)
        if step == 0:
            self.plan()
            if self._episode != self.episodes:
                self._start_episode()
        at_random = not self.setup.parts.surrogate or self._episode < config.warm_start
        if not self.setup.parts.bonus:
            rate = config.epsilon.start * config.epsilon.decay**self._episode
            at_random |= self._rng.random() < max(rate, config.epsilon.end)
        if at_random:
            return int(self._rng.integers(actions))
        large = config.pooled and self._decisions.size > 100 and not self.setup.tabular
        with single_threaded_numpy() if large else nullcontext():
            scores, size = self._scores(np.array(state), step)
        best = max(scores)
        if not math.isfinite(sum(scores)):
            raise InputError("Q is not finite. Check the kernel, and the size of the rewards.")
        least = best - TIE * max(size, abs(best))
        ties = [a for a, score in enumerate(scores) if score >= least]
        return ties[self._rng.integers(len(ties))] if len(ties) > 1 else ties[0]

    def _scores(self, state: Array, step: int) -> tuple[list[float], float]:
        """The optimistic Q of each action, and the size of the stage's values."""
        plan, columns = self.latest_plan, self.columns
        if plan is None or plan.refresh or self.repeat > 1:
            plan = self._current_plan()
        if plan.refresh:
            learned = self.setup.config.reward == "learned"
            for row in self._decisions.rows[self._absorbed :]:
                after = None if row[TERMINATED] else row[columns.next_state]
                reward = row[columns.reward] * learned
                self._actor.absorb(row[columns.state], row[columns.action], reward, after)
                self._absorbed += 1
        h = plan.index(step // self.repeat)
        q, stage = self._actor.scores(state, h), plan.stages[h]
        if self.setup.config.textbook and not plan.on_anchors:
            q = q.clip(stage.info.floor, stage.info.ceiling)
        return q.tolist(), abs(float(stage.prior))

    def _start_episode(self) -> None:
        self._episode = self.episodes
        self._rng = np.random.default_rng([self.setup.seed, 1, self._episode])

    def _start_planner(self, repeat: int) -> None:
        self._decisions, self._merged = Table(len(self.columns.names)), 0
        self._planned = self._absorbed = 0
        self.planner = Planner(self.setup, repeat, self._batch(0))

    def _merge(self) -> None:
        """Bring the decisions up to date with the raw steps."""
        last_step = None if self.setup.config.pooled else self.horizon - 1
        merged = self.columns.merge(self._raw.rows[self._merged :], self.repeat, last_step)
        if merged is None:
            log.info("Actions were not held for %d steps: planning step by step.", self.repeat)
            self._start_planner(1)
            merged = self._raw.rows, self._raw.size
        self._decisions.extend(merged[0])
        self._merged += merged[1]

    def _current_plan(self) -> Plan:
        """The latest plan, or a new one if the planner has had to start again."""
        self._merge()
        if self.latest_plan is None:
            self._replan()
        assert self.latest_plan is not None
        return self.latest_plan

    def _replan(self) -> None:
        self._merge()
        if self.setup.parts.surrogate:
            try:
                with single_threaded_numpy():
                    self._actor = Actor(self.planner.plan(self._batch(0), self.episodes))
            except BaseException:
                # A half-updated planner must not act. The next plan starts from the transitions.
                self._start_planner(self.repeat)
                raise
        self._planned = self._absorbed = self._decisions.size
        self._plans.append((self._raw.size, self.episodes))

    def _batch(self, start: int) -> Batch:
        return self.columns.batch(self._decisions.rows[start:], self.setup.task.grid.device)
