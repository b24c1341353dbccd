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


class Rows:
    def __init__(
        self,
        data: Transitions,
        rows: Indices,
        normaliser: ActionNormaliser,
        encoding: AngleEncoding,
        horizon: int,
    ) -> None:
        self.indices = rows
        self.seen = data.states[rows]
        self.after = data.next_states[rows]
        self.rewards = data.rewards[rows]
        self.taken = normaliser.encode(data.actions[rows])
        self.terminated = data.terminated_early(rows, horizon)
        # A termination at the horizon may be the time's doing or the state's, so it is neither.
        self.going_on = data.rows[rows, TERMINATED] == 0
        self.alive = self.going_on if self.going_on.any() else ~self.going_on
        self.encoding = encoding
        self.states = encoding.state(self.seen)
        self._actions = normaliser.actions
        self.changes = encoding.difference(encoding.state(self.after), self.states)
        self.spread = encoding.spread(spread_of(np.vstack([self.seen, self.after[self.alive]])))

    def reward_inputs(self, observed: int) -> Array:
        """A reward may read the last step. Older history would only fit the noise, and is 0."""
        columns = np.arange(self.seen.shape[1])
        last = 2 * observed + self._actions
        before = self.seen * (columns < last)
        after = self.after * (columns < observed)
        return reward_inputs(self.encoding, before, self.taken, after)[self.alive]

    def scales(self, plant: Plant, terminations: TerminationModel | None, reach: float) -> Scales:
        """Predicted states are kept within `reach` times the range of the data, on each side."""
        rewards = self.rewards[self.alive]
        states = self.states
        after = self.states + self.changes
        # The best place to stay pays well, moves little and is far from any ending.
        spread = float(rewards.std())
        motion = np.square(self.changes / self.spread).mean(1)
        merit = self.rewards / (spread or 1) - np.sqrt(motion / (motion.mean() or 1))
        merit -= 100 * terminations(self.after)[0] if terminations else 0
        picks = np.r_[np.where(self.alive, merit, -np.inf).argmax(), evenly(len(merit), 31)]
        unknown = plant.relative_std(np.hstack([self.seen[picks], self.taken[picks[::-1]]]))
        visited = np.vstack([states, after])
        margin = reach * np.ptp(visited, axis=0)
        margin[self.encoding.angles] = np.inf
        if plant.window.disturbances:  # a forecast may leave any range
            margin[len(plant.window.encoding.plain) :] = np.inf
        return Scales(
            spread=self.spread,
            bounds=np.stack([visited.min(0) - margin, visited.max(0) + margin]),
            best_reward=float(rewards.max()),
            usual_reward=float(np.clip(0, *np.quantile(rewards, [0.5, 0.9]))),
            reward_spread=spread,
            samples=np.hstack([states, self.taken, after])[picks],
            least_known=int(unknown.mean(0).argmax()),
        )
