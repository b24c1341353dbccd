"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

import dataclasses

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.clone import Clone
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.costs.endings import fit_endings
from kgp_rl.control.costs.reward import fit_reward, reward_inputs, saturates
from kgp_rl.control.model import Model, Scales
from kgp_rl.control.record import Record, held_steps
from kgp_rl.control.timing import choose_timing
from kgp_rl.control.trust import assess
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.core.transitions import TERMINATED, Transitions
from kgp_rl.model.chart import find_chart
from kgp_rl.model.codes import Codes
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.history import choose_history
from kgp_rl.model.linear import needless_disturbances
from kgp_rl.model.physics import fit_physics
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED, spread_of
from kgp_rl.model.selection import cautious_twin, fit_plant, fit_without_choice, refit_plant
from kgp_rl.model.series import Series
from kgp_rl.model.subsets import evenly
from kgp_rl.model.window import Window


def fit_model(
    record: Record,
    data: Transitions,
    codes: Codes,
    config: MpcConfig,
    *,
    task: Task,
    before: Model | None,
    clone: Clone | None,
    retime: bool,
) -> Model | None:
    """None if too few holds are whole. `record` is told if the hyperparameters are fitted."""
    rows, points, horizon = record.rows, config.model_points, task.horizon
    guarded = bool(clone or task.baseline)
    if guarded or task.history or task.is_process:  # these go step by step
        config = dataclasses.replace(config, repeat=config.repeat or 1)
        before = before if before and before.repeat == config.repeat else None
    seen, after, rewards = data.states[rows], data.next_states[rows], data.rewards[rows]
    taken, ended = codes.encode(data.actions[rows]), data.ended_early(rows, horizon)
    # A termination at the horizon may be the time's doing or the state's, so it counts as neither.
    going_on = data.rows[rows, TERMINATED] == 0
    alive = going_on if going_on.any() else ~going_on
    window = _window(task, codes, config, np.vstack([seen, after]))
    kept = before and not record.outgrown(data.size)
    window.unread = before.dynamics.window.unread if before and kept else _unread(data, task)
    chart = window.state_chart
    states = chart.state(seen)
    changes = chart.difference(chart.state(after), states)
    spread = chart.spread(spread_of(np.vstack([seen, after[alive]])))

    repeat, depth = (before.repeat, before.depth) if before else (config.repeat or 1, 0)
    before = before if before and window.same(before.dynamics.window) else None
    retune = not before or record.outgrown(data.size) or _is_outdated(before.dynamics, seen)
    if retime or not depth:
        held, own = repeat, window.predicted if task.is_process else slice(None)
        lasted = data.size / data.episodes if retime else None
        repeat, depth = choose_timing(spread[own], changes[:, own], task, config, held, lasted)
        retune |= repeat != held
    if retune:
        record.tuned = data.size
    latest = np.arange(max(data.size - constants.LATEST, 0), data.size)
    steps = held_steps(data, np.union1d(rows, latest), codes, window, repeat)
    if len(steps) < constants.FIRST_FIT / 2:
        return None
    if before and not retune:
        fitter = Fitter(window, steps, points, before.dynamics.physics)
        dynamics = refit_plant(fitter, before.dynamics)
    else:
        physics = fit_physics(task.physics, window, steps, repeat) if task.physics else None
        fitter = Fitter(window, steps, points, physics)
        earlier = before.dynamics if before else None
        dynamics = (
            fit_plant(fitter, depth)
            if window.history
            else fit_without_choice(fitter, depth, earlier)
        )

    reward, endings = None, None
    if not task.objective:
        x = reward_inputs(chart, seen, taken, after)[alive]
        # A reward may read the last step. Any older history would only fit the noise.
        old = np.arange(seen.shape[1]) - task.observed
        marks = (
            np.where(old[None] < kept, 1.0, np.nan) for kept in (task.observed + codes.actions, 0)
        )
        unread = np.isnan(reward_inputs(chart, next(marks), taken[:1], next(marks))[0])
        x[:, unread] = 0.0
        reward = fit_reward(
            x, rewards[alive], chart, points, before.reward if before else None, retune
        )
        reward = reward.for_plans(x, depth * repeat)
        rewards[alive] += reward.planned(x) - reward.trend(x)
        if guarded:
            reward = reward.fenced(x, constants.AIM_AHEAD * (data.size > data.logged))
    if ended.any():
        survived, rate = np.vstack([seen, after[going_on]]), record.endings / data.size
        moves = repeat * np.sqrt(np.square(after - seen).mean(0))
        endings = fit_endings(
            survived, after[ended], rewards[ended], rate=rate, moves=moves, points=points
        )

    # The best place to stay pays well, moves little and is far from any ending.
    reward_spread, motion = float(rewards[alive].std()), np.square(changes / spread).mean(1)
    merit = rewards / (reward_spread or 1) - np.sqrt(motion / (motion.mean() or 1))
    merit -= 100 * endings(after)[0] if endings else 0
    picks = np.r_[np.where(alive, merit, -np.inf).argmax(), evenly(len(rows), 31)]
    unknown = dynamics.relative_std(np.hstack([seen[picks], taken[picks[::-1]]]))
    visited = np.vstack([states, states + changes])
    margin = 2 * np.ptp(visited, axis=0)
    margin[chart.angles] = np.inf
    if task.is_process:  # set-points may lie far beyond the data
        margin *= 1e3
    trust = None
    if guarded or task.limited or (data.logged and config.follow_log):
        needed = min(constants.BASELINE_STEPS, horizon)
        enough = data.size >= needed * (1 if task.objective else constants.TO_LEARN_REWARD)
        # The latest actions may not have shown their effect yet.
        shown = taken[rows < max(data.size - constants.LONG_DEAD_TIME, data.logged, rows[0] + 1)]
        tried = np.stack([shown.min(0), shown.max(0)])
        trust = assess(
            dynamics, cautious_twin(fitter, dynamics), spread, tried, enough, codes.table
        )
    scales = Scales(
        spread=spread,
        bounds=np.stack([visited.min(0) - margin, visited.max(0) + margin]),
        best_reward=float(rewards[alive].max()),
        usual_reward=float(np.clip(0, *np.quantile(rewards[alive], [0.5, 0.9]))),
        reward_spread=reward_spread,
        samples=np.hstack([states, taken, states + changes])[picks],
        least_known=int(unknown.mean(0).argmax()),
    )
    return Model(
        seen=data.size,
        dynamics=dynamics,
        reward=reward,
        endings=endings,
        repeat=repeat,
        depth=depth,
        scales=scales,
        saturating=reward.logarithmic if reward else saturates(rewards[alive]),
        clone=clone,
        trust=trust,
    )


