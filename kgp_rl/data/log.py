"""What reading a log gives."""

from dataclasses import dataclass, field

from kgp_rl.core.arrays import Array, Indices


@dataclass
class Log:
    """The transitions in a log, and what messages need to point at its lines and columns."""

    rows: Array
    summary: str
    """A sentence on what was read."""
    source: str
    """What goes before a line's number in a message."""
    lines: Indices
    """(n, 2): the line of each row, and that of its next state."""
    titles: list[str]
    """The user's name for each column of `rows`."""
    notices: list[str] = field(default_factory=list)
    """The warnings for the user."""
    seconds: float | None = None
    """The length of a step, if the log has times."""
