"""Angles that are observed as a sine and a cosine.

A model that predicts the two separately lets them drift off their circle, to where it has no data,
and a quadratic model in them misses the circle's curvature. So each such pair becomes one angle in
the planner's state, which has the other observations first and then the angles.
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from kgp_rl.core.arrays import Array, Indices


@dataclass
class AngleEncoding:
    plain: Indices
    sines: Indices
    cosines: Indices

    @property
    def size(self) -> int:
        return len(self.plain) + len(self.sines)

    @property
    def angles(self) -> slice:
        return slice(len(self.plain), None)

    @property
    def owners(self) -> Indices:
        """The state that each observation belongs to."""
        angles = np.arange(len(self.plain), self.size)
        places = np.r_[self.plain, self.sines, self.cosines].argsort()
        return np.r_[: len(self.plain), angles, angles][places]

    @property
    def columns(self) -> Indices:
        """(2, states): the observations that each state is made from."""
        return np.stack([np.r_[self.plain, self.sines], np.r_[self.plain, self.cosines]])

    def state(self, observations: Array) -> Array:
        if not len(self.sines):
            return observations[..., self.plain]
        angles = np.arctan2(observations[..., self.sines], observations[..., self.cosines])
        return np.concatenate([observations[..., self.plain], angles], -1)

    def observation(self, states: Array) -> Array:
        if not len(self.sines):
            return states
        result = np.empty((*states.shape[:-1], self.size + len(self.sines)))
        result[..., self.plain] = states[..., : len(self.plain)]
        angles = states[..., self.angles]
        result[..., self.sines] = np.sin(angles)
        result[..., self.cosines] = np.cos(angles)
        return result

    def difference(self, after: Array, before: Array) -> Array:
        """Of two states, the short way round."""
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
        """Likewise for a diagonal Hessian (n, observations)."""
        sin = observations[:, self.sines]
        cos = observations[:, self.cosines]
        turning = second[:, self.sines] * cos**2 + second[:, self.cosines] * sin**2
        turning -= slopes[:, self.sines] * sin + slopes[:, self.cosines] * cos
        return np.hstack([second[:, self.plain], turning])

    def spread(self, spread: Array) -> Array:
        """Each state's, from each observation's."""
        return np.r_[spread[self.plain], np.hypot(spread[self.sines], spread[self.cosines])]

    def same(self, other: "AngleEncoding") -> bool:
        return all(map(np.array_equal, vars(self).values(), vars(other).values()))


def find_angles(observations: Array) -> AngleEncoding:
    """Pairs whose squares have always added up to 1, to float32's precision."""
    squares, pairs = observations**2, []  # type: ignore[var-annotated]
    inside = (squares.max(0) < 1 + 1e-5) & (np.ptp(squares, axis=0) > 1e-4)
    for pair in combinations(inside.nonzero()[0], 2):
        free = not any(i in taken for taken in pairs for i in pair)
        if free and np.abs(squares[:, pair].sum(1) - 1).max() < 1e-5:
            pairs.append(pair)
    sines, cosines = np.array(pairs, int).reshape(-1, 2).T.copy()
    return AngleEncoding(
        np.setdiff1d(np.arange(squares.shape[1]), np.r_[sines, cosines]), sines, cosines
    )
