"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

import dataclasses

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.core.transitions import TERMINATED, Transitions
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.clone import Clone
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.endings import fit_endings
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.record import Record, held_steps
from kgp_rl.dynamics.reward import fit_reward, reward_inputs, saturates
from kgp_rl.dynamics.timing import choose_timing
from kgp_rl.model.chart import find_chart
from kgp_rl.model.codes import Codes
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.history import choose_history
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
    if guarded or task.history:  # these go step by step
        config = dataclasses.replace(config, repeat=config.repeat or 1)
        before = before if before and before.repeat == config.repeat else None
    seen, after, rewards = data.states[rows], data.next_states[rows], data.rewards[rows]
    taken, ended = codes.encode(data.actions[rows]), data.ended_early(rows, horizon)
    # A termination at the horizon may be the time's doing or the state's, so it counts as neither.
    going_on = data.rows[rows, TERMINATED] == 0
    alive = going_on if going_on.any() else ~going_on
    window = _window(task, codes, config, np.vstack([seen, after]))
    chart = window.state_chart
    states = chart.state(seen)
    changes = chart.difference(chart.state(after), states)
    spread = chart.spread(spread_of(np.vstack([seen, after[alive]])))

    repeat, depth = (before.repeat, before.depth) if before else (config.repeat or 1, 0)
    before = before if before and window.same(before.dynamics.window) else None
    retune = not before or record.outgrown(data.size) or _is_outdated(before.dynamics, seen)
    if retime or not depth:
        held = repeat
        lasted = data.size / data.episodes if retime else None
        repeat, depth = choose_timing(spread, changes, horizon, config, held, lasted)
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
    return Model(
        seen=data.size,
        dynamics=dynamics,
        reward=reward,
        endings=endings,
        repeat=repeat,
        depth=depth,
        spread=spread,
        bounds=np.stack([visited.min(0) - margin, visited.max(0) + margin]),
        best_reward=float(rewards[alive].max()),
        usual_reward=float(np.clip(0, *np.quantile(rewards[alive], [0.5, 0.9]))),
        reward_spread=reward_spread,
        saturating=reward.logarithmic if reward else saturates(rewards[alive]),
        samples=np.hstack([states, taken, states + changes])[picks],
        least_known=int(unknown.mean(0).argmax()),
        clone=clone,
        cautious=cautious_twin(fitter, dynamics) if guarded else None,
    )


def needed_history(data: Transitions, task: Task, in_use: bool) -> int:
    """The past steps that a model of the plant needs, within what a plan can afford."""
    size, codes = task.observations.size, Codes(task.actions)
    longest = min(constants.MAX_HISTORY, (constants.MAX_WIDTH - size) // (size + codes.actions))
    if longest < 1 or data.size < constants.FIRST_FIT:
        return 0
    series = Series.of(data, size).thinned(size, constants.MEMORY)
    window = Window.of(find_chart(series.values[:, :size]), codes, longest)
    with single_threaded_numpy():
        return choose_history(
            window,
            window.steps(series, codes),
            length=constants.MAX_DEPTH,
            gain=None if in_use else constants.HISTORY_GAIN,
            price=constants.LAG_PRICE,
        )


def _window(task: Task, codes: Codes, config: MpcConfig, observations: Array) -> Window:
    """A hold moves the history on by several steps, so that is then predicted like the sensors."""
    if (config.repeat or 1) > 1:
        return Window.of(find_chart(observations), codes, 0)
    return Window.of(find_chart(observations[:, : task.sensors]), codes, task.history)


def _is_outdated(plant: Plant, seen: Array) -> bool:
    """Whether an observation has come to vary much more than when it was scaled."""
    old = plant.regression.hyper.inputs.scale[: plant.window.sensors]
    new = spread_of(seen[:, : len(old)])
    grown = (new < IGNORED) & ((old == IGNORED) | (new > constants.RESCALE_GROWTH * old))
    return grown.any() or not plant.recipe  # as in a model of an earlier format
