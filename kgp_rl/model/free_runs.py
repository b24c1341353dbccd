"""Free runs: the model is fed its own predictions, with the recorded actions and disturbances."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model import constants
from kgp_rl.model.disturbance import latest_disturbance
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Steps


class Runs(NamedTuple):
    """Arrays have the step first, and then the run."""

    rows: Indices
    valid: Mask
    """A run ends where its rows do."""
    x: Array
    """The inputs that the model was given."""
    predicted: Array
    """The sensors after each step, as is `measured`."""
    measured: Array

    @property
    def errors(self) -> Array:
        """They are 0 where a run has ended, and huge where physics was undefined."""
        return np.nan_to_num(self.predicted - self.measured, nan=1e30) * self.valid[..., None]


def run(plant: Plant, x: Array, loads: Array) -> Array:
    """The sensors (steps, runs, sensors), from inputs x (steps, runs, d) and the outputs' loads.

    After the first step, the readings in x are overwritten with the predictions.
    """
    window = plant.window
    (steps, runs, _) = x.shape
    (low, high) = plant.limits
    size = window.sensors
    columns = window.readings
    encoding = window.encoding
    loads = np.broadcast_to(loads, (steps, runs, encoding.size))
    angular = len(encoding.sines)
    # Time runs backward here, so that the latest readings are one slice.
    trail = np.empty((runs, steps * size + len(columns)))
    trail[:, steps * size :] = x[0][:, columns]
    with np.errstate(all="ignore"):
        for now, load, at in zip(x, loads, range(steps * size, 0, -size), strict=True):
            now[:, columns] = trail[:, at : at + len(columns)]
            change = plant.predict(now) + load
            seen = now[:, :size]
            after = (
                encoding.observation(encoding.state(seen) + change) if angular else seen + change
            )
            np.minimum(np.maximum(after, low), high, out=trail[:, at - size : at])
    return trail[:, : steps * size].reshape(runs, steps, size)[:, ::-1].swapaxes(0, 1)


def runs_from(
    plant: Plant, steps: Steps, starts: Indices, length: int, loads: Array | None = None
) -> Runs:
    """`loads` has a row for each step. Without it, the rows before a start show its load."""
    rows, valid = steps.around(starts, np.arange(length))
    kept = max(valid.sum(1).tolist(), default=1)
    rows = rows.T[:kept]
    valid = valid.T[:kept]
    encoding = plant.window.encoding
    x = steps.x[rows]
    measured = encoding.observation(encoding.state(x) + steps.y[rows])
    loads = disturbance_before(plant, steps, starts) if loads is None else loads[rows]
    predicted = run(plant, x, loads)
    return Runs(rows, valid, x, predicted, measured)


def disturbance_before(
    plant: Plant, steps: Steps, starts: Indices, known: int = constants.KNOWN
) -> Array:
    """(starts, outputs), from the steps within the `known` rows up to each start."""
    rows, seen = steps.around(starts, np.arange(plant.window.history + 1 - known, 0))
    needed, places = np.unique(rows, return_inverse=True)
    misses = (steps.y[needed] - plant.predict(steps.x[needed]))[places.reshape(rows.shape)]
    noise = plant.regression.noise_stds
    drift = plant.regression.drift_stds
    most = constants.OUTLIER_Z * np.hypot(noise, constants.HEAD_START**0.5 * drift)
    return latest_disturbance(misses.clip(-most, most), seen, noise**2, drift**2)


def doubts(plant: Plant, x: Array) -> Array:
    """(steps, runs, sensors): the one-step std along the runs, as an rms over the latest steps.

    It grows where a run leaves the data. `Plant.band` turns it into the run's own std.
    """
    with np.errstate(all="ignore"):
        flat = np.hypot(plant.std(x.reshape(-1, x.shape[-1])), plant.regression.noise_stds)
    widenings = [output.widening for output in plant.regression.outputs]
    squares = np.square(np.nan_to_num(flat / widenings, nan=1e30)).reshape(*x.shape[:2], -1)
    totals = sum(
        np.pad(squares[: len(x) - lag], ((lag, 0), (0, 0), (0, 0)))
        for lag in range(min(constants.KNOWN, len(x)))
    )
    counts = np.minimum(np.arange(len(x)) + 1, constants.KNOWN)[:, None, None]
    return np.maximum(np.sqrt(totals / counts)[..., plant.window.encoding.owners], 1e-30)


def growth(plant: Plant, ahead: Indices) -> Array:
    """(len(ahead), outputs): the std of a free run of so many steps, over that of one step."""
    encoding = plant.window.encoding
    widenings = [o.widening for o in plant.regression.outputs]
    assert plant.band is not None
    return band_factors(plant.band, ahead)[:, np.r_[encoding.plain, encoding.sines]] / widenings


def band_factors(band: Array, ahead: Indices) -> Array:
    """(len(ahead), sensors): `Plant.band` after so many steps."""
    return np.transpose([np.interp(np.log2(ahead), range(len(band)), own) for own in band.T])
