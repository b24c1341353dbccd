"""What a learner is told about its task. Importing this does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kgp_rl.utils.options import option

if TYPE_CHECKING:
    from kgp_rl.core.spaces import Actions, Layout
    from kgp_rl.core.tracking import Tracking

ENDLESS = 2**53
"""The horizon of a task that never ends: the last step that a float64 can count."""
EXPLORATIONS = ("ucb", "sample")
FUNCTIONS = ("objective", "constraints", "baseline", "physics")
"""The fields of a `Task` that hold the user's code."""
DECLARATIONS = ("exogenous", "limits", "rates", "deadline", "angles")
"""Those that describe the plant as data."""


@dataclass
class DeclaredBounds:
    """What the user knows of the rewards of a raw step, and of the values."""

    max_value: float | None = None
    max_reward: float | None = None
    min_value: float | None = None
    min_reward: float | None = None


@dataclass
class ViewConfig:
    """The options that every agent has, since they change what its learner sees."""

    history: int | None = option(None, least=0)
    move_penalty: float = option(0.0, least=0)
    discount: float = option(1.0, above=0)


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
    history: int = 0
    """The past steps that `observations` includes."""
    objective: Callable[..., Any] | None = None
    constraints: Callable[..., Any] | None = None
    baseline: Callable[..., Any] | None = None
    discount: float = 1.0
    """Of one raw step."""
    masked: bool = False
    """Whether the transitions hold masks."""
    physics: Callable[..., Any] | None = None
    tracking: "Tracking | None" = None
    """The objective, if that is declared. `objective` is then its call, less the `move_penalty`."""
    move_penalty: float = 0.0
    exogenous: list[int] = field(default_factory=list)
    limits: dict[int, list[float | None]] = field(default_factory=dict)
    rates: list[float] | None = None
    deadline: float | None = None
    """The seconds that a decision may take."""
    angles: dict[int, float] = field(default_factory=dict)
    """The period of each sensor that is declared to be an angle."""
    order: list[int] | None = None
    """The user's column for each of an observation's, if the exogenous ones have been moved."""

    @property
    def observed(self) -> int:
        """The numbers in an observation without its history."""
        return (self.observations.size - self.history * self.actions.size) // (self.history + 1)

    @property
    def sensors(self) -> int:
        """Those of them that the plant determines."""
        return self.observed - len(self.exogenous)

    @property
    def limited(self) -> bool:
        return bool(self.limits or self.constraints)

    def margins(self, states: Any) -> Any:
        """(n, k) for the `limits` and then the `constraints`: negative where one is broken."""
        parts = []
        for column, (low, high) in self.limits.items():
            if low is not None:
                parts.append(states[:, column, None] - low)
            if high is not None:
                parts.append(high - states[:, column, None])
        if self.constraints:
            parts.append(self.constraints(states))
        return np.concatenate(parts, 1)

    @property
    def endless(self) -> bool:
        return self.horizon == ENDLESS

    def decisions(self, repeat: int) -> int:
        """The decisions of an episode: the horizon over `repeat`, rounded up."""
        return -(-self.horizon // repeat)
