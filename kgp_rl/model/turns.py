"""Angles that are observed in radians, and keep counting after a whole turn.

A GP learns each turn of such a sensor anew. With its sine and cosine in its place, one turn serves
for all.
"""

import math
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import constants
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.history import POINTS
from kgp_rl.model.plant import Recipe
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window


def find_turns(window: Window, steps: Steps) -> list[int]:
    """The `window`'s own, and any other sensor with which a periodic GP is far better."""
    turns, chart, noise = window.turns, window.chart, None
    middle = chart.state(steps.x) + steps.y / 2
    rates = np.hstack([middle[:, : len(chart.plain)], steps.x[:, window.width :]])
    rates = (rates - rates.mean(0)) / spread_of(rates)
    for column, changes in zip(chart.plain.tolist(), steps.y.T, strict=False):
        if column in turns or np.ptp(steps.x[:, column]) < math.tau:
            continue
        # To save fits, it must be the integral of another sensor or of an action.
        if np.abs(changes @ rates).max() <= constants.INTEGRAL * len(changes) * changes.std():
            continue
        noise = _noise(replace(window, turns=turns), steps) if noise is None else noise
        trial = _noise(replace(window, turns=[*turns, column]), steps)
        if np.log(noise / trial).sum() > math.log(constants.TURN_GAIN):
            turns, noise = [*turns, column], trial
    return turns


def _noise(window: Window, steps: Steps) -> Array:
    """What a GP leaves of each output, as a share of its usual change."""
    fitter = Fitter(window, steps, POINTS)
    plant = fitter.plant(Recipe([fitter.tune()]))
    return np.maximum(plant.regression.noise_stds / plant.units, constants.EXACT)
