"""Noticing that another process has ended, even if it was killed."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

WATCH_SECONDS = 0.2
"""How often the process is looked at. `psutil`'s own `wait` takes a zombie to be alive."""


def when_ended(pid: int, action: Callable[[], object]) -> None:
    """Call `action` from a thread of its own, once the process `pid` has ended."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(WATCH_SECONDS)
        action()

    threading.Thread(target=watch, daemon=True).start()
