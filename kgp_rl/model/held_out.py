"""Free runs on rows that the weights were not fitted to: their errors, and their band."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import constants
from kgp_rl.model.free_runs import Runs, band_factors, doubts, runs_from
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps

Z = 1.96
NEGLIGIBLE = 0.002
"""Of the spread. A sensor that is predicted better than this must not decide the choice."""
SHOWN_DRIFT = 0.03
"""Of the noise's std. A smaller drift is the prior's guess, and not what the data show."""
DOUBLINGS, FEWEST = 12, 10
"""The band is tabulated up to 2^12 steps. Lengths with under 10 errors are not calibrated."""


class Folds:
    """The steps in blocks. Each block is predicted by a plant that was fitted to the others."""

    def __init__(self, steps: Steps, history: int, length: int) -> None:
        self.steps = steps
        self.length = length
        rows = np.arange(len(steps))
        self.blocks = np.array_split(rows, min(constants.FOLDS, len(rows)))
        # The rows just after a block hold its readings in their history.
        self.others = [(rows < own[0]) | (rows > own[-1] + history) for own in self.blocks]

    def runs(self, plants: Sequence[Plant], length: int | None = None) -> list[Runs]:
        """In each block, several overlapping runs. With a `length` of 1, one from each row."""
        length = length or self.length
        runs = []
        for plant, block in zip(plants, self.blocks, strict=True):
            starts = block[:: max(min(length, len(block)) // constants.STARTS, 1)]
            runs.append(runs_from(plant, self.steps[: block[-1] + 1], starts, length))
        return runs

    def curve(self, plants: Sequence[Plant]) -> Array:
        """(length, sensors + 1): sums of squared errors over the spread, and their count."""
        sensors = plants[0].window.sensors
        spread = spread_of(self.steps.x[:, :sensors])
        sums = np.zeros((self.length, sensors + 1))
        for runs in self.runs(plants):
            squares = np.minimum(np.abs(runs.errors) / spread, 2) ** 2
            sums[: len(squares)] += np.column_stack([squares.sum(1), runs.valid.sum(1)])
        return sums


def scores(curves: Sequence[Array]) -> Array:
    """Each curve's rms error over the spread, as a geometric mean over the sensors."""
    sums = np.array(curves)[..., :-1]
    counts = curves[0][:, -1:]
    by_step = np.sqrt(sums / np.maximum(counts, 1)).mean(-1).min(0)
    useful = 1 + np.logical_and.accumulate(by_step < constants.LOST).sum()
    errors = np.sqrt(sums[:, :useful].sum(1) / counts[:useful].sum())
    return np.exp(np.log(errors + NEGLIGIBLE).mean(1))


class Misses(NamedTuple):
    """One row for each step of each run."""

    errors: Array
    doubts: Array
    ahead: Indices
    blocks: Indices

    @classmethod
    def of(cls, folds: Folds, plants: Sequence[Plant], length: int | None = None) -> "Misses":
        parts = []
        for block, (plant, runs) in enumerate(zip(plants, folds.runs(plants, length), strict=True)):
            ahead = runs.valid.nonzero()[0] + 1
            valid = runs.valid
            parts.append(
                (runs.errors[valid], doubts(plant, runs.x)[valid], ahead, 0 * ahead + block)
            )
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, rows: Mask) -> "Misses":
        return Misses(self.errors[rows], self.doubts[rows], self.ahead[rows], self.blocks[rows])

    def needed(self) -> Array:
        """For each sensor, the factor on the doubts with which the 95% band holds 95%."""
        return np.quantile(np.abs(self.errors) / self.doubts, 0.95, axis=0) / Z

    def inside(self, band: Array) -> Mask:
        return np.abs(self.errors) <= Z * self.doubts * band_factors(band, self.ahead)


def calibrated_band(plant: Plant, single: Misses, free: Misses) -> Array:
    """`Plant.band`. Past the longest runs it grows as the noise and the load do in the plant."""
    band = [single.needed()]
    growth = _growth(plant)
    for k in range(1, DOUBLINGS + 1):
        rows = np.abs(np.log2(free.ahead) - k) <= 0.5
        enough = rows.sum() >= FEWEST
        band.append(
            np.maximum(free.where(rows).needed(), band[-1]) if enough else band[-1] * growth[k - 1]
        )
    return np.array(band)


def _growth(plant: Plant) -> Array:
    """(DOUBLINGS, sensors): the factor on the std each time that a run's length doubles.

    The linearised state is followed by the load. A run of 2 n steps is two of n steps in a row.
    """
    window = plant.window
    x = plant.sample
    noise = plant.regression.noise_stds**2
    slopes = plant.step_with_slopes(x)[1][..., : window.width]
    changes = np.nan_to_num(window.state_encoding.slopes(x[:, : window.width], slopes)).mean(0)
    carry = np.eye(len(changes) + len(noise))
    variances = []
    carry[: len(changes)] += np.hstack([changes, plant.in_states(np.eye(len(noise))).T])
    drift = np.maximum(plant.regression.drift_stds**2 - SHOWN_DRIFT**2 * noise, 0)
    covariance = np.diag(np.r_[plant.in_states(noise), drift])
    with np.errstate(all="ignore"):
        for _ in range(DOUBLINGS + 1):
            variances.append(covariance.diagonal()[window.predicted][window.encoding.owners])
            covariance = covariance + carry @ covariance @ carry.T
            carry = carry @ carry
        ratios = np.sqrt(np.divide(variances[1:], variances[:-1]))
    return np.nan_to_num(ratios, nan=2.0).clip(1, 2)
