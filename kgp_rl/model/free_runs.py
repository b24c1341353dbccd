"""Free runs: the model is fed its own predictions, with the recorded actions and disturbances."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.constants import INITIAL_WALK_STEPS, KNOWN_ROWS, OUTLIER_Z
from kgp_rl.model.disturbance import latest_disturbance
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Steps


class Runs(NamedTuple):
    """A batch of free runs. Arrays have the step first, and then the run."""

    valid: Mask
    """False once a run has reached the end of its episode, or a gap."""
    x: Array
    """The inputs that the model was given."""
    predicted: Array
    """The sensors after each step, as is `measured`."""
    measured: Array

    @property
    def errors(self) -> Array:
        """They are 0 where a run has ended, and huge where the user's physics was undefined."""
        return np.nan_to_num(self.predicted - self.measured, nan=1e30) * self.valid[..., None]


def run(plant: Plant, x: Array, disturbances: Array) -> Array:
    """The sensors (steps, runs, sensors) that the model predicts from inputs x (steps, runs, d).

    After the first step, the readings in x are overwritten with the predictions. The unmeasured
    `disturbances` add to the outputs' changes, and broadcast to (steps, runs, outputs).

    Fits, validations, simulations and step responses all use this loop. `rollout.roll_out` is for
    a control law: it moves the whole history at each step, and here all but the readings is known.
    """
    steps, runs, _ = x.shape
    low, high = plant.limits
    size = plant.window.sensors
    columns = plant.window.readings
    encoding = plant.window.encoding
    has_angles = len(encoding.sines) > 0
    disturbances = np.broadcast_to(disturbances, (steps, runs, encoding.size))
    # Time runs backward along each row, so that a step's readings with their history are a slice.
    readings = np.empty((runs, steps * size + len(columns)))
    latest = steps * size
    readings[:, latest:] = x[0][:, columns]
    with np.errstate(all="ignore"):
        for inputs, disturbance in zip(x, disturbances, strict=True):
            inputs[:, columns] = readings[:, latest : latest + len(columns)]
            change = plant.predict(inputs) + disturbance
            after = encoding.moved(inputs, change) if has_angles else inputs[:, :size] + change
            np.minimum(np.maximum(after, low), high, out=readings[:, latest - size : latest])
            latest -= size
    return readings[:, : steps * size].reshape(runs, steps, size)[:, ::-1].swapaxes(0, 1)


def runs_from(
    plant: Plant, steps: Steps, starts: Indices, length: int, disturbances: Array | None = None
) -> Runs:
    """A run of up to `length` steps from each of the rows `starts`.

    `disturbances` has a row for each of the `steps`. Without it, each run has a constant
    disturbance, which is estimated from the rows before its start.
    """
    rows, valid = steps.around(starts, np.arange(length))
    longest = max(valid.sum(1).tolist(), default=1)
    rows = rows.T[:longest]
    x = steps.x[rows]
    measured = plant.window.encoding.moved(x, steps.y[rows])
    if disturbances is None:
        predicted = run(plant, x, disturbance_before(plant, steps, starts))
    else:
        predicted = run(plant, x, disturbances[rows])
    encoding = plant.window.encoding
    if len(encoding.dials):  # a prediction that is just across a wrap is no large error
        measured = predicted - encoding.apart(predicted, measured)
    return Runs(valid.T[:longest], x, predicted, measured)


def disturbance_before(
    plant: Plant, steps: Steps, starts: Indices, known: int = KNOWN_ROWS
) -> Array:
    """(starts, outputs): the disturbance estimate from the `known` rows up to each start."""
    rows, seen = steps.around(starts, np.arange(plant.window.history + 1 - known, 0))
    needed, places = np.unique(rows, return_inverse=True)
    residuals = (steps.y[needed] - plant.predict(steps.x[needed]))[places.reshape(rows.shape)]
    noise = plant.regression.noise_stds
    drift = plant.regression.drift_stds
    largest = OUTLIER_Z * np.hypot(noise, INITIAL_WALK_STEPS**0.5 * drift)
    return latest_disturbance(residuals.clip(-largest, largest), seen, noise**2, drift**2)


def one_step_stds(plant: Plant, x: Array) -> Array:
    """(steps, runs, sensors): the GP's uncalibrated std along runs with the inputs x.

    It includes the noise, and is an rms over the latest KNOWN_ROWS steps. It grows where a run
    leaves the data. `band_factors` turns it into the std of the run itself.
    """
    regression = plant.regression
    with np.errstate(all="ignore"):
        stds = np.hypot(plant.std(x.reshape(-1, x.shape[-1])), regression.noise_stds)
    stds = np.nan_to_num(stds / regression.widenings, nan=1e30)
    variances = np.square(stds).reshape(*x.shape[:2], -1)
    totals = variances.copy()
    for lag in range(1, min(KNOWN_ROWS, len(x))):
        totals[lag:] += variances[:-lag]
    counts = np.minimum(np.arange(len(x)) + 1, KNOWN_ROWS)[:, None, None]
    return np.maximum(np.sqrt(totals / counts)[..., plant.window.encoding.owners], 1e-30)


def growth(plant: Plant, ahead: Indices) -> Array:
    """(len(ahead), outputs): the std of a free run of so many steps, over that of one step."""
    factors = band_factors(plant.band, ahead)[:, plant.window.encoding.columns[0]]
    return factors / plant.regression.widenings


def band_factors(band: Array, ahead: Indices) -> Array:
    """(len(ahead), sensors): `Plant.band`, interpolated to so many steps."""
    doublings = np.log2(ahead)
    return np.transpose([np.interp(doublings, range(len(band)), column) for column in band.T])
