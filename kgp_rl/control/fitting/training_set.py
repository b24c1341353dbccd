"""Which transitions a model is fitted to."""

from dataclasses import dataclass, field

import numpy as np

from kgp_rl.control import constants
from kgp_rl.core.arrays import Indices
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import EPISODE, Transitions, continues
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import spread_of
from kgp_rl.model.quiet import informative
from kgp_rl.model.series import Steps
from kgp_rl.model.subsets import diverse, evenly
from kgp_rl.model.window import Window

RARE = 100
"""The most rows that are kept for their sparse reward alone."""
EXACT_DECISIONS = 50
"""With so many decisions whose action was really repeated, the model needs no others."""


@dataclass
class TrainingSet:
    """The rows of the transitions that fits use, and the counts that time the fits."""

    rows: Indices = field(default_factory=lambda: np.zeros(0, int))
    seen: int = 0
    """The raw steps at the last fit."""
    tuned: int = 0
    """The raw steps at the last fit of the hyperparameters."""
    terminations: int = 0
    """How many of the steps seen have terminated early."""


def remember(
    training_set: TrainingSet, data: Transitions, normaliser: ActionNormaliser, task: Task
) -> TrainingSet:
    """Take in the new rows, and forget those that add the least. Terminations are kept apart."""
    new = np.arange(training_set.seen, data.size)
    terminated = data.terminated_early(new, task.horizon)
    survived = new[~terminated]
    if len(survived) > constants.MEMORY:
        sensors, exogenous = np.split(data.states[survived, : task.observed], [task.sensors], 1)
        inputs = np.hstack([exogenous, data.actions[survived]])
        survived = survived[informative(sensors, inputs, ~continues(data.rows[survived]))]
    thinned = survived[evenly(len(survived), 5 * constants.MEMORY)]
    rows = np.concatenate([training_set.rows, thinned, new[terminated]])

    is_final = data.terminated_early(rows, task.horizon)
    final = rows[is_final][-constants.MEMORY // 4 :]
    others = rows[~is_final]
    if len(others) > constants.MEMORY:
        others = _most_informative(others, data, normaliser)
    kept = np.sort(np.r_[others, final])
    return TrainingSet(
        kept, data.size, training_set.tuned, training_set.terminations + terminated.sum()
    )


def _most_informative(rows: Indices, data: Transitions, normaliser: ActionNormaliser) -> Indices:
    x = np.hstack([data.states[rows], normaliser.encode(data.actions[rows])])
    kept = rows[diverse((x - x.mean(0)) / spread_of(x), constants.MEMORY)]
    # Steps that rise above a plateau of rewards may look like any other, and be all that it has.
    above = data.rewards[rows] > data.rewards[rows].min()
    rare = rows[above] if above.mean() < 1 - constants.PLATEAU else rows[:0]
    return np.union1d(kept, rare[evenly(len(rare), RARE)])


def decision_steps(
    data: Transitions, rows: Indices, normaliser: ActionNormaliser, window: Window, repeat: int
) -> Steps:
    """The model's steps, each made of the `repeat` raw steps around one of the `rows`.

    Those in which one action was repeated are exact. While they are few, the others serve too, with
    their mean action.
    """
    spans = rows[:, None]
    if repeat > 1:
        starts = np.unique(rows - data.steps[rows].astype(int) % repeat)
        starts = starts[(starts >= 0) & (starts + repeat <= data.size)]
        spans = data.unbroken(starts[:, None] + np.arange(repeat))
        exact = (np.ptp(data.actions[spans], axis=1) == 0).all(1)
        if exact.sum() >= EXACT_DECISIONS:
            spans = spans[exact]
    encoding = window.encoding
    firsts = spans[:, 0]
    controls = normaliser.encode(data.actions[spans]).mean(1)
    changes = encoding.difference(
        encoding.state(data.next_states[spans]), encoding.state(data.states[spans])
    )
    steps = Steps(
        np.hstack([data.states[firsts], controls]),
        changes.sum(1),
        data.rows[firsts, EPISODE].astype(int),
        (data.steps[firsts] // repeat).astype(int),
    )
    return window.usable(steps)
