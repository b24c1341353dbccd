"""The record of every step, and the part of it that a learner sees."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.logs.log import Log
from kgp_rl.core.screen import Screen
from kgp_rl.core.transitions import EPISODE, STEP, Columns, Transitions, continues
from kgp_rl.core.view import View
from kgp_rl.errors import DataWarning


class Experience:
    """`learned` holds the rows of `data` that pass the screen, as the view shows them."""

    learned: Transitions

    def __init__(self, view: View) -> None:
        self.view, columns = view, Columns(view.raw.observations, view.raw.actions, view.raw.masked)
        self.data, self.screen, self.has_acted = Transitions(columns), Screen(columns), False
        self.learned = Transitions(columns)
        self.outdated = False
        """Whether a row of `learned` has turned out to be wild, or a missing one to be sound."""
        self._logs: list[tuple[int, Log]] = []

    def look_through(self, view: View, start: Callable[[Transitions], None]) -> None:
        """Make `learned` anew. `start` gets it while it is still empty, if there are data."""
        data, learned = (
            self.data,
            Transitions(Columns(view.task.observations, view.task.actions, view.task.masked)),
        )
        if data.size:
            kept = self.screen.kept(data, 0, view.history)
            rows = view.rows(data, 0, kept)
            start(learned)
            learned.extend(rows)
            learned.episodes, learned.episode = data.episodes, self.learned.episode
            learned.logged = data.logged if kept is None else int(kept[: data.logged].sum())
        self.view, self.learned, self.outdated = view, learned, False

    def with_masks(self, view: View) -> "Experience":
        """The same record with columns for masks. It has yet to be looked through."""
        new, old = Experience(view), self.data
        new.has_acted, new._logs, new.learned.episode = (
            self.has_acted,
            self._logs,
            self.learned.episode,
        )
        new.data.extend(new.data.columns.widened(old.rows))
        new.data.episodes, new.data.logged = old.episodes, old.logged
        new.screen = self.screen.widened(new.data.columns)
        return new

    def note_mask(self, mask: Mask) -> None:
        """Of the last row's next state, which the caller may learn only after that row."""
        for table in (self.data, self.learned):
            if table.size and np.array_equal(table.rows[-1, :2], self.data.rows[-1, :2]):
                table.rows[-1, table.columns.next_mask] = mask

    def note_applied(self, action: Array) -> None:
        """Of the last row, if the actuators did not do what `observe` was told."""
        data, learned = self.data, self.learned
        if not np.array_equal(data.actions[-1], action):
            data.actions[-1] = action
            if learned.size and np.array_equal(learned.rows[-1, :2], data.rows[-1, :2]):
                learned.rows[-1] = self.view.rows(data, data.size - 1)[0]

    def add(self, rows: Any, episodes: int) -> None:
        """If the objective fails on the rows, nothing changes."""
        data, start = self.data, self.data.size
        data.extend(rows)
        try:
            self._pass_on(start, len(rows) > 0 and self.screen.needs_review(data, start))
        except BaseException:
            data.size = start
            raise
        data.episodes = self.learned.episodes = episodes
        if not self.has_acted:
            data.logged, self.learned.logged = data.size, self.learned.size

    def add_step(self, row: list[float]) -> None:
        """`add`, for one row. Usually the learner sees it as it is."""
        data, learned, view = self.data, self.learned, self.view
        episodes, columns = int(row[EPISODE]) + 1, data.columns
        plain = len(row) == columns.width and not (view.history or view.raw.objective)
        if plain and self.has_acted and self.screen.passes(row, data.size):
            data.append(row)
            learned.append(row)
            data.episodes = learned.episodes = episodes
        else:  # a row is narrow if it was stored before the first mask came
            self.add(
                [row] if len(row) == columns.width else columns.widened(np.array([row])), episodes
            )

    def add_log(self, log: Log) -> None:
        rows, self.screen.notices = self.data.columns.widened(log.rows), log.notices
        rows[:, EPISODE] = self.data.episodes - 1 + (~continues(rows)).cumsum()
        self._logs.append((self.data.size, log))
        try:
            self.add(rows, int(rows[-1, EPISODE]) + 1)
        except BaseException:
            self._logs.pop()
            self.screen.notices = []
            raise
        log.rows = rows[:0].copy()

    def review(self) -> None:
        self._pass_on(self.data.size, True)

    def warn(self) -> None:
        """Say what has been found. Warnings may be errors, so this comes when all is stored."""
        while self.screen.notices:
            warnings.warn(self.screen.notices.pop(0), DataWarning, 3)

    def clean(self, view: View) -> Transitions:
        """`data` without its wild rows, through a `view` that has no history."""
        clean = Transitions(self.data.columns)
        clean.extend(np.delete(view.rows(self.data, 0), self.screen.wild, 0))
        clean.logged = self.learned.logged
        return clean

    def _pass_on(self, start: int, review: bool) -> None:
        data, screen, first, outdated = self.data, self.screen, start, self.outdated
        if review:
            screen = screen.reviewed(data, start, self.view.raw, self._place)
            first = int(np.setxor1d(self.screen.wild, screen.wild).min(initial=start))
            # Rows that were held back can still be appended, unless later ones have gone ahead.
            outdated |= int(np.sum(self.screen.wild >= first)) < start - first
        if first < data.size:
            kept = screen.kept(data, first, self.view.history)
            self.learned.extend(self.view.rows(data, first, kept))
        self.screen, self.outdated = screen, outdated

    def _place(self, row: int, column: int) -> str:
        columns = self.data.columns
        for start, log in self._logs:
            if 0 <= row - start < len(log.lines):
                line = log.lines[row - start, int(column > columns.reward)]
                return f"{log.source} {line}, column {log.titles[column]}"
        episode, step = self.data.rows[row, [EPISODE, STEP]]
        return f"Episode {episode:.0f}, step {step:.0f}, {columns.names[column]}"
