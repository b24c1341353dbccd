"""The model near one point, as a linear system in discrete time and in deviations from there."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.plant import Plant


class StateSpace(NamedTuple):
    """x' = a x + b u, and y = c x + d u."""

    a: Array
    b: Array
    c: Array
    d: Array

    def step_responses(self, count: int, stride: int = 1) -> Array:
        """(count, inputs, sensors): y at every `stride` steps, from a unit step at time 0 on."""
        size, inputs = self.b.shape
        held = np.block([[self.a, self.b], [np.zeros((inputs, size)), np.eye(inputs)]])
        leap = np.linalg.matrix_power(held, stride)
        states = np.eye(size + inputs)[None, :, size:]
        while len(states) < count:  # each round doubles the times that are covered
            states = np.concatenate([states, leap @ states])
            leap = leap @ leap
        return (self.c @ states[:count, :size]).mT


def jacobians(plant: Plant, x: Array) -> tuple[Array, Array]:
    """Those of the next state in the state and in the control, as means over the inputs x."""
    window = plant.window
    encoding = window.state_encoding
    slopes = np.nan_to_num(plant.predict_with_slopes(x)[1])
    of_history = window.shift[:-1].T
    transition = encoding.slopes(x[:, : window.width].mean(0)[None], of_history[None])[0]
    transition[window.predicted] = encoding.slopes(x[:, : window.width], slopes).mean(0)
    in_control = of_history[:, window.width :].copy()
    in_control[window.predicted] = slopes[..., window.width :].mean(0)
    return np.eye(len(transition)) + transition, in_control


def linearised(plant: Plant, x: Array) -> StateSpace:
    """At one input x. u is the actions, in their own units, and then the measured disturbances.

    The states are the outputs, and then what they depend on of the history.
    """
    window = plant.window
    transition, in_control = jacobians(plant, x[None])
    measured = len(window.encoding.plain) + np.arange(window.disturbances)
    half_ranges = np.ones(1) if window.discrete else window.decoding.diagonal()
    in_actions = in_control / np.where(half_ranges > 0, half_ranges, np.inf)
    in_inputs = np.hstack([in_actions, transition[:, measured]])

    is_read = np.isin(np.arange(len(transition)), window.predicted)
    transition[:, measured] = 0.0
    while (is_new := transition[is_read].any(0) & ~is_read).any():
        is_read |= is_new
    is_read[window.predicted] = False
    kept = np.r_[window.predicted, np.flatnonzero(is_read)]
    readings = window.encoding.slopes(x[None, : window.sensors], np.eye(window.sensors)[None])[0]
    return StateSpace(
        a=transition[np.ix_(kept, kept)],
        b=in_inputs[kept],
        c=np.pad(readings, ((0, 0), (0, is_read.sum()))),
        d=np.zeros((window.sensors, in_inputs.shape[1])),
    )
