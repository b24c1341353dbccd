"""From the transitions so far to a `Model`, at a cost that stops growing with them."""

from dataclasses import dataclass, field

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.transitions import Transitions, continues
from kgp_rl.dynamics import constants, regression
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.config import MpcConfig
from kgp_rl.dynamics.endings import Endings, fit_endings
from kgp_rl.dynamics.memory import diverse, evenly
from kgp_rl.dynamics.regression import IGNORED, Regression
from kgp_rl.dynamics.reward import LearnedReward, fit_reward, saturates
from kgp_rl.dynamics.timing import choose_timing


@dataclass
class Model:
    """All that planning needs to know about the plant."""

    dynamics: Regression
    """From a state and an action's code to the change of state over `repeat` raw steps."""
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
    good_reward: float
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
        return size >= self.tuned * (constants.LARGE_REFIT_GROWTH if large else constants.REFIT_GROWTH)


def remember(record: Record, data: Transitions, codes: Codes) -> Record:
    """Take in the new rows, and forget those that add the least. Endings are kept apart."""
    new, ended = np.arange(record.seen, data.size), data.rows[record.seen :, -2] > 0
    thinned = new[~ended][evenly(int((~ended).sum()), 5 * constants.MEMORY)]
    rows = np.concatenate([record.rows, thinned, new[ended]])
    final = data.rows[rows, -2] > 0
    alive, last = rows[~final], rows[final][-constants.MEMORY // 4 :]
    if len(alive) > constants.MEMORY:
        x = np.hstack([data.states[alive], codes.encode(data.actions[alive])])
        alive = alive[diverse((x - x.mean(0)) / regression.spread_of(x), constants.MEMORY)]
    return Record(np.sort(np.r_[alive, last]), data.size, record.tuned, record.endings + ended.sum())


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
) -> Model:
    """`record` must be up to date, and is told if the hyperparameters are fitted."""
    rows = record.rows
    states, after, rewards = data.states[rows], data.next_states[rows], data.rewards[rows]
    steps, ended = np.hstack([states, codes.encode(data.actions[rows]), after]), data.rows[rows, -2] > 0
    alive = ~ended if (~ended).any() else ended
    spread = regression.spread_of(np.vstack([states, after[alive]]))
    retune = not before or record.outgrown(data.size)
    if before:
        old, new = before.dynamics.hyper.scale[: len(spread)], regression.spread_of(states)
        retune |= ((new < IGNORED) & ((old == IGNORED) | (new > constants.RESCALE_GROWTH * old))).any()
    if before and not (retime and retune):
        repeat, depth = before.repeat, before.depth
    else:
        repeat, depth = choose_timing(states, after - states, horizon, config)
        repeat = repeat if retime or config.repeat else 1
    if retune:
        record.tuned = data.size
    dynamics = fit_dynamics(data, rows, codes, repeat, config, before and before.dynamics, retune)
    points, reward, endings = config.model_points, None, None
    if learn_reward:
        old_reward = before.reward if before else None
        reward = fit_reward(steps[alive], rewards[alive], len(spread), points, old_reward, retune)
    if ended.any():
        survived = np.vstack([states, after[~ended]])
        rate = record.endings / data.size
        endings = fit_endings(survived, after[ended], rewards[ended], rate, points)

    low, high = np.minimum(states, after).min(0), np.maximum(states, after).max(0)
    reward_spread = float(rewards[alive].std())
    restless = np.square((after - states) / spread).mean(1)
    merit = rewards / (reward_spread or 1) - np.sqrt(restless / max(restless.mean(), 1e-300))
    merit -= 100 * endings(after)[0] if endings else 0
    samples = steps[np.r_[np.where(alive, merit, -np.inf).argmax(), evenly(len(steps), 31)]]
    probes = np.hstack([samples[:, : len(low)], samples[::-1, len(low) : -len(low)]])
    return Model(
        dynamics=dynamics,
        reward=reward,
        endings=endings,
        repeat=repeat,
        depth=depth,
        spread=spread,
        bounds=np.stack([low - 2 * (high - low), high + 2 * (high - low)]),
        best_reward=float(rewards[alive].max()),
        reward_spread=reward_spread,
        saturating=reward.logarithmic if reward else saturates(rewards[alive]),
        good_reward=float(np.quantile(rewards[alive], 0.9)),
        samples=samples,
        least_known=int(dynamics.relative_std(probes, range(len(low))).mean(0).argmax()),
    )


def fit_dynamics(
    data: Transitions,
    rows: Indices,
    codes: Codes,
    repeat: int,
    config: MpcConfig,
    before: Regression | None,
    retune: bool,
) -> Regression:
    x, y = _windows(data, rows, codes, repeat)
    hyper = before and before.hyper
    if retune or not hyper:
        # An action is scaled by its range and not by its use, so that an untried one stays unknown.
        scale = np.r_[regression.spread_of(x[:, : y.shape[1]]), np.full(codes.size, 3**-0.5)]
        hyper = regression.tune(x, y, scale, hyper, robust=True)
    return regression.condition(hyper, x, y, config.model_points)


def _windows(data: Transitions, rows: Indices, codes: Codes, repeat: int) -> tuple[Array, Array]:
    """(state, code) and the change of state over the `repeat` raw steps around each row.

    Windows in which the action was held are exact. While they are few, the others serve too, with
    their mean action.
    """
    if repeat > 1:
        starts = np.unique(rows - data.steps[rows].astype(int) % repeat)
        spans = starts[(starts >= 0) & (starts + repeat <= data.size), None] + np.arange(repeat)
        whole = continues(data.rows[spans.ravel()]).reshape(spans.shape)[:, 1:].all(1)
        spans = spans[whole]
        held = (np.ptp(data.actions[spans], axis=1) == 0).all(1)
        spans = spans[held] if held.sum() >= max(constants.FIT_SAMPLE / 3, 1) else spans
    else:
        spans = rows[:, None]
    states = data.states[spans[:, 0]]
    inputs = np.hstack([states, codes.encode(data.actions[spans]).mean(1)])
    return inputs, data.next_states[spans[:, -1]] - states
