"""The chance that a state terminates the episode, and what the last step then pays.

The chance is 1 - exp(-hazard), and the hazard is a sum of three parts.

- Most terminations are a limit on one sensor. The model takes the fewest limits that explain those
  seen. A limit on every sensor that a final state had crossed would confirm itself, since the
  agent would never test it.
- A GP takes the terminations that no limit explains.
- A small base risk grows with the distance from the states survived.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import posterior
from kgp_rl.model.likelihood import Fit
from kgp_rl.model.prior import IGNORED, Inputs, Prior, spread_of
from kgp_rl.model.regression import Hyperparameters, Regression

LIMIT_MARGIN = 3
"""The hazard starts to rise so many typical moves before a limit, to leave room for errors. A wider
margin would keep the agent from a goal that lies near the limit."""

MAX_BASE_RISK = 0.03
"""The base risk is the share of the steps that terminated an episode, up to this."""


@dataclass
class TerminationModel:
    """Its `states` (n, d) are observations."""

    centre: Array
    """Of the states survived."""
    reach: Array
    """Half their range."""
    base_risk: float
    """The base hazard at that distance from the centre."""
    sensors: Indices
    """The column of each limit."""
    onsets: Array
    """Where each limit's hazard starts to rise."""
    margins: Array
    """From there to the limit, where its hazard is 1. It is negative for a lower limit."""
    rivals: Indices
    """Limits with the same number explain the same terminations, so perhaps only one is real."""
    rewards: Array
    """The last step's mean reward at each limit, and then that of all terminations."""
    rest: Regression | None
    """The GP. Its two outputs are its hazard, and that times the last step's reward."""

    def __call__(self, states: Array) -> tuple[Array, Array]:
        """The chance of terminating at each of the `states`, and the reward if that happens."""
        of_limits = self._excess(states) ** 3
        base = self.base_risk * np.square((states - self.centre) / self.reach).mean(1)
        hazard = of_limits.sum(1) + base
        paid = of_limits @ self.rewards[:-1] + base * self.rewards[-1]
        if self.rest:
            means = self.rest(states)
            of_gp = np.maximum(means[:, 0], 0)
            seen = self.rest.hyper.y[:, 1]
            reward = np.clip(means[:, 1] / np.maximum(of_gp, 1e-9), seen.min(), seen.max())
            hazard = hazard + of_gp
            paid = paid + of_gp * reward
        return -np.expm1(-hazard), paid / np.maximum(hazard, 1e-300)

    def expansion(self, states: Array) -> tuple[Array, Array]:
        """The hazard's gradient (n, d), and a diagonal that is not negative for its Hessian."""
        of_base = 2 * self.base_risk / len(self.reach) / self.reach**2
        excess = self._excess(states)
        excess_slopes = np.eye(len(self.reach))[self.sensors] / self.margins[:, None]
        slopes = of_base * (states - self.centre) + 3 * excess**2 @ excess_slopes
        curvatures = of_base + 6 * excess @ excess_slopes**2
        if self.rest:
            means, all_slopes = self.rest.with_slopes(states)
            hazard = means[:, :1]
            of_gp = np.where(hazard > 0, all_slopes[:, 0], 0.0)
            slopes = slopes + of_gp
            # This is the curvature of an exponential with that value and that slope.
            curvatures = curvatures + of_gp**2 / np.maximum(hazard, 0.05)
        return slopes, curvatures

    def sure_margins(self, states: Array, sensors: int) -> Array:
        """The margins to those limits on the first so many `sensors` that have no rival."""
        sure = self.sensors < sensors
        for group in self._contested:
            sure[group] = False
        return 1 - (states[:, self.sensors[sure]] - self.onsets[sure]) / self.margins[sure]

    def _excess(self, states: Array) -> Array:
        """(n, limits): how far past each onset the states are, in its margins.

        Among rivals, only the sensor that is least past counts. That optimism tests the others.
        """
        excess = np.maximum((states[:, self.sensors] - self.onsets) / self.margins, 0)
        for group in self._contested:
            same_sensor = self.sensors[group, None] == self.sensors[group]
            by_sensor = excess[:, group] @ same_sensor
            excess[:, group] *= by_sensor <= by_sensor.min(1, keepdims=True)
        return excess

    @cached_property
    def _contested(self) -> list[Indices]:
        """The groups of rivals that are on more than one sensor."""
        groups = [(self.rivals == number).nonzero()[0] for number in np.unique(self.rivals)]
        return [group for group in groups if np.ptp(self.sensors[group])]


