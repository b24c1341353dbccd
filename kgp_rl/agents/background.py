"""Fits in another process, since a thread would keep Python's lock from the one that acts."""

import gc
import pickle
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import cloudpickle

from kgp_rl.agents.trainer import Fitted, Trainer
from kgp_rl.agents.worker import Worker, WorkerError
from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError, PlanningWarning

FIX = "Define objective, constraints and physics in plain terms, or pass refit_in_episodes=False."

Swap = Callable[[], None]
"""Puts a finished fit in the place of the trainer's own."""


class NewData(NamedTuple):
    """The rows that the worker's copy lacks, and what the trainer has noted about all its rows."""

    rows: Array
    episodes: int
    logged: int
    has_acted: bool
    stuck: list[int]


class Background:
    """A worker process has a copy of the trainer, gets the new rows, and returns what it learns.

    It holds nothing that this process lacks, so its end loses nothing.
    """

    def __init__(self) -> None:
        self.size = 0
        """The number of rows in the latest fit that has begun."""
        self._snapshot = b""
        """The pickled trainer that the worker's copy is made from."""
        self._snapshot_rows = 0
        self._copied_rows: int | None = None
        """The number of rows that the copy has, or None if it has to be made anew."""
        self._worker = Worker()
        self._thread = ThreadPoolExecutor(1)
        """It does all waiting for the worker, one job after another."""
        self._job: Future[Swap] | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def reset(self, parts: tuple[Any, ...], state: dict[str, Any], planned_on: int) -> None:
        """Later fits start from `Trainer(*parts)` in that `state`. A running fit is dropped."""
        try:
            self._snapshot = cloudpickle.dumps((parts, state))
        except Exception as error:  # an object may raise anything as it is pickled
            raise InputError(f"With a deadline, fits run elsewhere, but {error}. {FIX}") from error
        self.size = planned_on
        self._snapshot_rows = len(state["transitions"])
        self._copied_rows = None
        if self._job:
            self._job.cancel()
        self._job = None

    def start(self) -> None:
        """Wait until the worker is ready, so that a fault shows before a step is spent."""
        if self._worker.is_started:
            return
        try:
            self._thread.submit(self._worker.call, _make_copy, self._snapshot).result()
        except WorkerError as error:
            raise InputError(f"With a deadline, fits run elsewhere: {error}. {FIX}") from None
        self._copied_rows = self._snapshot_rows
        gc.collect()  # or the imports' objects bring on a full collection within some step

    def fit(self, trainer: Trainer) -> None:
        """Begin a fit to all the trainer's rows, and return at once."""
        experience = trainer.experience
        data = experience.data
        snapshot = None
        if self._copied_rows is None:
            snapshot = self._snapshot
            self._copied_rows = self._snapshot_rows
        new = NewData(
            rows=data.rows[self._copied_rows :].copy(),
            episodes=data.episodes,
            logged=data.logged,
            has_acted=experience.has_acted,
            stuck=experience.screen.stuck.copy(),
        )
        self.size = data.size
        self._copied_rows = data.size
        self._job = self._thread.submit(self._fit_and_prepare, trainer, snapshot, new)

    def finished(self) -> Swap | None:
        """What swaps a new fit in, once there is one."""
        job = self._job
        if job is None or not job.done():
            return None
        self._job = None
        error = job.exception()
        if error is None:
            return job.result()
        self._copied_rows = None
        message = f"A fit in the background failed: {error}. The last model stays until the next."
        warnings.warn(message, PlanningWarning, 2)
        return None

    def _fit_and_prepare(self, trainer: Trainer, snapshot: bytes | None, new: NewData) -> Swap:
        if snapshot:
            self._worker.call(_make_copy, snapshot)
        return trainer.prepared(self._worker.call(_fit_copy, new))


# The rest runs in the worker.

_copy: Trainer | None = None


def _make_copy(snapshot: bytes) -> None:
    global _copy
    parts, state = pickle.loads(snapshot)
    _copy = Trainer(*parts)
    _copy.load_state_dict(state)


def _fit_copy(new: NewData) -> Fitted:
    if _copy is None:  # loky replaces a process whose memory has grown by 300 MB
        raise RuntimeError("its process has been replaced")
    experience = _copy.experience
    experience.screen.notices = []  # the owner has had those of the last fit
    experience.data.logged = new.logged
    experience.has_acted = new.has_acted
    experience.screen.stuck = new.stuck
    experience.add(new.rows, new.episodes)
    _copy.catch_up()
    _copy.review()
    _copy.update()
    return _copy.fitted()
