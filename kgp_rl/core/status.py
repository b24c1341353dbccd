"""What a controller says about each of its decisions."""

from enum import IntFlag


class Status(IntFlag):
    """The reasons to doubt a controller's action. Several may hold, and FINE is 0."""

    FINE = 0
    OUTSIDE_DATA = 1
    """A reading lies beyond those that it learned from, or its model is unsure or yet to come."""
    READING_MISSING = 2
    LIMIT_NOT_KEPT = 4
    """A limit is broken, or the best plan breaks one."""
    HANDED_BACK = 8
    """The baseline or the logged controller acts alone."""
    LATE = 16
    """The deadline has cut the search short, or has passed."""
    READING_WILD = 32
    """A reading is an outlier."""
    SENSOR_STUCK = 64
    HELD = 128
    """The controller has not planned. It holds an action that does not depend on feedback."""
    MODEL_MISMATCH = 256
    """The model no longer fits: the controller is adapting to the plant, or has failed to."""

    def __str__(self) -> str:
        return ", ".join(str(flag.name).lower().replace("_", " ") for flag in self) or "fine"

    def __format__(self, spec: str) -> str:
        return int.__format__(self, spec) if spec.endswith("d") else format(str(self), spec)
