"""Angles that are observed as a sine and a cosine.

A model that predicts the two separately lets them drift off their circle, to where it has no data,
and a quadratic model in them lacks the circle's curvature. So each such pair becomes one angle in
the planner's *state*, which has the other observations first and then the angles.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from kgp_rl.core.arrays import Array, Indices

ON_CIRCLE = 1e-5
"""How closely the squares of a sine and a cosine add up to 1, if they were stored as float32."""


@dataclass
class AngleEncoding:
    """The columns of an observation that are no part of an angle, its sines, and its cosines."""

    plain: Indices
    sines: Indices
    cosines: Indices

    @property
    def size(self) -> int:
        """The numbers in a state."""
        return len(self.plain) + len(self.sines)

    @property
    def angles(self) -> slice:
        """The places of the angles in a state."""
        return slice(len(self.plain), None)

    @property
    def owners(self) -> Indices:
        """The state that each observation belongs to."""
        angles = np.arange(len(self.plain), self.size)
        places = np.r_[self.plain, self.sines, self.cosines].argsort()
        return np.r_[: len(self.plain), angles, angles][places]

    @cached_property
    def columns(self) -> Indices:
        """(2, states): the observations that each state is made from. A plain one has one twice."""
        return np.stack([np.r_[self.plain, self.sines], np.r_[self.plain, self.cosines]])

    def state(self, observations: Array) -> Array:
        """From (..., observations) to (..., states). Any further columns are ignored."""
        if not len(self.sines):
            return observations[..., self.plain]
        angles = np.arctan2(observations[..., self.sines], observations[..., self.cosines])
        return np.concatenate([observations[..., self.plain], angles], -1)

    def observation(self, states: Array) -> Array:
        """From (..., states) to (..., observations)."""
        if not len(self.sines):
            return states
        result = np.empty((*states.shape[:-1], self.size + len(self.sines)))
        result[..., self.plain] = states[..., : len(self.plain)]
        result[..., self.sines] = np.sin(states[..., self.angles])
        result[..., self.cosines] = np.cos(states[..., self.angles])
        return result

    def moved(self, observations: Array, changes: Array) -> Array:
        """The observations after their states have changed by `changes`."""
        return self.observation(self.state(observations) + changes)

    def difference(self, after: Array, before: Array) -> Array:
        """The difference of two states, in which each angle turns the short way round."""
        change = after - before
        if len(self.sines):
            change[..., self.angles] = (change[..., self.angles] + math.pi) % math.tau - math.pi
        return change

    def slopes(self, observations: Array, slopes: Array) -> Array:
        """From derivatives (n, ..., observations) to derivatives (n, ..., states)."""
        at = observations.reshape(len(slopes), *[1] * (slopes.ndim - 2), -1)
        turning = slopes[..., self.sines] * at[..., self.cosines]
        turning -= slopes[..., self.cosines] * at[..., self.sines]
        return np.concatenate([slopes[..., self.plain], turning], -1)

    def curvatures(self, observations: Array, slopes: Array, second: Array) -> Array:
        """From the diagonal `second` (n, observations) of a Hessian to the one (n, states)."""
        sin = observations[:, self.sines]
        cos = observations[:, self.cosines]
        turning = second[:, self.sines] * cos**2 + second[:, self.cosines] * sin**2
        turning -= slopes[:, self.sines] * sin + slopes[:, self.cosines] * cos
        return np.hstack([second[:, self.plain], turning])

    def spread(self, spread: Array) -> Array:
        """Each state's std, from each observation's."""
        return np.r_[spread[self.plain], np.hypot(spread[self.sines], spread[self.cosines])]


def find_angles(observations: Array) -> AngleEncoding:
    """Take each pair of moving columns whose squares have always added up to 1 for an angle."""
    squares = observations**2
    bounded = squares.max(0) < 1 + ON_CIRCLE
    moving = np.ptp(squares, axis=0) > 10 * ON_CIRCLE
    paired: list[int] = []
    for pair in combinations(np.flatnonzero(bounded & moving).tolist(), 2):
        if set(pair).isdisjoint(paired) and np.abs(squares[:, pair].sum(1) - 1).max() < ON_CIRCLE:
            paired += pair
    sines = np.array(paired[::2], int)
    cosines = np.array(paired[1::2], int)
    return AngleEncoding(np.delete(np.arange(squares.shape[1]), paired), sines, cosines)
