"""What a learner is told about its task. Importing this does not import torch."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kgp_rl.core.objective import Objective
    from kgp_rl.core.spaces import Actions, Layout


@dataclass
class DeclaredBounds:
    """What the user knows of the rewards of a raw step, and of the values."""

    max_value: float | None = None
    max_reward: float | None = None
    min_value: float | None = None
    min_reward: float | None = None


@dataclass(frozen=True)
class Task:
    """The spaces in their flat form, and the horizon in raw steps."""

    observations: "Layout"
    actions: "Actions"
    horizon: int
    seed: int
    device: Any = "cpu"
    planned_episodes: int | None = None
    bounds: DeclaredBounds = field(default_factory=DeclaredBounds)
    objective: "Objective | None" = None
