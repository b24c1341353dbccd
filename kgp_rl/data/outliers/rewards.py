"""Outliers among rewards. A goal's reward is rare and large too, and must be kept."""

from enum import Enum, auto

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.task import DeclaredBounds
from kgp_rl.core.transitions import Transitions
from kgp_rl.data.outliers.usual import Range, by_magnitude, size_of, usual_range

FAR = 100.0
"""A reward is far if its gap to the usual ones is so many times their size."""
MOST_RISE = 1e5
"""The most that replaces `FAR` for rewards that rise over orders of magnitude towards a goal."""
FAR_IF_SPARSE = 2000.0
"""Among sparse rewards, a goal may well pay so many times the cost of a step."""
SPARSE_LEVELS = 10
"""Rewards that take up to so many values are sparse."""
NEAR_SHARE = 0.1
"""This share of the rows, those with the closest next states, are near a row."""
MANY = 50
"""So many far rewards of one magnitude are real, wherever they were paid."""


class _Evidence(Enum):
    """That a group of far rewards is real."""

    NONE = auto()
    NOVEL = auto()
    """One came in a new state or with a new kind of termination, as a goal's first reward does."""
    CONFIRMED = auto()
    """Two were paid near each other."""


def limits(low: float, high: float, rise: float = FAR) -> Range:
    """Beyond these, a reward is far from usual ones between `low` and `high`."""
    size = size_of(low, high)
    return low - FAR * size, high + rise * size


def outliers(data: Transitions, rows: Indices, declared: DeclaredBounds) -> tuple[Mask, bool]:
    """Which of `rows` have an outlying reward, and whether a far one is kept only as novel."""
    rewards = data.rewards[rows]
    low, high = _plausible_range(rewards, declared)
    unsupported = np.zeros(len(rows), bool)
    largest_confirmed = 0.0
    on_trust = False
    for side in (np.flatnonzero(rewards > high), np.flatnonzero(rewards < low)):
        for group in by_magnitude(np.abs(rewards[side])):
            members = side[group]
            evidence = _evidence(data, rows, members)
            if evidence is _Evidence.CONFIRMED:
                largest_confirmed = max(largest_confirmed, np.abs(rewards[members]).max())
            elif evidence is _Evidence.NOVEL:
                on_trust = True
            else:
                unsupported[members] = True
    return unsupported & (np.abs(rewards) > FAR * largest_confirmed), on_trust


def _plausible_range(rewards: Array, declared: DeclaredBounds) -> Range:
    """The usual range, with room for a goal among sparse rewards, and for what is declared."""
    all_gains = rewards.min() >= 0 and rewards.max() > 0
    typical = np.median(rewards[rewards > 0]) if all_gains else np.inf

    def rising_limits(low: float, high: float) -> Range:
        return limits(low, high, np.clip(high / typical, FAR, MOST_RISE))

    low, high = usual_range(rewards, rising_limits)
    if _is_sparse(rewards[(rewards >= low) & (rewards <= high)]):
        reach = FAR_IF_SPARSE * max(abs(low), abs(high))
        low -= reach
        high += reach
    lows = [bound for bound in (declared.min_reward, declared.min_value) if bound]
    highs = [bound for bound in (declared.max_reward, declared.max_value) if bound]
    return min([low, *lows]), max([high, *highs])


def _is_sparse(rewards: Array) -> bool:
    return len(np.unique(rewards)) <= SPARSE_LEVELS


def _evidence(data: Transitions, rows: Indices, group: Indices) -> _Evidence:
    """For the far rewards of `rows[group]`, from the states in which they were paid."""
    if len(group) >= MANY:
        return _Evidence.CONFIRMED
    states = data.next_states[rows]
    terminated = data.terminated[rows]
    categorical = data.columns.observations.categorical
    others = np.ones(len(rows), bool)
    others[group] = False
    known = states[others]
    sparse = _is_sparse(data.rewards[rows[others]])
    states_recur = 2 * len(np.unique(known, axis=0)) < len(known) or categorical.all()
    widths = np.maximum(np.ptp(states, axis=0), 1e-300)
    evidence = _Evidence.NONE
    for i in group:
        gaps = np.where(categorical, states != states[i], (states - states[i]) / widths)
        distances = np.square(gaps).sum(1)
        near = (distances <= np.quantile(distances, NEAR_SHARE)) & (terminated == terminated[i])
        if near[group].sum() > 1:
            return _Evidence.CONFIRMED
        beyond = ((states[i] < known.min(0)) | (states[i] > known.max(0))).any()
        new_state = beyond or (states_recur and (known != states[i]).any(1).all())
        new_termination = terminated[i] and not near[others].any()
        if (sparse and new_state) or new_termination:
            evidence = _Evidence.NOVEL
    return evidence
