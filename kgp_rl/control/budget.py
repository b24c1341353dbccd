"""The time that a decision may take."""

import math
import time

ROOM = 2.0
"""Another iteration starts only if there is time for this many like the last."""


class Budget:
    def __init__(self, seconds: float | None) -> None:
        self._last = time.perf_counter()
        self._cut = False
        self._until = self._last + (seconds or math.inf)

    def allows_more(self) -> bool:
        """A solver asks between its iterations."""
        before = self._last
        self._last = time.perf_counter()
        self._cut = self._last + ROOM * (self._last - before) > self._until
        return not self._cut

    def is_spent(self) -> bool:
        return self._cut or time.perf_counter() > self._until
