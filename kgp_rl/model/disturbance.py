"""The load: a random walk within each episode, which is seen through white noise."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky_banded, solve_banded

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import constants


class Clock(NamedTuple):
    """When each row was taken. The rows are in order."""

    episodes: Indices
    times: Indices

    def of(self, rows: Mask | Indices) -> "Clock":
        return Clock(self.episodes[rows], self.times[rows])

    def ages(self) -> tuple[Indices, Mask]:
        """The variance of a unit walk at each row, and whether that row is its episode's first."""
        first = np.diff(self.episodes, prepend=-1) != 0
        return constants.HEAD_START + self.times - self.times[first][first.cumsum() - 1], first

    def walk(self) -> Array:
        """The covariance of a unit walk."""
        ages = self.ages()[0]
        return 1.0 * np.minimum.outer(ages, ages) * (self.episodes[:, None] == self.episodes)


class Whitener:
    """For the covariance R of the noise plus the load, in a time that is linear in the rows.

    With D taking differences within each episode, D R D' is tridiagonal. If that is C C', then
    C^-1 D whitens.
    """

    def __init__(self, clock: Clock, noise: float, drift: float) -> None:
        (ages, first) = clock.ages()
        self._noise = noise
        self._follows = ~first[1:]
        own = np.where(first, noise + drift * ages, 2 * noise + drift * np.diff(ages, prepend=0))
        self._root = cholesky_banded([own, np.append(-noise * self._follows, 0)], lower=True)

    def __call__(self, columns: Array) -> Array:
        differences = columns.copy()
        differences[1:] -= columns[:-1] * self._follows[:, None]
        return solve_banded((1, 0), self._root, differences, check_finite=False)

    def load(self, misses: Array) -> Array:
        """The posterior mean of the load at each row: misses - noise R^-1 misses."""
        upper = [np.roll(self._root[1], 1), self._root[0]]
        pulls = solve_banded((0, 1), upper, self(misses[:, None])[:, 0])
        pulls[:-1] -= pulls[1:] * self._follows
        return misses - self._noise * pulls


def latest_disturbance(misses: Array, seen: Mask, noise: Array, drift: Array) -> Array:
    """The Kalman filter's load (runs, outputs) after those `misses` (runs, steps, outputs) that
    are `seen` (runs, steps)."""
    load = np.zeros((len(misses), len(noise)))
    doubt = load + constants.HEAD_START * drift
    for miss, counts in zip(misses.swapaxes(0, 1), seen.T[..., None], strict=True):
        gain = counts * doubt / np.maximum(doubt + noise, 1e-300)
        load = load + gain * (miss - load)
        doubt = (1 - gain) * doubt + counts * drift
    return load
