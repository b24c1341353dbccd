"""Telling a wild reading or reward from one that is rare and real."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.task import DeclaredBounds
from kgp_rl.core.transitions import TERMINATED, Transitions, continues

CORE = 0.1
"""The usual values grow out from the middle ones, which leave this share on either side."""
FAR_READING, FAR_REWARD = 4.0, 100.0
"""A value is far if the gap to the usual ones is so many times their range. Real rewards jump more
than states do."""
SPIKE_ROWS, SPIKE_SHARE = 4, 0.01
"""A spike lasts up to 3 readings. If there is one in every 100 steps, the plant makes them."""
STUCK, FINAL = 10.0, 1000.0
"""A longer run of one value, or an episode's terminal state, must be further off to be wild."""
FADING = 1e5
"""The most that FAR_REWARD is raised to, for rewards that rise over orders of magnitude."""
FAR_GOAL = 2000.0
"""Among sparse rewards, a goal may well pay so many times the cost of a step."""
NEAR, LEVELS, MANY = 0.1, 10, 50
"""The nearest tenth of the rows are near. Rewards of up to 10 levels are sparse. 50 of one size
are real wherever they lie."""


def reading_limits(low: float, high: float) -> tuple[float, float]:
    """Beyond these, a reading is far from usual ones between `low` and `high`."""
    reach = FAR_READING * (high - low or abs(high))
    return low - reach, high + reach


def reward_limits(low: float, high: float, rise: float = FAR_REWARD) -> tuple[float, float]:
    size = max(high - low, abs(low), abs(high))
    return low - FAR_REWARD * size, high + rise * size


def usual_readings(values: Array) -> tuple[float, float]:
    return _usual(values, rewards=False)


def wild_readings(data: Transitions, sensor: int) -> Mask:
    """(n, 2): whether the sensor's reading is wild in each row's state, and in its next state.

    It is if it lies far from the rest, and the sensor has come back or may yet.
    """
    values = np.stack([data.states[:, sensor], data.next_states[:, sensor]], 1)
    low, high = usual_readings(values.ravel())
    while (far := (values < low) | (values > high)).any():
        beyond = np.abs(values - values.clip(low, high)) / max(high - low, abs(low), abs(high))
        if not (real := far & ~_spikes(data, sensor, values, beyond)).any():
            break
        # A plant that is held still has a narrow middle. Its real moves widen what is usual.
        nearest = values[real][beyond[real].argmin()]
        low, high = _usual(values.ravel(), (min(low, nearest), max(high, nearest)), rewards=False)
    return far


def _spikes(data: Transitions, sensor: int, values: Array, beyond: Array) -> Mask:
    """Of the readings that lie `beyond` the usual, those that no plant would give."""
    far = beyond > 0
    layout = data.columns.observations
    rows = np.flatnonzero(far.any(1))
    chained = continues(data.rows)
    runs = np.split(rows, ((np.diff(rows) > 1) | ~chained[rows[1:]]).nonzero()[0] + 1)
    sizes = np.array([beyond[run].max() for run in runs])
    wild = np.zeros_like(far)
    for like in _alike(sizes):
        own = np.concatenate([values[runs[i]][far[runs[i]]] for i in like])
        if len(like) > max(2, SPIKE_SHARE * data.size) and len(np.unique(own)) > 2:
            continue
        for i in like:
            run = runs[i]
            last = runs[i][-1]
            stuck = sizes[i] > STUCK and not np.ptp(values[run][far[run]])
            crash = far[last, 1] and data.rows[last, TERMINATED] and sizes[i] <= FINAL
            crash = crash and not layout.outside(data.next_states[last])[sensor]
            # Nothing leads to an episode's first state, so it may lie anywhere of the usual size.
            start = far[run[0], 0] and not chained[run[0]] and sizes[i] < 1
            wild[run] = far[run] & ((len(run) <= SPIKE_ROWS or stuck) and not (crash or start))
    return wild


def wild_rewards(data: Transitions, rows: Indices, declared: DeclaredBounds) -> tuple[Mask, bool]:
    """Which of `rows` have a wild reward, and whether a far one is believed on trust alone.

    A far reward is real if a like one was paid nearby. Until then it is trusted only if it came
    with something new, as a goal's does.
    """
    rewards = data.rewards[rows]
    low, high = _usual(rewards, rewards=True)
    if len(np.unique(rewards[(rewards >= low) & (rewards <= high)])) <= LEVELS:
        reach = FAR_GOAL * max(abs(low), abs(high))
        low = low - reach
        high = high + reach
    high = max([high, *filter(None, (declared.max_reward, declared.max_value))])
    low = min([low, *filter(None, (declared.min_reward, declared.min_value))])
    wild = np.zeros(len(rows), bool)
    real = 0.0
    trusted = False
    for side in (rewards > high, rewards < low):
        for group in filter(len, _alike(np.abs(rewards[side]))):
            like = np.flatnonzero(side)[group]
            confirmed, new = _support(data, rows, like) if len(like) < MANY else (True, False)
            wild[like] = not (confirmed or new)
            trusted = trusted or new
            real = max(real, np.abs(rewards[like]).max() * confirmed)
    return wild & (np.abs(rewards) > FAR_REWARD * real), trusted


def _alike(sizes: Array) -> list[Indices]:
    """Groups with a factor of 10 between them, so that real values do not vouch for a wild one."""
    order = sizes.argsort()
    return np.split(order, np.flatnonzero(sizes[order[1:]] > 10 * sizes[order[:-1]]) + 1)


def _support(data: Transitions, rows: Indices, like: Indices) -> tuple[bool, bool]:
    """Whether two of the rewards `like` were paid near each other, and one somewhere new."""
    states = data.next_states[rows]
    ended = data.terminated[rows]
    others = np.ones(len(rows), bool)
    categorical = data.columns.observations.categorical
    others[like] = False
    sparse = len(np.unique(data.rewards[rows[others]])) <= LEVELS
    new = False
    usual = states[others]
    widths = np.maximum(np.ptp(states, axis=0), 1e-300)
    revisits = 2 * len(np.unique(usual, axis=0)) < len(usual) or categorical.all()
    for i in like:
        gaps = np.where(categorical, states != states[i], (states - states[i]) / widths)
        distances = np.square(gaps).sum(1)
        near = (distances <= np.quantile(distances, NEAR)) & (ended == ended[i])
        if near[like].sum() > 1:
            return True, False
        beyond = (states[i] < usual.min(0)) | (states[i] > usual.max(0))
        unseen = beyond.any() or (revisits and (usual != states[i]).any(1).all())
        new |= bool((sparse and unseen) or (ended[i] and not near[others].any()))
    return False, new


def _usual(values: Array, start: Any = None, *, rewards: bool) -> tuple[float, float]:
    """The range of the middle values, and of all that can be reached from them without a gap."""
    edge = int(CORE * len(values))
    low, high = start or np.partition(values, [edge, -edge - 1])[[edge, -edge - 1]]
    fading = np.median(values[values > 0]) if rewards and values.min() >= 0 < values.max() else 0
    while True:
        if low == high == 0:  # zeros have no scale, so the next value gives one
            most = np.abs(values[values != 0]).min(initial=np.inf)
            least = -most
        elif rewards:
            rise = np.clip(high / fading, FAR_REWARD, FADING) if fading else FAR_REWARD
            least, most = reward_limits(low, high, rise)
        else:
            least, most = reading_limits(low, high)
        reached = values[(values >= least) & (values <= most)]
        if reached.min() == low and reached.max() == high:
            return low, high
        low = reached.min()
        high = reached.max()
