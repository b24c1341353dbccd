"""`gp_mpc`: fit a GP model of the plant, and plan through it."""

import dataclasses
import warnings
from collections import deque
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.files import stored_function
from kgp_rl.core.learner import Controller, Insight, Learner
from kgp_rl.core.options import build
from kgp_rl.core.task import FUNCTIONS, Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.core.transitions import Transitions
from kgp_rl.dynamics import constants, fitting
from kgp_rl.dynamics.clone import Clone, fit_clone
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.controller import MpcController
from kgp_rl.dynamics.insight import influence
from kgp_rl.dynamics.local import LocalModel
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.pilot import Course, Pilot, Tally
from kgp_rl.dynamics.record import Record, remember
from kgp_rl.dynamics.simulator import Beyond, Simulator
from kgp_rl.dynamics.stored import SCHEMA
from kgp_rl.errors import InputError, PlanningWarning
from kgp_rl.gp.betas import BetaContext, Cme, Schedule, describe_schedule, evaluate, make_schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.model.codes import Codes
from kgp_rl.model.constants import NOISE_FLOOR
from kgp_rl.model.dynamics_model import DynamicsModel
from kgp_rl.model.logs import Source, ranges_of
from kgp_rl.model.plant import Plant
from kgp_rl.model.report import Names
from kgp_rl.model.sampled import sample
from kgp_rl.model.series import Series
from kgp_rl.model.subsets import evenly
from kgp_rl.model.validation import Experiment, Validation, on_blocks

STATISTICS: tuple[str, ...] = (
    "beta",
    "information_gain",
    "model_error",
    "model_jumps",
    "repeat",
    "depth",
)
STATISTICS += tuple(Tally().statistics())


