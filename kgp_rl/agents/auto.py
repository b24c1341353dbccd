"""`auto`: KOVI-Proj and `gp_mpc` on the same data, with the evidence choosing which one acts."""

import logging
import math
import warnings
from typing import Any

import numpy as np

from kgp_rl.agents.config import AutoConfig
from kgp_rl.agents.constants import SPARSE_NOISE, UNEXPLAINED
from kgp_rl.agents.evidence import Reason
from kgp_rl.agents.guide import MpcWithQ
from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.learner import STATISTICS, MpcLearner, make_mpc_learner
from kgp_rl.control.outlook import Evidence, survival_pays
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller, Insight, Learner
from kgp_rl.core.masks import allows
from kgp_rl.core.spaces import MAX_ACTIONS
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.errors import InputError, LogWarning
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.utils.options import build
from kgp_rl.value import plan
from kgp_rl.value.factory import make_value_learner
from kgp_rl.value.learner import FROM_A_LOG

log = logging.getLogger("kgp_rl")


class AutoLearner(Learner):
    """A learner is None if it cannot take the spaces. Only the one that acts is kept up to date."""

    def __init__(self, task: Task, value: Any, mpc: MpcLearner | None) -> None:
        super().__init__(task)
        self.value = value
        self.mpc = mpc
        self.reason = self._forced() or Reason.TOO_FEW_STEPS
        self._judged = 0
        """The raw steps at the last look at the evidence."""
        self._holds = False
        if mpc:
            mpc.trusted = self.reason.mpc

    @property
    def acting(self) -> Learner:
        if self.mpc and (self.reason.mpc or self._hands_back(self.reason)):
            return self.mpc
        return self.value

    @property
    def repeat(self) -> int:  # type: ignore[override]
        return self.acting.repeat

    @property
    def status(self) -> Status | None:  # type: ignore[override]
        held = self._holds and self.acting is self.value
        return Status.READING_MISSING | Status.HELD if held else self.acting.status

    def update(self, data: Transitions) -> None:
        self._data = data
        if not data.size:
            for one in filter(None, (self.value, self.mpc)):
                one.update(data)
            return
        if self.mpc and self.reason.mpc:
            self.mpc.update(data)
        self._judge(between_episodes=True)
        self.acting.update(data)

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Any:
        if self._data.size == self._data.logged and not step and self._forced():
            log.info("%s", self.reason.sentence)
        due = self._data.size >= constants.REFIT_GROWTH * self._judged
        if due and not self.reason.mpc and self.mpc and self.mpc.fits_as_it_acts:
            self._judge(between_episodes=False)
        if self.mpc and self.acting is self.mpc:
            return self.mpc.act(state, step, rng, mask, forecast, applied)
        self._holds = math.isnan(state.sum())
        if not self._holds:
            return self.value.act(state, step, rng, mask)
        normaliser = ActionNormaliser(self.task.actions)
        held = normaliser.decode(normaliser.idle if applied is None else normaliser.encode(applied))
        if mask is None or allows(self.task.actions, mask, held.tolist()):
            return held
        return self.task.actions.grid(2)[mask][0]

    def fitted(self) -> tuple[Any, ...]:
        """Like the next two, as `MpcLearner`'s. With a deadline there is no other learner."""
        assert self.mpc
        return self.reason, self._judged, self.mpc.fitted()

    def take_fitted(self, fitted: tuple[Any, ...], data: Transitions) -> None:
        assert self.mpc
        (self.reason, self._judged, own) = fitted
        self._data = data
        self.mpc.take_fitted(own, data)

    def succeed(self, other: "AutoLearner") -> None:
        assert self.mpc and other.mpc
        self.mpc.succeed(other.mpc)

    def report(self, names: list[str]) -> Any:
        return self.acting.report(names)

    def freeze(self, pessimistic: bool) -> Controller:
        """The evidence may have changed since the last episode, as it has after a log."""
        reason = self._reason_without_model()
        if self.mpc and reason is None:
            reason = self._reason_with(self.mpc.evidence(current=True))
        if self.mpc and reason is not None and self._hands_back(reason, current=True):
            return self.mpc.freeze(pessimistic, trusted=False)
        if not (self.mpc and reason and reason.mpc):
            if self.mpc and self._data.only_logged:
                warnings.warn(
                    f"{(reason or Reason.TOO_FEW_STEPS).sentence} {FROM_A_LOG}", LogWarning, 2
                )
            controller = self.value.controller(pessimistic)
            controller.repeat = self.value.repeat
            return controller
        if reason != Reason.VALUE or not self.value:
            return self.mpc.freeze(pessimistic)
        saved = self.mpc.frozen(pessimistic) | {"value": self.value.controller(pessimistic).saved}
        return MpcWithQ(self.task, saved, kernel=self.value.setup.kernel)

    def statistics(self) -> dict[str, float | None]:
        own = {"mpc": int(self.reason.mpc), "reason": int(self.reason)}
        own["guided"] = int(bool(self.reason.mpc and self.mpc and self.mpc.is_guided))
        return own | dict.fromkeys(plan.STATISTICS + STATISTICS) | self.acting.statistics()

    def explain(self, statistics: dict[str, Any]) -> str:
        guided = " Its plans end in a learned value." if statistics["guided"] else ""
        return self._sentence(Reason(int(statistics["reason"]))) + guided

    def maps(self, states: Array) -> Any:
        return self.acting.maps(states)

    def insight(self, rows: Array) -> Insight | None:
        return self._shown.insight(rows)

    def validation(self) -> Any:
        return self._shown.validation()

    @property
    def _shown(self) -> Learner:
        return self.mpc if self.mpc and self._data.only_logged else self.acting

    def stage_model(self, step: int) -> Any:
        if self.reason == Reason.VALUE and self.value:
            self.value.update(self._data)
        elif self.acting is self.mpc:
            raise InputError("gp_mpc is acting, so there is no GP of Q. Use dynamics_model().")
        return self.value.stage_model(step)

    def dynamics_model(self) -> Any:
        if not self.mpc:
            raise InputError(f"There is no model of the plant. {self.reason.sentence}")
        return self.mpc.dynamics_model()

    def state_dict(self) -> dict[str, Any]:
        return {
            "reason": int(self.reason),
            "counts": [self._judged],
            "value": self.value and self.value.state_dict(),
            "mpc": self.mpc and self.mpc.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self.reason = Reason(state["reason"])
        self._judged = state["counts"][0]
        if state.get("guide"):  # format 4 ended plans that were too short in KOVI-Proj's value
            state = state | {"mpc": state["mpc"] | {"short": True}}
        for one, saved in (self.value, state["value"]), (self.mpc, state["mpc"]):
            if one:
                one.load_state_dict(saved, data)

    def _judge(self, *, between_episodes: bool) -> None:
        self._judged, reason = self._data.size, self._reason_without_model()
        if reason is None:
            assert self.mpc
            if self.mpc.is_outgrown():
                self.mpc.refit(between_episodes=between_episodes)
            reason = self._reason_with(self.mpc.evidence(current=False))
        if reason != self.reason:
            log.info("After %d steps, %s", self._data.size, self._sentence(reason))
        self.reason = reason
        if self.mpc:
            self.mpc.trusted = reason.mpc

    def _sentence(self, reason: Reason) -> str:
        if not (self.task.baseline or (self.mpc and self._hands_back(reason))):
            return reason.sentence
        who = "gp_mpc may leave the baseline" if reason.mpc else "the baseline is acting"
        return f"{who}:{reason.sentence.partition(':')[2]}"

    def _hands_back(self, reason: Reason, current: bool = False) -> bool:
        """Whether the user's controller, given or logged, acts in the place of KOVI-Proj."""
        logged = (
            reason == Reason.POOR_MODEL and self.mpc and self.mpc.has_logged_controller(current)
        )
        return not reason.mpc and bool(self.task.baseline or logged)

    def _forced(self) -> Reason | None:
        if not self.mpc:
            return Reason.STATES
        if self.value or (self.task.baseline and not self.task.tracking):
            return None
        task = self.task
        return Reason.TASK if task.is_process or task.endless or task.deadline else Reason.ACTIONS

    def _reason_without_model(self) -> Reason | None:
        """None if it takes a model to tell, which costs a fit."""
        if forced := self._forced():
            return forced
        if self._data.size < constants.FIRST_FIT:
            return Reason.TOO_FEW_STEPS
        return None

    def _reason_with(self, found: Evidence | None) -> Reason:
        if found is None:
            return Reason.TOO_FEW_STEPS
        if found.misses > UNEXPLAINED and not self.task.baseline:  # the guard judges that
            return Reason.POOR_MODEL
        if not found.sparse:
            return Reason.SURVIVAL if survival_pays(self._data, self.task.horizon) else Reason.SLOPE
        within_reach = found.goal or found.noise < SPARSE_NOISE
        return Reason.VALUE if found.guided and within_reach else Reason.SPARSE


def make_auto_learner(task: Task, name: str, **options: Any) -> tuple[Learner, dict[str, Any]]:
    """The learner, and the options that make it again."""
    parts = {key: options.pop(key, None) for key in ("kernel", "value_kernel", "beta", "reward_fn")}
    step = options.pop("value_step", None)
    config = build(AutoConfig, options, "agent.")
    for_mpc = {key: getattr(config, key) for key in vars(MpcConfig()) if key != "name"}
    for_value = {key: value for key, value in options.items() if key not in for_mpc}
    for_value |= {"repeat": config.repeat, "exploration": config.exploration, "value_step": step}
    states = task.observations
    value = None
    mpc = None
    modelled = not states.categorical.any() and states.size <= constants.MAX_STATES
    for_mpc_alone = task.is_process or task.baseline or task.deadline or (task.endless and modelled)
    if modelled or for_mpc_alone or task.physics:
        mpc, recipe = make_mpc_learner(task, "gp_mpc", beta=parts["beta"], **for_mpc)
    gridded = task.actions.count(config.action_grid) <= MAX_ACTIONS
    if (gridded or not modelled) and not for_mpc_alone:
        value, recipe = make_value_learner(task, "kovi_proj", **parts, **for_value)
    elif any(parts[key] not in (None, vars(KernelConfig())) for key in parts if key != "beta"):
        raise InputError("Only gp_mpc can take this task. Leave out kernels and reward_fn.")
    return AutoLearner(task, value, mpc), recipe | for_mpc | {"agent": name}
