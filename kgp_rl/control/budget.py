"""The time that a decision may take."""

import math
import time

SAFETY_FACTOR = 2.0
"""Another iteration starts only if there is time for this many like the last."""


class Budget:
    """It starts when it is made. With `seconds` of None it never runs out."""

    def __init__(self, seconds: float | None) -> None:
        self._last_asked = time.perf_counter()
        self._deadline = self._last_asked + (seconds or math.inf)
        self._refused = False

    def allows_more(self) -> bool:
        """Whether there is time for another iteration. A solver asks after each."""
        now = time.perf_counter()
        iteration = now - self._last_asked
        self._last_asked = now
        self._refused = now + SAFETY_FACTOR * iteration > self._deadline
        return not self._refused

    def is_spent(self) -> bool:
        """Whether a solver was cut short, or the time is up."""
        return self._refused or time.perf_counter() > self._deadline