class MpcLearner(Learner):
    """Acts at random until it has a model, and refits that as the data grow."""

    def __init__(self, task: Task, config: MpcConfig, schedule: Schedule) -> None:
        super().__init__(task)
        if task.observations.categorical.any():
            raise InputError(
                "A model of the plant needs observations that are numbers. Use agent=auto, "
                "without a baseline or constraints."
            )
        if task.observations.size > constants.MAX_STATES:
            raise InputError(
                f"gp_mpc takes at most {constants.MAX_STATES} numbers in an observation, not "
                f"{task.observations.size}. Leave some out, or use agent=kovi_proj."
            )
        if task.baseline and (config.repeat or 1) > 1:
            raise InputError("A baseline acts at every step. Leave out agent.repeat.")
        if task.physics and task.history and (config.repeat or 1) > 1:
            raise InputError("With physics, a history needs single steps. Leave out agent.repeat.")
        self.config, self._schedule, self._codes = config, schedule, Codes(task.actions)
        self.repeat, self._record, self._beta = config.repeat or 1, Record(), 0.0
        self.model: Model | None = None
        self.trusted = True
        """If not, a baseline acts alone."""
        self._course, self._tally = Course(), Tally()
        self._references: deque[Array | None] = deque(maxlen=1000)
        """For plots: what the baseline proposed at the latest steps."""
        self._pilot: Pilot | None = None
        self._beyond: Beyond | None = None
        self._validated: tuple[int, Validation | None] = 0, None
        self._needed = max(constants.FIRST_FIT, self._codes.size) * self.repeat
        self._next_beta(None, 0)  # a schedule that cannot work fails before the first episode

    @property
    def unsettled_share(self) -> float | None:
        """Of the episode's plans, those that fell short of the best reward."""
        return self._tally.unsettled / self._tally.plans if self._tally.plans else None

    def update(self, data: Transitions) -> None:
        self._data = data
        grown = data.size >= constants.REFRESH_GROWTH * self._record.seen or self.task.endless
        ended = data.ended_early(slice(self._record.seen, None), self.task.horizon).any()
        if grown or ended or self._record.seen < data.logged:
            self.refit(between_episodes=True)

    def is_outgrown(self) -> bool:
        """Whether the data have grown enough for new hyperparameters."""
        return self._record.outgrown(self._data.size)

    def refit(self, *, between_episodes: bool) -> None:
        """The time step changes only between episodes."""
        if self._data.size > self._record.seen and (fitted := self._fit(between_episodes)):
            self._record, model = fitted
            if self.model and not model.continues(self.model):
                self._course.plans = self._course.belief = None
            self.model, self.repeat = model, model.repeat
            self._beta, self._pilot = self._next_beta(model, self._data.episodes), None
            if self._course.plans:
                self._course.plans.wait = 0

    def look_beyond(self, beyond: Beyond | None) -> None:
        self._beyond, self._pilot = beyond, None

    def act(
        self, state: Array, step: int, rng: np.random.Generator, mask: Mask | None = None
    ) -> Array:
        if not step:
            self._course, self._tally = Course(), Tally()
            self._references.clear()
            if self.config.exploration == "sample":
                self._pilot = None
        probed = 0 < self._course.share < 1
        probed &= self._data.size >= constants.PROBE_GROWTH * self._record.seen
        if self.config.refit_in_episodes and (probed or self.is_outgrown()):
            self.refit(between_episodes=False)
        task, course = self.task, self._course
        self._pilot = self._pilot or self._new_pilot()
        data = self._data
        if step and data.size and np.array_equal(data.next_states[-1], state):
            course.sent = self._codes.encode(data.actions[-1])  # lest an override seem a load
        action = self._pilot.act(course, state, step, rng, trusted=self.trusted, mask=mask)
        self._references.extend([course.reference] * self.repeat)
        beyond = self.model and task.horizon - step > self.model.depth * self.repeat
        self._tally.count(course, bool(beyond))
        return action

    def states_read(self, model: Model) -> Mask:
        """A mask of the states that the reward depends on."""
        return LocalModel(Simulator(model, self._codes, self.task.objective)).states_read()

    def current_model(self) -> Model | None:
        """A model of all the data so far. The learner stays as it is."""
        fitted = self._fit(True) if self._data.size > self._record.seen else None
        return fitted[1] if fitted else self.model

    def dynamics_model(self) -> DynamicsModel:
        if not (fitted := self._of_single_steps()):
            raise InputError(self._too_few)
        columns, (plant, experiment) = self._data.columns, fitted
        sensors = [f"obs_{j}" for j in range(self.task.sensors)]
        names = Names(sensors, [], columns.names[columns.action], None)
        source = Source(names, {}, ranges_of(Series.of(self._data, len(sensors)).values))
        return DynamicsModel(plant, self.task.actions, experiment, source)

    def validation(self) -> Validation | None:
        if self._validated[0] != self._data.size and (fitted := self._of_single_steps()):
            with single_threaded_numpy():
                self._validated = self._data.size, on_blocks(fitted[0], self._codes, fitted[1])
        return self._validated[1]

    def freeze(self, pessimistic: bool) -> Controller:
        return self.controller(self.current_model(), pessimistic)

    def controller(
        self, model: Model | None, pessimistic: bool, trusted: bool = True
    ) -> Controller:
        if model is None and not self.task.baseline:
            warnings.warn(f"{self._too_few} The policy acts at random.", PlanningWarning, 2)
        beta = (
            -constants.CAUTION * model.reward_spread * model.repeat
            if model and pessimistic
            else 0.0
        )
        needs = [name for name in FUNCTIONS if getattr(self.task, name)]
        saved = {"model": SCHEMA.pack(model), "beta": beta, "needs": needs, "trusted": trusted}
        starts = self._data.states[self._data.steps == 0]
        saved["starts"] = SCHEMA.pack(starts[evenly(len(starts), constants.STARTS)])
        controller = MpcController(self.task, saved)
        if controller.pilot.guard and self._data.only_logged:
            proven = trusted and controller.pilot.is_proven()
            controller.pilot.guard.warn_if_unidentified(self.task.actions, proven)
        return controller

    def statistics(self) -> dict[str, float | None]:
        if self.model is None:
            return dict.fromkeys(STATISTICS) | self._tally.statistics()
        dynamics = self.model.dynamics.regression
        return {
            "beta": self._beta,
            "information_gain": dynamics.information_gain(),
            "model_error": float(np.mean([output.noise**0.5 for output in dynamics.outputs])),
            "model_jumps": max(output.jumps for output in dynamics.outputs),
            "repeat": self.model.repeat,
            "depth": self.model.depth,
            **self._tally.statistics(),
        }

    def insight(self, rows: Array) -> Insight | None:
        proposed = [action for action in self._references if action is not None][-len(rows) :]
        baseline = np.array(proposed) if len(proposed) == len(rows) else None
        if not (model := self.model or self.current_model()):
            return Insight(baseline)
        return Insight(baseline, influence(model.dynamics, self._codes))

    def state_dict(self) -> dict[str, Any]:
        parts = {"record": self._record, "model": self.model, "course": self._course}
        numbers = {"beta": self._beta, "trusted": self.trusted, "tally": vars(self._tally).copy()}
        return {name: SCHEMA.pack(part) for name, part in parts.items()} | numbers

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data, self._beta, self.trusted = data, state["beta"], state["trusted"]
        self._record, self._course = SCHEMA.unpack(state["record"]), SCHEMA.unpack(state["course"])
        self.model, self._tally, self._pilot = (
            SCHEMA.unpack(state["model"]),
            Tally(**state["tally"]),
            None,
        )
        if self.model:
            self.model.attach(self.task.physics)
            self.repeat = self.model.repeat

    def _new_pilot(self) -> Pilot:
        """A sampled model is drawn for each episode and each fit. A guarded plan never explores."""
        model, beta = self.model, self._beta
        if self.config.exploration == "sample" and model and not model.cautious:
            rng = np.random.default_rng([self.task.seed, 3, model.seen, self._data.episode])
            drawn = dataclasses.replace(
                model.dynamics, regression=sample(model.dynamics.regression, rng)
            )
            model, beta = dataclasses.replace(model, dynamics=drawn), 0.0
        return Pilot(self.task, model, beta, self._beyond, probing=True)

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
                task=self.task,
                before=None if config and self.repeat > 1 else self.model,
                clone=None if config else self._clone(),
                retime=retime,
            )
        return (record, model) if model else None

    def _of_single_steps(self) -> tuple[Plant, Experiment] | None:
        """A plant from all the data so far, which is validated over the length of a plan."""
        if not (fitted := self._fit(False, config=dataclasses.replace(self.config, repeat=1))):
            return None
        timing, sensors = self.model or fitted[1], self.task.sensors
        series = Series.of(self._data, sensors).thinned(sensors, constants.MEMORY)
        length = timing.depth * timing.repeat
        return fitted[1].dynamics, Experiment(series, length, self.config.model_points)

    def _clone(self) -> Clone | None:
        data, config = self._data, self.config
        if self.task.baseline or not config.follow_log or data.logged < constants.FIRST_FIT:
            return None
        if self.model and self.model.seen >= data.logged:
            return self.model.clone
        rows = data.rows[: data.logged][-constants.CLONE_ROWS :]
        seen = rows[:, data.columns.state][:, : self.task.sensors]
        codes = self._codes.encode(rows[:, data.columns.action])
        return fit_clone(rows, seen, codes, config.model_points)

    @property
    def _too_few(self) -> str:
        return (
            f"A model of the plant needs {self._needed} steps in whole decisions, and there are "
            f"{self._data.size} in all. Play more episodes."
        )

    def _next_beta(self, model: Model | None, episode: int) -> float:
        outputs = model.dynamics.regression.outputs if model else []
        context = BetaContext(
            stage=0,
            horizon=constants.MAX_DEPTH
            if self.task.endless
            else -(-self.task.horizon // self.repeat),
            episode=episode,
            planned_episodes=self.task.planned_episodes,
            samples=self._record.seen,
            information_gain=model.dynamics.regression.information_gain() if model else 0.0,
            ridge=max([NOISE_FLOOR, *(output.noise for output in outputs)]),
            radius=None,
            anchors=max([1, *(len(output.weights) for output in outputs)]),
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
