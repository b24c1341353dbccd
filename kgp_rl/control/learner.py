"""`gp_mpc`: fit a GP model of the plant, and plan through it."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.controller import Mpc
from kgp_rl.control.design import check_options, choose_design, first_design, why_no_bonus
from kgp_rl.control.fitting.fit import Fit
from kgp_rl.control.fitting.training_set import TrainingSet
from kgp_rl.control.frozen import MpcController
from kgp_rl.control.model import Model
from kgp_rl.control.plan import boldest_plan, last_plan
from kgp_rl.control.reach import Reach
from kgp_rl.control.report import Report, report
from kgp_rl.control.safety.advice import advise
from kgp_rl.control.safety.constants import LONG_DEAD_TIME
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.solvers.registry import SOLVERS, takes_discrete_actions
from kgp_rl.control.state import ControllerState
from kgp_rl.control.statistics import Counts, influence
from kgp_rl.control.summary import Summary
from kgp_rl.control.terminal.value import LearnedValue
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.design import Design
from kgp_rl.core.learner import Controller, Insight, Learner
from kgp_rl.core.plan import Plan
from kgp_rl.core.status import Status
from kgp_rl.core.task import FUNCTIONS, Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.data import schedule
from kgp_rl.errors import InputError, PlanningWarning
from kgp_rl.gp.betas import (
    BetaContext,
    Cme,
    Scaled,
    Schedule,
    describe_schedule,
    evaluate,
    make_schedule,
)
from kgp_rl.gp.kernels.config import is_chosen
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
from kgp_rl.utils.options import Unused, build, check
from kgp_rl.utils.threads import single_threaded_numpy

STATISTICS: tuple[str, ...] = (
    "beta",
    "information_gain",
    "model_error",
    "model_jumps",
    "repeat",
    "depth",
    *Counts().statistics(),
)
UNSETTLED = 0.5
"""Plans are too short if this share of an episode's did not reach the best reward."""
FAR_END = 3
"""Only those count that had so many times their length still to go, as the others need not."""
CAUTION = 3.0
"""A pessimistic policy takes this, times the spread of the rewards, off for each unit of std."""
STARTS = 150
"""The most starts of episodes that a policy keeps, to teach an exported network from."""


class Fitted(NamedTuple):
    """What a learner in another process needs to act as this one would."""

    training_set: TrainingSet
    model: Model | None
    beta: float
    trusted: bool
    value: LearnedValue | None


