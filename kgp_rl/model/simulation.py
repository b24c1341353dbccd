"""One free run through a whole series, with its band."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.free_runs import band_factors, disturbance_before, one_step_stds, run
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.physics import require_finite
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Series

CHUNK = 4000
"""The rows that are simulated at once, which bounds the memory."""


class Simulation(NamedTuple):
    """One row for each of the series'. Those that are not `predicted` have the readings."""

    mean: Array
    std: Array
    predicted: Mask


def simulate(plant: Plant, normaliser: ActionNormaliser, series: Series, known: int) -> Simulation:
    """Each unbroken stretch starts from its first `known` whole rows, and reads no later sensor."""
    values = series.values.copy()
    sensors = plant.window.sensors
    std = np.tile(plant.regression.noise_stds[plant.window.encoding.owners], (len(values), 1))
    predicted = np.zeros(len(values), bool)
    for start, stop in _stretches(series, sensors, known):
        std[start + known : stop] = _simulate_stretch(plant, normaliser, values[start:stop], known)
        predicted[start + known : stop] = True
    return Simulation(values[:, :sensors].copy(), std, predicted)


def _stretches(series: Series, sensors: int, known: int) -> Iterator[tuple[int, int]]:
    """The start and the stop of each run. It stops at a gap in the time or in an input."""
    values = series.values
    has_readings = ~np.isnan(values[:, :sensors].sum(1))
    leads_on = series.linked[:-1] & ~np.isnan(values[:-1, sensors:]).any(1)
    edges = [0, *(np.flatnonzero(~leads_on) + 1).tolist(), len(values)]
    for start, stop in pairwise(edges):
        if stop - start <= known:
            continue
        counts = np.r_[0, has_readings[start : stop - 1].cumsum()]
        can_start = counts[known:] - counts[:-known] == known
        if can_start.any():
            yield start + int(can_start.argmax()), stop


def _simulate_stretch(
    plant: Plant, normaliser: ActionNormaliser, values: Array, known: int
) -> Array:
    """Overwrite the sensors after the `known` rows with predictions, and return their stds."""
    window = plant.window
    # Any finite readings will do here, so that each row counts as a step.
    values[known:, : window.sensors] = values[known - 1, : window.sensors]
    opening = window.steps(Series.unbroken(values[: known + 1]), normaliser)
    disturbance = disturbance_before(plant, opening, np.array([known - 1]), known)
    stds = []
    for first in range(known, len(values), CHUNK):
        past = min(window.history + 1, first)
        chunk = values[first - past : first + CHUNK]
        x = window.steps(Series.unbroken(chunk), normaliser).x[past - 1 :, None]
        chunk[past:, : window.sensors] = run(plant, x, disturbance)[:, 0]
        if plant.physics:
            require_finite(chunk[past:, : window.sensors], window, x[:, 0])
        ahead = first - known + 1 + np.arange(len(x))
        stds.append(one_step_stds(plant, x)[:, 0] * band_factors(plant.band, ahead))
    return np.concatenate(stds)
