"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

import dataclasses
from functools import partial

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.costs.constants import AIM_AHEAD
from kgp_rl.control.costs.goal import fit_goal, needs_goal
from kgp_rl.control.costs.reward import LearnedReward, fit_reward, saturates
from kgp_rl.control.costs.terminations import TerminationModel, fit_terminations
from kgp_rl.control.fitting.memory import Record, held_steps
from kgp_rl.control.fitting.rows import Rows
from kgp_rl.control.fitting.stops import between, find_stops
from kgp_rl.control.fitting.timing import choose_timing
from kgp_rl.control.model import Model
from kgp_rl.control.safety.constants import LONG_DEAD_TIME
from kgp_rl.control.safety.logged_controller import LoggedController, fit_logged_controller
from kgp_rl.control.safety.trust import are_enough, assess
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.model.angles import find_angles
from kgp_rl.model.fitter import Fitter, saturations
from kgp_rl.model.history import choose_history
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
from kgp_rl.model.subsets import evenly
from kgp_rl.model.window import Window
from kgp_rl.utils.threads import single_threaded_numpy


def fit_model(
    record: Record,
    data: Transitions,
    normaliser: ActionNormaliser,
    config: MpcConfig,
    *,
    task: Task,
    before: Model | None,
    logged_controller: LoggedController | None,
    retime: bool,
) -> Model | None:
    """None if too few holds are whole. `record` is told if the hyperparameters are fitted."""
    if (
        logged_controller or task.baseline or task.history or task.is_process
    ):  # these go step by step
        config = dataclasses.replace(config, repeat=config.repeat or 1)
        before = before if before and before.repeat == config.repeat else None
    observations = np.vstack([data.states[record.rows], data.next_states[record.rows]])
    window = _window(task, normaliser, config, observations)
    outgrown = record.outgrown(data.size)
    window.unread = (
        before.dynamics.window.unread if before and not outgrown else _unread(data, task)
    )
    rows = Rows(data, record.rows, normaliser, window.state_encoding, task.horizon)

    repeat, depth = (before.repeat, before.depth) if before else (config.repeat or 1, 0)
    before = before if before and window.same(before.dynamics.window) else None
    retune = not before or outgrown or _is_outdated(before.dynamics, rows.seen)
    if retime or not depth:
        held = repeat
        lasted = data.size / data.episodes if retime else None
        repeat, depth = choose_timing(rows.spread, rows.changes, task, config, held, lasted)
        retune |= repeat != held
    latest = np.arange(max(data.size - constants.LATEST, 0), data.size)
    every = held_steps(data, np.union1d(record.rows, latest), normaliser, window, repeat)
    stops = None if window.history or task.is_process else find_stops(every, rows.encoding)
    steps = between(stops, every, rows.encoding)
    if len(steps) < constants.FIRST_FIT / 2:
        return None
    retune |= before is not None and (before.stops is None) != (stops is None)
    if retune:
        record.tuned = data.size
    points = config.model_points
    earlier = before.dynamics if before else None
    if earlier and not retune:
        dynamics = refit_plant(fitter := Fitter(window, steps, points, earlier.physics), earlier)
    else:
        physics = fit_physics(task.physics, window, steps, repeat) if task.physics else None
        fitter = Fitter(window, steps, points, physics)
        dynamics = (
            fit_plant(fitter, depth)
            if window.history
            else fit_without_choice(fitter, depth, earlier)
        )
    if stops is not None:  # a simulation should still halt there
        dynamics.limits = saturations(window, every)

    reward = None
    terminations = None
    trust = None
    if not task.objective:
        x = rows.reward_inputs(task.observed)
        last = before.reward if before else None
        reward = _reward(x, rows, data, normaliser, points, before=last, retune=retune)
        reward = reward.for_plans(x, depth * repeat)
        rows.rewards[rows.alive] += reward.planned(x) - reward.trend(x)
        if logged_controller or task.baseline:
            reward = reward.fenced(x, AIM_AHEAD * (data.size > data.logged))
    if rows.terminated.any():
        terminations = _terminations(rows, record.terminations / data.size, repeat, points)
    if task.baseline or task.limited or (data.logged and config.follow_log):
        # The latest actions may not have shown their effect yet.
        old = max(data.size - LONG_DEAD_TIME, data.logged, record.rows[0] + 1)
        shown = rows.taken[record.rows < old]
        twin = without_input_selection(fitter, dynamics)
        tried = np.stack([shown.min(0), shown.max(0)])
        trust = assess(
            dynamics, twin, rows.spread, tried, are_enough(data.size, task), normaliser.table
        )
    return Model(
        seen=data.size,
        dynamics=dynamics,
        reward=reward,
        saturating=reward.logarithmic if reward else saturates(rows.rewards[rows.alive]),
        terminations=terminations,
        repeat=repeat,
        depth=depth,
        # A set-point may lie far beyond the data.
        scales=rows.scales(dynamics, terminations, reach=2000 if task.is_process else 2),
        logged_controller=logged_controller,
        trust=trust,
        stops=stops,
    )