def fit_terminations(
    alive: Array, final: Array, rewards: Array, *, rate: float, moves: Array, points: int
) -> TerminationModel:
    """From the states survived, the final states and the `rewards` of the steps to those.

    `rate` is the terminations per step, and `moves` how far each sensor typically moves in a
    decision. The GP has at most so many `points`.
    """
    low = alive.min(0)
    high = alive.max(0)
    centre = np.median(alive, 0)
    reach = np.where(spread_of(alive) < IGNORED, (high - low) / 2, IGNORED)

    # The candidates are an upper limit on each sensor, and then a lower one on each.
    reaches = np.tile(reach, 2)
    beyond = np.hstack([final - high, low - final]) / reaches
    crossed = beyond > 1e-9
    rivals, unexplained = _fewest_limits(crossed)
    used = rivals > 0
    sensors = np.tile(np.arange(len(low)), 2)[used]
    signs = np.repeat([1, -1], len(low))[used]

    # A limit lies midway between the farthest state survived and the nearest that was not.
    gaps = np.where(crossed, beyond, np.inf).min(0)[used] * reaches[used]
    distances = np.r_[high - centre, centre - low][used] + gaps / 2
    margins = np.minimum(distances / 2, gaps / 2 + LIMIT_MARGIN * moves[sensors])
    rest = None
    if unexplained.any():
        rest = _fit_gp(alive, final[unexplained], rewards[unexplained], points)
    return TerminationModel(
        centre=centre,
        reach=reach,
        base_risk=min(rate, MAX_BASE_RISK),
        sensors=sensors,
        onsets=centre[sensors] + signs * (distances - margins),
        margins=signs * margins,
        rivals=rivals[used],
        rewards=np.append(rewards @ crossed[:, used] / crossed[:, used].sum(0), rewards.mean()),
        rest=rest,
    )


def _fewest_limits(crossed: Mask) -> tuple[Indices, Mask]:
    """A greedy cover of the terminations by sensors. `crossed` is (terminations, candidates).

    Return each candidate's number among the `rivals`, or 0, and the terminations left unexplained.
    """
    terminations, candidates = crossed.shape
    by_sensor = crossed[:, : candidates // 2] | crossed[:, candidates // 2 :]
    rivals = np.zeros(candidates, int)
    unexplained = np.ones(terminations, bool)
    while by_sensor[unexplained].any():
        explains = by_sensor & unexplained[:, None]
        best = explains[:, explains.sum(0).argmax()]
        alike = (explains == best[:, None]).all(0)
        rivals[np.tile(alike, 2) & crossed.any(0)] = rivals.max() + 1
        unexplained &= ~best
    return rivals, unexplained


def _fit_gp(alive: Array, final: Array, rewards: Array, points: int) -> Regression:
    """A few terminations cannot fit hyperparameters, so these are fixed: local, and not linear."""
    size = alive.shape[1]
    x = np.vstack([alive, final])
    at_final = np.column_stack([np.ones(len(final)), rewards])
    y = np.vstack([np.zeros((len(alive), 2)), at_final])
    prior = replace(
        Prior.default(size),
        lengths=np.log(np.full(size, size**0.5 / 2)),
        slopes=np.log(np.full(size, 1e-4)),
        smooth=0.0,
        noise=np.log(0.3),
    )
    fit = Fit(prior, 0.0, 1.0, np.zeros(0, int), robust=False)
    hyper = Hyperparameters(Inputs.plain(x.mean(0), spread_of(x)), [fit, fit], final, at_final)
    fitted = posterior.condition(hyper, x, y, points)

    # The mean ripples around 0 among the states survived, and plans would swerve around each crest.
    # Its deepest dip below 0 is the size of that ripple, which is taken off.
    dip = min(float(fitted(alive)[:, 0].min()), 0.0)
    hazard, paid = fitted.outputs
    hazard = replace(hazard, level=hazard.level + dip)
    paid = replace(paid, level=paid.level + dip * float(rewards.mean()))
    return Regression(hyper, [hazard, paid])
