"""`gp_mpc`: fit a GP model of the plant, and plan through it."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.controller import Mpc
from kgp_rl.control.fitting import fit as fitting
from kgp_rl.control.fitting.memory import Record, remember
from kgp_rl.control.frozen import MpcController
from kgp_rl.control.model import Model
from kgp_rl.control.outlook import Evidence, evidence_of, look_beyond
from kgp_rl.control.report import Report, report
from kgp_rl.control.safety.advice import advise
from kgp_rl.control.safety.constants import LONG_DEAD_TIME
from kgp_rl.control.safety.logged_controller import LoggedController
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.state import ControllerState
from kgp_rl.control.statistics import Counts, influence
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.learner import Controller, Insight, Learner
from kgp_rl.core.status import Status
from kgp_rl.core.task import FUNCTIONS, Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.errors import InputError, PlanningWarning
from kgp_rl.gp.betas import BetaContext, Cme, Schedule, describe_schedule, evaluate, make_schedule
from kgp_rl.gp.kernels.config import KernelConfig
from kgp_rl.model.constants import NOISE_FLOOR, OUTLIER_Z
from kgp_rl.model.dynamics_model import DynamicsModel
from kgp_rl.model.logs import Source, ranges_of
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.report import Names
from kgp_rl.model.sampled import sample
from kgp_rl.model.series import Series
from kgp_rl.model.subsets import evenly
from kgp_rl.model.validation import Experiment, Validation, on_blocks
from kgp_rl.storage.files import stored_function
from kgp_rl.storage.schemas import pack, unpack
from kgp_rl.utils.options import build
from kgp_rl.utils.threads import single_threaded_numpy

STATISTICS: tuple[str, ...] = (
    "beta",
    "information_gain",
    "model_error",
    "model_jumps",
    "repeat",
    "depth",
)
STATISTICS += tuple(Counts().statistics())


class MpcLearner(Learner):
    """Acts at random until it has a model, and refits that as the data grow."""

    def __init__(self, task: Task, config: MpcConfig, schedule: Schedule) -> None:
        super().__init__(task)
        if task.observations.categorical.any():
            raise InputError(
                "A model of the plant needs observations that are numbers. Use agent=auto, "
                "without a baseline or constraints."
            )
        if task.observations.size > constants.MAX_STATES and not task.is_process:
            raise InputError(
                f"gp_mpc takes at most {constants.MAX_STATES} numbers in an observation, not "
                f"{task.observations.size}. Leave some out, or use agent=kovi_proj."
            )
        if (task.baseline or task.exogenous) and (config.repeat or 1) > 1:
            given = "A baseline acts" if task.baseline else "Exogenous columns are read"
            raise InputError(f"{given} at every step. Leave out agent.repeat.")
        if task.physics and task.history and (config.repeat or 1) > 1:
            raise InputError("With physics, a history needs single steps. Leave out agent.repeat.")
        self.config = config
        self._schedule = schedule
        self._normaliser = ActionNormaliser(task.actions)
        self.repeat = config.repeat or 1
        self._record = Record()
        self._beta = 0.0
        self.model: Model | None = None
        self.trusted = True
        """If not, a baseline acts alone."""
        self._memory = ControllerState()
        self._counts = Counts()
        self._mpc: Mpc | None = None
        self._short = False
        """Whether some episode's plans were too short."""
        self._current: tuple[Any, Model | None] = None, None
        self._validated: tuple[int, Validation | None] = 0, None
        self._needed = max(constants.FIRST_FIT, self._normaliser.size) * self.repeat
        self._next_beta(None, 0)  # a schedule that cannot work fails before the first episode

    @property
    def is_guided(self) -> bool:
        """Whether plans end in a learned value."""
        return bool(self.model and self.model.visited is not None)

    @property
    def status(self) -> Status:  # type: ignore[override]
        return self._memory.status

    @property
    def fits_as_it_acts(self) -> bool:
        return self.config.refit_in_episodes and not self.task.deadline

    def update(self, data: Transitions) -> None:
        self._data = data
        grown = self._record.is_stale(data.size) or self.task.endless
        terminated = data.terminated_early(slice(self._record.seen, None), self.task.horizon).any()
        unsettled = self._counts.unsettled > constants.UNSETTLED * self._counts.plans
        too_short = unsettled and not self._short
        self._short |= too_short
        if grown or terminated or too_short or self._record.seen < data.logged:
            self.refit(between_episodes=True)
        if self.task.deadline:  # act has no time for this
            self._mpc = self._mpc or self._new_mpc()

    def is_outgrown(self) -> bool:
        """Whether the data have grown enough for new hyperparameters."""
        return self._record.outgrown(self._data.size)

    def refit(self, *, between_episodes: bool) -> None:
        """The time step changes only between episodes."""
        if self._data.size > self._record.seen and (fitted := self._fit(between_episodes)):
            (self._record, model), before = fitted, self.model
            self.model = model
            self.repeat = model.repeat
            self._beta = self._next_beta(model, self._data.episodes)
            self._mpc = None
            self._leave(before)

    def fitted(self) -> tuple[Any, ...]:
        """What a learner in another process needs to act as this one would."""
        return self._record, self.model, self._beta, self.trusted

    def take_fitted(self, fitted: tuple[Any, ...], data: Transitions) -> None:
        """Make a new learner ready to act. `data` need only be whole before it learns."""
        (self._record, self.model, self._beta, self.trusted) = fitted
        self._data = data
        self.repeat = self.model.repeat if self.model else self.repeat
        self._mpc = self._new_mpc()

    def succeed(self, other: "MpcLearner") -> None:
        """Go on with the episode that `other` has played so far."""
        self._memory = other._memory
        self._counts = other._counts
        self._leave(other.model)

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Array:
        if not step:
            self._memory = ControllerState.at_start()
            self._counts = Counts()
            if self.config.exploration == "sample" and not self.task.deadline:
                self._mpc = None
        task = self.task
        memory = self._memory
        data = self._data
        if step and data.size and memory.rest is None:  # it has taken over within the episode
            memory.rest = self._normaliser.encode(data.actions[max(data.size - step, 0)])
            memory.retreat = LONG_DEAD_TIME
        if self.fits_as_it_acts and (self.is_outgrown() or self._needs_new_rows()):
            self.refit(between_episodes=False)
        self._mpc = self._mpc or self._new_mpc()
        action = self._mpc.act(
            memory, state, step, rng, mask, forecast, applied, trusted=self.trusted
        )
        span = self.model.depth * self.repeat if self.model else 0
        self._counts.add(memory, task.horizon - step > constants.FAR_END * span)
        return action

    def evidence(self, *, current: bool) -> Evidence | None:
        """About the model in use or, if `current`, one of all the data. None if there is none."""
        model = self.current_model() if current else self.model
        return evidence_of(model, self.task) if model else None

    def has_logged_controller(self, current: bool) -> bool:
        model = self.current_model() if current else self.model
        return bool(model and model.logged_controller)

    def current_model(self) -> Model | None:
        """A model of all the data so far. The learner stays as it is."""
        if self._current[0] != (key := (self._data.size, self._record.seen)):
            fitted = self._fit(True) if self._data.size > self._record.seen else None
            self._current = key, fitted[1] if fitted else None
        return self._current[1] or self.model

    def dynamics_model(self) -> DynamicsModel:
        if not (fitted := self._of_single_steps()):
            raise InputError(self._too_few)
        columns = self._data.columns
        (plant, experiment) = fitted
        seen = [f"obs_{j}" for j in self.task.order or range(self.task.observed)]
        count = self.task.sensors
        names = Names(seen[:count], seen[count:], columns.names[columns.action], None)
        source = Source(names, {}, ranges_of(Series.of(self._data, len(seen)).values))
        return DynamicsModel(plant, self.task.actions, experiment, source)

    def validation(self) -> Validation | None:
        if self._validated[0] != self._data.size and (fitted := self._of_single_steps()):
            with single_threaded_numpy():
                self._validated = self._data.size, on_blocks(fitted[0], self._normaliser, fitted[1])
        return self._validated[1]

    def freeze(self, pessimistic: bool, trusted: bool = True) -> Controller:
        return MpcController(self.task, self.frozen(pessimistic, trusted))

    def frozen(self, pessimistic: bool, trusted: bool = True) -> dict[str, Any]:
        """What a controller is built from. Unless it is `trusted`, any reference acts alone."""
        model = self.current_model()
        if model is None and not self.task.baseline:
            warnings.warn(f"{self._too_few} The policy acts at random.", PlanningWarning, 2)
        beta = (
            -constants.CAUTION * model.scales.reward_spread * model.repeat
            if model and pessimistic
            else 0.0
        )
        needs = [name for name in FUNCTIONS if getattr(self.task, name)]
        saved = {"model": pack(model), "beta": beta, "needs": needs, "trusted": trusted}
        starts = self._data.states[self._data.steps == 0]
        saved["starts"] = pack(starts[evenly(len(starts), constants.STARTS)])
        if model and model.trust:
            advise(self.task, model, trusted * model.trust.share, self._data.only_logged)
        return saved

    def statistics(self) -> dict[str, float | None]:
        if self.model is None:
            return dict.fromkeys(STATISTICS) | self._counts.statistics()
        dynamics = self.model.dynamics.regression
        return {
            "beta": self._beta,
            "information_gain": dynamics.information_gain(),
            "model_error": float(np.mean([output.noise**0.5 for output in dynamics.outputs])),
            "model_jumps": max(output.jumps for output in dynamics.outputs),
            "repeat": self.model.repeat,
            "depth": self.model.depth,
            **self._counts.statistics(),
        }

    def insight(self, rows: Array) -> Insight | None:
        proposed = [one.fallback for one in self._memory.decisions][-len(rows) :]
        baseline = None
        if len(proposed) == len(rows) and any(x is not None for x in proposed):
            blank = np.full(self._normaliser.actions, np.nan)
            baseline = np.array([blank if x is None else x for x in proposed])
        if not (model := self.model or self.current_model()):
            return Insight(baseline)
        return Insight(baseline, influence(model.dynamics, self._normaliser))

    def report(self, names: list[str]) -> Report:
        return report(self.task, self.model, self._memory.decisions, names)

    def state_dict(self) -> dict[str, Any]:
        parts = {"record": self._record, "model": self.model, "course": self._memory}
        numbers = {"beta": self._beta, "trusted": self.trusted, "tally": vars(self._counts).copy()}
        numbers["short"] = self._short
        return {name: pack(part) for name, part in parts.items()} | numbers

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self._beta = state["beta"]
        self.trusted = state["trusted"]
        self._short = bool(state.get("short"))
        self._record = unpack(state["record"])
        self._memory = unpack(state["course"])
        self.model = unpack(state["model"])
        self._counts = Counts(**state["tally"])
        self._mpc = None
        if self.model:
            self.model.attach(self.task)
            self.repeat = self.model.repeat
        if self.task.deadline:
            self._mpc = self._new_mpc()

    def _leave(self, before: Model | None) -> None:
        """Drop what was made with the model `before`, and does not fit the present one."""
        if before and not (self.model and self.model.continues(before)):
            self._memory.plans = self._memory.belief = None
        if isinstance(self._memory.plans, Plans):
            self._memory.plans.wait = 0

    def _needs_new_rows(self) -> bool:
        """Whether a guarded model is held back without them, or has just been far off."""
        model = self.model
        belief = self._memory.belief
        size = self._data.size
        if not (model and model.trust):
            return False
        missed = (
            belief
            and (np.abs(belief.innovation) > OUTLIER_Z * model.dynamics.regression.noise_stds).any()
        )
        if missed and size >= constants.SURPRISED_GROWTH * self._record.seen:
            if size < constants.LARGE_DATA:  # so few rows may have ruled out the wrong input
                self._record.tuned = 0
            return True
        return (self.task.limited or model.trust.share < 1) and self._record.is_stale(size)

    def _new_mpc(self) -> Mpc:
        """A sampled model is drawn for each episode and each fit. A guarded plan never explores."""
        model = self.model
        beta = self._beta
        if self.config.exploration == "sample" and model and not model.has_fallback(self.task):
            rng = np.random.default_rng([self.task.seed, 3, model.seen, self._data.episode])
            drawn = dataclasses.replace(
                model.dynamics, regression=sample(model.dynamics.regression, rng)
            )
            model = dataclasses.replace(model, dynamics=drawn)
            beta = 0.0
        return Mpc(self.task, model, beta, learning=True)

    def _fit(self, retime: bool, config: MpcConfig | None = None) -> tuple[Record, Model] | None:
        if self._data.size < self._needed:
            return None
        with single_threaded_numpy():
            record = remember(self._record, self._data, self._normaliser, self.task.horizon)
            model = fitting.fit_model(
                record,
                self._data,
                self._normaliser,
                config or self.config,
                task=self.task,
                before=None if config and self.repeat > 1 else self.model,
                logged_controller=None if config else self._clone(),
                retime=retime,
            )
        if model and not config:
            sampled = self.config.exploration == "sample"
            look_beyond(model, record.rows, self._data, self.task, self._short, sampled=sampled)
        return (record, model) if model else None

    def _of_single_steps(self) -> tuple[Plant, Experiment] | None:
        """A plant from all the data so far, which is validated over the length of a plan."""
        if not (fitted := self._fit(False, config=dataclasses.replace(self.config, repeat=1))):
            return None
        timing = self.model or fitted[1]
        sensors = self.task.sensors
        series = Series.of(self._data, self.task.observed).thinned(sensors, constants.MEMORY)
        length = timing.depth * timing.repeat
        return fitted[1].dynamics, Experiment(series, length, self.config.model_points)

    def _clone(self) -> LoggedController | None:
        data = self._data
        config = self.config
        if self.task.baseline or not config.follow_log:
            return None
        if self.model and self.model.seen >= data.logged:
            return self.model.logged_controller
        return fitting.controller_in_log(data, self.task, config.model_points)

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
            dimension=self.task.observations.size + self._normaliser.size,
            reward_scale=(model.repeat * model.scales.reward_spread if model else 0.0) or 1.0,
        )
        return evaluate(self._schedule, context)


def make_mpc_learner(
    task: Task, name: str, *, beta: Any = None, **options: Any
) -> tuple[MpcLearner, dict[str, Any]]:
    """The learner, and the options that make it again."""
    for key in ("kernel", "value_kernel"):
        if options.pop(key, None) not in (None, vars(KernelConfig())):
            raise InputError(f"gp_mpc fits kernels of its own, so it takes no {key}. Leave it out.")
    config = build(MpcConfig, options, "agent.")
    schedule = make_schedule(beta)
    if isinstance(schedule, Cme):
        raise InputError("beta=cme is a band on values, which gp_mpc lacks. Choose another beta.")
    recipe = {key: value for key, value in vars(config).items() if key != "name"}
    recipe |= {"agent": name, "beta": describe_schedule(schedule) or stored_function(schedule)}
    return MpcLearner(task, config, schedule), recipe