def needed_history(data: Transitions, task: Task, in_use: bool) -> int:
    """The past steps that a model of the plant needs, within what its solver can afford.

    `data` and `task` are as the learner would see them without a history.
    """
    size, codes = task.observations.size, Codes(task.actions)
    cheap = task.is_process and not codes.discrete
    most, width = constants.SQP_HISTORY if cheap else constants.SEARCH_HISTORY
    gain, price = constants.GENEROUS if cheap or task.baseline or data.logged else constants.SPARING
    longest = min(most, (width - size) // (size + codes.actions))
    if longest < 1 or data.size < constants.FIRST_FIT:
        return 0
    series = Series.of(data, size).thinned(task.sensors, constants.MEMORY)
    window = Window.of(
        find_chart(series.values[:, : task.sensors]), codes, longest, len(task.exogenous)
    )
    window.unread = _unread(data, task)
    with single_threaded_numpy():
        steps = window.steps(series, codes)
        return choose_history(
            window, steps, length=constants.MAX_DEPTH, gain=None if in_use else gain, price=price
        )


def _window(task: Task, codes: Codes, config: MpcConfig, observations: Array) -> Window:
    """A hold moves the history on by several steps, so that is then predicted like the sensors."""
    if (config.repeat or 1) > 1:
        return Window.of(find_chart(observations), codes, 0)
    chart = find_chart(observations[:, : task.sensors])
    return Window.of(chart, codes, task.history, len(task.exogenous))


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
