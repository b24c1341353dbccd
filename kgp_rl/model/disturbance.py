"""The unmeasured disturbance: a random walk within each episode, seen through white noise.

It adds to an output's change. `drift` is the variance of its step, and `noise` that of the noise.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky_banded, solve_banded

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.constants import INITIAL_WALK_STEPS


class Clock(NamedTuple):
    """When each row was taken. The rows are in order."""

    episodes: Indices
    times: Indices

    def of(self, rows: Mask | Indices) -> "Clock":
        return Clock(self.episodes[rows], self.times[rows])

    def firsts(self) -> Mask:
        """Whether each row is the first of its episode."""
        return np.diff(self.episodes, prepend=-1) != 0

    def ages(self) -> Indices:
        """The steps that the walk has made by each row, which is its variance if `drift` is 1."""
        firsts = self.firsts()
        began = self.times[firsts][firsts.cumsum() - 1]
        return INITIAL_WALK_STEPS + self.times - began

    def walk(self) -> Array:
        """(rows, rows): the walk's covariance if `drift` is 1."""
        ages = self.ages().astype(float)
        same_episode = self.episodes[:, None] == self.episodes
        return np.where(same_episode, np.minimum.outer(ages, ages), 0.0)


class Whitener:
    """Whitens the covariance R of the noise plus the disturbance, in a time linear in the rows.

    With D taking differences within each episode, D R D' is tridiagonal. If that is C C', then
    C^-1 D whitens.
    """

    def __init__(self, clock: Clock, noise: float, drift: float) -> None:
        ages = clock.ages()
        firsts = clock.firsts()
        self._noise = noise
        self._follows = ~firsts[1:]
        of_firsts = noise + drift * ages
        of_differences = 2 * noise + drift * np.diff(ages, prepend=0)
        diagonal = np.where(firsts, of_firsts, of_differences)
        below = np.append(-noise * self._follows, 0)
        self._root = cholesky_banded([diagonal, below], lower=True)

    def __call__(self, columns: Array) -> Array:
        """C^-1 D times `columns` (rows, k)."""
        differences = columns.copy()
        differences[1:] -= columns[:-1] * self._follows[:, None]
        return solve_banded((1, 0), self._root, differences, check_finite=False)

    def disturbance(self, residuals: Array) -> Array:
        """The disturbance's posterior mean at each row: residuals - noise R^-1 residuals."""
        transposed_root = [np.roll(self._root[1], 1), self._root[0]]
        solved = solve_banded((0, 1), transposed_root, self(residuals[:, None])[:, 0])
        solved[:-1] -= solved[1:] * self._follows  # times D'
        return residuals - self._noise * solved


def latest_disturbance(residuals: Array, seen: Mask, noise: Array, drift: Array) -> Array:
    """(runs, outputs): a Kalman filter's estimate after the `residuals` (runs, steps, outputs).

    The filter skips the steps that are not `seen` (runs, steps).
    """
    estimate = np.zeros((len(residuals), len(noise)))
    variance = estimate + INITIAL_WALK_STEPS * drift
    for t in range(residuals.shape[1]):
        is_seen = seen[:, t, None]
        gain = np.where(is_seen, variance / np.maximum(variance + noise, 1e-300), 0.0)
        estimate = estimate + gain * (residuals[:, t] - estimate)
        variance = np.where(is_seen, (1 - gain) * variance + drift, variance)
    return estimate