def needed_history(data: Transitions, task: Task, in_use: bool) -> int:
    """The past steps that a model of the plant needs, within what its solver can afford.

    `data` and `task` are as the learner would see them without a history.
    """
    size = task.observations.size
    normaliser = ActionNormaliser(task.actions)
    cheap = task.is_process and not normaliser.discrete
    most, width = constants.SQP_HISTORY if cheap else constants.SEARCH_HISTORY
    longest = min(most, (width - size) // (size + normaliser.actions))
    if longest < 1 or data.size < constants.FIRST_FIT:
        return 0
    generous = cheap or task.baseline or controller_in_log(data, task, 50)
    gain, price = constants.GENEROUS if generous else constants.SPARING
    series = Series.of(data, size).thinned(task.sensors, constants.MEMORY)
    window = Window.of(
        find_angles(series.values[:, : task.sensors]), normaliser, longest, len(task.exogenous)
    )
    window.unread = _unread(data, task)
    with single_threaded_numpy():
        steps = window.steps(series, normaliser)
        if not task.is_process:
            stops = find_stops(window.shortened(steps, 0)[1], window.encoding)
            steps = between(stops, steps, window.encoding)
        return choose_history(
            window, steps, length=constants.MAX_DEPTH, gain=None if in_use else gain, price=price
        )


def controller_in_log(data: Transitions, task: Task, points: int) -> LoggedController | None:
    if data.logged < constants.FIRST_FIT:
        return None
    rows = data.rows[: data.logged][-constants.LOG_ROWS :]
    columns = data.columns
    controls = ActionNormaliser(task.actions).encode(rows[:, columns.action])
    return fit_logged_controller(rows, rows[:, columns.state][:, : task.observed], controls, points)


def _reward(
    x: Array,
    rows: Rows,
    data: Transitions,
    normaliser: ActionNormaliser,
    points: int,
    *,
    before: LearnedReward | None,
    retune: bool,
) -> LearnedReward:
    """A hill to a goal, if the rewards need one and a box fits. Else a regression on `x`."""
    earned = rows.rewards[rows.alive]
    fit = partial(fit_reward, x, earned, rows.encoding, points, before, retune)
    reward = fit() if saturates(earned) else None
    # A goal's hill pays outside it too, so with endings it would favour survival.
    if not rows.terminated.any() and needs_goal(x, earned, reward):
        many = np.union1d(rows.indices, evenly(data.size, constants.SAMPLE))
        seen = data.next_states[many], data.rewards[many]
        reward = fit_goal(*seen, rows.encoding, normaliser.size) or reward
    return reward or fit()


def _terminations(rows: Rows, rate: float, repeat: int, points: int) -> TerminationModel:
    survived = np.vstack([rows.seen, rows.after[rows.going_on]])
    moves = repeat * np.sqrt(np.square(rows.after - rows.seen).mean(0))
    last = rows.after[rows.terminated], rows.rewards[rows.terminated]
    return fit_terminations(survived, *last, rate=rate, moves=moves, points=points)


def _window(
    task: Task, normaliser: ActionNormaliser, config: MpcConfig, observations: Array
) -> Window:
    """A hold moves the history on by several steps, so that is then predicted like the sensors."""
    if (config.repeat or 1) > 1:
        return Window.of(find_angles(observations), normaliser, 0)
    encoding = find_angles(observations[:, : task.sensors])
    return Window.of(encoding, normaliser, task.history, len(task.exogenous))


def _unread(data: Transitions, task: Task) -> list[int]:
    """The exogenous columns that are no inputs of the model.

    A controller's action follows from its set-point, which could so take the credit for its effect.
    """
    if task.tracking or not task.exogenous:
        return sorted(set((task.tracking and task.tracking.setpoints) or ()))
    series = Series.of(data, task.observed).thinned(task.sensors, constants.MEMORY)
    return needless_disturbances(series, task.sensors, len(task.exogenous))


def _is_outdated(plant: Plant, seen: Array) -> bool:
    """Whether a sensor that stood still has begun to move, or an earlier format fitted it."""
    still = plant.regression.hyper.inputs.scale[: plant.window.observed] == IGNORED
    still[plant.window.unread] = False
    return (still & (spread_of(seen[:, : len(still)]) < IGNORED)).any() or not plant.recipe
