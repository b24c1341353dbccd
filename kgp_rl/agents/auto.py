"""`auto`: KOVI-Proj and `gp_mpc` on the same data. `control/design.py` says which of them acts."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.agents.config import AutoConfig
from kgp_rl.agents.mpc_with_q import MpcWithQ
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.design import MAX_STATES, has_declarations, learner_by_model, learner_by_task
from kgp_rl.control.learner import STATISTICS, Fitted, MpcLearner, make_mpc_learner
from kgp_rl.control.model import Model
from kgp_rl.control.reason import Reason
from kgp_rl.control.summary import RewardShape, Summary, accuracy_of, survival_pays
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.design import Design
from kgp_rl.core.learner import Controller, Insight, Learner
from kgp_rl.core.masks import allows
from kgp_rl.core.plan import Plan
from kgp_rl.core.spaces import MAX_ACTIONS
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Columns, Transitions
from kgp_rl.data import schedule
from kgp_rl.errors import InputError, LogWarning
from kgp_rl.gp.kernels.config import is_chosen
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.utils.options import Unused, build, changed_options
from kgp_rl.value.config import GRID_POINTS, ValueConfig
from kgp_rl.value.factory import MAX_STAGES, make_value_learner
from kgp_rl.value.learner import FROM_A_LOG
from kgp_rl.value.statistics import STATISTICS as OF_VALUE_LEARNERS


class AutoFitted(NamedTuple):
    """As `Fitted`. With a deadline there is no other learner."""

    reason: Reason
    judged: int
    mpc: Fitted


class AutoLearner(Learner):
    """A learner is None if it cannot take the task. Only the one that acts is kept up to date."""

    _design: Design

    def __init__(self, task: Task, value: Any, mpc: MpcLearner | None) -> None:
        super().__init__(task)
        self.value = value
        self.mpc = mpc
        self._data = Transitions(Columns(task.observations, task.actions))
        self._value_has_data = False
        self._judged = 0
        """The raw steps at the last choice between the two."""
        self._reading_missing = False
        self._design_sources: Any = None
        limits_in_reach = mpc is not None and mpc.design.limits_bind
        self._set_reason(self._reason_by_task(limits_in_reach) or Reason.TOO_FEW_STEPS)

    @property
    def acting(self) -> Learner:
        if self.mpc and (self.reason.mpc or self._hands_back(self.reason, self.mpc.model)):
            return self.mpc
        return self.value

    @property
    def design(self) -> Design:  # type: ignore[override]
        # It is asked for at every step, and seldom changes.
        sources = self.reason, self.acting.design, self.repeat
        if sources != self._design_sources:
            self._design_sources = sources
            self._design = self._design_of(self.acting.design, self.reason)
        return self._design

    @property
    def repeat(self) -> int:  # type: ignore[override]
        return self.acting.repeat

    @property
    def status(self) -> Status | None:  # type: ignore[override]
        if self._reading_missing and self.acting is self.value:
            return Status.READING_MISSING | Status.HELD
        return self.acting.status

    @property
    def last_plan(self) -> Plan | None:  # type: ignore[override]
        return self.acting.last_plan

    def inherit(self, other: "AutoLearner", data: Transitions) -> bool:
        """Only if the model of the plant is in use, and so is up to date."""
        if not (self.mpc and other.mpc and other.acting is other.mpc):
            return False
        if not self.mpc.inherit(other.mpc, data):
            return False
        self._data = data
        self._judged = other._judged
        self._value_has_data = False
        by_task = self._reason_by_task(self._limits_in_reach())
        self._set_reason(self._reason_by_model(self.mpc.model) if by_task is None else by_task)
        return True

    def update(self, data: Transitions) -> None:
        self._data = data
        if self.mpc and (self.reason.mpc or not data.size):
            self.mpc.update(data)
        if data.size:
            self._choose_learner(between_episodes=True)
        self.acting.update(data)
        self._value_has_data |= self.acting is self.value

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Any:
        if self._choice_is_due_within_episode():
            self._choose_learner(between_episodes=False)
        if self.mpc and self.acting is self.mpc:
            return self.mpc.act(state, step, rng, mask, forecast, applied)
        self._reading_missing = math.isnan(state.sum())
        if self._reading_missing:
            return self._frozen_output(applied, mask)
        return self._value_with_data().act(state, step, rng, mask)

    def freeze(self, pessimistic: bool) -> Controller:
        """The choice may have changed since the last episode, as it has after a log."""
        model = None
        reason = self._reason_by_task(self._limits_in_reach())
        if self.mpc and reason is None:
            model = self.mpc.current_model()
            reason = self._reason_by_model(model)
        assert reason is not None
        controller = self._controller(reason, model, pessimistic)
        controller.design = self._design_of(controller.design, reason)
        return controller

    def _controller(self, reason: Reason, model: Model | None, pessimistic: bool) -> Controller:
        if self.mpc and self._hands_back(reason, model):
            return self.mpc.freeze(pessimistic, trusted=False)
        if self.mpc and reason == Reason.VALUE and self.value:
            saved = self.mpc.frozen(pessimistic)
            saved["value"] = self._value_with_data().controller(pessimistic).saved
            return MpcWithQ(self.task, saved, kernel=self.value.setup.kernel)
        if self.mpc and reason.mpc:
            return self.mpc.freeze(pessimistic)
        if self.mpc and self._data.only_logged:
            warnings.warn(f"{reason.sentence} {FROM_A_LOG}", LogWarning, 2)
        controller = self._value_with_data().controller(pessimistic)
        controller.repeat = self.value.repeat
        return controller

    def _value_with_data(self) -> Any:
        """KOVI-Proj plans only when it is needed, which on many tasks is never."""
        if not self._value_has_data:
            self.value.update(self._data)
            self._value_has_data = True
        return self.value

    def _frozen_output(self, applied: Array | None, mask: Mask | None) -> Array:
        """KOVI-Proj has no model to predict a missing reading with."""
        actions = self.task.actions
        normaliser = ActionNormaliser(actions)
        last = normaliser.decode(normaliser.idle if applied is None else normaliser.encode(applied))
        if mask is None or allows(actions, mask, last.tolist()):
            return last
        return actions.grid(2)[mask][0]

    # Which learner acts

    def _choice_is_due_within_episode(self) -> bool:
        """`gp_mpc` may take over within an episode, but acts until that ends."""
        if self.reason.mpc or not self.mpc:
            return False
        if self.acting is self.value and self._limits_in_reach():
            return True
        return self.mpc.fits_as_it_acts and schedule.choice_is_due(self._data.size, self._judged)

    def _choose_learner(self, *, between_episodes: bool) -> None:
        self._judged = self._data.size
        reason = self._reason_by_task(self._limits_in_reach())
        if reason is None:
            assert self.mpc
            if self.mpc.tuning_is_due():
                self.mpc.refit(between_episodes=between_episodes)
            reason = self._reason_by_model(self.mpc.model)
        self._set_reason(reason)

    def _set_reason(self, reason: Reason) -> None:
        self.reason = reason
        if self.mpc:
            self.mpc.trusted = reason.mpc

    def _limits_in_reach(self) -> bool:
        return self.mpc is not None and self.mpc.limits_in_reach()

    def _reason_by_task(self, limits_in_reach: bool) -> Reason | None:
        """None if it takes a model to tell, which costs a fit."""
        summary = Summary(limits_in_reach, self._data.size)
        return learner_by_task(self.task, summary, model=bool(self.mpc), grid=bool(self.value))

    def _reason_by_model(self, model: Model | None) -> Reason:
        if model is None:
            return Reason.TOO_FEW_STEPS
        summary = Summary(
            model.design.limits_bind,
            survival_pays=survival_pays(self._data, self.task.horizon),
            rewards=RewardShape(saturating=model.saturating),
        )
        return learner_by_model(self.task, summary, model.design, accuracy_of(model, self.task))

    def _hands_back(self, reason: Reason, model: Model | None) -> bool:
        """Whether the user's controller, given or logged, acts in the place of KOVI-Proj."""
        if reason.mpc:
            return False
        has_logged_controller = model is not None and model.logged_controller is not None
        return bool(self.task.baseline) or (reason == Reason.POOR_MODEL and has_logged_controller)

    def _design_of(self, planner: Design | None, reason: Reason) -> Design:
        """`planner` is the design of `gp_mpc`, or None where KOVI-Proj acts."""
        design = planner or Design.model_free("kovi_proj", self.task.history, self.value.repeat)
        why = f"{reason.cause[0].upper()}{reason.cause[1:]}."
        if planner and not reason.mpc:
            why = f"The {planner.fallback} acts alone, as {reason.cause}."
        reasons = design.reasons | {"learner": why}
        if self.mpc:
            reasons["history"] = self.mpc.design.reasons["history"]
        return replace(design, reasons=reasons)

    # What it shows

    def statistics(self) -> dict[str, float | None]:
        guided = self.reason.mpc and self.design.terminal_value == "learned"
        own = {"mpc": int(self.reason.mpc), "reason": int(self.reason), "guided": int(guided)}
        return own | dict.fromkeys(OF_VALUE_LEARNERS + STATISTICS) | self.acting.statistics()

    def explain(self, statistics: dict[str, Any]) -> str:
        reason = Reason(int(statistics["reason"]))
        sentence = reason.sentence
        if self._hands_back(reason, self.mpc.model if self.mpc else None):
            sentence = f"the baseline is acting: {reason.cause}."
        elif self.task.baseline:
            sentence = f"gp_mpc may leave the baseline: {reason.cause}."
        return f"{sentence} Its plans end in a learned value." if statistics["guided"] else sentence

    def report(self, names: list[str]) -> Any:
        return self.acting.report(names)

    def maps(self, states: Array) -> Any:
        return self.acting.maps(states)

    def insight(self, rows: Array) -> Insight | None:
        return self._shown.insight(rows)

    def validation(self) -> Any:
        return self._shown.validation()

    @property
    def _shown(self) -> Learner:
        """After a log alone, the model of the plant is what a user wants to see."""
        return self.mpc if self.mpc and self._data.only_logged else self.acting

    def stage_model(self, step: int) -> Any:
        return self._with_stages().stage_model(step)

    def stage(self, step: int) -> Any:
        return self._with_stages().stage(step)

    def _with_stages(self) -> Learner:
        if self.reason == Reason.VALUE and self.value:
            self._value_with_data().update(self._data)
        elif self.acting is self.mpc:
            raise InputError("gp_mpc is acting, so there is no GP of Q. Use dynamics_model().")
        return self.value

    def dynamics_model(self, names: list[str], seconds: float | None) -> Any:
        if not self.mpc:
            raise InputError(f"There is no model of the plant. {self.reason.sentence}")
        return self.mpc.dynamics_model(names, seconds)

    # Saving, and fits in another process

    def state_dict(self) -> dict[str, Any]:
        return {
            "reason": int(self.reason),
            "counts": [self._judged],
            "value": self.value.state_dict() if self._value_has_data else None,
            "mpc": self.mpc.state_dict() if self.mpc else None,
        }

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self.reason = Reason(state["reason"])
        self._judged = state["counts"][0]
        self._value_has_data = bool(self.value) and state["value"] is not None
        if self._value_has_data:
            self.value.load_state_dict(state["value"], data)
        if self.mpc:
            self.mpc.load_state_dict(state["mpc"], data)

    def fitted(self) -> AutoFitted:
        assert self.mpc
        return AutoFitted(self.reason, self._judged, self.mpc.fitted())

    def take_fitted(self, fitted: AutoFitted, data: Transitions) -> None:
        assert self.mpc
        self._data = data
        self.reason = fitted.reason
        self._judged = fitted.judged
        self.mpc.take_fitted(fitted.mpc, data)

    def succeed(self, other: "AutoLearner") -> None:
        assert self.mpc and other.mpc
        self.mpc.succeed(other.mpc)


