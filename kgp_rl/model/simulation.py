"""One free run through a whole series, with its band."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.free_runs import band_factors, disturbance_before, doubts, run
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.physics import require_finite
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Series

CHUNK = 4000
"""Rows that are simulated at once, which bounds the memory."""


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
    read = ~np.isnan(values[:, :sensors].sum(1))
    leads_on = series.linked[:-1] & ~np.isnan(values[:-1, sensors:]).any(1)
    edges = np.r_[0, (~leads_on).nonzero()[0] + 1, len(values)]
    for start, stop in np.c_[edges[:-1], edges[1:]][np.diff(edges) > known]:
        counts = np.r_[0, read[start : stop - 1].cumsum()]
        for first in start + (counts[known:] - counts[:-known] == known).nonzero()[0][:1]:
            std[first + known : stop] = _stretch(plant, normaliser, values[first:stop], known)
            predicted[first + known : stop] = True
    return Simulation(values[:, :sensors].copy(), std, predicted)


def _stretch(plant: Plant, normaliser: ActionNormaliser, values: Array, known: int) -> Array:
    """Overwrite the sensors after the `known` rows with predictions, and return their stds."""
    window = plant.window
    stds = []
    load = np.zeros(0)
    values[known:, : window.sensors] = values[known - 1, : window.sensors]
    for at in range(known, len(values), CHUNK):
        before = at if at == known else window.history + 1
        own = values[at - before : at + CHUNK]
        steps = window.steps(Series(own, np.ones(len(own), bool)), normaliser)
        if at == known:
            load = disturbance_before(plant, steps, np.array([known - 1]), known)
        x = steps.x[before - 1 :, None]
        own[before:, : window.sensors] = run(plant, x, load)[:, 0]
        if plant.physics:
            require_finite(own[before:, : window.sensors], window, x[:, 0])
        ahead = at - known + 1 + np.arange(len(x))
        factors = 1.0 if plant.band is None else band_factors(plant.band, ahead)
        stds.append(doubts(plant, x)[:, 0] * factors)
    return np.concatenate(stds)
