"""The model's mean, stepped forward under a control law, for a batch of states at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.plant import Plant

Law = Callable[[int, Array], Array]
"""From the step's number and the states (..., d) to the controls (..., m)."""


class Rollout(NamedTuple):
    states: Array
    """(steps + 1, ..., d), from the start on."""
    controls: Array
    """(steps, ..., m)."""


def roll_out(
    plant: Plant,
    starts: Array,
    law: Law,
    steps: int,
    *,
    offsets: Array | None = None,
    bounds: Array | None = None,
) -> Rollout:
    """From the states `starts` (..., d).

    `offsets[t]` is added to the change of step t: a disturbance, noise, or the move of a forecast.
    The states are kept within `bounds` (2, d).
    """
    encoding = plant.window.state_encoding
    states = np.empty((steps + 1, *starts.shape))
    controls = np.empty((steps, *starts.shape[:-1], len(plant.window.decoding) - 1))
    states[0] = starts
    for t in range(steps):
        controls[t] = law(t, states[t])
        inputs = np.concatenate([encoding.observation(states[t]), controls[t]], -1)
        change = plant.step(inputs.reshape(-1, inputs.shape[-1])).reshape(starts.shape)
        if offsets is not None:
            change = change + offsets[t]
        after = np.add(states[t], change, out=states[t + 1])
        if bounds is not None:
            np.minimum(np.maximum(after, bounds[0]), bounds[1], out=after)
    return Rollout(states, controls)
