"""Condensing: the model is linearised along a plan, and the states are eliminated from it.

What remains is an affine function of the plan's moves alone. It is kept on a *tape*: one vector
with every signal at every time, from the history's start to the plan's end. Each time holds the
observation, its angles, the action and its control. The model's inputs, the cost's steps and the
path are then all picked from the tape by their indices, without a recursion over time.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dtrsm

from kgp_rl.control.problem import Situation
from kgp_rl.core.arrays import Array
from kgp_rl.model.plant import Plant


class Linearised(NamedTuple):
    """After the moves have changed by v, the tape is `tape` + `slopes` @ [v, 1].

    The last column closes the gaps between the path and what the model predicts along it.
    """

    tape: Array
    slopes: Array


class Condenser:
    """`steps`, `path` and `inputs` are indices into the tape."""

    def __init__(self, plant: Plant, basis: Array) -> None:
        """The controls of a plan (depth, m) are `basis` (depth, moves) times its moves."""
        self._plant = plant
        window = plant.window
        depth = len(basis)
        m = len(window.decoding) - 1
        outputs = window.encoding.size

        ends = np.cumsum([window.observed, len(window.encoding.sines), window.decoding.shape[1], m])
        width = ends[-1]
        indices = np.arange((window.history + depth + 1) * width).reshape(-1, width)
        seen, angles, actions, controls = np.split(indices[window.history :], ends[:-1], 1)
        lags = [np.hstack([seen, actions]) - lag * width for lag in range(1, window.history + 1)]
        observations = np.hstack([seen, *lags])
        states = np.hstack([observations[:, window.state_encoding.plain], angles])
        self.steps = np.hstack([states[:-1], controls[:-1], states[1:]])
        """(depth, 2 d + m): the rows (state, control, next state)."""
        self.path = states[:, window.predicted]
        """(depth + 1, outputs): the states that the model predicts."""
        self.inputs = np.hstack([observations, controls])[:-1]
        """(depth, inputs): what the model predicts them from."""
        self._first = observations[0]
        self._sensors, self._exogenous = np.split(seen, [window.sensors], 1)
        self._actions = actions[:-1]
        self._controls = controls[:-1]

        self._fixed_slopes = np.zeros((indices.size, basis.shape[1] * m + 1))
        """Those of the controls and the actions, which are the same for every plan."""
        self._fixed_slopes[self._controls.ravel(), :-1] = np.kron(basis, np.eye(m))
        self._fixed_slopes[self._actions.ravel(), :-1] = np.kron(basis, window.decoding[:-1].T)
        self._drives = np.r_[self._controls.ravel(), self._actions.ravel()]
        self._drive_slopes = self._fixed_slopes[self._drives]

        rows = np.arange(depth * outputs).reshape(depth, outputs, 1)
        self._jacobian_entries = rows * indices.size + self.inputs[:, None]
        """Where each step's own Jacobian goes in the flattened Jacobian in the whole tape."""
        self._differences = np.eye(rows.size) - np.eye(rows.size, k=-outputs)

    def __call__(self, now: Situation, path: Array, controls: Array) -> Linearised:
        """`path` (depth + 1, outputs) starts at the state, and need not follow from `controls`.

        With dx the change of the path, each step is dx' - dx = J d(tape) + gap. Sorted into what
        the sensors feed back and what the moves drive, that is one triangular system for dx.
        """
        window = self._plant.window
        depth, outputs = path[1:].shape
        tape = self._tape(now, path, controls)
        changes, step_slopes = self._plant.predict_with_slopes(tape[self.inputs])
        jacobian = np.zeros((depth * outputs, len(tape)))
        jacobian.ravel()[self._jacobian_entries] = step_slopes

        driven = jacobian.take(self._drives, 1).dot(self._drive_slopes)
        driven[:, -1] = (changes + now.disturbance - (path[1:] - path[:-1])).ravel()
        fed_back = jacobian.take(self._sensors[1:], 1)
        has_angles = len(window.encoding.sines) > 0
        if has_angles:
            identity = np.tile(np.eye(window.sensors), (depth, 1, 1))
            sensor_slopes = window.encoding.slopes(tape[self._sensors[1:]], identity)
            fed_back = np.einsum("rts,tso->rto", fed_back, sensor_slopes)
        system = self._differences - fed_back.reshape(len(driven), -1)
        # The system is lower triangular. Transposed, BLAS takes it without a copy.
        solved = dtrsm(1.0, system.T, driven.T, side=1, diag=1).T.reshape(depth, outputs, -1)

        slopes = self._fixed_slopes.copy()
        if has_angles:
            slopes[self._sensors[1:]] = sensor_slopes @ solved
        slopes[self.path[1:]] = solved
        return Linearised(tape, slopes)

    def _tape(self, now: Situation, path: Array, controls: Array) -> Array:
        window = self._plant.window
        tape = np.zeros(len(self._fixed_slopes))
        tape[self._first] = window.state_encoding.observation(now.state)
        tape[self._sensors] = window.encoding.observation(path)
        tape[self.path] = path
        tape[self._exogenous] = now.exogenous
        tape[self._controls] = controls
        tape[self._actions] = controls @ window.decoding[:-1] + window.decoding[-1]
        return tape
