"""Which inputs the model relies on."""

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.codes import Codes
from kgp_rl.model.plant import Plant


def influence(plant: Plant, codes: Codes) -> Array:
    """(sensors, observations + actions): each input's share in what moves each sensor's change."""
    effects = np.abs(plant.predict_with_slopes(plant.sample)[1]).mean(0) * plant.sample.std(0)
    seen, coded = np.split(effects[plant.window.chart.owners], [-codes.size], 1)
    shares = np.hstack([seen, coded @ np.eye(codes.actions)[codes.owners]])
    return shares / np.maximum(shares.sum(1, keepdims=True), 1e-300)
