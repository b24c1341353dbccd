"""The record of every step, and the part of it that a learner sees."""

import copy
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.transitions import EPISODE, STEP, Columns, Transitions, continues
from kgp_rl.data.gaps import bridged, complete
from kgp_rl.data.log import Log
from kgp_rl.data.screen import Screen
from kgp_rl.data.view import View
from kgp_rl.errors import DataWarning


class Experience:
    """`data` records every step. `learned` has those that pass the screen, in the view."""

    def __init__(self, view: View) -> None:
        self.view = view
        columns = Columns(view.raw.observations, view.raw.actions, view.raw.masked)
        self.data = Transitions(columns)
        self.screen = Screen(columns)
        self.has_acted = False
        self.learned = Transitions(columns)
        self.outdated = False
        """Whether a review has changed its verdict on a row, so `learned` must be made anew."""
        self._logs: list[tuple[int, Log]] = []
        """Each log with the number of its first row, so that a warning can name a line."""
        self.names = columns.names[columns.state.start : columns.action.stop]
        """Of the numbers in the observation and the action. A log may give the user's own."""
        self.seconds: float | None = None
        """The length of a step, if a log has shown it."""
        self._waiting: int | None = None
        """The first row that `record` has kept from the learner."""

    def look_through(self, view: View, start: Callable[[Transitions], None]) -> None:
        """Make `learned` anew, in `view`. If there are data, `start` gets it while it is empty."""
        learned = table_for(view)
        if self.data.size:
            rows, logged = _shown(self.data, view, self.screen)
            start(learned)
            learned.extend(rows)
            learned.episodes = self.data.episodes
            learned.episode = self.learned.episode
            learned.logged = logged
        self.view = view
        self.learned = learned
        self.outdated = False

    def adopt(self, view: View, learned: Transitions, screen: Screen, size: int) -> None:
        """Take over from a copy that has judged `size` rows. `settle` will fill `learned`."""
        learned.episode = self.learned.episode
        screen.stuck = self.screen.stuck
        self.view = view
        self.learned = learned
        self.screen = screen
        self._waiting = size

    def record(self, row: list[float]) -> None:
        """`add_step` in a bounded time: the screen and the learner see it after `settle`."""
        data = self.data
        if self._waiting is None:
            self._waiting = data.size
        data.extend(self._as_rows(row))
        data.episodes = int(row[EPISODE]) + 1
        if not self.has_acted:
            data.logged = data.size

    def settle(self) -> None:
        """Screen the rows that `record` has stored, and pass them on to the learner."""
        start = self._waiting
        if start is None:
            return
        if start and not self.learned.size:
            judged = self.data.only(slice(start))
            judged.logged = self.data.logged
            rows, self.learned.logged = _shown(judged, self.view, self.screen)
            self.learned.extend(rows)
        self._pass_on(start, self.screen.needs_review(self.data, start))
        self.learned.episodes = self.data.episodes
        self._waiting = None

    def with_masks(self, view: View) -> "Experience":
        """The same record with columns for masks. The caller must then call `look_through`."""
        columns = Columns(view.raw.observations, view.raw.actions, masked=True)
        new = copy.copy(self)
        new.view = view
        new.screen = self.screen.widened(columns)
        new.data = Transitions(columns)
        new.data.extend(columns.widened(self.data.rows))
        new.data.episodes = self.data.episodes
        new.data.logged = self.data.logged
        return new

    def note_mask(self, mask: Mask) -> None:
        """Set the mask of the last row's next state, which may be known only after that row."""
        for table in filter(self._ends_with_last_row, (self.data, self.learned)):
            table.rows[-1, table.columns.next_mask] = mask

    def note_applied(self, action: Array) -> None:
        """Correct the last row's action, if the actuators did not do what `observe` was told."""
        if not np.array_equal(self.data.actions[-1], action):
            self.data.actions[-1] = action
            if self._ends_with_last_row(self.learned):
                self.learned.rows[-1] = self.view.rows(self.data, self.data.size - 1)[0]

    def add(self, rows: Any, episodes: int) -> None:
        """Store and screen `rows`. If the objective fails on them, nothing changes."""
        data = self.data
        start = self.data.size
        data.extend(rows)
        try:
            self._pass_on(start, self.screen.needs_review(data, start))
        except BaseException:
            data.size = start
            raise
        data.episodes = self.learned.episodes = episodes
        if not self.has_acted:
            data.logged = data.size

    def add_step(self, row: list[float]) -> None:
        """`add`, for one row. It is fast in the usual case, where the learner sees it unchanged."""
        data = self.data
        episodes = int(row[EPISODE]) + 1
        plain = len(row) == data.columns.width and not (
            self.view.history or self.view.raw.objective
        )
        if plain and data.columns.observations.gaps:
            plain = math.isfinite(sum(row)) and self.screen.stuck[-1:] != [data.size]
        if plain and self.has_acted and self.screen.passes(row, data.size):
            data.append(row)
            self.learned.append(row)
            data.episodes = self.learned.episodes = episodes
        else:
            self.add(self._as_rows(row), episodes)

    def add_log(self, log: Log) -> None:
        rows = self.data.columns.widened(log.rows)
        self.screen.notices = log.notices
        rows[:, EPISODE] = self.data.episodes - 1 + (~continues(rows)).cumsum()
        self._logs.append((self.data.size, log))
        try:
            self.add(rows, int(rows[-1, EPISODE]) + 1)
        except BaseException:
            self._logs.pop()
            self.screen.notices = []
            raise
        log.rows = rows[:0].copy()
        columns = self.data.columns
        if log.titles[columns.state] != columns.names[columns.state]:
            self.names = list(map(str, log.titles[columns.state.start : columns.action.stop]))
        self.seconds = log.seconds or self.seconds

    def review(self) -> None:
        """Screen all rows again."""
        self._pass_on(self.data.size, True)

    def warn(self) -> None:
        """Give the screen's warnings. They may be raised as errors, so store everything first."""
        while self.screen.notices:
            warnings.warn(self.screen.notices.pop(0), DataWarning, 3)

    def clean(self, view: View) -> Transitions:
        """The kept rows in a `view` with no history, and short gaps filled, to choose a history."""
        columns = self.data.columns
        clean = Transitions(columns)
        rows = view.rows(self.data, 0)
        chained = continues(rows)
        rows[:, columns.state] = bridged(rows[:, columns.state], chained)
        lost = np.flatnonzero(~complete(rows[:-1]) & chained[1:])
        rows[lost, columns.next_state] = rows[lost + 1, columns.state]
        rows[lost, columns.reward] = 0
        kept = complete(np.delete(rows, columns.reward, 1)) & self.screen.kept(self.data)
        clean.extend(rows[kept])
        clean.logged = int(kept[: self.data.logged].sum())
        return clean

    def ranges(self, size: int) -> list[list[float]] | None:
        """The least and the greatest of each column of the observation, in the first rows."""
        data = self.data
        kept = (complete(data.rows) & self.screen.kept(self.data))[:size]
        seen = np.vstack([data.states[:size][kept], data.next_states[:size][kept]])
        return [seen.min(0).tolist(), seen.max(0).tolist()] if len(seen) else None

    def _ends_with_last_row(self, table: Transitions) -> bool:
        return table.size > 0 and np.array_equal(table.rows[-1, :2], self.data.rows[-1, :2])

    def _as_rows(self, row: list[float]) -> Any:
        """A table of that one row. It lacks columns if it was made before the first mask came."""
        columns = self.data.columns
        return [row] if len(row) == columns.width else columns.widened(np.array([row]))

    def _pass_on(self, start: int, review: bool) -> None:
        """Append the rows from `start` on to `learned`, and any that a `review` finds real."""
        data = self.data
        screen = self.screen
        first = start
        outdated = self.outdated
        if review:
            screen = screen.reviewed(data, start, self.view.raw, self._place)
            before = self.screen.outliers
            first = int(np.setxor1d(before, screen.outliers).min(initial=start))
            # Rows that were held back can still be appended, unless later ones have gone ahead.
            outdated |= int(np.sum(before >= first)) < start - first
        if first < data.size:
            rows, logged = _shown(data, self.view, screen, first)
            self.learned.extend(rows)
            self.learned.logged += logged if self.has_acted else len(rows)
        self.screen = screen
        self.outdated = outdated

    def _place(self, row: int, column: int) -> str:
        """Where the user finds that value: in a log's line, or in an episode's step."""
        columns = self.data.columns
        for start, log in self._logs:
            if 0 <= row - start < len(log.lines):
                own_line, next_line = log.lines[row - start]
                line = next_line if column > columns.reward else own_line
                return f"{log.source} {line}, column {log.titles[column]}"
        episode, step = self.data.rows[row, [EPISODE, STEP]]
        return f"Episode {episode:.0f}, step {step:.0f}, {columns.names[column]}"


def _shown(data: Transitions, view: View, screen: Screen, start: int = 0) -> tuple[Array, int]:
    """The rows from `start` on that may be learned from, and how many of them are from a log."""
    kept = screen.kept(data, start, view.history)
    rows = view.rows(data, start, kept)
    known = complete(rows)
    places = np.arange(start, data.size)[kept][known]
    return rows[known], int((places < data.logged).sum())


def table_for(view: View) -> Transitions:
    """An empty table for the transitions in `view`."""
    return Transitions(Columns(view.task.observations, view.task.actions, view.task.masked))
