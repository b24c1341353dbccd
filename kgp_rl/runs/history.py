"""What an earlier process left in a run's folder, checked before anything is written."""

import csv
import io
from dataclasses import dataclass, field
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
    """`attempts[e]` holds the rows of each try at episode e. Only the last can be complete."""

    attempts: list[list[Array]] = field(default_factory=list)
    scores: list[dict[str, Any]] = field(default_factory=list)
    """The rows of `episodes.csv`."""
    summary: dict[str, Any] = field(default_factory=dict)
    masked: bool = False

    @property
    def finished(self) -> int:
        """The number of complete episodes."""
        return sum(is_complete(tries[-1]) for tries in self.attempts)


def is_complete(rows: Array) -> bool:
    return bool(rows[-1, TERMINATED:].any())


def read_history(folder: RunFolder, columns: Columns, horizon: int) -> History:
    history = History([], folder.read_episodes(), folder.read_summary())
    path = folder.transitions
    text = complete_lines(folder.transitions)
    if folder.policy.exists():
        files.read(folder.policy, "policy", "Remove it, and resume will write it again.")
    rows, lines, columns = parse_record(
        io.StringIO(text or ",".join(columns.names)), str(path), columns
    )
    if text and next(csv.reader(io.StringIO(text))) != columns.names:
        raise InputError(f"{path} is damaged, or the spaces have changed: its header differs.")
    history.masked = bool(text) and columns.masked
    check_record(rows, lines, str(path), columns, horizon)
    if len(rows):
        _split(rows, columns, history, f"{path} is damaged")
    if max(len(history.scores), history.summary.get("episodes", 0)) > history.finished:
        raise InputError(f"{path} is damaged: it lacks finished episodes. Restore it from a copy.")
    for number, (row, tries) in enumerate(zip(history.scores, history.attempts, strict=False)):
        played = tries[-1]
        if (row["steps"], row["return"]) != (len(played), columns.earned(played)):
            raise InputError(
                f"{path} and {folder.episodes.name} disagree about episode {number}, so one is "
                "damaged. Restore it from a copy."
            )
    return history


def _split(rows: Any, columns: Columns, history: History, damaged: str) -> None:
    chained = continues(rows)
    pairs = rows[1:, columns.state], rows[:-1, columns.next_state]
    chained[1:] &= np.isclose(*pairs, rtol=0, atol=0, equal_nan=True).all(1)
    starts = (~chained).nonzero()[0]
    expected = 0
    for start, attempt in zip(starts, np.split(rows, starts[1:]), strict=True):
        if attempt[0, STEP] != 0 or attempt[0, EPISODE] != expected:
            raise InputError(
                f"{damaged}: line {start + 2} does not follow from the line before. "
                "Restore it from a copy."
            )
        if expected == len(history.attempts):
            history.attempts.append([])
        history.attempts[-1].append(attempt)
        expected += is_complete(attempt)
