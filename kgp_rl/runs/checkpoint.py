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
            saved = files.read(self._path, "agent")
        except FileNotFoundError:
            return self._start_anew(history, "is missing")
        except NewerFormatError:
            raise
        except InputError:
            return self._start_anew(history, "is damaged")
        if saved["learner"] is None:
            return self._start_anew(history, "does not hold the learner's state")
        episodes = self._covered_episodes(saved, history)
        if episodes is None:
            return self._start_anew(history, "does not match this run's record")
        self._agent.restore(saved)
        return episodes

    def _start_anew(self, history: History, fault: str) -> int:
        if history.finished:
            log.warning("%s %s, so the agent learns again from transitions.csv.", self._path, fault)
        return 0

    def _covered_episodes(self, saved: dict[str, Any], history: History) -> int | None:
        """None unless the checkpoint holds the run's options, its log, and whole episodes of it."""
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
        return episodes if same_rows and _agrees(saved["recipe"], self._agent.recipe) else None


def readable_checkpoint(folder: RunFolder) -> dict[str, Any]:
    """It is empty if there is none that can be read. `Checkpoints.restore` says what is wrong."""
    try:
        return files.read(folder.agent, "agent")
    except (FileNotFoundError, InputError):
        return {}


def _agrees(saved: Any, current: Any) -> bool:
    """Whether each option that the checkpoint names has the same value in the run."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return all(key in current and _agrees(saved[key], current[key]) for key in saved)
    return bool(np.array_equal(saved, current))
