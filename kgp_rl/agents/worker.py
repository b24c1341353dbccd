"""A worker process that keeps its state between calls, and never outlives its owner.

It is loky's executor, which joblib ships. Unlike the standard library's, it does not run the user's
script again, and it sends functions and results by cloudpickle.
"""

import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psutil

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""The worker's environment. More threads would take cores from the owner."""
WATCH_SECONDS = 0.2
"""How often the worker looks whether its owner has been killed."""


class WorkerError(RuntimeError):
    """A call has failed in the worker, or the worker has died."""


class Worker:
    """The process starts with the first call, and again with the first one after its death."""

    def __init__(self) -> None:
        self._executor: Any = None

    @property
    def is_started(self) -> bool:
        return self._executor is not None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function` in the process, and wait for its result."""
        try:
            if self._executor is None:
                self._start()
            with _allowing_children():
                future = self._executor.submit(function, *arguments)
            return future.result()
        except BrokenExecutor:
            self._executor = None
            raise WorkerError("its process has ended") from None
        except Exception as error:
            raise WorkerError(f"{type(error).__name__}: {error}") from error

    def _start(self) -> None:
        from joblib.externals import loky  # importing joblib sets an environment variable

        executor = loky.ProcessPoolExecutor(
            max_workers=1, initializer=_prepare, initargs=(os.getpid(),), env=ONE_THREAD
        )
        with _allowing_children():
            executor.submit(os.getpid)  # starts the process, and registers loky's exit handler
        # That handler waits for a running call. The latest handler runs first, so ours kills the
        # process before. The finalizer also runs when this object is collected, and at the end of
        # an owner that multiprocessing has started.
        options = {"wait": False, "kill_workers": True}
        kill = multiprocessing.util.Finalize(self, executor.shutdown, (), options, exitpriority=20)
        threading._register_atexit(kill)  # type: ignore[attr-defined]
        self._executor = executor


@contextmanager
def _allowing_children() -> Iterator[None]:
    """A daemonic process, as in a `multiprocessing.Pool`, is normally refused a child."""
    owner = multiprocessing.current_process()
    was_daemon = owner.daemon
    owner.daemon = False
    try:
        yield
    finally:
        owner.daemon = was_daemon


def _prepare(owner: int) -> None:
    """The first thing that runs in the worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner decides what Ctrl-C means
    os.dup2(2, 1)  # what the user's functions print stays out of the owner's standard output
    warnings.simplefilter("ignore")
    threading.Thread(target=_exit_with, args=(owner,), daemon=True).start()


def _exit_with(owner: int) -> None:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(owner)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(WATCH_SECONDS)
    os._exit(0)
