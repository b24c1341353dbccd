"""Angles, which are observed as a sine and a cosine, or as one number with a period: a *dial*.

A model that predicts a sine and a cosine separately lets them drift off their circle, to where it
has no data, and a quadratic model in them lacks the circle's curvature. A dial jumps where it
wraps. So each becomes one angle in the planner's *state*, which has the other observations first
and then the angles.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Indices

ON_CIRCLE = 1e-5
"""How closely the squares of a sine and a cosine add up to 1, if they were stored as float32."""


Dials = dict[int, tuple[float, float]]
"""For each column that is a dial: the reading at which it wraps, and its period. The first is NaN
if it counts whole turns."""


@dataclass
class AngleEncoding:
    """The columns of an observation that are no part of an angle, its sines, and its cosines.

    The dials come last among the angles, and have their one column as both.
    """

    plain: Indices
    sines: Indices
    cosines: Indices
    periods: Array = field(default_factory=lambda: np.zeros(0))
    """Of the last so many angles, which are in their dials' units. The others are in radians."""
    origins: Array = field(default_factory=lambda: np.zeros(0))
    """For each dial, the reading at which it wraps, or NaN."""

    @cached_property
    def dials(self) -> Indices:
        """Their columns."""
        return self.sines[self.sines == self.cosines]

    @cached_property
    def observed(self) -> int:
        """The numbers in an observation."""
        return self.size + len(self.sines) - len(self.dials)

    @cached_property
    def turns(self) -> Array:
        """The period of each angle."""
        return np.r_[np.full(len(self.sines) - len(self.periods), math.tau), self.periods]

    @cached_property
    def paired(self) -> "AngleEncoding":
        """The same states, with each dial observed as a sine, and a cosine after all columns."""
        pairs = len(self.sines) - len(self.dials)
        cosines = np.r_[self.cosines[:pairs], self.observed + np.arange(len(self.dials))]
        return replace(self, cosines=cosines, origins=np.zeros(0))

    def in_pairs(self, observations: Array) -> Array:
        """As `paired` observes them. What must be smooth all the way round takes these."""
        if not len(self.dials):
            return observations
        return self.paired.observation(self.state(observations))

    @property
    def size(self) -> int:
        """The numbers in a state."""
        return len(self.plain) + len(self.sines)

    @property
    def angles(self) -> slice:
        """The places of the angles in a state."""
        return slice(len(self.plain), None)

    @cached_property
    def owners(self) -> Indices:
        """The state that each observation belongs to."""
        owners = np.empty(self.observed, int)
        owners[self.columns] = np.arange(self.size)
        return owners

    @cached_property
    def columns(self) -> Indices:
        """(2, states): the observations that each state is made from. A plain one has one twice."""
        return np.stack([np.r_[self.plain, self.sines], np.r_[self.plain, self.cosines]])

    def state(self, observations: Array) -> Array:
        """From (..., observations) to (..., states). Any further columns are ignored."""
        if not len(self.sines):
            return observations.take(self.plain, -1)
        angles = np.arctan2(observations[..., self.sines], observations[..., self.cosines])
        if len(self.periods):
            is_dial = self.sines == self.cosines
            angles = np.where(is_dial, observations[..., self.sines], angles / self._radians)
        return np.concatenate([observations[..., self.plain], angles], -1)

    def observation(self, states: Array) -> Array:
        """From (..., states) to (..., observations)."""
        if not len(self.sines):
            return states
        result = np.empty((*states.shape[:-1], self.observed))
        result[..., self.plain] = states[..., : len(self.plain)]
        angles = states[..., self.angles] * self._radians
        result[..., self.sines] = np.sin(angles)
        result[..., self.cosines] = np.cos(angles)
        if count := len(self.dials):
            readings = states[..., -count:]
            wrapped = self.origins + (readings - self.origins) % self.periods
            result[..., self.dials] = np.where(np.isnan(self.origins), readings, wrapped)
        return result

    def moved(self, observations: Array, changes: Array) -> Array:
        """The observations after their states have changed by `changes`."""
        return self.observation(self.state(observations) + changes)

    def difference(self, after: Array, before: Array) -> Array:
        """The difference of two states, in which each angle turns the short way round."""
        change = after - before
        if len(self.sines):
            change[..., self.angles] = short_way(change[..., self.angles], self.turns)
        return change

    def apart(self, after: Array, before: Array) -> Array:
        """The difference of two observations, in which each dial turns the short way round."""
        change = after - before
        if len(self.dials):
            change[..., self.dials] = short_way(change[..., self.dials], self.periods)
        return change

    def slopes(self, observations: Array, slopes: Array) -> Array:
        """From derivatives (n, ..., observations) to derivatives (n, ..., states)."""
        at = observations.reshape(len(slopes), *[1] * (slopes.ndim - 2), -1)
        turning = slopes[..., self.sines] * at[..., self.cosines]
        turning -= slopes[..., self.cosines] * at[..., self.sines]
        if len(self.periods):
            is_dial = self.sines == self.cosines
            turning = np.where(is_dial, slopes[..., self.sines], turning * self._radians)
        return np.concatenate([slopes[..., self.plain], turning], -1)

    def curvatures(self, observations: Array, slopes: Array, second: Array) -> Array:
        """From the diagonal `second` (n, observations) of a Hessian to the one (n, states)."""
        sin = observations[:, self.sines]
        cos = observations[:, self.cosines]
        turning = second[:, self.sines] * cos**2 + second[:, self.cosines] * sin**2
        turning -= slopes[:, self.sines] * sin + slopes[:, self.cosines] * cos
        turning = np.where(
            self.sines == self.cosines, second[:, self.sines], turning * self._radians**2
        )
        return np.hstack([second[:, self.plain], turning])

    def spread(self, spread: Array) -> Array:
        """Each state's std, from each observation's."""
        of_pairs = np.hypot(spread[self.sines], spread[self.cosines])
        of_dials = np.minimum(spread[self.sines], 1 / self._radians)
        return np.r_[spread[self.plain], np.where(self.sines == self.cosines, of_dials, of_pairs)]

    @cached_property
    def _radians(self) -> Array:
        """In a unit of each angle."""
        return math.tau / self.turns


def short_way(changes: Any, periods: Any) -> Any:
    """Arrays or tensors, less the whole turns that bring them nearest to 0."""
    return (changes + periods / 2) % periods - periods / 2


def find_angles(observations: Array, dials: Dials | None = None) -> AngleEncoding:
    """Take each pair of moving columns whose squares have always added up to 1 for an angle."""
    squares = observations**2
    dials = dials or {}
    bounded = squares.max(0) < 1 + ON_CIRCLE
    bounded[list(dials)] = False
    moving = np.ptp(squares, axis=0) > 10 * ON_CIRCLE
    paired: list[int] = []
    for pair in combinations(np.flatnonzero(bounded & moving).tolist(), 2):
        if set(pair).isdisjoint(paired) and np.abs(squares[:, pair].sum(1) - 1).max() < ON_CIRCLE:
            paired += pair
    sines = np.array([*paired[::2], *dials], int)
    cosines = np.array([*paired[1::2], *dials], int)
    origins, periods = np.reshape(list(dials.values()), (-1, 2)).T.astype(float)
    plain = np.delete(np.arange(squares.shape[1]), [*paired, *dials])
    return AngleEncoding(plain, sines, cosines, periods, origins)
