"""The chance that a state ends the episode, and what the last step then pays.

Most endings are a limit on one sensor. The model takes the fewest limits that explain the endings
seen: a limit on every sensor that a final state had crossed would confirm itself, since the agent
would never test it. A GP takes the endings left over.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kgp_rl.control.costs import constants
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model import posterior
from kgp_rl.model.likelihood import Fit
from kgp_rl.model.prior import IGNORED, Inputs, Prior, spread_of
from kgp_rl.model.regression import Hyperparameters, Regression


@dataclass
class TerminationModel:
    centre: Array
    reach: Array
    """Half the range of the states survived."""
    base_risk: float
    sensors: Indices
    onsets: Array
    """Where the chance of ending starts to rise, for each limit."""
    margins: Array
    """From there to the limit, with its sign."""
    rivals: Indices
    """Limits with the same number explain the same endings, so only one of them may be real."""
    rewards: Array
    """The last reward at each limit, and then the mean of all."""
    rest: Regression | None
    """The chance of another ending, and that times its reward."""

    def __call__(self, states: Array) -> tuple[Array, Array]:
        """The chance of ending at `states` (n, d), and the reward if it does."""
        limits = self._excess(states) ** 3
        base = self._base(states)
        hazard = limits.sum(1) + base
        paid = limits @ self.rewards[:-1] + base * self.rewards[-1]
        if self.rest:
            chance, reward = self._rest(self.rest(states))
            hazard = hazard + chance
            paid = paid + chance * reward
        return -np.expm1(-hazard), paid / np.maximum(hazard, 1e-300)

    def expansion(self, states: Array) -> tuple[Array, Array]:
        """The hazard's gradient, and a diagonal that is not negative for its curvature."""
        curvature = np.zeros_like(states) + 2 * self.base_risk / len(self.reach) / self.reach**2
        slope = curvature * (states - self.centre)
        excess = self._excess(states)
        rate = np.eye(len(self.reach))[self.sensors] / self.margins[:, None]
        slope = slope + 3 * excess**2 @ rate
        curvature = curvature + 6 * excess @ rate**2
        if self.rest:
            means, slopes = self.rest.with_slopes(states)
            own = slopes[:, 0] * (means[:, :1] > 0)
            slope = slope + own
            curvature = curvature + own**2 / np.maximum(means[:, :1], 0.05)
        return slope, curvature

    def sure_margins(self, states: Array, sensors: int) -> Array:
        """To the limits on the first so many `sensors` that have no rival."""
        sure = self.sensors < sensors
        sure[np.concatenate([np.zeros(0, int), *self._contested])] = False
        return 1 - (states[:, self.sensors[sure]] - self.onsets[sure]) / self.margins[sure]

    def _excess(self, states: Array) -> Array:
        excess = np.maximum((states[:, self.sensors] - self.onsets) / self.margins, 0)
        for own in self._contested:  # the agent hopes that the farthest of the rivals is real
            by_sensor = excess[:, own] @ (self.sensors[own, None] == self.sensors[own])
            excess[:, own] *= by_sensor <= by_sensor.min(1, keepdims=True)
        return excess

    @cached_property
    def _contested(self) -> list[Indices]:
        groups = ((self.rivals == number).nonzero()[0] for number in np.unique(self.rivals))
        return [own for own in groups if np.ptp(self.sensors[own])]

    def _base(self, states: Array) -> Array:
        return self.base_risk * np.square((states - self.centre) / self.reach).mean(1)

    def _rest(self, means: Array) -> tuple[Array, Array]:
        assert self.rest
        chance = np.maximum(means[:, 0], 0)
        seen = self.rest.hyper.y[:, 1]
        return chance, np.clip(means[:, 1] / np.maximum(chance, 1e-9), seen.min(), seen.max())


def fit_terminations(
    alive: Array, final: Array, rewards: Array, *, rate: float, moves: Array, points: int
) -> TerminationModel:
    """From states survived, final states and their rewards.

    `rate` is the endings per step, and `moves` how far each sensor typically moves in a decision.
    """
    low = alive.min(0)
    centre = np.median(alive, 0)
    high = alive.max(0)
    reach = np.where(spread_of(alive) < IGNORED, (high - low) / 2, IGNORED)
    beyond = np.hstack([final - high, low - final]) / np.tile(reach, 2)
    crossed = beyond > 1e-9
    size = len(low)
    left = np.ones(len(final), bool)
    rivals = np.zeros(2 * size, int)
    while (counts := crossed[left].sum(0).reshape(2, size).sum(0)).any():
        explained = crossed.reshape(-1, 2, size).any(1) & left[:, None]
        alike = (explained == explained[:, [counts.argmax()]]).all(0)
        rivals[np.tile(alike, 2) & crossed.any(0)] = rivals.max() + 1
        left &= ~explained[:, counts.argmax()]
    used = rivals > 0
    # A limit lies between the farthest state survived and the nearest that was not.
    gaps = np.where(crossed, beyond, np.inf).min(0)[used] * np.tile(reach, 2)[used]
    sides, sensors = np.divmod(used.nonzero()[0], size)
    edges = np.r_[high - centre, centre - low][used]
    signs = 1 - 2 * sides
    distances = edges + gaps / 2
    margins = np.minimum(distances / 2, gaps / 2 + constants.LIMIT_MARGIN * moves[sensors])
    onsets = centre[sensors] + signs * (distances - margins)
    paid = np.append(rewards @ crossed[:, used] / crossed[:, used].sum(0), rewards.mean())
    rest = _smooth(alive, final[left], rewards[left], points) if left.any() else None
    risk = min(rate, constants.MAX_BASE_RISK)
    return TerminationModel(
        centre, reach, risk, sensors, onsets, signs * margins, rivals[used], paid, rest
    )


def _smooth(alive: Array, final: Array, rewards: Array, points: int) -> Regression:
    """A few endings cannot fit hyperparameters, so these are fixed: local, with no linear part."""
    x = np.vstack([alive, final])
    size = alive.shape[1]
    y = np.vstack([np.zeros((len(alive), 2)), np.column_stack([np.ones(len(final)), rewards])])
    lengths, slopes = np.log(np.outer([size**0.5 / 2, 1e-4], np.ones(size)))
    prior = replace(
        Prior.default(size), lengths=lengths, slopes=slopes, smooth=0.0, noise=np.log(0.3)
    )
    fit = Fit(prior, 0.0, 1.0, np.zeros(0, int), robust=False)
    own = slice(len(alive), None)
    hyper = Hyperparameters(Inputs.plain(x.mean(0), spread_of(x)), [fit, fit], x[own], y[own])
    fitted = posterior.condition(hyper, x, y, points)
    # The mean ripples around 0 among the states survived, and plans would swerve around each crest.
    # Its deepest dip below 0 is the size of that ripple, which is taken off.
    dip = min(float(fitted(alive)[:, 0].min()), 0.0)
    drops = zip(fitted.outputs, (dip, dip * float(rewards.mean())), strict=True)
    return Regression(hyper, [replace(own, level=own.level + drop) for own, drop in drops])
