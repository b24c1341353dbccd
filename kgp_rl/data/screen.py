"""Keeping wild values from a learner, and naming them and those outside their space."""

import copy
import itertools
from bisect import bisect_left
from collections.abc import Callable
from operator import gt, lt
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Indices, Mask
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import TERMINATED, Columns, Transitions, continues
from kgp_rl.data import outliers
from kgp_rl.data.gaps import whole

FIRST_REVIEW = 10
"""Fewer rows do not show what is usual."""

Place = Callable[[int, int], str]
"""From a row and a column of the transitions to where the user finds that value."""


class Screen:
    """`wild` has the rows to leave out. All rows are judged anew if a far value comes, and each
    time that they have doubled. A review gives a new screen, with its `notices` for the user.
    """

    def __init__(self, columns: Columns) -> None:
        self.wild: Indices = np.zeros(0, int)
        self.stuck: list[int] = []
        """The rows in which a controller has found a sensor stuck. They are left out too."""
        self.notices: list[str] = []
        self.on_trust = False
        """Whether later rows may yet contradict a far reward that is believed."""
        self._named = self.wild
        self._due = FIRST_REVIEW
        self._space = columns.limits()
        self._usual = np.tile([[-np.inf], [np.inf]], columns.width)
        self._set_alarm()

    def needs_review(self, data: Transitions, start: int) -> bool:
        """After the rows from `start` on have come."""
        rows = map(np.ndarray.tolist, data.rows[start:])
        return data.size >= self._due or not all(map(self.passes, rows, itertools.count(start)))

    def passes(self, row: list[float], index: int) -> bool:
        """Whether that row needs no review. For one row, NumPy would cost more than it saves."""
        if index + 1 >= self._due or (len(self.wild) and self.wild[-1] == index - 1):
            return False
        return not (any(map(lt, row, self._low)) or any(map(gt, row, self._high)))

    def reviewed(self, data: Transitions, start: int, task: Task, place: Place) -> "Screen":
        new = copy.copy(self)
        new.notices = self.notices.copy()
        new._check_spaces(data, start, place)
        if (known := whole(data.rows)).sum() >= FIRST_REVIEW:
            cells = np.zeros(data.rows.shape, bool)
            cells[known] = new._judge(data if known.all() else data.only(known), task)
            new.wild = np.flatnonzero(cells.any(1))
            new._due = 2 * data.size
            new._name(data, cells, place)
        new._set_alarm()
        return new

    def widened(self, columns: Columns) -> "Screen":
        """The same screen, for rows that have gained masks."""
        new = copy.copy(self)
        places = [columns.mask.start] * (columns.width - len(self._low))
        free = [[-np.inf], [np.inf]]
        new._space, new._usual = (np.insert(x, places, free, 1) for x in (self._space, self._usual))
        new._set_alarm()
        return new

    def kept(self, data: Transitions, start: int, history: int) -> Mask | None:
        """The rows from `start` on with no wild value in them or in their history; None for all."""
        first = max(start - history, 0)
        stuck = np.array(self.stuck[bisect_left(self.stuck, first) :], int)
        if not (len(stuck) or (len(self.wild) and self.wild[-1] >= first)):
            return None
        tainted = np.zeros(data.size - first, bool)
        chained = continues(data.rows[first:])
        tainted[self.wild[self.wild >= first] - first] = True
        tainted[stuck[stuck < data.size] - first] = True
        for _ in range(history):
            tainted[1:] |= tainted[:-1] & chained[1:]
        return ~tainted[start - first :]

    def state_dict(self) -> dict[str, Any]:
        arrays = self.wild, self._named, self._space, self._usual
        rest = {"due": self._due, "on_trust": self.on_trust, "stuck": self.stuck.copy()}
        return {"arrays": [x.tolist() for x in arrays]} | rest

    def load_state_dict(self, state: dict[str, Any]) -> None:
        arrays: Any = map(np.array, state["arrays"], (int, int, float, float))
        self.wild, self._named, self._space, self._usual = arrays
        self._due = state["due"]
        self.on_trust = state["on_trust"]
        self.stuck = list(state.get("stuck", []))
        self._set_alarm()

    def _set_alarm(self) -> None:
        self._low = np.maximum(self._space[0], self._usual[0]).tolist()
        self._high = np.minimum(self._space[1], self._usual[1]).tolist()

    def _check_spaces(self, data: Transitions, start: int, place: Place) -> None:
        """Each sensor and each action is named once."""
        rows = data.rows[start:]
        columns = data.columns
        self._space = self._space.copy()
        outside = (rows < self._space[0]) | (rows > self._space[1])
        shift = columns.shift
        for j in sorted(outside.any(0).nonzero()[0], key=lambda j: outside[:, j].argmax()):
            if np.isinf(self._space[:, j]).all():
                continue
            acted = columns.action.start <= j < columns.reward
            i = int(outside[:, j].argmax())
            space = (columns.actions if acted else columns.observations).space
            self.notices.append(
                f"{place(start + i, j)}: {rows[i, j]:.6g} is outside {space}. Check its unit, and "
                "the bounds of the space."
            )
            same = [j] if acted else [j, j + shift if j < columns.reward else j - shift]
            self._space[:, same] = [[-np.inf], [np.inf]]

    def _judge(self, data: Transitions, task: Task) -> Mask:
        """Return the wild cells."""
        columns = data.columns
        cells = np.zeros(data.rows.shape, bool)
        self._usual = self._usual.copy()
        self.on_trust = False
        for sensor in np.flatnonzero(~columns.observations.categorical).tolist():
            both = columns.state.start + sensor + np.array([0, columns.shift])
            cells[:, both] = wild = outliers.wild_readings(data, sensor)
            sound = data.rows[:, both][~wild]
            self._usual[:, both] = np.c_[list(outliers.reading_limits(sound.min(), sound.max()))]
        if not task.objective and len(rows := np.flatnonzero(~cells.any(1))):
            wild, self.on_trust = outliers.wild_rewards(data, rows, task.bounds)
            cells[rows[wild], columns.reward] = True
            sound = data.rewards[rows[~wild]]
            self._usual[:, columns.reward] = outliers.reward_limits(sound.min(), sound.max())
        return cells

    def _name(self, data: Transitions, cells: Mask, place: Place) -> None:
        fresh = np.setdiff1d(self.wild, self._named)
        columns = data.columns
        if cells[-1, columns.next_state].any() and not data.rows[-1, TERMINATED:].any():
            # The sensor has not come back yet, so this may be a real jump.
            fresh = fresh[
                : len(fresh) - np.sum(fresh + np.arange(len(fresh))[::-1] == data.size - 1)
            ]
        self._named = np.union1d(self._named, fresh)
        if not len(fresh):
            return
        for j in np.flatnonzero(cells[fresh].any(0)).tolist():
            rows = fresh[cells[fresh, j]]
            if j < columns.reward:  # a state is usually the next state of the row before
                rows = rows[(rows == 0) | ~cells[rows - 1, j + columns.shift]]
            if not len(rows):
                continue
            more = f" So are {len(rows) - 1:,} more in that column." if len(rows) > 1 else ""
            fix = " If it is real, declare max_reward and min_reward." * (j == columns.reward)
            self.notices.append(
                f"{place(rows[0], j)}: {data.rows[rows[0], j]:.6g} is far from all the usual "
                f"values.{more} It stays in the record, but is not learned from.{fix}"
            )