def make_auto_learner(task: Task, name: str, **options: Any) -> tuple[Learner, dict[str, Any]]:
    """The learner, and the options that make it again.

    Which learners it has does not depend on the objective, since `set_objective` can change that.
    """
    beta = options.pop("beta", None)
    parts = {key: options.pop(key, None) for key in ("kernel", "value_kernel", "reward_fn")}
    config = build(AutoConfig, options, "agent.")
    for_mpc = {key: getattr(config, key) for key in vars(MpcConfig()) if key != "name"}
    for_value = {key: value for key, value in options.items() if key not in for_mpc}
    for_value |= {"repeat": config.repeat, "exploration": config.exploration}

    recipe: dict[str, Any] = {}
    mpc = None
    value = None
    can_model = not task.observations.categorical.any() and task.observations.size <= MAX_STATES
    needs_model = has_declarations(task) or task.baseline or task.deadline or task.physics
    if can_model or needs_model:
        mpc, recipe = make_mpc_learner(task, "gp_mpc", beta=beta, **for_mpc)
    if not mpc or _kovi_proj_could_act(task, config):
        # It acts only where no model is good, so a kernel on predicted states would not serve.
        for_value |= parts | {"beta": beta}
        value, recipe = make_value_learner(task, "kovi_proj", False, **for_value)
    learner = AutoLearner(task, value, mpc)
    learner.unused_options = _unused_options(learner, config, parts)
    return learner, recipe | for_mpc | {"agent": name}


