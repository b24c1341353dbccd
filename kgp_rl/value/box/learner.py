"""KOVI-Proj over a box of actions as a `Learner`."""

import copy
from typing import Any

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller
from kgp_rl.storage.schemas import pack, unpack
from kgp_rl.value import checkpoint
from kgp_rl.value.batch import Batch
from kgp_rl.value.box.controller import freeze_box_plan
from kgp_rl.value.box.plan import BoxPlan
from kgp_rl.value.box.planner import BoxPlanner, Learned
from kgp_rl.value.box.search import Effort, Search
from kgp_rl.value.box.view import BoxStageView
from kgp_rl.value.learner import LEAST_REFRESH, ValueLearner
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.stage_view import StageView

OVER_THE_BOX = "It maximises over the whole box of actions."
SEARCHING = "It takes a coarse grid of actions while it searches for a reward or a way to a goal."


class BoxLearner(ValueLearner):
    """As long as its planner searches on the grid, it is a plain `ValueLearner`."""

    planner: BoxPlanner
    planner_type = BoxPlanner

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> list[float]:
        plan = self.plan_to_act_on()
        if not isinstance(plan, BoxPlan):
            return super().act(state, step, rng, mask)
        actions = self.task.actions
        if self._acts_at_random(rng):
            return rng.uniform(actions.low, actions.high).tolist()
        effort = Effort.for_learning(actions.size)
        h = plan.index(step // self.repeat)
        with torch.inference_mode():
            search = Search.draw(*self.setup.action_bounds, effort, rng)
            return plan.best_actions(self.setup.tensor(state[None]), h, search)[0].tolist()

    def plan_to_act_on(self) -> Plan:
        """A plan over the box has no refresh, so a long episode gets one as its data double."""
        plan = super().plan_to_act_on()
        if not isinstance(plan, BoxPlan) or self.setup.config.plan_every > 1:
            return plan
        self._merge_steps()
        planned = self.planner.data.size
        is_stale = self._decisions.size - planned >= max(planned, LEAST_REFRESH)
        return self._replan() if is_stale else plan

    def controller(self, pessimistic: bool) -> Controller:
        """A frozen policy does not search, so it may take the box before its agent does."""
        self._merge_steps()
        if self._repeats_by_default:
            planner = self.planner.for_deployment(pessimistic=pessimistic)
            planner.take_in(self.batch())
            if not planner.is_searching():
                step_by_step = copy.copy(self)
                step_by_step._restart(1)
                return step_by_step.controller(pessimistic)
        return super().controller(pessimistic)

    def maps(self, states: Array) -> tuple[Array, Array, Array]:
        plan = self.plan
        if not isinstance(plan, BoxPlan):
            return super().maps(states)
        points = self.setup.tensor(states)
        actions = plan.best_actions(points, 0)
        _, stds = plan.stages[0].weights.predict(
            plan.surrogate.reader.query(points, actions[:, None])
        )
        values = plan.value(points, 0)
        return values.numpy(force=True), actions.numpy(force=True), stds[:, 0].numpy(force=True)

    def stage_model(self, step: int) -> Any:
        is_over_box = isinstance(self.plan, BoxPlan)
        return self.stage(step).model if is_over_box else super().stage_model(step)

    def stage(self, step: int) -> StageView:
        plan = self.plan
        if not isinstance(plan, BoxPlan):
            return super().stage(step)
        return BoxStageView(self.planner, plan, step // self.repeat)

    def statistics(self) -> dict[str, float | None]:
        numbers = super().statistics()
        plan = self.planner.latest
        if isinstance(plan, BoxPlan):
            reader = plan.surrogate.reader
            lengths = reader.outcomes.spread / reader.kernel.gains
            varying = lengths[self.planner.scales.varying(self.setup)]
            numbers["ridge"] = float(reader.kernel.ridge)
            numbers["lengthscale"] = varying.log().mean().exp().item() if len(varying) else None
        return numbers

    @property
    def _repeats_by_default(self) -> bool:
        """That helps the grid to tell actions apart. Over the box it only coarsens control."""
        return self.repeat > 1 and not self.setup.config.repeat

    def _new_plan(self) -> Plan:
        episodes = self._data.episodes
        planned_on = self.planner.take_in(self.batch())
        if self.planner.is_searching():
            return self.planner.plan_on_grid(planned_on, episodes)
        if self._repeats_by_default:
            self._restart(1)
            self._merge_steps()
            self.planner.take_in(self.batch())
        return self.planner.plan_over_box(episodes)

    def _about_actions(self, plan: Plan | None) -> str:
        return OVER_THE_BOX if isinstance(plan, BoxPlan) else SEARCHING

    def _frozen(self, planner: Planner, plan: Plan) -> Controller:
        if isinstance(plan, BoxPlan):
            return freeze_box_plan(planner, plan)
        return super()._frozen(planner, plan)

    def _save_planner(self, plan: Plan) -> dict[str, Any]:
        """A plan over the box follows from what was learned, and is quick to solve again."""
        learned = self.planner.learned
        if learned is None:
            return super()._save_planner(plan)
        models = {"next_state": pack(learned.next_state), "trend": pack(learned.trend)}
        return checkpoint.save_scales(self.planner) | {"box": learned._asdict() | models}

    def _load_planner(self, saved: dict[str, Any], data: Batch) -> Plan | None:
        if "box" not in saved:
            return super()._load_planner(saved, data)
        box = saved["box"]
        planner = self.planner
        checkpoint.load_scales(planner, saved, data)
        planner.learned = Learned(
            next_state=unpack(box["next_state"]),
            trend=unpack(box["trend"]),
            logs=self.setup.tensor(box["logs"]),
            fitted_on=box["fitted_on"],
        )
        planner.latest = planner.plan_again(self._episodes_at_plan)
        return planner.latest
