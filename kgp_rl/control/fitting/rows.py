"""The remembered transitions, in the forms that the parts of a `Model` are fitted to."""

import numpy as np

from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.costs.terminations import TerminationModel
from kgp_rl.control.model import Scales
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.transitions import TERMINATED, Transitions
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import spread_of
from kgp_rl.model.subsets import evenly

SAMPLES = 32
"""The steps at which costs are probed, and the model's uncertainty is compared among outputs."""
NEAR_BOUNDS = 2
"""Predicted states are cut off at so many times the range of the data, on each side."""
FAR_BOUNDS = 2000
"""The same for a design that extrapolates, where it only keeps a rollout from overflowing."""


class Rows:
    """Each array has a row for each of the transitions `indices`."""

    def __init__(
        self,
        data: Transitions,
        indices: Indices,
        normaliser: ActionNormaliser,
        encoding: AngleEncoding,
        horizon: int,
    ) -> None:
        self.indices = indices
        self.encoding = encoding
        self.observations = data.states[indices]
        self.next_observations = data.next_states[indices]
        self.controls = normaliser.encode(data.actions[indices])
        self.rewards = data.rewards[indices]
        self._actions = normaliser.actions

        # A termination at the horizon may be the time's doing or the state's, so it is neither.
        self.terminated = data.terminated_early(indices, horizon)
        self.survived = data.rows[indices, TERMINATED] == 0
        self.usual = self.survived if self.survived.any() else ~self.survived
        """The rows that show what a step earns: those survived or, if there are none, all."""

        self.states = encoding.state(self.observations)
        self.changes = encoding.difference(encoding.state(self.next_observations), self.states)
        visited = np.vstack([self.observations, self.next_observations[self.usual]])
        self.spread = encoding.spread(spread_of(visited))

    @property
    def earned(self) -> Array:
        """The rewards of the `usual` rows."""
        return self.rewards[self.usual]

    def rescale(self, scale: Array) -> None:
        """Divide the rewards `earned` by their `scale`. A row with a NaN is no longer usual."""
        self.rewards[self.usual] /= np.nan_to_num(scale, nan=1.0)
        self.usual = self.usual.copy()
        self.usual[self.usual] = ~np.isnan(scale)

    def reward_inputs(self, observed: int) -> Array:
        """A reward may read the last step. Older history would only fit the noise, and is 0."""
        columns = np.arange(self.observations.shape[1])
        before = self.observations * (columns < 2 * observed + self._actions)
        after = self.next_observations * (columns < observed)
        return reward_inputs(self.encoding, before, self.controls, after)[self.usual]

    def scales(
        self, plant: Plant, terminations: TerminationModel | None, *, extrapolates: bool
    ) -> Scales:
        rewards = self.earned
        next_states = self.states + self.changes
        picks = np.r_[self._best_to_stay(terminations), evenly(len(self.states), SAMPLES - 1)]
        # With the actions in another order, these inputs are near the data but not in them.
        untried = np.hstack([self.observations[picks], self.controls[picks[::-1]]])

        visited = np.vstack([self.states, next_states])
        margin = (FAR_BOUNDS if extrapolates else NEAR_BOUNDS) * np.ptp(visited, axis=0)
        margin[self.encoding.angles] = np.inf
        if plant.window.disturbances:  # a forecast may leave any range
            margin[len(plant.window.encoding.plain) :] = np.inf
        return Scales(
            spread=self.spread,
            bounds=np.stack([visited.min(0) - margin, visited.max(0) + margin]),
            best_reward=float(rewards.max()),
            usual_reward=float(np.clip(0, *np.quantile(rewards, [0.5, 0.9]))),
            reward_spread=float(rewards.std()),
            samples=np.hstack([self.states, self.controls, next_states])[picks],
            least_known=int(plant.relative_std(untried).mean(0).argmax()),
        )

    def _best_to_stay(self, terminations: TerminationModel | None) -> int:
        """The row that pays well, moves little and is far from any termination."""
        motion = np.square(self.changes / self.spread).mean(1)
        merit = self.rewards / (self.earned.std() or 1)
        merit -= np.sqrt(motion / (motion.mean() or 1))
        if terminations:
            merit -= 100 * terminations(self.next_observations)[0]
        return int(np.where(self.usual, merit, -np.inf).argmax())
