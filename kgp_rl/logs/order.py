"""Putting a log of transitions in order: totals, repeated rows, and other ways to count steps."""

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.transitions import EPISODE, STEP, TERMINATED, Columns, continues
from kgp_rl.errors import InputError

MOST_TOTALS = 3
"""So many last rows are tried as rows of sums or means."""


def in_order(
    rows: Array, lines: Indices, name: str, columns: Columns, horizon: int
) -> tuple[Array, Indices, list[str]]:
    """The rows and their lines, with steps from 0, and a sentence on each thing that was wrong."""
    notices = []
    end = _before_totals(rows, columns)
    if end < len(rows):
        notices.append(
            f"{name}, line {lines[end]}: totals or means of the rows above are left out."
        )
    rows = rows[:end]
    lines = lines[:end]

    order = np.lexsort((rows[:, STEP], rows[:, EPISODE]))
    same_step = (np.diff(rows[order, :2], axis=0) == 0).all(1)
    one_row_per_step = (rows[order[1:][same_step]] == rows[order[:-1][same_step]]).all()
    if one_row_per_step:
        kept = order[np.r_[True, ~same_step]]
        file_order = np.sort(kept)
        rank = kept.argsort()
        misplaced = (np.diff(rank, prepend=-1) != 1) & ~_starts(rows[kept])[rank]
        if misplaced.any():
            line = lines[file_order[misplaced][0]]
            notices.append(f"{name}, line {line}: rows are out of order, and have been sorted.")
        else:
            kept = file_order  # at most the episodes' numbers are in another order
    else:
        kept = _as_they_stand(rows, lines, name)
    if len(kept) < len(rows):
        repeated = np.setdiff1d(lines, lines[kept])
        notices.append(
            f"{name}, line {repeated[0]}: repeated rows are left out, {len(repeated):,} in all."
        )
    return _from_zero(rows[kept], horizon), lines[kept], notices


def _before_totals(rows: Array, columns: Columns) -> int:
    """The number of rows, less any last ones that hold the sums or the means of the others."""
    values = rows[:, columns.state.start : columns.next_state.stop]
    for end in range(max(len(rows) - MOST_TOTALS, 3), len(rows)):
        sums = values[:end].sum(0)
        alone = not continues(rows[end - 1 : end + 1])[1]
        varies = np.ptp(values[:end], axis=0).any()
        if alone and varies and any(np.allclose(values[end], x, 2e-3) for x in (sums, sums / end)):
            return end
    return len(rows)


def _as_they_stand(rows: Array, lines: Indices, name: str) -> Indices:
    """Episodes share a number, as in joined logs, so only the file's order tells them apart."""
    whole_episode = rows[:, TERMINATED:].any(1) & (rows[:, STEP] == rows[:, STEP].min())
    kept = (np.r_[True, (rows[1:] != rows[:-1]).any(1)] | whole_episode).nonzero()[0]
    steps = rows[kept, STEP]
    back = ~_starts(rows[kept])[1:] & (np.diff(steps) <= 0) & (steps[1:] > steps.min())
    if back.any():
        i = kept[1:][back][0]
        raise InputError(
            f"{name}, line {lines[i]}: step {rows[i, STEP]:.0f} is out of order, or comes twice "
            "with other values. Give each episode its own number, and each of its steps one row."
        )
    return kept


def _starts(rows: Array) -> Mask:
    """The rows at which the episode's number changes."""
    return np.r_[True, np.diff(rows[:, EPISODE]) != 0]


def _from_zero(rows: Array, horizon: int) -> Array:
    """Count each episode's steps from 0. A log may count from 1, or run on across episodes."""
    starts = np.flatnonzero(_starts(rows) | np.r_[False, rows[:-1, TERMINATED:].any(1)])
    firsts = np.minimum.reduceat(rows[:, STEP], starts)
    lasts = np.maximum.reduceat(rows[:, STEP], starts)
    order = firsts.argsort()
    apart = (firsts[order][1:] > lasts[order][:-1]).all()
    if firsts.min() >= 0 and apart and (len(starts) > 1 or lasts[0] >= horizon):
        rows[:, STEP] -= firsts.repeat(np.diff(starts, append=len(rows)))
    elif firsts.min() == 1:
        rows[:, STEP] -= 1
    return rows