def _unused_options(auto: AutoLearner, config: AutoConfig, parts: dict[str, Any]) -> list[Unused]:
    """Those that neither of its learners would use."""
    if auto.mpc is None:
        keys = _changed(config, MpcConfig, unless_in=ValueConfig)
        reason = "only KOVI-Proj can take these states"
        return [*auto.value.unused_options, *(Unused(key, reason, "env") for key in keys)]
    if auto.value:
        # KOVI-Proj may use a beta that gp_mpc does not, but never acts with a Tracking.
        return [
            *auto.value.unused_options,
            *(auto.mpc.unused_options if auto.task.tracking else ()),
        ]
    keys = _changed(config, ValueConfig, unless_in=MpcConfig)
    keys += [key for key in ("kernel", "value_kernel") if is_chosen(parts[key])]
    if parts["reward_fn"]:
        keys.append("agent.reward")
    # The size of the grid may be what has ruled KOVI-Proj out.
    keys = [key for key in keys if key != "agent.action_grid"]
    reason = "only gp_mpc can take this task"
    return [*auto.mpc.unused_options, *(Unused(key, reason, "env") for key in keys)]


def _changed(config: AutoConfig, family: type, *, unless_in: type) -> list[str]:
    """The keys of the options that are set, and that only one of the two learners has."""
    shared = vars(unless_in())
    changed = changed_options(config, "", family())
    return [f"agent.{key}" for key in changed if key not in shared]


def _kovi_proj_could_act(task: Task, config: AutoConfig) -> bool:
    if task.baseline or task.deadline or task.endless:
        return False
    if has_declarations(task) and task.horizon > MAX_STAGES:
        return False
    return task.actions.count(config.action_grid or GRID_POINTS) <= MAX_ACTIONS
