"""Fits in another process, since a thread would keep Python's lock from the one that acts."""

import gc
import os
import pickle
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import cloudpickle

from kgp_rl.agents.trainer import Trainer
from kgp_rl.errors import InputError, PlanningWarning

PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import kgp_rl.agents.background as b; b.serve()"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
FIX = "Define objective, constraints and physics in plain terms, or pass refit_in_episodes=False."


class Background:
    """The other process has a copy of the study, gets the new rows, and returns what it learns.

    It holds nothing that this one lacks, so its end loses nothing.
    """

    def __init__(self) -> None:
        self.size = 0
        """The rows of the latest fit that has begun."""
        self._start = b""
        self._first = 0
        """The study that the copy is made from, and its rows."""
        self._sent: int | None = None
        """The rows that the copy has, if there is one."""
        self._process: Any = None
        self._job: Future[Callable[[], None]] | None = None
        self._pipe = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def reset(self, parts: tuple[Any, ...], state: dict[str, Any], planned_on: int) -> None:
        """Any fit that is still running is dropped."""
        try:
            self._start = cloudpickle.dumps((parts, state))
        except Exception as error:  # an object may raise anything as it is pickled
            raise InputError(f"With a deadline, fits run elsewhere, but {error}. {FIX}") from error
        self.size = planned_on
        self._first = len(state["transitions"])
        self._sent = self._job = None

    def start(self) -> None:
        """Wait until the process is ready, so that a fault shows before a step is spent."""
        if not self._process:
            try:
                self._ask(self._start, None)
            except RuntimeError as error:
                raise InputError(f"With a deadline, fits run elsewhere: {error}. {FIX}") from None
            self._sent = self._first
            gc.collect()  # or the imports' objects bring on a full collection within some step

    def fit(self, trainer: Trainer) -> None:
        experience = trainer.experience
        data = trainer.experience.data
        start, first = (self._start, self._first) if self._sent is None else (b"", self._sent)
        marks = data.logged, experience.has_acted, experience.screen.stuck.copy()
        news = data.rows[first:].copy(), data.episodes, *marks
        job = self._job = Future[Callable[[], None]]()
        self.size = self._sent = data.size

        def work() -> None:
            try:
                job.set_result(trainer.prepared(self._ask(start, news)))
            except Exception as error:
                job.set_exception(error)

        threading.Thread(target=work, daemon=True).start()

    def finished(self) -> Callable[[], None] | None:
        """What swaps a new fit in, once there is one."""
        if not ((job := self._job) and job.done()):
            return None
        self._job = None
        if not (error := job.exception()):
            return job.result()
        self._sent = None
        message = f"A fit in the background failed: {error}. The last model stays until the next."
        warnings.warn(message, PlanningWarning, 2)
        return None

    def _ask(self, start: bytes, news: Any) -> Any:
        with self._pipe:
            if start and (not self._process or self._process.poll() is not None):
                self._process = _spawn()
                weakref.finalize(self, _end, self._process)
            try:
                pickle.dump((start, news), self._process.stdin)
                self._process.stdin.flush()
                failure, answer = pickle.load(self._process.stdout)
            except (OSError, ValueError, EOFError, pickle.UnpicklingError):
                _end(self._process)
                raise RuntimeError("its process has ended") from None
        if failure:
            raise RuntimeError(failure)
        return answer


def _spawn() -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only the owner. It ends with its pipe."""
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | ONE_THREAD,
        start_new_session=True,
    )


def _end(process: Any) -> None:
    process.kill()
    process.wait()
    with suppress(OSError):
        process.stdin.close()


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the user's functions print must not get into the pipe
    warnings.simplefilter("ignore")
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            start, news = pickle.load(sys.stdin.buffer)
            try:
                if start:
                    parts, state = pickle.loads(start)
                    (trainer := Trainer(*parts)).load_state_dict(state)
                reply = cloudpickle.dumps((None, news and _learn(trainer, *news)))
                trainer.experience.screen.notices = []
            except Exception as error:
                reply = pickle.dumps((f"{type(error).__name__}: {error}", None))
            replies.write(reply)
            replies.flush()
    os._exit(0)


def _learn(
    trainer: Trainer, rows: Any, episodes: int, logged: int, has_acted: bool, stuck: list[int]
) -> Any:
    experience = trainer.experience
    experience.data.logged = logged
    experience.has_acted = has_acted
    experience.screen.stuck = stuck
    experience.add(rows, episodes)
    trainer.catch_up()
    trainer.review()
    trainer.update()
    return trainer.fitted()
