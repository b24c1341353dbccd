"""Optimistic value iteration as a `Learner`."""

import logging
import math
import warnings
from typing import Any

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller, Learner
from kgp_rl.core.transitions import TERMINATED, Table, Transitions
from kgp_rl.errors import InputError, LogWarning
from kgp_rl.utils.threads import single_threaded_numpy
from kgp_rl.value import checkpoint, constants
from kgp_rl.value.actor import Actor
from kgp_rl.value.batch import Batch
from kgp_rl.value.controller import freeze_plan
from kgp_rl.value.plan import STATISTICS, Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.scales import outgrown
from kgp_rl.value.setup import Setup
from kgp_rl.value.snapshot import stage_snapshot

log = logging.getLogger("kgp_rl")
FROM_A_LOG = (
    "From a log alone, a policy that is greedy on Q can be far worse than the controller that "
    "wrote the log, so score it before you use it."
)


class ValueLearner(Learner):
    """Merges raw steps into decisions, plans on them between episodes, and acts greedily on Q."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.task)
        self.setup = setup
        self.repeat = setup.repeat
        self._actions = setup.grid.tolist()
        self._data: Transitions = None  # type: ignore[assignment]
        self._absorbed: int = 0
        self._last_plan = [0, 0]
        """The raw steps and the episodes that the last plan knew."""

    @property
    def plan(self) -> Plan:
        """The latest plan, or a new one if the planner has had to start again."""
        self._merge()
        return self.planner.latest or self._replan()

    def update(self, data: Transitions) -> None:
        if self._data is None:
            self._data = data
            self._restart(self.repeat)
        config = self.setup.config
        (rows, episodes) = self._last_plan
        early = rows and config.plan_every > 1 and data.episodes < episodes + config.plan_every
        self._merge()
        if self.planner.latest is None or (data.episodes >= config.warm_start and not early):
            self._replan()

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> list[float]:
        setup = self.setup
        config = self.setup.config
        episode = self._data.episode
        allowed: Any = range(len(self._actions)) if mask is None else np.flatnonzero(mask).tolist()
        at_random = episode < config.warm_start
        if not setup.parts.bonus:
            rate = config.epsilon.start * config.epsilon.decay**episode
            at_random |= rng.random() < max(rate, config.epsilon.end)
        if at_random:
            return self._actions[allowed[rng.integers(len(allowed))]]
        if config.pooled and self._decisions.size > 100 and setup.surrogate != "table":
            with single_threaded_numpy():
                scores, size = self.scores(state, step)
        else:
            scores, size = self.scores(state, step)
        best = max(map(scores.__getitem__, allowed))
        if not math.isfinite(sum(scores)):
            raise InputError("Q is not finite. Check the kernel, and the size of the rewards.")
        least = best - constants.TIE * max(size, abs(best))
        ties = [a for a in allowed if scores[a] >= least]
        return self._actions[ties[rng.integers(len(ties))] if len(ties) > 1 else ties[0]]

    def scores(self, state: Array, step: int) -> tuple[list[float], float]:
        """The optimistic Q of each action, and the size of the stage's values."""
        plan = self.planner.latest
        if plan is None or plan.refresh or self.repeat > 1:
            plan = self.plan
        if self.task.endless:  # the window has moved on by its own length, as an episode would have
            plan = self.plan
            waited = self._decisions.size - self.planner.data.size
            if waited >= self.planner.depth * self.setup.config.plan_every:
                plan = self._replan()
        if plan.refresh:
            plan = self._replan() if self._first_news() else self._with_room(plan)
            learned = self.setup.config.reward == "learned"
            columns = self._data.columns
            for row in self._decisions.rows[self._absorbed :]:
                after = None if row[TERMINATED] else row[columns.next_state]
                reward = row[columns.reward] * learned
                self._actor.absorb(
                    row[columns.state], row[columns.action], reward, after, row[columns.next_mask]
                )
                self._absorbed += 1
        h = plan.index(step // self.repeat)
        q = self._actor.scores(state, h)
        stage = plan.stages[h]
        if self.setup.config.textbook and not self.setup.on_anchors:
            q = q.clip(stage.info.floor, stage.info.ceiling)
        return q.tolist(), abs(float(stage.prior))

    def freeze(self, pessimistic: bool) -> Controller:
        if self._data.only_logged and not self.task.observations.categorical.any():
            warnings.warn(f"{FROM_A_LOG} agent=auto stays near that controller.", LogWarning, 2)
        return self.controller(pessimistic)

    def controller(self, pessimistic: bool) -> Controller:
        self._merge()
        planner = self.planner.for_deployment(pessimistic=pessimistic)
        with single_threaded_numpy():
            return freeze_plan(planner, planner.plan(self.batch(), self._data.episodes))

    def statistics(self) -> dict[str, float | None]:
        plan = self.planner.latest
        return dict.fromkeys(STATISTICS) | (plan.statistics() if plan else {})

    def maps(self, states: Array) -> tuple[Array, Array, Array]:
        plan = self.plan
        points = self.setup.tensor(states)
        q, _, std = plan.predict(points, 0)
        best = q.argmax(1)
        fields = plan.value(points, 0), self.setup.grid[best], std[torch.arange(len(q)), best]
        value, action, spread = (field.numpy(force=True) for field in fields)
        return value, action, spread

    def stage_model(self, step: int) -> Any:
        if self.setup.surrogate == "network":
            return super().stage_model(step)
        plan = self.plan
        fresh = self.batch(slice(self.planner.data.size, None))
        return stage_snapshot(self.planner, plan, step // self.repeat, fresh)

    def state_dict(self) -> dict[str, Any]:
        planner = self.planner
        plan = self.planner.latest
        return {
            "repeat": self.repeat,
            "counts": [self._merged, planner.data.size],
            "last_plan": self._last_plan,
            "planner": plan and checkpoint.save_planner(planner, plan),
        }

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self._last_plan = state["last_plan"]
        self._restart(state["repeat"])
        if state["planner"]:
            merged, planned = state["counts"]
            self._merge(merged)
            with single_threaded_numpy():
                rows = self.batch(slice(planned))
                if plan := checkpoint.load_planner(self.planner, state["planner"], rows):
                    self._act_on(plan)

    def batch(self, rows: slice = slice(None)) -> Batch:
        """The decisions, as tensors."""
        table = self._decisions.rows[rows]
        return Batch.of(table, self._data.columns, self.task.device, self._discount)

    @property
    def _discount(self) -> float:
        """Of one decision."""
        return self.task.discount**self.repeat

    def _first_news(self) -> bool:
        """Whether the plan had to guess the rewards' level or scale, and a fresh one now tells."""
        seen = self.planner.bounds.seen
        fresh = self._decisions.rows[self._absorbed :]
        if not (seen.flat and len(fresh) and self.setup.config.plan_every == 1):
            return False
        gap = np.abs(fresh[:, self._data.columns.reward] - seen.best_step).max()
        return not self.planner.data.size or gap > seen.rounding

    def _with_room(self, plan: Plan) -> Plan:
        """A step costs the square of the fresh decisions, so `max_points` of them call for a plan.

        Where plans are to be rare, or grow dearer with the data, the refresh starts again instead.
        """
        config = self.setup.config
        planned = self.planner.data.size
        size = self._decisions.size
        limit = max(config.max_points, constants.LEAST_FRESH)
        if size - planned < limit or self.setup.surrogate == "table":
            return plan
        if config.plan_every == 1 and (plan.on_anchors or outgrown(planned, size)):
            return self._replan()
        if self._absorbed < (start := size - (size - planned) % limit):
            self._actor = Actor(plan, self._discount)
            self._absorbed = start
        return plan

    def _restart(self, repeat: int) -> None:
        self._decisions = Table(len(self._data.columns.names))
        self._merged = 0
        self.repeat, self.planner = repeat, Planner(self.setup, repeat, self.batch())

    def _merge(self, stop: int | None = None) -> None:
        """Bring the decisions up to date with the raw steps."""
        last_step = None if self.setup.config.pooled else self.task.horizon - 1
        rows = self._data.rows[self._merged : stop]
        merged = self._data.columns.merge(rows, self.repeat, last_step, self.task.discount)
        if merged is None:
            log.info("Actions were not held for %d steps: planning step by step.", self.repeat)
            self._restart(1)
            merged = self._data.rows, self._data.size
        self._decisions.extend(merged[0])
        self._merged += merged[1]

    def _replan(self) -> Plan:
        try:
            with single_threaded_numpy():
                plan = self.planner.plan(self.batch(), self._data.episodes)
        except BaseException:
            # A half-updated planner must not act. The next plan starts from the transitions.
            self._restart(self.repeat)
            raise
        self._act_on(plan)
        self._last_plan = [self._data.size, self._data.episodes]
        return plan

    def _act_on(self, plan: Plan) -> None:
        self._actor, self._absorbed = Actor(plan, self._discount), self.planner.data.size
