"""What reading a log gives."""

from dataclasses import dataclass, field

from kgp_rl.core.arrays import Array, Indices


@dataclass
class Log:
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
    seconds: float | None = None
    """Of a step, if the log has times."""
