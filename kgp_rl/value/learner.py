"""Optimistic value iteration as a `Learner`: when to plan, and how to act between plans."""

import functools
import logging
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.design import BY_NAME, Design
from kgp_rl.core.learner import Controller, Learner
from kgp_rl.core.transitions import TERMINATED, Table, Transitions
from kgp_rl.errors import InputError, LogWarning
from kgp_rl.utils.threads import single_threaded_numpy
from kgp_rl.value import checkpoint
from kgp_rl.value.actor import Actor
from kgp_rl.value.batch import Batch
from kgp_rl.value.controller import freeze_plan
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.scales import has_grown
from kgp_rl.value.setup import Setup
from kgp_rl.value.snapshot import stage_snapshot
from kgp_rl.value.stage_view import StageView
from kgp_rl.value.statistics import STATISTICS, statistics

log = logging.getLogger("kgp_rl")

FROM_A_LOG = (
    "From a log alone, a policy that is greedy on Q can be far worse than the controller that "
    "wrote the log, so score it before you use it."
)
LEAST_REFRESH = 200
"""The refresh holds `max_points` decisions but at least so many, or plans would come too often."""
SMALL_GP = 100
"""Reading a GP on more decisions would start NumPy's threads, which cost more than they gain."""


class ValueLearner(Learner):
    """Merges raw steps into decisions, plans on them between episodes, and acts greedily on Q."""

    planner_type = Planner

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.task)
        self.setup = setup
        self.repeat = setup.repeat
        self._actions = setup.grid.tolist()
        self._data: Transitions = None  # type: ignore[assignment]
        self._known_to_actor: int = 0
        """The decisions that the actor knows, from its plan or by refreshing."""
        self._steps_at_plan = 0
        self._episodes_at_plan = 0
        self._copied: Any = None, None, None
        """The last plan whose stages were asked for, and copies of its planner and of itself."""

    @property
    def plan(self) -> Plan:
        """The latest plan, or a new one if the planner has had to start again."""
        self._merge_steps()
        return self.planner.latest or self._replan()

    def update(self, data: Transitions) -> None:
        if self._data is None:
            self._data = data
            self._restart(self.repeat)
        self._merge_steps()
        if self.planner.latest is None or self._is_plan_due(data.episodes):
            self._replan()

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> list[float]:
        setup = self.setup
        allowed = range(len(self._actions)) if mask is None else np.flatnonzero(mask).tolist()
        if self._acts_at_random(rng):
            return self._actions[allowed[rng.integers(len(allowed))]]
        if setup.config.pooled and self._decisions.size > SMALL_GP and setup.surrogate != "table":
            with single_threaded_numpy():
                scores, size = self.scores(state, step)
        else:
            scores, size = self.scores(state, step)
        return self._actions[_best_action(scores, size, allowed, rng)]

    def scores(self, state: Array, step: int) -> tuple[list[float], float]:
        """The optimistic Q of each action, and the size of the stage's values."""
        plan = self.plan_to_act_on()
        h = plan.index(step // self.repeat)
        q = self._actor.scores(state, h)
        stage = plan.stages[h]
        if self.setup.config.textbook and not self.setup.on_anchors:
            q = q.clip(stage.info.floor, stage.info.ceiling)
        return q.tolist(), abs(float(stage.prior))

    def plan_to_act_on(self) -> Plan:
        plan = self.planner.latest
        # Otherwise no step within an episode can change the plan, so the steps can wait.
        if plan is None or plan.refresh or self.repeat > 1 or self.task.endless:
            return self._up_to_date_plan()
        return plan

    def freeze(self, pessimistic: bool) -> Controller:
        if self._data.only_logged and not self.task.observations.categorical.any():
            warnings.warn(f"{FROM_A_LOG} agent=auto stays near that controller.", LogWarning, 2)
        return self.controller(pessimistic)

    def controller(self, pessimistic: bool) -> Controller:
        """`freeze`, without its warning."""
        self._merge_steps()
        planner = self.planner.for_deployment(pessimistic=pessimistic)
        with single_threaded_numpy():
            plan = planner.plan(self.batch(), self._data.episodes)
            controller = self._frozen(planner, plan)
        controller.design = self._design(plan)
        return controller

    @property
    def design(self) -> Design | None:  # type: ignore[override]
        return self._design(self.planner.latest if self._data is not None else None)

    def statistics(self) -> dict[str, float | None]:
        plan = self.planner.latest
        return dict.fromkeys(STATISTICS) | (statistics(self.planner, plan) if plan else {})

    def maps(self, states: Array) -> tuple[Array, Array, Array]:
        plan = self.plan
        points = self.setup.tensor(states)
        q, _, std = plan.predict(points, 0)
        best = q.argmax(1)
        return (
            plan.value(points, 0).numpy(force=True),
            self.setup.grid[best].numpy(force=True),
            std[torch.arange(len(q)), best].numpy(force=True),
        )

    def stage_model(self, step: int) -> Any:
        plan = self.plan  # it may plan again, which changes what is new
        since_plan = self.batch(slice(self.planner.data.size, None))
        return stage_snapshot(self.planner, plan, step // self.repeat, since_plan)

    def stage(self, step: int) -> StageView:
        plan = self.plan
        if self._copied[0] is not plan:  # the next plan will change the surrogates of this one
            planner = Planner(self.setup, self.repeat, self.planner.data.empty())
            saved = checkpoint.save_planner(self.planner, plan)
            copy = checkpoint.load_planner(planner, saved, self.planner.data)
            self._copied = plan, planner, copy or plan
        return StageView(self._copied[1], self._copied[2], step // self.repeat)

    def state_dict(self) -> dict[str, Any]:
        plan = self.planner.latest
        return {
            "repeat": self.repeat,
            "counts": [self._merged_steps, self.planner.data.size],
            "last_plan": [self._steps_at_plan, self._episodes_at_plan],
            "planner": self._save_planner(plan) if plan else None,
        }

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self._steps_at_plan, self._episodes_at_plan = state["last_plan"]
        self._restart(state["repeat"])
        if not state["planner"]:
            return
        merged_steps, planned_decisions = state["counts"]
        self._merge_steps(merged_steps)
        rows = self.batch(slice(planned_decisions))
        with single_threaded_numpy():
            plan = self._load_planner(state["planner"], rows)
        if plan:
            self._start_actor(plan, planned_decisions)

    def batch(self, rows: slice = slice(None)) -> Batch:
        """The decisions, as tensors."""
        table = self._decisions.rows[rows]
        return Batch.of(table, self._data.columns, self.task.device, self._discount)

    @property
    def _discount(self) -> float:
        """Of one decision."""
        return self.task.discount**self.repeat

    def _design(self, plan: Plan | None) -> Design | None:
        """None unless the actions are a box, and no grid was asked for."""
        about = self._about_actions(plan)
        return _design(self.task.history, self.repeat, about) if about else None

    def _about_actions(self, plan: Plan | None) -> str | None:
        cause = self.setup.why_a_grid
        return cause and f"It takes a coarse grid of actions, since {cause}."

    def _frozen(self, planner: Planner, plan: Plan) -> Controller:
        return freeze_plan(planner, plan)

    def _save_planner(self, plan: Plan) -> dict[str, Any]:
        return checkpoint.save_planner(self.planner, plan)

    def _load_planner(self, saved: dict[str, Any], data: Batch) -> Plan | None:
        return checkpoint.load_planner(self.planner, saved, data)

    def _acts_at_random(self, rng: np.random.Generator) -> bool:
        """It does so during the warm start and, if it has no bonus, with probability epsilon."""
        config = self.setup.config
        episode = self._data.episode
        if not self.setup.parts.bonus:
            epsilon = max(config.epsilon.start * config.epsilon.decay**episode, config.epsilon.end)
            if rng.random() < epsilon:
                return True
        return episode < config.warm_start

    def _is_plan_due(self, episodes: int) -> bool:
        config = self.setup.config
        if episodes < config.warm_start:
            return False
        if config.plan_every == 1 or self._steps_at_plan == 0:
            return True
        return episodes >= self._episodes_at_plan + config.plan_every

    def _up_to_date_plan(self) -> Plan:
        """The plan to act on, after the new plan or the refresh that the latest steps call for."""
        plan = self.plan
        if self.task.endless:
            # Plan when the window has moved on by its own length, as an episode would have.
            waited = self._decisions.size - self.planner.data.size
            if waited >= self.planner.depth * self.setup.config.plan_every:
                plan = self._replan()
        if plan.refresh:
            if self._has_first_informative_reward():
                plan = self._replan()
            else:
                plan = self._limit_refresh(plan)
            self._refresh()
        return plan

    def _has_first_informative_reward(self) -> bool:
        """Whether the plan had to guess the rewards' level or scale, and a new reward tells it."""
        seen = self.planner.bounds.seen
        if not seen.flat or self.setup.config.plan_every > 1:
            return False
        rewards = self._decisions.rows[self._known_to_actor :, self._data.columns.reward]
        if not len(rewards):
            return False
        return not self.planner.data.size or np.abs(rewards - seen.best_step).max() > seen.rounding

    def _limit_refresh(self, plan: Plan) -> Plan:
        """A step costs the square of the decisions refreshed, so too many of them call for a plan.

        Where plans are to be rare, or grow dearer with the data, the refresh starts again instead.
        """
        config = self.setup.config
        planned = self.planner.data.size
        size = self._decisions.size
        limit = max(self.setup.max_grid_points, LEAST_REFRESH)
        if size - planned < limit or self.setup.surrogate == "table":
            return plan
        if config.plan_every == 1 and (plan.on_anchors or has_grown(planned, size)):
            return self._replan()
        start = size - (size - planned) % limit
        if self._known_to_actor < start:
            self._start_actor(plan, start)
        return plan

    def _refresh(self) -> None:
        """Give the actor the decisions that it does not know yet."""
        columns = self._data.columns
        rewards_in_targets = self.setup.config.reward == "learned"
        for row in self._decisions.rows[self._known_to_actor :]:
            reward = row[columns.reward] if rewards_in_targets else 0.0
            next_state = None if row[TERMINATED] else row[columns.next_state]
            self._actor.refresh(
                row[columns.state], row[columns.action], reward, next_state, row[columns.next_mask]
            )
            self._known_to_actor += 1

    def _restart(self, repeat: int) -> None:
        """Forget all that was derived from the raw steps."""
        self.repeat = repeat
        self._decisions = Table(len(self._data.columns.names))
        self._merged_steps = 0
        self.planner = self.planner_type(self.setup, repeat, self.batch())

    def _merge_steps(self, stop: int | None = None) -> None:
        """Bring the decisions up to date with the raw steps, or with those before `stop`."""
        last_step = None if self.setup.config.pooled else self.task.horizon - 1
        rows = self._data.rows[self._merged_steps : stop]
        merged = self._data.columns.merge(rows, self.repeat, last_step, self.task.discount)
        if merged is None:
            log.info("Actions were not held for %d steps: planning step by step.", self.repeat)
            self._restart(1)
            merged = (self._data.rows, self._data.size)
        decisions, steps = merged
        self._decisions.extend(decisions)
        self._merged_steps += steps

    def _replan(self) -> Plan:
        try:
            with single_threaded_numpy():
                plan = self._new_plan()
        except BaseException:
            # A half-updated planner must not act. The next plan starts from the transitions.
            self._restart(self.repeat)
            raise
        self._start_actor(plan, self.planner.data.size)
        self._steps_at_plan = self._data.size
        self._episodes_at_plan = self._data.episodes
        return plan

    def _new_plan(self) -> Plan:
        return self.planner.plan(self.batch(), self._data.episodes)

    def _start_actor(self, plan: Plan, first_to_refresh: int) -> None:
        self._actor = Actor(plan, self._discount)
        self._known_to_actor = first_to_refresh


@functools.cache  # it is asked for at every step
def _design(history: int, repeat: int, about_actions: str) -> Design:
    design = Design.model_free("kovi_proj", history, repeat)
    return replace(design, reasons=design.reasons | {"learner": f"{BY_NAME} {about_actions}"})


def _best_action(
    scores: list[float], size: float, allowed: Sequence[int], rng: np.random.Generator
) -> int:
    """The allowed action with the highest score. Ties are broken at random."""
    if not math.isfinite(sum(scores)):
        raise InputError("Q is not finite. Check the kernel, and the size of the rewards.")
    best = max(map(scores.__getitem__, allowed))
    least = best - 1e-10 * max(size, abs(best))  # a smaller gap is rounding
    ties = [action for action in allowed if scores[action] >= least]
    return ties[0] if len(ties) == 1 else ties[rng.integers(len(ties))]
