"""All that is learned from the data for planning."""

from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.control.costs.reward import LearnedReward
from kgp_rl.control.costs.terminations import TerminationModel
from kgp_rl.control.safety.logged_controller import LoggedController
from kgp_rl.control.safety.trust import Trust, are_enough, assess
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.normaliser import ActionNormaliser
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
    terminations: TerminationModel | None
    repeat: int
    depth: int
    scales: Scales
    logged_controller: LoggedController | None
    """The controller that wrote a log, if the policy is to stay near that."""
    trust: Trust | None
    """If there are limits, a baseline or a log to stay near."""
    visited: Array | None = None
    """States of the data, if plans are to end in a value that is learned from them."""
    sparse: bool = False
    """Whether the rewards have no slope to follow."""
    stops: Array | None = None
    """(2, states): the plant's end stops, if it has any."""
    twin: Plant | None = None
    """What earlier formats stored in the place of `trust`."""

    @property
    def encoding(self) -> AngleEncoding:
        return self.dynamics.window.state_encoding

    def has_fallback(self, task: Task) -> bool:
        return bool(task.baseline or self.logged_controller)

    def attach(self, task: Task) -> None:
        """After loading: give it the user's physics, which is never saved, and judge any twin."""
        for plant in self.dynamics, self.twin:
            if plant and plant.physics:
                plant.physics.attach(task.physics)
        if self.twin:
            normaliser = ActionNormaliser(task.actions)
            enough = are_enough(self.seen, task)
            whole = np.outer([-1.0, 1.0], np.ones(normaliser.size))
            trust = assess(
                self.dynamics, self.twin, self.scales.spread, whole, enough, normaliser.table
            )
            # Its history was chosen sparingly, so it keeps the stricter doubt that it had then.
            self.trust = replace(trust, doubts=2.5 * trust.doubts)
            self.twin = None

    def continues(self, other: "Model") -> bool:
        """Whether plans and beliefs made with `other` fit this model."""
        same_timing = (self.repeat, self.depth) == (other.repeat, other.depth)
        return same_timing and self.dynamics.window.same(other.dynamics.window)
