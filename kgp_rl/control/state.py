"""What a controller keeps from one decision of an episode to the next."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kgp_rl.control.safety.fault_detector import Readings
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.model.disturbance_filter import Belief

KEPT_DECISIONS = 1000


class Decision(NamedTuple):
    belief: Belief | None
    applied: Array | None
    """The code of the action that led to it."""
    proposed: Array
    fallback: Array | None
    status: Status


@dataclass
class ControllerState:
    plans: Any = None
    """The solver's warm start."""
    belief: Belief | None = None
    std: Array | None = None
    """Of the step from that belief, if the last action were held."""
    sent: Array | None = None
    """The code of the last action."""
    logged_controller_memory: Array | None = None
    fallback: Array | None = None
    """The last action of the baseline, or of the logged controller."""
    share: float = 1.0
    """How much of the way from it to the plan's action was taken. 0 is a hand-back."""
    rest: Any = None
    """The code with which the episode began."""
    retreat: int = 0
    """For how many more steps it may go back to that, when a limit is near."""
    readings: Readings | None = None
    anew: bool = False
    """Whether the history is unknown, as at an episode's start and after an outage."""
    waiting: bool = False
    """Whether a baseline has yet to get its step 0."""
    offset: Array | None = None
    """What is added to the reference's code, so that it takes over from another without a bump."""
    decisions: deque[Decision] = field(default_factory=lambda: deque(maxlen=KEPT_DECISIONS))
    """The latest decisions, for reports and plots. They are not stored."""

    @classmethod
    def at_start(cls) -> "ControllerState":
        return cls(anew=True, waiting=True)

    @property
    def status(self) -> Status:
        return self.decisions[-1].status if self.decisions else Status.FINE
