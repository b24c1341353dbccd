"""Stopping a joblib sweep, whose workers joblib would kill before they close their plants."""

import multiprocessing
import os
from concurrent.futures import Future, wait
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import LokyBackend

from kgp_rl.runs.signals import prepare_worker


class OrderlyBackend(LokyBackend):
    """It asks the workers to stop, and waits for their runs to end. A second Ctrl-C kills them."""

    def configure(self, *args: Any, **options: Any) -> int:
        self._jobs: list[Future] = []
        options |= {"initializer": prepare_worker, "initargs": (os.getpid(),)}
        return super().configure(*args, **options)

    def submit(self, func: Any, callback: Any = None) -> Future:
        job = super().submit(func, callback)
        self._jobs.append(job)
        return job

    def abort_everything(self, ensure_ready: bool = True) -> None:
        try:
            for worker in multiprocessing.active_children():
                worker.terminate()
            wait(self._jobs)
        finally:
            super().abort_everything(ensure_ready)


def use_orderly_backend() -> None:
    """Hydra's launcher always asks for the backend of this name."""
    register_parallel_backend("loky", OrderlyBackend)
