"""Free runs on rows that the weights were not fitted to: their errors, and their band."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.free_runs import Runs, band_factors, one_step_stds, runs_from
from kgp_rl.model.linearisation import jacobians
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps

Z = 1.96
"""Half the width of a 95% band, in stds."""
FOLDS = 4
"""The blocks in which the rows are held out. Each costs one more fit of the weights."""
STARTS = 8
"""The runs that start within the length of one run, so that a short log still gives many errors."""
USELESS_ERROR = 0.5
"""Candidates are compared up to the step at which even the best is wrong by this share of a
sensor's std."""
NEGLIGIBLE_ERROR = 0.002
"""A sensor that is predicted to within this share of its std must not decide the choice."""
DOUBLINGS = 12
"""The band is tabulated for runs of up to 2^12 steps, and is constant beyond."""
FEWEST_ERRORS = 10
"""A length of run with fewer held-out errors is not calibrated by them."""
LEAST_DRIFT = 0.03
"""A drift under this share of the noise's std is the prior's guess, and not shown by the data."""


class Folds:
    """The steps in blocks. Each block is predicted by a plant that was fitted to the others.

    `blocks` has each block's rows, and `others` the mask of the rows that its plant may see.
    """

    def __init__(self, steps: Steps, history: int, length: int) -> None:
        self.steps = steps
        self.length = length
        rows = np.arange(len(steps))
        self.blocks = np.array_split(rows, min(FOLDS, len(rows)))
        # The rows just after a block hold its readings in their history.
        self.others = [(rows < block[0]) | (rows > block[-1] + history) for block in self.blocks]

    def runs(self, plants: Sequence[Plant], length: int) -> list[Runs]:
        """In each block, its plant's overlapping runs. With a `length` of 1, one from each row."""
        runs = []
        for plant, block in zip(plants, self.blocks, strict=True):
            stride = max(min(length, len(block)) // STARTS, 1)
            runs.append(runs_from(plant, self.steps[: block[-1] + 1], block[::stride], length))
        return runs

    def curve(self, plants: Sequence[Plant]) -> "ErrorCurve":
        sensors = plants[0].window.sensors
        spread = spread_of(self.steps.x[:, :sensors])
        curve = ErrorCurve(np.zeros((self.length, sensors)), np.zeros((self.length, 1)))
        for runs in self.runs(plants, self.length):
            # Errors are cut at 2 stds, so that one run that diverges does not decide.
            squares = np.minimum(np.abs(runs.errors) / spread, 2) ** 2
            curve.squares[: len(squares)] += squares.sum(1)
            curve.counts[: len(squares), 0] += runs.valid.sum(1)
        return curve


class ErrorCurve(NamedTuple):
    """A candidate's held-out errors, by the step of the run."""

    squares: Array
    """(length, sensors): the sums of the squared errors, each in units of its sensor's std."""
    counts: Array
    """(length, 1): the number of errors in those sums."""


def scores(curves: Sequence[ErrorCurve]) -> Array:
    """Each candidate's rms error, as a geometric mean over the sensors. All had the same runs."""
    squares = np.array([curve.squares for curve in curves])
    counts = curves[0].counts
    best_by_step = np.sqrt(squares / np.maximum(counts, 1)).mean(-1).min(0)
    useful = 1 + np.logical_and.accumulate(best_by_step < USELESS_ERROR).sum()
    errors = np.sqrt(squares[:, :useful].sum(1) / counts[:useful].sum())
    return np.exp(np.log(errors + NEGLIGIBLE_ERROR).mean(1))


class Residuals(NamedTuple):
    """The errors of held-out runs, with one row for each step of each run."""

    errors: Array
    """(rows, sensors), as is `stds`."""
    stds: Array
    """The runs' `one_step_stds`."""
    ahead: Indices
    """The steps since the run's start."""
    blocks: Indices
    """The block that the run lies in."""

    @classmethod
    def of(cls, folds: Folds, plants: Sequence[Plant], length: int) -> "Residuals":
        parts = []
        for block, runs in enumerate(folds.runs(plants, length)):
            stds = one_step_stds(plants[block], runs.x)[runs.valid]
            ahead = runs.valid.nonzero()[0] + 1
            parts.append(cls(runs.errors[runs.valid], stds, ahead, np.full(len(ahead), block)))
        return cls(*[np.concatenate(field) for field in zip(*parts, strict=True)])

    def where(self, rows: Mask) -> "Residuals":
        return Residuals(self.errors[rows], self.stds[rows], self.ahead[rows], self.blocks[rows])

    def needed_factors(self) -> Array:
        """For each sensor, the factor on the stds with which the 95% band holds 95% of errors."""
        return np.quantile(np.abs(self.errors) / self.stds, 0.95, axis=0) / Z

    def inside(self, band: Array) -> Mask:
        """Whether each error lies in the 95% band of a plant with that `Plant.band`."""
        return np.abs(self.errors) <= Z * self.stds * band_factors(band, self.ahead)


def calibrated_band(plant: Plant, one_step: Residuals, free: Residuals) -> Array:
    """`Plant.band`, which never narrows with the length of a run.

    Beyond the longest held-out runs, it grows as noise and disturbance do in the linearised plant.
    """
    band = [one_step.needed_factors()]
    for doubling, growth in enumerate(_growth_per_doubling(plant), 1):
        rows = np.abs(np.log2(free.ahead) - doubling) <= 0.5
        if rows.sum() >= FEWEST_ERRORS:
            band.append(np.maximum(free.where(rows).needed_factors(), band[-1]))
        else:
            band.append(band[-1] * growth)
    return np.array(band)


def _growth_per_doubling(plant: Plant) -> Array:
    """(DOUBLINGS, sensors): the factor on the std each time that a run's length doubles.

    If n steps have the transition matrix A and add the covariance Q, then 2 n steps have A A and
    add Q + A Q A'. The state is followed by the disturbance.
    """
    window = plant.window
    noise = plant.regression.noise_stds**2
    drift = np.maximum(plant.regression.drift_stds**2 - LEAST_DRIFT**2 * noise, 0)
    transition = _mean_transition(plant)
    covariance = np.diag(np.r_[plant.in_states(noise), drift])
    variances = []
    with np.errstate(all="ignore"):
        for _ in range(DOUBLINGS + 1):
            variances.append(covariance.diagonal()[window.predicted][window.encoding.owners])
            covariance = covariance + transition @ covariance @ transition.T
            transition = transition @ transition
        ratios = np.sqrt(np.divide(variances[1:], variances[:-1]))
    return np.nan_to_num(ratios, nan=2.0).clip(1, 2)


def _mean_transition(plant: Plant) -> Array:
    """The transition matrix of [state, disturbance], averaged over the plant's sample."""
    outputs = plant.window.encoding.size
    in_state, _ = jacobians(plant, plant.sample)
    transition = np.eye(len(in_state) + outputs)
    transition[: len(in_state)] = np.hstack([in_state, plant.in_states(np.eye(outputs)).T])
    return transition
