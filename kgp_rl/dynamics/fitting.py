"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

import dataclasses

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import TERMINATED, Transitions
from kgp_rl.dynamics import constants, regression
from kgp_rl.dynamics.chart import Chart, find_chart
from kgp_rl.dynamics.clone import Clone
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.endings import fit_endings
from kgp_rl.dynamics.guard import cautious_twin
from kgp_rl.dynamics.memory import evenly
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.record import Record, windows
from kgp_rl.dynamics.regression import IGNORED, Regression
from kgp_rl.dynamics.reward import fit_reward, reward_inputs, saturates
from kgp_rl.dynamics.sensors import fit_filter
from kgp_rl.dynamics.timing import choose_timing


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
    going_on, chart = data.rows[rows, TERMINATED] == 0, find_chart(np.vstack([seen, after]))
    alive = going_on if going_on.any() else ~going_on
    states = chart.state(seen)
    changes = chart.difference(chart.state(after), states)
    spread = chart.spread(regression.spread_of(np.vstack([seen, after[alive]])))

    repeat, depth = (before.repeat, before.depth) if before else (config.repeat or 1, 0)
    before = before if before and chart.same(before.chart) else None
    retune = not before or record.outgrown(data.size) or _has_spread(before.dynamics, seen)
    if retime or not depth:
        held = repeat
        lasted = data.size / data.episodes if retime else None
        repeat, depth = choose_timing(spread, changes, horizon, config, held, lasted)
        retune |= repeat != held
    if retune:
        record.tuned = data.size
    inputs, targets = windows(data, rows, codes, chart, repeat)
    if len(inputs) < constants.FIRST_FIT / 2:
        return None
    hyper = before.dynamics.hyper if before else None
    if retune or not hyper:
        # An action is scaled by its range and not by its use, so that an untried one stays unknown.
        scale = np.r_[regression.spread_of(seen), np.full(codes.size, 3**-0.5)]
        hyper = regression.tune(inputs, targets, scale, hyper, robust=True)
    dynamics = regression.condition(hyper, inputs, targets, points)
    if before and before.repeat == repeat:
        unseen = before.seen + evenly(data.size - before.seen, constants.FIT_SAMPLE)
        if len((fresh := windows(data, unseen, codes, chart, repeat))[0]):
            regression.calibrate(dynamics, before.dynamics, *fresh)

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
    unknown = dynamics.relative_std(np.hstack([seen[picks], taken[picks[::-1]]]), range(chart.size))
    visited = np.vstack([states, states + changes])
    margin = 2 * np.ptp(visited, axis=0)
    margin[chart.angles] = np.inf
    return Model(
        seen=data.size,
        chart=chart,
        dynamics=dynamics,
        sensor_filter=_sensor_filter(data, codes, chart, dynamics, repeat, spread),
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
        cautious=cautious_twin(dynamics, inputs, targets, points) if guarded else None,
    )


def _sensor_filter(
    data: Transitions, codes: Codes, chart: Chart, dynamics: Regression, repeat: int, spread: Array
) -> Array:
    latest = np.arange(max(data.size - constants.FILTER_STEPS * repeat, 0), data.size)
    x, y = windows(data, latest, codes, chart, repeat)
    starts = chart.state(x[:, : -codes.size])
    chained = (np.abs(chart.difference(starts[1:], (starts + y)[:-1])) <= 1e-9 * spread).all(1)
    return fit_filter(y - dynamics(x), chained)


def _has_spread(dynamics: Regression, seen: Array) -> bool:
    """Whether an observation has come to vary much more than when it was scaled."""
    old, new = dynamics.hyper.scale[: seen.shape[1]], regression.spread_of(seen)
    return ((new < IGNORED) & ((old == IGNORED) | (new > constants.RESCALE_GROWTH * old))).any()
