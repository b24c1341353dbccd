"""Ending in order when the system asks, so that a rig's `close` is called."""

import functools
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kgp_rl.utils.processes import when_ended

SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Stopped(KeyboardInterrupt):
    """The signal `number` has asked the run to end."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopped, (self.number,)


class _Handler:
    """The first signal raises `Stopped` in a run. Later ones must not cut the closing short."""

    def __init__(self, numbers: list[int]) -> None:
        self.running = False
        self.received = 0
        self._replaced = {number: signal.signal(number, self) for number in numbers}
        _restore_in_forks()

    def __call__(self, number: int, _: Any) -> None:
        if not self.received:
            self.received = number
            if self.running:
                raise Stopped(number)

    def restore(self) -> None:
        for number, before in self._replaced.items():
            if signal.getsignal(number) is self:
                signal.signal(number, before)


@contextmanager
def stopping_in_order() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, unless a launcher or `nohup` has taken them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    outer = _installed()
    handler = outer or _Handler([n for n in SIGNALS if signal.getsignal(n) == signal.SIG_DFL])
    was_running = handler.running
    handler.running = True
    try:
        if handler.received:
            raise Stopped(handler.received)
        yield
    finally:
        handler.running = was_running
        if not outer:
            handler.restore()


def prepare_worker(parent: int) -> None:
    """In a worker of a sweep, a signal or the death of `parent` stops this run and all later ones.

    The worker itself stays alive, because a pool that loses one worker kills the others.
    """
    heeded = [n for n in (signal.SIGINT, *SIGNALS) if signal.getsignal(n) != signal.SIG_IGN]
    _Handler(heeded)
    when_ended(parent, lambda: os.kill(os.getpid(), signal.SIGTERM))


def _installed() -> _Handler | None:
    for number in SIGNALS:
        handler = signal.getsignal(number)
        if isinstance(handler, _Handler):
            return handler
    return None


@functools.cache
def _restore_in_forks() -> None:
    """A forked simulator would inherit the handler, and `terminate` would no longer end it."""

    def restore() -> None:
        if handler := _installed():
            handler.restore()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=restore)
