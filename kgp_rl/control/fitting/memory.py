"""Which transitions a model is fitted to."""

from dataclasses import dataclass, field

import numpy as np

from kgp_rl.control import constants
from kgp_rl.core.arrays import Indices
from kgp_rl.core.transitions import EPISODE, Transitions
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps
from kgp_rl.model.subsets import diverse, evenly
from kgp_rl.model.window import Window


@dataclass
class Record:
    """The rows of the transitions that are remembered, and the counts that time the fits."""

    rows: Indices = field(default_factory=lambda: np.zeros(0, int))
    seen: int = 0
    tuned: int = 0
    terminations: int = 0

    def is_stale(self, size: int) -> bool:
        """Whether the posterior should take in the new rows."""
        return size >= constants.REFRESH_GROWTH * self.seen

    def outgrown(self, size: int) -> bool:
        """Whether the hyperparameters should be fitted again."""
        large = self.tuned >= constants.LARGE_DATA
        return size >= self.tuned * (
            constants.LARGE_REFIT_GROWTH if large else constants.REFIT_GROWTH
        )


def remember(
    record: Record, data: Transitions, normaliser: ActionNormaliser, horizon: int
) -> Record:
    """Take in the new rows, and forget those that add the least. Endings are kept apart."""
    new = np.arange(record.seen, data.size)
    terminated = data.terminated_early(new, horizon)
    thinned = new[~terminated][evenly(int((~terminated).sum()), 5 * constants.MEMORY)]
    rows = np.concatenate([record.rows, thinned, new[terminated]])
    final = data.terminated_early(rows, horizon)
    alive = rows[~final]
    last = rows[final][-constants.MEMORY // 4 :]
    if len(alive) > constants.MEMORY:
        x = np.hstack([data.states[alive], normaliser.encode(data.actions[alive])])
        # Steps that rise above a plateau of rewards may look like any other, and be all it has.
        above = data.rewards[alive] > data.rewards[alive].min()
        rare = alive[above & (above.mean() < 1 - constants.PLATEAU)]
        alive = alive[diverse((x - x.mean(0)) / spread_of(x), constants.MEMORY)]
        alive = np.union1d(alive, rare[evenly(len(rare), constants.RARE)])
    return Record(
        np.sort(np.r_[alive, last]), data.size, record.tuned, record.terminations + terminated.sum()
    )


def held_steps(
    data: Transitions, rows: Indices, normaliser: ActionNormaliser, window: Window, repeat: int
) -> Steps:
    """The model's steps, each of the `repeat` raw steps around one of the `rows`.

    Those in which the action was held are exact. While they are few, the others serve too, with
    their mean action.
    """
    spans = rows[:, None]
    encoding = window.encoding
    if repeat > 1:
        starts = np.unique(rows - data.steps[rows].astype(int) % repeat)
        spans = starts[(starts >= 0) & (starts + repeat <= data.size), None] + np.arange(repeat)
        spans = data.unbroken(spans)
        held = (np.ptp(data.actions[spans], axis=1) == 0).all(1)
        spans = spans[held] if held.sum() >= constants.HELD_WINDOWS else spans
    changes = encoding.difference(
        encoding.state(data.next_states[spans]), encoding.state(data.states[spans])
    )
    inputs = data.states[spans[:, 0]], normaliser.encode(data.actions[spans]).mean(1)
    episodes = data.rows[spans[:, 0], EPISODE]
    times = data.steps[spans[:, 0]] // repeat
    steps = Steps(np.hstack(inputs), changes.sum(1), episodes.astype(int), times.astype(int))
    return window.trusted(steps)
