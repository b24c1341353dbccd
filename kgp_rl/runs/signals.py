"""Ending in order when the system asks, so that a rig's `close` is called."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopped, (self.number,)


@contextmanager
def stopping_in_order() -> Iterator[None]:
    """SIGTERM and SIGHUP act as Ctrl-C does, unless a launcher or `nohup` has taken them."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if may and signal.getsignal(number) == signal.SIG_DFL]

    def handle(how: Any) -> None:
        for number in numbers:
            signal.signal(number, how)

    def stop(number: int, _: Any) -> None:
        handle(signal.SIG_IGN)  # a second signal must not cut the closing short
        raise Stopped(number)

    handle(stop)
    try:
        yield
    finally:
        handle(signal.SIG_DFL)
