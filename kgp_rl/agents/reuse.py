"""Rigs that write each observation into the same array."""

import warnings
from typing import Any

from kgp_rl.core.arrays import snapshot
from kgp_rl.errors import DataWarning


class LastObservation:
    """The object that was last given as a step's observation, and what it held then."""

    def __init__(self) -> None:
        self._given: Any = None
        self._mask: Any = None
        self._step = -1
        self._flat = [0.0]

    def note(self, observation: Any, step: int, flat: list[float], mask: Any) -> None:
        self._given = observation
        self._step = step
        self._flat = flat
        self._mask = None if mask is None else snapshot(mask)

    def mask(self, step: int) -> Any:
        """The action mask that came with the observation of `step`, if one did."""
        return self._mask if step == self._step else None

    def recall(self, observation: Any, next_observation: Any, step: int) -> list[float] | None:
        """What `observation` held before the rig could write over it, if that is known."""
        if observation is self._given and step == self._step:
            return self._flat
        if observation is next_observation and hasattr(observation, "__setitem__"):
            message = (
                "observation and next_observation are one object, so the rig may have written the "
                "second over the first. Copy each observation before the next step."
            )
            warnings.warn(message, DataWarning, 3)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since it would not be given the same object again."""
        return LastObservation, ()
