"""All that is learned from the data for planning."""

from dataclasses import dataclass
from typing import Any

from kgp_rl.control.clone import Clone
from kgp_rl.control.costs.endings import Endings
from kgp_rl.control.costs.reward import LearnedReward
from kgp_rl.control.trust import Trust
from kgp_rl.core.arrays import Array
from kgp_rl.model.chart import Chart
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
    """A guess at the rewards beyond a plan. Costs are guessed low, lest ending look attractive."""
    reward_spread: float
    samples: Array
    """A few rows of (state, code, next state). The first is the best place to stay."""
    least_known: int
    """The output whose posterior std is the largest."""


@dataclass
class Model:
    seen: int
    """The raw steps that it was fitted to."""
    dynamics: Plant
    """From an observation and an action's code to the change of state over `repeat` raw steps."""
    reward: LearnedReward | None
    """Of one raw step. It is None if the objective is given."""
    saturating: bool
    """Whether the rewards fade toward 0 far from the goal."""
    endings: Endings | None
    repeat: int
    depth: int
    scales: Scales
    clone: Clone | None
    """The controller that wrote a log, if the policy is to stay near that."""
    trust: Trust | None
    """If there are limits, a baseline or a log to stay near."""

    @property
    def chart(self) -> Chart:
        return self.dynamics.window.state_chart

    def attach(self, physics: Any) -> None:
        """After loading: the user's function, which is never saved."""
        if self.dynamics.physics:
            self.dynamics.physics.attach(physics)

    def continues(self, other: "Model") -> bool:
        """Whether plans and beliefs made with `other` fit this model."""
        same_timing = (self.repeat, self.depth) == (other.repeat, other.depth)
        return same_timing and self.dynamics.window.same(other.dynamics.window)
