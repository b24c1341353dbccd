"""`gp_mpc`: fit a GP model of the plant, and plan through it."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.files import stored_function
from kgp_rl.core.learner import Controller, Learner
from kgp_rl.core.options import build
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.core.transitions import Transitions
from kgp_rl.dynamics import constants, fitting
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.controller import MpcController
from kgp_rl.dynamics.local import LocalModel
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.record import Record, remember
from kgp_rl.dynamics.search import Search
from kgp_rl.dynamics.simulator import Beyond, Simulator
from kgp_rl.dynamics.stored import pack, unpack
from kgp_rl.dynamics.torch_model import DynamicsModel
from kgp_rl.errors import InputError, PlanningWarning
from kgp_rl.gp.betas import BetaContext, Cme, Schedule, describe_schedule, evaluate, make_schedule
from kgp_rl.gp.kernels.config import KernelConfig

STATISTICS = ("beta", "information_gain", "model_error", "model_jumps", "repeat", "depth")


class MpcLearner(Learner):
    """Acts at random until it has a model, and refits that as the data grow."""

    def __init__(self, task: Task, config: MpcConfig, schedule: Schedule) -> None:
        super().__init__(task)
        if task.observations.categorical.any():
            raise InputError("gp_mpc needs observations that are numbers. Use agent=auto.")
        if task.observations.size > constants.MAX_STATES:
            raise InputError(
                f"gp_mpc takes at most {constants.MAX_STATES} numbers in an observation, not "
                f"{task.observations.size}. Leave some out, or use agent=kovi_proj."
            )
        self.config, self._schedule, self._codes = config, schedule, Codes(task.actions)
        self.repeat, self._record, self._beta = config.repeat or 1, Record(), 0.0
        self.model: Model | None = None
        self._plans: Plans | None = None
        self._search: Search | None = None
        self._beyond: Beyond | None = None
        self.decisions = self.unsettled = 0
        """Since the last update: decisions, and those whose plan fell short of the best reward."""
        self._needed = max(constants.FIRST_FIT, self._codes.size) * self.repeat
        self._next_beta(None, 0)  # a schedule that cannot work fails before the first episode

    def update(self, data: Transitions) -> None:
        self._data, self._plans, self.decisions, self.unsettled = data, None, 0, 0
        grown = data.size >= constants.REFRESH_GROWTH * self._record.seen
        if grown or data.ended_early(slice(self._record.seen, None), self.task.horizon).any():
            self.refit(between_episodes=True)

    def is_outgrown(self) -> bool:
        """Whether the data have grown enough for new hyperparameters."""
        return self._record.outgrown(self._data.size)

    def refit(self, *, between_episodes: bool) -> None:
        """The time step changes only between episodes."""
        if self._data.size > self._record.seen and (fitted := self._fit(between_episodes)):
            self._record, model = fitted
            if self.model and not self.model.chart.same(model.chart):
                self._plans = None
            self.model, self.repeat = model, model.repeat
            self._beta, self._search = self._next_beta(model, self._data.episodes), None
            if self._plans:
                self._plans.wait = 0

    def look_beyond(self, beyond: Beyond | None) -> None:
        self._beyond, self._search = beyond, None

    def act(self, state: Array, step: int, rng: np.random.Generator) -> Array:
        if self.config.refit_in_episodes and self.is_outgrown():
            self.refit(between_episodes=False)
        if self.model is None:
            return self._codes.decode(self._codes.random(rng))
        with single_threaded_numpy():
            self._search = self._search or Search(self._simulator(self.model), self._beta)
            plans, steps = self._plans if step else None, self.task.horizon - step
            code, self._plans = self._search.decide(plans, state, steps, rng)
        if steps > self.model.depth * self.repeat:
            self.decisions += 1
            self.unsettled += not self._plans.settled
        return self._codes.decode(code)

    def states_read(self, model: Model) -> Mask:
        """A mask of the states that the reward depends on."""
        return LocalModel(self._simulator(model)).states_read()

    def current_model(self) -> Model | None:
        """A model of all the data so far. The learner stays as it is."""
        fitted = self._fit(True) if self._data.size > self._record.seen else None
        return fitted[1] if fitted else self.model

    def dynamics_model(self) -> DynamicsModel:
        fitted = self._fit(False, config=dataclasses.replace(self.config, repeat=1))
        if not fitted:
            raise InputError(self._too_few)
        return DynamicsModel(fitted[1].dynamics, fitted[1].chart, self._codes)

    def freeze(self, pessimistic: bool) -> Controller:
        return self.controller(self.current_model(), pessimistic)

    def controller(self, model: Model | None, pessimistic: bool) -> Controller:
        if model is None:
            warnings.warn(f"{self._too_few} The policy acts at random.", PlanningWarning, 2)
        beta = (
            -constants.CAUTION * model.reward_spread * model.repeat
            if model and pessimistic
            else 0.0
        )
        return MpcController(self.task, {"model": pack(model), "beta": beta})

    def statistics(self) -> dict[str, float | None]:
        if self.model is None:
            return dict.fromkeys(STATISTICS)
        dynamics = self.model.dynamics
        return {
            "beta": self._beta,
            "information_gain": dynamics.information_gain(),
            "model_error": float(np.mean([output.noise**0.5 for output in dynamics.outputs])),
            "model_jumps": max(output.jumps for output in dynamics.outputs),
            "repeat": self.model.repeat,
            "depth": self.model.depth,
        }

    def state_dict(self) -> dict[str, Any]:
        parts = {"record": self._record, "model": self.model, "plans": self._plans}
        numbers = [self._beta, self.decisions, self.unsettled]
        return {name: pack(part) for name, part in parts.items()} | {"numbers": numbers}

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data, self._record, self._plans = (
            data,
            unpack(state["record"]),
            unpack(state["plans"]),
        )
        self._beta, self.decisions, self.unsettled = state["numbers"]
        self.model, self._search = unpack(state["model"]), None
        self.repeat = self.model.repeat if self.model else self.repeat

    def _fit(self, retime: bool, config: MpcConfig | None = None) -> tuple[Record, Model] | None:
        if self._data.size < self._needed:
            return None
        with single_threaded_numpy():
            record = remember(self._record, self._data, self._codes, self.task.horizon)
            model = fitting.fit_model(
                record,
                self._data,
                self._codes,
                config or self.config,
                horizon=self.task.horizon,
                before=None if config and self.repeat > 1 else self.model,
                learn_reward=self.task.objective is None,
                retime=retime,
            )
        return (record, model) if model else None

    def _simulator(self, model: Model) -> Simulator:
        return Simulator(model, self._codes, self.task.objective, self._beyond)

    @property
    def _too_few(self) -> str:
        return (
            f"A model of the plant needs {self._needed} steps in whole decisions, and there are "
            f"{self._data.size} in all. Play more episodes."
        )

    def _next_beta(self, model: Model | None, episode: int) -> float:
        outputs = model.dynamics.outputs if model else []
        context = BetaContext(
            stage=0,
            horizon=-(-self.task.horizon // self.repeat),
            episode=episode,
            planned_episodes=self.task.planned_episodes,
            samples=self._record.seen,
            information_gain=model.dynamics.information_gain() if model else 0.0,
            ridge=max([constants.NOISE_FLOOR, *(output.noise for output in outputs)]),
            radius=None,
            anchors=max([1, *(len(output.points) for output in outputs)]),
            dimension=self.task.observations.size + self._codes.size,
            reward_scale=(model.repeat * model.reward_spread if model else 0.0) or 1.0,
        )
        return evaluate(self._schedule, context)


def make_mpc_learner(
    task: Task, name: str, *, beta: Any = None, **options: Any
) -> tuple[MpcLearner, dict[str, Any]]:
    """The learner, and the options that make it again."""
    for key in ("kernel", "value_kernel"):
        if options.pop(key, None) not in (None, vars(KernelConfig())):
            raise InputError(f"gp_mpc fits kernels of its own, so it takes no {key}. Leave it out.")
    config, schedule = build(MpcConfig, options, "agent."), make_schedule(beta)
    if isinstance(schedule, Cme):
        raise InputError("beta=cme is a band on values, which gp_mpc lacks. Choose another beta.")
    recipe = {key: value for key, value in vars(config).items() if key != "name"}
    recipe |= {"agent": name, "beta": describe_schedule(schedule) or stored_function(schedule)}
    return MpcLearner(task, config, schedule), recipe
