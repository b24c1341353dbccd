"""A run's `agent.pt`: when it is written, and whether a resumed run can start from it."""

import logging
import time
from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.transitions import STEP
from kgp_rl.errors import InputError, NewerFormatError
from kgp_rl.runs.folder import RunFolder
from kgp_rl.runs.history import History, is_complete
from kgp_rl.storage import files

log = logging.getLogger("kgp_rl")

MIN_SECONDS = 1.0
"""Less of the agent's work than this is quickly done again, and needs no checkpoint."""
WORK_PER_SAVE = 20
"""The agent works this many times as long as a checkpoint took to write, before the next one."""


class _Unusable(Exception):
    """The checkpoint cannot be used. The message says why, and follows the file's name."""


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
            saved = self._read()
            episodes = self._covered_episodes(saved, history)
        except _Unusable as reason:
            if history.finished:
                message = "%s %s, so the agent learns again from transitions.csv."
                log.warning(message, self._path, reason)
            return 0
        self._agent.restore(saved)
        return episodes

    def _read(self) -> dict[str, Any]:
        if not self._path.exists():
            raise _Unusable("is missing")
        try:
            saved = files.read(self._path, "agent")
        except NewerFormatError:
            raise
        except InputError:
            raise _Unusable("is damaged") from None
        if saved["learner"] is None:
            raise _Unusable("does not hold the learner's state")
        return saved

    def _covered_episodes(self, saved: dict[str, Any], history: History) -> int:
        """The checkpoint must hold the run's options, its log, and its first whole episodes."""
        rows = saved["transitions"].numpy()
        record = [self._agent.data.rows]
        size = self._agent.data.size
        episodes = 0
        for attempts in history.attempts[: len(history.scores)]:
            if size < len(rows) and is_complete(attempts[-1]):
                record += attempts
                size += sum(map(len, attempts))
                episodes += 1
        recorded = np.concatenate([self._agent.columns.widened(part) for part in record])
        # The episode numbers differ: the agent also counts a log's episodes, and broken ones.
        same_rows = np.array_equal(rows[:, STEP:], recorded[:, STEP:], equal_nan=True)
        if not (same_rows and _agrees(saved["recipe"], self._agent.recipe)):
            raise _Unusable("does not match this run's record")
        return episodes


def _agrees(saved: Any, current: Any) -> bool:
    """Whether each option that the checkpoint names has the same value in the run."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return all(key in current and _agrees(saved[key], current[key]) for key in saved)
    return bool(np.array_equal(saved, current))
