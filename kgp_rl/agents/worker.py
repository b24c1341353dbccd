"""A worker process that keeps its state between calls, and never outlives its owner.

It is loky's executor, which joblib ships. Unlike the standard library's, it does not run the user's
script again, and it sends functions and results by cloudpickle.
"""

import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

from kgp_rl.utils.processes import when_ended

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
"""The worker's environment. More threads would take cores from the owner."""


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
            return self._submit(function, *arguments).result()
        except BrokenExecutor:
            self._executor = None
            raise WorkerError("its process has ended") from None
        except Exception as error:
            raise WorkerError(f"{type(error).__name__}: {error}") from error

    def _submit(self, *call: Any) -> Future:
        """Any call may start a process, since loky replaces one whose memory has grown by 300 MB.

        It measures from the end of the first call, so that call should do the imports.
        """
        owner = multiprocessing.current_process()
        was_daemon = owner.daemon
        owner.daemon = False  # or a worker of a `multiprocessing.Pool` is refused a child
        try:
            return self._executor.submit(*call) if self._executor else self._start(*call)
        finally:
            owner.daemon = was_daemon

    def _start(self, *call: Any) -> Future:
        from joblib.externals import loky  # importing joblib sets an environment variable

        executor = loky.ProcessPoolExecutor(
            max_workers=1, initializer=_prepare, initargs=(os.getpid(),), env=ONE_THREAD
        )
        future = executor.submit(*call)
        # That has registered loky's exit handler, which waits for a running call. Only a later
        # handler of the same kind runs before it: those of `atexit` come too late. The finalizer
        # also runs when this object is collected, and in an owner that multiprocessing has started.
        options = {"wait": False, "kill_workers": True}
        kill = multiprocessing.util.Finalize(self, executor.shutdown, (), options, exitpriority=20)
        threading._register_atexit(kill)  # type: ignore[attr-defined]
        self._executor = executor
        return future


def _prepare(owner: int) -> None:
    """The first thing that runs in the worker."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner decides what Ctrl-C means
    os.dup2(2, 1)  # what the user's functions print stays out of the owner's standard output
    warnings.simplefilter("ignore")
    when_ended(owner, lambda: os._exit(0))
