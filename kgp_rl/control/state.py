"""What a controller keeps from one decision of an episode to the next.

Actions are kept as controls, which are normalised, unless it says otherwise.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kgp_rl.control.safety.monitor import Readings
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.model.disturbance_filter import Belief

KEPT_DECISIONS = 1000
"""Reports and plots show so many, which bounds the memory in an endless task."""


class Course(NamedTuple):
    """Where a plan leads."""

    outputs: Array
    """(decisions, outputs): what the model predicts after each decision."""
    later_controls: Array
    """(decisions - 1, m): those after the first."""
    exogenous: Array
    """As in `Situation`."""


class Decision(NamedTuple):
    belief: Belief | None
    applied: Array | None
    """The control that led to it."""
    proposed: Array
    fallback: Array | None
    """The fallback controller's action, in the plant's units."""
    status: Status
    course: Course | None
    """Of its plan, unless none acted."""


@dataclass
class ControllerState:
    plans: Any = None
    """The solver's warm start."""
    belief: Belief | None = None
    std: Array | None = None
    """Of the step from that belief, if the last action were repeated."""
    last_control: Array | None = None
    """The last control, as it was applied if that is known."""
    logged_controller_memory: Array | None = None
    fallback: Array | None = None
    """The fallback controller's last action, in the plant's units."""
    share: float = 1.0
    """How much of the way from that to the plan's action was taken. 0 is a hand-back."""
    first_control: Any = None
    """The control with which the episode began."""
    retreat: int = 0
    """For how many more steps it may go back to that, when a limit is near."""
    readings: Readings | None = None
    history_unknown: bool = False
    """Whether the history is unknown, as at an episode's start and after an outage."""
    baseline_unstarted: bool = False
    """Whether a baseline has yet to get its step 0."""
    offset: Array | None = None
    """What is added to the fallback's control, so that it takes over without a bump."""
    lost_belief: Belief | None = None
    """The last belief before a long outage of a sensor, from which the safe state is found."""
    control_range: Array | None = None
    """The range that plans may use, once it has grown beyond the problem's."""
    stood: Array | None = None
    """The control before the last."""
    ignored: Array | None = None
    """The moves that each actuator has ignored since it last moved."""
    decisions: deque[Decision] = field(default_factory=lambda: deque(maxlen=KEPT_DECISIONS))
    """The latest, for reports and plots. They are not stored."""

    @classmethod
    def at_start(cls) -> "ControllerState":
        return cls(history_unknown=True, baseline_unstarted=True)

    @property
    def status(self) -> Status:
        return self.decisions[-1].status if self.decisions else Status.FINE
