"""What an earlier process left in a run's folder, checked before anything is written."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import EPISODE, STEP, TERMINATED, Columns, continues
from kgp_rl.errors import InputError
from kgp_rl.logs.record import check_record, parse_record
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.rows import complete_lines
from kgp_rl.storage import files


@dataclass
class History:
    attempts: list[list[Array]]
    """`attempts[e]` has the rows of each attempt at episode e. Only the last can be complete."""
    scores: list[dict[str, Any]]
    """The rows of `episodes.csv`."""
    summary: dict[str, Any]
    masked: bool = False
    """Whether `transitions.csv` has columns for action masks."""

    @property
    def finished(self) -> int:
        """The number of complete episodes."""
        return sum(is_complete(attempts[-1]) for attempts in self.attempts)


def is_complete(rows: Array) -> bool:
    """Whether the last row is terminated or truncated."""
    return bool(rows[-1, TERMINATED:].any())


def read_history(folder: RunFolder, columns: Columns, horizon: int) -> History:
    history = History([], folder.read_episodes(), folder.read_summary())
    if folder.policy.exists():  # a damaged or newer one must not be overwritten unnoticed
        files.read(folder.policy, "policy", "Remove it, and resume will write it again.")
    path = folder.transitions
    text = complete_lines(path)
    if text:
        rows, lines, columns = parse_record(io.StringIO(text), str(path), columns)
        if next(csv.reader(io.StringIO(text))) != columns.names:
            raise InputError(f"{path} is damaged, or the spaces have changed: its header differs.")
        check_record(rows, lines, str(path), columns, horizon)
        history.attempts = _attempts(rows, columns, path)
        history.masked = columns.masked
    _check_scores(history, columns, folder)
    return history


def _attempts(rows: Array, columns: Columns, path: Path) -> list[list[Array]]:
    """The rows, split where one does not start in the state that the row before has reached."""
    if not len(rows):
        return []
    reached = rows[:-1, columns.next_state]
    same_state = np.isclose(rows[1:, columns.state], reached, rtol=0, atol=0, equal_nan=True)
    chained = continues(rows)
    chained[1:] &= same_state.all(1)
    starts = np.flatnonzero(~chained)
    attempts: list[list[Array]] = []
    episode = 0
    for start, attempt in zip(starts, np.split(rows, starts[1:]), strict=True):
        if attempt[0, STEP] != 0 or attempt[0, EPISODE] != episode:
            raise InputError(
                f"{path} is damaged: line {start + 2} does not follow from the line before. "
                "Restore it from a copy."
            )
        if episode == len(attempts):
            attempts.append([])
        attempts[episode].append(attempt)
        if is_complete(attempt):
            episode += 1
    return attempts


def _check_scores(history: History, columns: Columns, folder: RunFolder) -> None:
    """Every episode that `episodes.csv` or the summary counts must be in the transitions."""
    path = folder.transitions
    if max(len(history.scores), history.summary.get("episodes", 0)) > history.finished:
        raise InputError(f"{path} is damaged: it lacks finished episodes. Restore it from a copy.")
    for episode, score in enumerate(history.scores):
        played = history.attempts[episode][-1]
        if score["steps"] != len(played) or score["return"] != columns.earned(played):
            raise InputError(
                f"{path} and {folder.episodes.name} disagree about episode {episode}, so one is "
                "damaged. Restore it from a copy."
            )
