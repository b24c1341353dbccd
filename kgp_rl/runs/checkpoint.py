"""A run's `agent.pt`: when it is written, and whether a resumed run can start from it."""

import logging
import time
from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.errors import InputError, NewerFormatError
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.history import History, is_complete
from kgp_rl.storage import files

log = logging.getLogger("kgp_rl")

MIN_SECONDS, WORK_PER_SAVE = 1.0, 20
"""A checkpoint is due after a second of the agent's work, and 20 times what the last one took."""


class Checkpoints:
    def __init__(self, agent: Agent, folder: RunFolder) -> None:
        self._agent = agent
        self._path = folder.agent
        self._due = MIN_SECONDS

    def write_if_due(self, agent_seconds: float) -> None:
        if agent_seconds >= self._due:
            start = time.perf_counter()
            self._agent.save(self._path)
            spent = time.perf_counter() - start
            self._due = agent_seconds + max(MIN_SECONDS, WORK_PER_SAVE * spent)

    def restore(self, history: History) -> int:
        """Load the checkpoint if it fits the record, and return the episodes that it covers."""
        try:
            saved = files.read(self._path, "agent", "") if self._path.exists() else None
            episodes, obstacle = self._covered(saved, history) if saved else (0, "is missing")
        except NewerFormatError:
            raise
        except InputError:
            episodes = 0
            obstacle = "is damaged"
        if not obstacle and saved:
            self._agent.restore(saved)
        elif history.finished:
            log.warning(
                "%s %s, so the agent learns again from transitions.csv.", self._path, obstacle
            )
        return episodes

    def _covered(self, saved: dict[str, Any], history: History) -> tuple[int, str]:
        """The number of episodes, or what keeps the checkpoint from being used."""
        if saved["learner"] is None:
            return 0, "does not hold the learner's state"
        rows = saved["transitions"].numpy()
        record = [self._agent.data.rows]
        episodes = 0
        size = len(record[0])
        for attempts in history.attempts[: len(history.scores)]:
            if size < len(rows) and is_complete(attempts[-1]):
                record = record + attempts
                episodes = episodes + 1
                size += sum(map(len, attempts))
        # The agent numbers a log's episodes, and broken ones, together with the run's.
        recorded = np.concatenate(list(map(self._agent.columns.widened, record)))
        same_rows = np.array_equal(rows[:, 1:], recorded[:, 1:], equal_nan=True)
        if not same_rows or not _agrees(saved["recipe"], self._agent.recipe):
            return 0, "does not match this run's record"
        return episodes, ""


def _agrees(saved: Any, current: Any) -> bool:
    """Whether options are the same, apart from those that a later release has added."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return all(key in current and _agrees(saved[key], current[key]) for key in saved)
    return bool(np.array_equal(saved, current))
