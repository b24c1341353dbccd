"""All that is learned from the data for planning."""

from dataclasses import dataclass

from kgp_rl.control.costs.reward import LearnedReward
from kgp_rl.control.costs.terminations import TerminationModel
from kgp_rl.control.safety.logged_controller import LoggedController
from kgp_rl.control.safety.trust import Trust
from kgp_rl.core.arrays import Array
from kgp_rl.core.design import Design
from kgp_rl.core.task import Task
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.plant import Plant


@dataclass
class Scales:
    """The sizes of things in the data, which free a solver from their units."""

    spread: Array
    """Each state's std."""
    bounds: Array
    """(2, d): predicted states are kept within these, far outside the data."""
    best_reward: float
    usual_reward: float
    """A guess at the rewards beyond a plan. Costs are guessed low, or terminating would pay."""
    reward_spread: float
    samples: Array
    """A few rows of (state, control, next state). The first is the best place to stay."""
    least_known: int
    """The output whose posterior std is the largest."""


@dataclass
class Model:
    design: Design
    """What it was fitted for."""
    seen: int
    """The raw steps that it was fitted to."""
    dynamics: Plant
    """From an observation and a normalised action to the change of state in one decision."""
    reward: LearnedReward | None
    """Of one raw step. It is None if the objective is given."""
    saturating: bool
    """Whether the rewards fade toward 0 far from the goal."""
    terminations: TerminationModel | None
    scales: Scales
    logged_controller: LoggedController | None
    """If that is the design's fallback."""
    trust: Trust | None
    """If the design is guarded."""
    stops: Array | None = None
    """(2, states): the plant's end stops, if it has any."""
    visited: Array | None = None
    """Observations from the data, if a terminal value is to be learned around them."""

    @property
    def repeat(self) -> int:
        return self.design.repeat

    @property
    def depth(self) -> int:
        assert self.design.depth
        return self.design.depth

    @property
    def encoding(self) -> AngleEncoding:
        return self.dynamics.window.state_encoding

    def attach(self, task: Task) -> None:
        """After loading, give it the user's physics, which is never saved."""
        if self.dynamics.physics:
            self.dynamics.physics.attach(task.physics)

    def continues(self, other: "Model") -> bool:
        """Whether plans and beliefs made with `other` fit this model."""
        same_timing = self.repeat == other.repeat and self.depth == other.depth
        same_solver = self.design.solver == other.design.solver
        return same_timing and same_solver and self.dynamics.window.same(other.dynamics.window)
