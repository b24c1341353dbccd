"""When an agent's data are screened for outliers, which rows are left out, and the warnings."""

import copy
from bisect import bisect_left
from collections.abc import Callable
from operator import gt, lt
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Indices, Mask
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import TERMINATED, Columns, Transitions, continues
from kgp_rl.data import outliers
from kgp_rl.data.gaps import complete

FIRST_REVIEW = 10
"""Fewer rows do not show what is usual."""
UNLIMITED = [[-np.inf], [np.inf]]

Place = Callable[[int, int], str]
"""From a row and a column of the transitions to where the user finds that value."""


class Screen:
    """Keeps the rows with an outlier from a learner.

    A review judges all rows anew. One is due when a far value comes, and each time that the rows
    have doubled. It gives a new screen, so that an update that fails leaves the old one as it was.
    """

    def __init__(self, columns: Columns) -> None:
        self.outliers: Indices = np.zeros(0, int)
        """The rows with an outlier."""
        self.stuck: list[int] = []
        """The rows in which a controller has found a sensor stuck. They are left out too."""
        self.notices: list[str] = []
        """The warnings that the user has yet to get."""
        self.on_trust = False
        """Whether a far reward is kept that later rows may yet show to be an outlier."""
        self._reported = self.outliers
        self._next_review = FIRST_REVIEW
        self._space = columns.limits()
        """(2, width): the bounds of the spaces. A column loses them once it has had its warning."""
        self._usual = np.tile(UNLIMITED, columns.width)
        """(2, width): the limits beyond which a value is far."""
        self._combine_limits()

    def needs_review(self, data: Transitions, start: int) -> bool:
        """Whether the rows from `start` on call for a review."""
        # The last row goes first, since it shows at once that a long log is due for one.
        indices = reversed(range(start, data.size))
        return not all(self.passes(data.rows[i].tolist(), i) for i in indices)

    def passes(self, row: list[float], index: int) -> bool:
        """Whether that row needs no review. For one row, NumPy would cost more than it saves."""
        follows_outlier = len(self.outliers) and self.outliers[-1] == index - 1
        if follows_outlier or index + 1 >= self._next_review:
            return False
        return not (any(map(lt, row, self._low)) or any(map(gt, row, self._high)))

    def reviewed(self, data: Transitions, start: int, task: Task, place: Place) -> "Screen":
        """The screen after a review. The rows from `start` on are new."""
        new = copy.copy(self)
        new.notices = self.notices.copy()
        new._space = self._space.copy()
        new._usual = self._usual.copy()
        new._report_outside_spaces(data, start, place)
        known = complete(data.rows)
        if known.sum() >= FIRST_REVIEW:
            findings = outliers.in_transitions(data if known.all() else data.only(known), task)
            cells = np.zeros(data.rows.shape, bool)
            cells[known] = findings.cells
            for column, limits in findings.limits.items():
                new._usual[:, column] = limits
            new.outliers = np.flatnonzero(cells.any(1))
            new.on_trust = findings.on_trust
            new._next_review = 2 * data.size
            new._report_outliers(data, cells, place)
        new._combine_limits()
        return new

    def widened(self, columns: Columns) -> "Screen":
        """The same screen, for rows that have gained masks."""
        new = copy.copy(self)
        places = [columns.mask.start] * (columns.width - len(self._low))
        new._space = np.insert(self._space, places, UNLIMITED, 1)
        new._usual = np.insert(self._usual, places, UNLIMITED, 1)
        new._combine_limits()
        return new

    def kept(self, data: Transitions, start: int = 0, history: int = 0) -> Mask:
        """For each row from `start` on, whether neither it nor its history is left out."""
        first = max(start - history, 0)
        stuck = self.stuck[bisect_left(self.stuck, first) : bisect_left(self.stuck, data.size)]
        left_out = np.zeros(data.size - first, bool)
        if stuck or (len(self.outliers) and self.outliers[-1] >= first):
            left_out[self.outliers[self.outliers >= first] - first] = True
            left_out[np.array(stuck, int) - first] = True
            chained = continues(data.rows[first:])
            for _ in range(history):
                left_out[1:] |= left_out[:-1] & chained[1:]
        return ~left_out[start - first :]

    def state_dict(self) -> dict[str, Any]:
        arrays = self.outliers, self._reported, self._space, self._usual
        return {
            "arrays": [array.tolist() for array in arrays],
            "due": self._next_review,
            "on_trust": self.on_trust,
            "stuck": self.stuck.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        rows, reported, space, usual = state["arrays"]
        self.outliers = np.array(rows, int)
        self._reported = np.array(reported, int)
        self._space = np.array(space, float)
        self._usual = np.array(usual, float)
        self._next_review = state["due"]
        self.on_trust = state["on_trust"]
        self.stuck = list(state["stuck"])
        self._combine_limits()

    def _combine_limits(self) -> None:
        """A row with a value beyond either kind of limit calls for a review."""
        self._low = np.maximum(self._space[0], self._usual[0]).tolist()
        self._high = np.minimum(self._space[1], self._usual[1]).tolist()

    def _report_outside_spaces(self, data: Transitions, start: int, place: Place) -> None:
        """Each sensor and each action gets one warning, at its first value outside its space."""
        rows = data.rows[start:]
        columns = data.columns
        outside = (rows < self._space[0]) | (rows > self._space[1])
        for j in sorted(outside.any(0).nonzero()[0], key=lambda j: outside[:, j].argmax()):
            if np.isinf(self._space[:, j]).all():
                continue
            if columns.action.start <= j < columns.action.stop:
                space = columns.actions.space
                same = [j]
            else:
                space = columns.observations.space
                same = [j, j + columns.shift if j < columns.reward else j - columns.shift]
            i = int(outside[:, j].argmax())
            self.notices.append(
                f"{place(start + i, j)}: {rows[i, j]:.6g} is outside {space}. Check its unit, and "
                "the bounds of the space."
            )
            self._space[:, same] = UNLIMITED

    def _report_outliers(self, data: Transitions, cells: Mask, place: Place) -> None:
        """Each column gets one warning for all its outliers that have not had one."""
        fresh = np.setdiff1d(self.outliers, self._reported)
        columns = data.columns
        if cells[-1, columns.next_state].any() and not data.rows[-1, TERMINATED:].any():
            # The sensor has not come back yet, so the last run of rows may be a real change.
            in_last_run = fresh == np.arange(data.size - len(fresh), data.size)
            fresh = fresh[~in_last_run]
        self._reported = np.union1d(self._reported, fresh)
        for j in np.flatnonzero(cells[fresh].any(0)).tolist():
            rows = fresh[cells[fresh, j]]
            if j < columns.reward:  # a state is usually the next state of the row before
                rows = rows[(rows == 0) | ~cells[rows - 1, j + columns.shift]]
            if not len(rows):
                continue
            value = data.rows[rows[0], j]
            notice = f"{place(rows[0], j)}: {value:.6g} is far from all the usual values."
            if len(rows) > 1:
                notice += f" So are {len(rows) - 1:,} more in that column."
            notice += " It stays in the record, but is not learned from."
            if j == columns.reward:
                notice += " If it is real, declare max_reward and min_reward."
            self.notices.append(notice)
