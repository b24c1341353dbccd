"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

from dataclasses import dataclass, field

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.transitions import Transitions, continues
from kgp_rl.dynamics import constants, regression
from kgp_rl.dynamics.chart import Chart, find_chart
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.endings import Endings, fit_endings
from kgp_rl.dynamics.memory import diverse, evenly
from kgp_rl.dynamics.regression import IGNORED, Regression
from kgp_rl.dynamics.reward import LearnedReward, fit_reward, reward_inputs, saturates
from kgp_rl.dynamics.sensors import fit_filter
from kgp_rl.dynamics.timing import choose_timing


@dataclass
class Model:
    """All that planning needs to know about the plant."""

    seen: int
    """The raw steps that it was fitted to."""
    chart: Chart
    dynamics: Regression
    """From an observation and an action's code to the change of state over `repeat` raw steps."""
    sensor_filter: Array
    reward: LearnedReward | None
    """Of one raw step. It is None if the objective is given."""
    endings: Endings | None
    repeat: int
    depth: int
    spread: Array
    """Each state's std."""
    bounds: Array
    """(2, d): predicted states are kept within these, far outside the data."""
    best_reward: float
    usual_reward: float
    """A guess at the rewards beyond a plan. Costs are guessed low, lest ending look attractive."""
    reward_spread: float
    saturating: bool
    samples: Array
    """A few rows of (state, code, next state). The first is the best place to stay."""
    least_known: int
    """The output whose posterior std is the largest."""


@dataclass
class Record:
    """The rows of the transitions that are remembered, and the counts that time the fits."""

    rows: Indices = field(default_factory=lambda: np.zeros(0, int))
    seen: int = 0
    tuned: int = 0
    endings: int = 0

    def outgrown(self, size: int) -> bool:
        large = self.tuned >= constants.LARGE_DATA
        return size >= self.tuned * (
            constants.LARGE_REFIT_GROWTH if large else constants.REFIT_GROWTH
        )


def remember(record: Record, data: Transitions, codes: Codes, horizon: int) -> Record:
    """Take in the new rows, and forget those that add the least. Endings are kept apart."""
    new = np.arange(record.seen, data.size)
    ended = data.ended_early(new, horizon)
    thinned = new[~ended][evenly(int((~ended).sum()), 5 * constants.MEMORY)]
    rows = np.concatenate([record.rows, thinned, new[ended]])
    final = data.ended_early(rows, horizon)
    alive, last = rows[~final], rows[final][-constants.MEMORY // 4 :]
    if len(alive) > constants.MEMORY:
        x = np.hstack([data.states[alive], codes.encode(data.actions[alive])])
        alive = alive[diverse((x - x.mean(0)) / regression.spread_of(x), constants.MEMORY)]
    return Record(
        np.sort(np.r_[alive, last]), data.size, record.tuned, record.endings + ended.sum()
    )


def fit_model(
    record: Record,
    data: Transitions,
    codes: Codes,
    config: MpcConfig,
    *,
    horizon: int,
    before: Model | None,
    learn_reward: bool,
    retime: bool,
) -> Model | None:
    """None if too few holds are whole. `record` is told if the hyperparameters are fitted."""
    rows, points = record.rows, config.model_points
    seen, after, rewards = data.states[rows], data.next_states[rows], data.rewards[rows]
    taken, ended = codes.encode(data.actions[rows]), data.ended_early(rows, horizon)
    alive, chart = ~ended if (~ended).any() else ended, find_chart(np.vstack([seen, after]))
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
    dynamics = fit_dynamics(
        inputs, targets, codes, points, before.dynamics if before else None, retune
    )
    if before and before.repeat == repeat:
        unseen = before.seen + evenly(data.size - before.seen, constants.FIT_SAMPLE)
        if len((fresh := windows(data, unseen, codes, chart, repeat))[0]):
            regression.calibrate(dynamics, before.dynamics, *fresh)
    latest = np.arange(max(data.size - constants.FILTER_STEPS * repeat, 0), data.size)
    x, y = windows(data, latest, codes, chart, repeat)
    starts = chart.state(x[:, : seen.shape[1]])
    chained = (np.abs(chart.difference(starts[1:], (starts + y)[:-1])) <= 1e-9 * spread).all(1)
    sensor_filter = fit_filter(y - dynamics(x), chained)
    reward, endings = None, None
    if learn_reward:
        x = reward_inputs(chart, seen, taken, after)[alive]
        reward = fit_reward(
            x, rewards[alive], chart, points, before.reward if before else None, retune
        )
        reward = reward.for_plans(x, depth * repeat)
        rewards[alive] += reward.planned(x) - reward.trend(x)
    if ended.any():
        survived, rate = np.vstack([seen, after[~ended]]), record.endings / data.size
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
        sensor_filter=sensor_filter,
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
    )


def fit_dynamics(
    x: Array, y: Array, codes: Codes, points: int, before: Regression | None, retune: bool
) -> Regression:
    hyper = before.hyper if before else None
    if retune or not hyper:
        # An action is scaled by its range and not by its use, so that an untried one stays unknown.
        scale = np.r_[regression.spread_of(x[:, : -codes.size]), np.full(codes.size, 3**-0.5)]
        hyper = regression.tune(x, y, scale, hyper, robust=True)
    return regression.condition(hyper, x, y, points)


def windows(
    data: Transitions, rows: Indices, codes: Codes, chart: Chart, repeat: int
) -> tuple[Array, Array]:
    """(observation, code), and the change of state, over the `repeat` raw steps around each row.

    Windows in which the action was held are exact. While they are few, the others serve too, with
    their mean action.
    """
    spans = rows[:, None]
    if repeat > 1:
        starts = np.unique(rows - data.steps[rows].astype(int) % repeat)
        spans = starts[(starts >= 0) & (starts + repeat <= data.size), None] + np.arange(repeat)
        spans = spans[continues(data.rows[spans.ravel()]).reshape(spans.shape)[:, 1:].all(1)]
        held = (np.ptp(data.actions[spans], axis=1) == 0).all(1)
        spans = spans[held] if held.sum() >= constants.HELD_WINDOWS else spans
    changes = chart.difference(
        chart.state(data.next_states[spans]), chart.state(data.states[spans])
    )
    inputs = data.states[spans[:, 0]], codes.encode(data.actions[spans]).mean(1)
    return np.hstack(inputs), changes.sum(1)


def _has_spread(dynamics: Regression, seen: Array) -> bool:
    """Whether an observation has come to vary much more than when it was scaled."""
    old, new = dynamics.hyper.scale[: seen.shape[1]], regression.spread_of(seen)
    return ((new < IGNORED) & ((old == IGNORED) | (new > constants.RESCALE_GROWTH * old))).any()
