"""One fit of a `Model`: summarise the data, choose the design, and fit each part that it has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.costs.reward import LearnedReward, saturates
from kgp_rl.control.costs.terminations import TerminationModel, fit_terminations
from kgp_rl.control.design import choose_design
from kgp_rl.control.fitting.rewards import RewardFit
from kgp_rl.control.fitting.rows import Rows
from kgp_rl.control.fitting.stops import between, find_stops
from kgp_rl.control.fitting.training_set import TrainingSet, decision_steps, remember
from kgp_rl.control.model import Model
from kgp_rl.control.problem import normalised_rates
from kgp_rl.control.safety.constants import LONG_DEAD_TIME
from kgp_rl.control.safety.logged_controller import LoggedController, fit_logged_controller
from kgp_rl.control.safety.trust import Trust, assess, enough_steps, leash
from kgp_rl.control.summary import (
    Summary,
    reward_shape,
    rewards_of_actions,
    survival_pays,
    time_constants,
)
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.design import Design
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.data import schedule
from kgp_rl.model.angles import Dials, find_angles
from kgp_rl.model.couplings import decoupled
from kgp_rl.model.delays import delayed, find_onsets
from kgp_rl.model.dials import counting, wrapping
from kgp_rl.model.fitter import Fitter, saturations
from kgp_rl.model.linear import needless_disturbances
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.physics import fit_physics
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED, spread_of
from kgp_rl.model.selection import (
    fit_plant,
    fit_without_choice,
    refit_plant,
    without_input_selection,
)
from kgp_rl.model.series import Series
from kgp_rl.model.stability import instability
from kgp_rl.model.window import DELAYED_LAGS, Window

LATEST = 200
"""Training rows are picked for their spread, so the latest are added to validate free runs."""
LOG_ROWS = 5000
"""The latest rows of a log, to which its controller is fitted."""


class Dynamics(NamedTuple):
    plant: Plant
    stops: Array | None
    fitter: Fitter
    retuned: bool
    """Whether the hyperparameters were fitted, and not taken from the model before."""


class Fit:
    """It takes the new rows into its own `training_set`, and changes none of its arguments."""

    def __init__(
        self,
        task: Task,
        options: MpcConfig,
        data: Transitions,
        training_set: TrainingSet,
        before: Model | None,
        *,
        keep: bool = False,
    ) -> None:
        """With `keep`, the plant of `before` stays as it is, unless the design needs another."""
        self._keep = keep
        self._task = task
        self._options = options
        self._data = data
        self._normaliser = ActionNormaliser(task.actions)
        self._before = before
        self.training_set = remember(training_set, data, self._normaliser, task)
        is_due = schedule.hyperparameters_are_due(data.size, training_set.tuned)
        self._tuning_is_due = is_due and not keep
        self._window = self._lay_out_inputs()
        self._rows = Rows(
            data,
            self.training_set.rows,
            self._normaliser,
            self._window.state_encoding,
            task.horizon,
        )

    def model(
        self, *, between_episodes: bool, limits_in_reach: bool, short_plans: bool
    ) -> Model | None:
        """None if too few decisions are whole."""
        task = self._task
        rows = self._rows
        logged_controller = self._logged_controller()
        summary = replace(
            self.summary(limits_in_reach),
            has_logged_controller=logged_controller is not None,
            short_plans=short_plans,
            episode_length=self._data.size / self._data.episodes if between_episodes else None,
        )
        design = self.design(summary)
        dynamics = self.dynamics(design)
        if dynamics is None:
            return None
        if dynamics.retuned:
            self.training_set.tuned = self._data.size

        reward = None if task.objective else self._reward(design, retune=dynamics.retuned)
        terminations = self._terminations(design) if summary.has_terminations else None
        scales = rows.scales(dynamics.plant, terminations, extrapolates=design.extrapolates)
        model = Model(
            design=design,
            seen=self._data.size,
            dynamics=dynamics.plant,
            reward=reward,
            saturating=reward.logarithmic if reward else saturates(rows.earned),
            terminations=terminations,
            scales=scales,
            logged_controller=logged_controller,
            trust=self._trust(design, dynamics, scales.samples[0], reward)
            if design.guarded
            else None,
            stops=dynamics.stops,
        )
        shape = reward_shape(model, task, self._data, rows.indices)
        model.design = self.design(replace(summary, rewards=shape))
        if model.design.sparse and not shape.plateau:
            # The spread is the bonus's unit. After cautious moves the data show hardly any cost
            # of acting, and a bonus of that size would never pay for a search.
            of_actions = float(rewards_of_actions(model, task).std())
            model.scales.reward_spread = max(model.scales.reward_spread, of_actions)
        if model.design.terminal_value == "learned":
            model.visited = rows.next_observations[rows.survived]
        return model

    def summary(self, limits_in_reach: bool) -> Summary:
        rows = self._rows
        return Summary(
            limits_in_reach=limits_in_reach,
            steps=self._data.size,
            delay=self._window.longest_delay,
            has_log=self._data.logged > 0,
            has_angles=len(rows.encoding.sines) > 0,
            has_terminations=bool(rows.terminated.any()),
            only_terminations=not rows.survived.any(),
            survival_pays=survival_pays(self._data, self._task.horizon),
            time_constants=time_constants(rows.spread, rows.changes),
        )

    def design(self, summary: Summary) -> Design:
        current = self._before.design if self._before else None
        return choose_design(self._task, self._options, summary, current)

    def dynamics(self, design: Design) -> Dynamics | None:
        """The GP of the plant. None if too few decisions are whole."""
        data = self._data
        window = self._window
        latest = np.arange(max(data.size - LATEST, 0), data.size)
        indices = np.union1d(self.training_set.rows, latest)
        all_steps = decision_steps(data, indices, self._normaliser, window, design.repeat)
        stops = find_stops(all_steps, self._rows.encoding) if design.end_stops else None
        steps = between(stops, all_steps, self._rows.encoding)
        if len(steps) < constants.FIRST_FIT / 2:
            return None

        earlier = self._comparable.dynamics if self._comparable else None
        points = self._options.model_points
        retune = self._needs_tuning(design, stops)
        if earlier and not retune:
            fitter = Fitter(window, steps, points, earlier.physics)
            if self._keep:
                return Dynamics(earlier, stops, fitter, retune)
            plant = refit_plant(fitter, earlier)
        else:
            given = self._task.physics
            physics = fit_physics(given, window, steps, design.repeat) if given else None
            fitter = Fitter(window, steps, points, physics)
            assert design.depth
            if window.history:
                plant = fit_plant(fitter, design.depth)
            else:
                plant = fit_without_choice(fitter, design.depth, earlier)
        if self._may_decouple(design):
            plant = decoupled(fitter, plant, self._controlled_outputs())
        if stops is not None:  # a simulation should still halt there
            plant.limits = saturations(window, all_steps)
        return Dynamics(plant, stops, fitter, retune)

    def _may_decouple(self, design: Design) -> bool:
        """Only a limit or a declared loop makes a plan lean on an effect that is noise."""
        task = self._task
        has_parts = self._window.encoding.size > 1 and not (task.physics or task.actions.discrete)
        has_parts = has_parts and not len(self._window.encoding.dials)
        return has_parts and bool(task.tracking or design.limits_bind)

    def _controlled_outputs(self) -> Indices:
        """Those that the objective may read. One with a limit is taken to be there for that."""
        task = self._task
        owners = self._window.encoding.owners
        return owners[task.tracking.sensors] if task.tracking else np.delete(owners, [*task.limits])

    @property
    def _comparable(self) -> Model | None:
        """The model before, if it had the same inputs, so that its fits are a good start."""
        before = self._before
        return before if before and self._window.same(before.dynamics.window) else None

    def _lay_out_inputs(self) -> Window:
        task = self._task
        indices = self.training_set.rows
        observations = np.vstack([self._data.states[indices], self._data.next_states[indices]])
        if self._options.repeat not in (None, 1):
            # A decision moves any history on by several steps, so that is predicted like a sensor.
            window = Window.of(find_angles(observations, self._dials()), self._normaliser, 0)
        else:
            encoding = find_angles(observations[:, : task.sensors], self._dials())
            window = Window.of(encoding, self._normaliser, task.history, len(task.exogenous))
        if self._before and not self._tuning_is_due:
            window.unread = self._before.dynamics.window.unread
        else:
            window.unread = unread_columns(self._data, task)
        if self._options.history is None and window.history > constants.LONGEST_HISTORY:
            window.delays = self._delays(window)
        return window

    def _dials(self) -> Dials:
        if self._before and not self._tuning_is_due:
            encoding = self._before.encoding
            pairs = zip(encoding.origins, encoding.periods, strict=True)
            return dict(zip(encoding.dials.tolist(), pairs, strict=True))
        return dials_in(self._data, self._task)

    def _delays(self, window: Window) -> list[list[int]]:
        """Those for which the history has been chosen. They are sought once, when that is new."""
        before = self._before.dynamics.window if self._before else None
        if before and before.history == window.history:
            return before.delays
        onsets = find_onsets(window, Series.of(self._data, self._task.observed), self._normaliser)
        held = [onset for onset in onsets if onset.lag < window.history]
        found = delayed(window, held, DELAYED_LAGS)
        return found.delays if found else []

    def _needs_tuning(self, design: Design, stops: Array | None) -> bool:
        before = self._comparable
        if before is None or self._tuning_is_due or design.repeat != before.repeat:
            return True
        if (stops is None) != (before.stops is None):
            return True
        # A sensor that stood still was ruled out as an input, and may have begun to move.
        window = before.dynamics.window
        was_still = before.dynamics.regression.hyper.inputs.scale[: window.observed] == IGNORED
        was_still[[*window.unread, *window.encoding.dials]] = False
        moves = spread_of(self._rows.observations[:, : window.observed]) < IGNORED
        return bool((was_still & moves).any())

    def _logged_controller(self) -> LoggedController | None:
        if self._task.baseline or not self._options.follow_log:
            return None
        if self._before and self._before.seen >= self._data.logged:
            return self._before.logged_controller
        return controller_in_log(self._data, self._task, self._options.model_points)

    def _reward(self, design: Design, *, retune: bool) -> LearnedReward:
        before = self._comparable.reward if self._comparable else None
        points = self._options.model_points
        fit = RewardFit(self._data, self._rows, self._task.observed, points, before, retune)
        earlier = self._before.reward if self._before else None
        return fit.reward(design, has_drifted=earlier is not None and earlier.drifts)

    def _terminations(self, design: Design) -> TerminationModel:
        rows = self._rows
        step_sizes = np.sqrt(np.square(rows.next_observations - rows.observations).mean(0))
        return fit_terminations(
            np.vstack([rows.observations, rows.next_observations[rows.survived]]),
            rows.next_observations[rows.terminated],
            rows.rewards[rows.terminated],
            rate=self.training_set.terminations / self._data.size,
            moves=design.repeat * step_sizes,
            points=self._options.model_points,
        )

    def _trust(
        self, design: Design, dynamics: Dynamics, best_step: Array, reward: LearnedReward | None
    ) -> Trust:
        unstable = instability(dynamics.plant, best_step)
        rows = self._rows
        # The latest actions may not have shown their effect yet.
        shown_before = max(self._data.size - LONG_DEAD_TIME, self._data.logged, rows.indices[0] + 1)
        shown = rows.controls[rows.indices < shown_before]
        trust = assess(
            dynamics.plant,
            without_input_selection(dynamics.fitter, dynamics.plant),
            rows.spread,
            np.stack([shown.min(0), shown.max(0)]),
            enough=self._data.size >= enough_steps(self._task),
            table=self._normaliser.table,
            pole=unstable.pole if unstable else 1.0,
        )
        if design.fallback:
            data = self._data
            enough = enough_steps(self._task)
            trust.leash = leash(data.size, self._task)
            has_explored = data.size - max(data.logged, enough) >= enough
            trust.knows_reward = reward is None or reward.exact or has_explored
        return trust


def controller_in_log(data: Transitions, task: Task, points: int) -> LoggedController | None:
    """None if there is no log, or its actions did not come from a controller."""
    if data.logged < constants.FIRST_FIT:
        return None
    rows = data.rows[: data.logged][-LOG_ROWS:]
    observations = rows[:, data.columns.state][:, : task.observed]
    controls = ActionNormaliser(task.actions).encode(rows[:, data.columns.action])
    return fit_logged_controller(rows, observations, controls, points, normalised_rates(task))


def dials_in(data: Transitions, task: Task) -> Dials:
    """Whole turns are not sought if the user's declarations or code might count them."""
    sensors = task.sensors
    series = Series.of(data, task.observed)
    dials = wrapping(series, sensors, task.angles, task.observations.low)
    if dials or task.tracking or task.limited or task.physics:
        return dials
    before, exogenous = np.split(data.states[:, : task.observed], [sensors], 1)
    others = np.hstack([exogenous, data.actions])
    return counting(before, others, data.next_states[:, :sensors] - before, data.rewards)


def unread_columns(data: Transitions, task: Task) -> list[int]:
    """The exogenous columns that are no inputs of the model.

    A controller's action follows from its set-point, which could so take the credit for its effect.
    """
    if task.tracking:
        return sorted(set(task.tracking.setpoints or ()))
    if not task.exogenous:
        return []
    series = Series.of(data, task.observed).thinned(task.sensors, constants.MEMORY)
    return needless_disturbances(series, task.sensors, len(task.exogenous))