class MpcLearner(Learner):
    """Acts at random until it has a model, and refits that as the data grow."""

    _data: Transitions

    def __init__(self, task: Task, options: MpcConfig, beta: Schedule) -> None:
        super().__init__(task)
        check_options(task, options)
        self.options = options
        self.model: Model | None = None
        self.trusted = True
        """If not, a fallback controller acts alone."""
        self._normaliser = ActionNormaliser(task.actions)
        self._first_design = first_design(task, options)
        self._needed = max(constants.FIRST_FIT, self._normaliser.size) * self.repeat
        self._reach = Reach(task)
        self._training_set = TrainingSet()
        self._short_plans = False
        """Whether some episode's plans were too short."""
        self._beta_schedule = beta
        self._beta = 0.0

        self._mpc: Mpc | None = None
        """It is built for a new model at the first decision that needs it."""
        self._state = ControllerState()
        self._counts = Counts()
        self._current: tuple[Any, Model | None] = None, None
        self._validated: tuple[int, Validation | None] = 0, None
        self._next_beta(0)  # a schedule that cannot work fails before the first episode

    @property
    def design(self) -> Design:  # type: ignore[override]
        return self.model.design if self.model else self._first_design

    @property
    def repeat(self) -> int:  # type: ignore[override]
        return self.design.repeat

    @property
    def status(self) -> Status:  # type: ignore[override]
        return self._state.status

    @property
    def last_plan(self) -> Plan | None:  # type: ignore[override]
        return last_plan(self._state, self.model, self.task)

    @property
    def fits_as_it_acts(self) -> bool:
        return self.options.refit_in_episodes and not self.task.deadline

    # Learning

    def update(self, data: Transitions) -> None:
        self._data = data
        unsettled = self._counts.unsettled > UNSETTLED * self._counts.plans
        newly_short = unsettled and not self._short_plans
        self._short_plans |= unsettled
        if newly_short or self._refit_is_due_between_episodes():
            self.refit(between_episodes=True)
        if self.task.deadline:  # act has no time for this
            self._controller()

    def refit(self, *, between_episodes: bool) -> None:
        """The action repeat and the depth change only between episodes."""
        if not (fitted := self._fit(between_episodes)):
            return
        before = self.model
        self._training_set, self.model = fitted
        self._beta = self._next_beta(self._data.episodes)
        self._mpc = None
        self._drop_what_outdates(before)

    def inherit(self, other: "MpcLearner", data: Transitions) -> bool:
        """The plant stays as it was fitted. What depends on the objective or the limits is new."""
        if data.size != other._data.size:  # the two have screened other rows out
            return False
        self._data = data
        if before := other.model:
            self._training_set = other._training_set
            with single_threaded_numpy():
                fit = Fit(self.task, self.options, data, self._training_set, before, keep=True)
                self.model = fit.model(
                    between_episodes=False,
                    limits_in_reach=self.limits_in_reach(),
                    short_plans=False,
                )
            self._beta = self._next_beta(data.episodes)
        self.trusted = other.trusted
        self.succeed(other)
        self._mpc = None
        if self.task.deadline:
            self._controller()
        return True

    def current_model(self) -> Model | None:
        """A model of all the data so far. The learner stays as it is."""
        key = self._data.size, self._training_set.seen
        if self._current[0] != key:
            fitted = self._fit(between_episodes=True)
            self._current = key, fitted[1] if fitted else None
        return self._current[1] or self.model

    def limits_in_reach(self) -> bool:
        return self._reach.includes_a_limit(self._data)

    def tuning_is_due(self) -> bool:
        return schedule.hyperparameters_are_due(self._data.size, self._training_set.tuned)

    def _refit_is_due_between_episodes(self) -> bool:
        data = self._data
        seen = self._training_set.seen
        has_new_log = seen < data.logged
        has_new_termination = data.terminated_early(slice(seen, None), self.task.horizon).any()
        has_grown = schedule.posterior_is_due(data.size, seen) or self.task.endless
        return has_grown or has_new_log or has_new_termination or self._limit_has_come_near()

    def _refit_is_due_within_episode(self) -> bool:
        if self.tuning_is_due() or self._limit_has_come_near():
            return True
        model = self.model
        if not (model and model.trust):
            return False
        # A guarded model takes in new rows sooner, if it has just been far off or is held back.
        size = self._data.size
        seen = self._training_set.seen
        if self._was_surprised(model) and schedule.posterior_is_due(size, seen, surprised=True):
            if size < schedule.LARGE_DATA:  # so few rows may have ruled out the wrong input
                self._training_set.tuned = 0
            return True
        is_held_back = model.design.limits_bind or min(model.trust.share, model.trust.leash) < 1
        return is_held_back and schedule.posterior_is_due(size, seen)

    def _limit_has_come_near(self) -> bool:
        return not self.design.limits_bind and self.limits_in_reach()

    def _was_surprised(self, model: Model) -> bool:
        belief = self._state.belief
        noise = model.dynamics.regression.noise_stds
        return belief is not None and bool((np.abs(belief.innovation) > OUTLIER_Z * noise).any())

    def _fit(self, between_episodes: bool) -> tuple[TrainingSet, Model] | None:
        """None if there are no new steps, or too few in all."""
        if self._data.size < self._needed or self._data.size <= self._training_set.seen:
            return None
        with single_threaded_numpy():
            fit = Fit(self.task, self.options, self._data, self._training_set, self.model)
            model = fit.model(
                between_episodes=between_episodes,
                limits_in_reach=self.limits_in_reach(),
                short_plans=self._short_plans,
            )
        return (fit.training_set, model) if model else None

    def _drop_what_outdates(self, before: Model | None) -> None:
        """A warm start and a belief that were made with the model `before` may not fit today's."""
        if before and not (self.model and self.model.continues(before)):
            self._state.plans = None
            self._state.belief = None
            self._state.lost_belief = None
        self._state.control_range = None
        if isinstance(self._state.plans, Plans):
            self._state.plans.wait = 0

    def _next_beta(self, episode: int) -> float:
        model = self.model
        outputs = model.dynamics.regression.outputs if model else []
        decisions = self.task.decisions(self.repeat)
        context = BetaContext(
            stage=0,
            horizon=constants.MAX_DEPTH if self.task.endless else decisions,
            episode=episode,
            planned_episodes=self.task.planned_episodes,
            samples=self._training_set.seen,
            information_gain=model.dynamics.regression.information_gain() if model else 0.0,
            ridge=max([NOISE_FLOOR, *(output.noise for output in outputs)]),
            radius=None,
            anchors=max([1, *(len(output.weights) for output in outputs)]),
            dimension=self.task.observations.size + self._normaliser.size,
            reward_scale=(model.repeat * model.scales.reward_spread if model else 0.0) or 1.0,
        )
        return evaluate(self._beta_schedule, context)

    # Acting

    def act(
        self,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
    ) -> Array:
        if step == 0:
            self._start_episode()
        elif self._data.size and self._state.first_control is None:
            self._take_over_within_episode(step)
        if self.model is None and self._limit_has_come_near():
            self._first_design = choose_design(
                self.task, self.options, Summary(limits_in_reach=True)
            )
            self._mpc = None
        if self.fits_as_it_acts and self._refit_is_due_within_episode():
            self.refit(between_episodes=False)
        action = self._controller().act(
            self._state, state, step, rng, mask, forecast, applied, trusted=self.trusted
        )
        span = self.model.depth * self.repeat if self.model else 0
        self._counts.add(self._state, self.task.horizon - step > FAR_END * span)
        return action

    def freeze(self, pessimistic: bool, trusted: bool = True) -> Controller:
        return MpcController(self.task, self.frozen(pessimistic, trusted))

    def frozen(self, pessimistic: bool, trusted: bool = True) -> dict[str, Any]:
        """What a controller is built from. Unless it is `trusted`, any fallback acts alone."""
        model = self.current_model()
        if model is None and not self.task.baseline:
            warnings.warn(f"{self._too_few()} The policy acts at random.", PlanningWarning, 2)
        if model and model.trust:
            share = model.trust.share if trusted else 0.0
            advise(self.task, model, share, self._data.only_logged)
        if model and model.reward:
            model = replace(model, reward=model.reward.for_frozen_plans())
        beta = 0.0
        if model and pessimistic:
            beta = -CAUTION * model.scales.reward_spread * model.repeat
        starts = self._data.states[self._data.steps == 0]
        return {
            "model": pack(model),
            "first_design": pack(self._first_design),
            "terminal_value": None,
            "beta": beta,
            "needs": [name for name in FUNCTIONS if getattr(self.task, name)],
            "trusted": trusted,
            "starts": pack(starts[evenly(len(starts), STARTS)]),
        }

    def _start_episode(self) -> None:
        self._state = ControllerState.at_start()
        self._counts = Counts()
        if self.options.exploration == "sample" and not self.task.deadline:
            self._mpc = None

    def _take_over_within_episode(self, step: int) -> None:
        first_action = self._data.actions[max(self._data.size - step, 0)]
        self._state.first_control = self._normaliser.encode(first_action)
        self._state.retreat = LONG_DEAD_TIME

    def _controller(self, value: LearnedValue | None = None) -> Mpc:
        """A sampled model is drawn for each episode and each fit, and takes the bonus's place."""
        if self._mpc is None:
            model = self.model
            beta = self._beta
            if model and self.options.exploration == "sample" and not model.design.fallback:
                rng = np.random.default_rng([self.task.seed, 3, model.seen, self._data.episode])
                drawn = replace(model.dynamics, regression=sample(model.dynamics.regression, rng))
                model = replace(model, dynamics=drawn)
                beta = 0.0
            self._mpc = Mpc(self.task, model, beta, value, learning=True, design=self.design)
        return self._mpc

    # What it shows

    def dynamics_model(self, names: list[str], seconds: float | None) -> DynamicsModel:
        if not (fitted := self._plant_of_single_steps()):
            raise InputError(self._too_few())
        plant, experiment = fitted
        task = self.task
        order = task.order or range(task.observed)
        observed = [names[j] for j in order]
        source = Source(
            Names(observed[: task.sensors], observed[task.sensors :], names[len(order) :], seconds),
            options={},
            ranges=ranges_of(Series.of(self._data, task.observed).values),
            titles=[f"obs_{j}" for j in order],
        )
        return DynamicsModel(plant, task.actions, experiment, source)

    def validation(self) -> Validation | None:
        if self._validated[0] != self._data.size and (fitted := self._plant_of_single_steps()):
            plant, experiment = fitted
            with single_threaded_numpy():
                self._validated = self._data.size, on_blocks(plant, self._normaliser, experiment)
        return self._validated[1]

    def statistics(self) -> dict[str, float | None]:
        if self.model is None:
            return dict.fromkeys(STATISTICS) | self._counts.statistics()
        dynamics = self.model.dynamics.regression
        return {
            "beta": self._beta,
            "information_gain": dynamics.information_gain(),
            "model_error": float(np.mean([output.noise**0.5 for output in dynamics.outputs])),
            "model_jumps": max(output.outliers for output in dynamics.outputs),
            "repeat": self.model.repeat,
            "depth": self.model.depth,
            **self._counts.statistics(),
        }

    def insight(self, rows: Array) -> Insight | None:
        count = math.ceil(len(rows) / self.repeat)
        decisions = list(self._state.decisions)[-count:]
        fallbacks = [decision.fallback for decision in decisions]
        baseline = None
        if len(fallbacks) == len(rows) and any(action is not None for action in fallbacks):
            blank = np.full(self._normaliser.actions, np.nan)
            baseline = np.array([blank if action is None else action for action in fallbacks])
        model = self.model or self.current_model()
        shares = influence(model.dynamics, self._normaliser) if model else None
        if plan := boldest_plan(decisions, self.model, self.task):
            # A learner that took over within the episode has only its later decisions.
            plan = (count - len(decisions) + plan[0]) * self.repeat, plan[1]
        return Insight(baseline, shares, plan)

    def report(self, names: list[str]) -> Report:
        return report(self.task, self.model, self._state.decisions, names)

    def _plant_of_single_steps(self) -> tuple[Plant, Experiment] | None:
        """A plant from all the data so far, which is validated over the length of a plan."""
        if self._data.size < self._needed:
            return None
        before = self.model if self.repeat == 1 else None
        with single_threaded_numpy():
            fit = Fit(
                self.task, replace(self.options, repeat=1), self._data, self._training_set, before
            )
            design = fit.design(fit.summary(self.limits_in_reach()))
            dynamics = fit.dynamics(design)
        if dynamics is None:
            return None
        timing = self.design if self.model else design
        assert timing.depth
        task = self.task
        series = Series.of(self._data, task.observed).thinned(task.sensors, constants.MEMORY)
        length = timing.depth * timing.repeat
        return dynamics.plant, Experiment(series, length, self.options.model_points)

    def _too_few(self) -> str:
        return (
            f"A model of the plant needs {self._needed} steps in whole decisions, and there are "
            f"{self._data.size} in all. Play more episodes."
        )

    # Saving, and fits in another process

    def state_dict(self) -> dict[str, Any]:
        return {
            "record": pack(self._training_set),
            "model": pack(self.model),
            "course": pack(self._state),
            "beta": self._beta,
            "trusted": self.trusted,
            "tally": vars(self._counts).copy(),
            "short": self._short_plans,
        }

    def load_state_dict(self, state: dict[str, Any], data: Transitions) -> None:
        self._data = data
        self._training_set = unpack(state["record"])
        self.model = unpack(state["model"])
        self._state = unpack(state["course"])
        self._beta = state["beta"]
        self.trusted = state["trusted"]
        self._counts = Counts(**state["tally"])
        self._short_plans = state["short"]
        self._mpc = None
        if self.model:
            self.model.attach(self.task)
        if self.task.deadline:
            self._controller()

    def fitted(self) -> Fitted:
        return Fitted(
            self._training_set, self.model, self._beta, self.trusted, self._controller().value
        )

    def take_fitted(self, fitted: Fitted, data: Transitions) -> None:
        """Make a new learner ready to act. `data` need only be whole before it learns."""
        self._data = data
        self._training_set = fitted.training_set
        self.model = fitted.model
        self._beta = fitted.beta
        self.trusted = fitted.trusted
        self._controller(fitted.value)

    def succeed(self, other: "MpcLearner") -> None:
        """Go on with the episode that `other` has played so far."""
        self._state = other._state
        self._counts = other._counts
        self._drop_what_outdates(other.model)


def make_mpc_learner(
    task: Task, name: str, *, beta: Any = None, **given: Any
) -> tuple[MpcLearner, dict[str, Any]]:
    """The learner, and the options that make it again."""
    kernels = [key for key in ("kernel", "value_kernel") if is_chosen(given.pop(key, None))]
    options = build(MpcConfig, given, "agent.")
    check("agent.solver", options.solver, str | None, choices=SOLVERS)
    if options.solver and task.actions.discrete and not takes_discrete_actions(options.solver):
        raise InputError(f"{options.solver} needs continuous actions. Use agent.solver=ilqr.")
    beta = make_schedule(beta)
    if isinstance(beta, Cme):
        raise InputError("beta=cme is a band on values, which gp_mpc lacks. Choose another beta.")
    recipe = {key: value for key, value in vars(options).items() if key != "name"}
    recipe |= {"agent": name, "beta": describe_schedule(beta) or stored_function(beta)}
    learner = MpcLearner(task, options, beta)
    unused = [Unused(key, "gp_mpc fits kernels of its own") for key in kernels]
    if beta != Scaled() and (reason := why_no_bonus(task, options)):
        unused.append(Unused("beta", reason, "env agent.solver agent.exploration"))
    learner.unused_options = unused
    return learner, recipe
