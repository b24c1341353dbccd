"""The model, linearised along a whole plan at once and solved for the plan's moves."""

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
    """A *tape* has every signal at every time, from the history's start to the plan's end.

    Each time holds the observation, its angles, the action and its code. The model's inputs, the
    cost's steps and the path are then all picked from it by their places, and have no recursion.
    """

    def __init__(self, plant: Plant, basis: Array) -> None:
        """The codes of a plan (depth, m) are `basis` (depth, moves) times its moves."""
        self._plant = plant
        window = plant.window
        depth = len(basis)
        controls = len(window.decoding) - 1
        actions = window.decoding.shape[1]
        edges = np.cumsum([window.observed, len(window.encoding.sines), actions, controls])
        places = np.arange((window.history + depth + 1) * edges[-1]).reshape(-1, edges[-1])
        seen, angles, acted, normalised = np.split(places[window.history :], edges[:-1], 1)
        lags = [np.hstack([seen, acted]) - lag * edges[-1] for lag in range(1, window.history + 1)]
        observations = np.hstack([seen, *lags])
        states = np.hstack([observations[:, window.state_encoding.plain], angles])
        self.steps = np.hstack([states[:-1], normalised[:-1], states[1:]])
        """(depth, 2 d + m): the places of (state, code, next state)."""
        self.path = states[:, window.predicted]
        self.inputs = np.hstack([observations, normalised])[:-1]
        self._first = observations[0]
        self._sensors, self._exogenous = np.split(seen, [window.sensors], 1)
        self._actions = acted[:-1]
        self._controls = normalised[:-1]
        self._given = np.zeros((places.size, basis.shape[1] * controls + 1))
        """The slopes of all but the sensors."""
        self._given[self._controls.ravel(), :-1] = np.kron(basis, np.eye(controls))
        self._given[self._actions.ravel(), :-1] = np.kron(basis, window.decoding[:-1].T)
        self._driving = np.r_[self._controls.ravel(), self._actions.ravel()]
        self._drives = self._given[self._driving]
        rows = np.arange(depth * window.encoding.size).reshape(depth, -1, 1)
        self._scatter = rows * places.size + self.inputs[:, None]
        self._differences = np.eye(rows.size) - np.eye(rows.size, k=-window.encoding.size)

    def __call__(self, now: Situation, path: Array, controls: Array) -> Linearised:
        """`path` (depth + 1, outputs) starts at the state, and need not follow from `codes`."""
        window = self._plant.window
        tape = np.zeros(len(self._given))
        (depth, size) = path[1:].shape
        tape[self._first] = window.state_encoding.observation(now.state)
        tape[self._sensors] = window.encoding.observation(path)
        tape[self.path] = path
        tape[self._exogenous] = now.exogenous
        tape[self._controls] = controls
        tape[self._actions] = controls @ window.decoding[:-1] + window.decoding[-1]
        changes, local = self._plant.predict_with_slopes(tape[self.inputs])
        jacobian = np.zeros((depth * size, len(tape)))
        jacobian.ravel()[self._scatter] = local
        driven = jacobian.take(self._driving, 1).dot(self._drives)
        driven[:, -1] = (changes + now.disturbance - (path[1:] - path[:-1])).ravel()
        fed_back = jacobian.take(self._sensors[1:], 1)
        slopes = self._given.copy()
        if len(window.encoding.sines):
            own = np.tile(np.eye(window.sensors), (depth, 1, 1))
            turning = window.encoding.slopes(tape[self._sensors[1:]], own)
            fed_back = np.einsum("rts,tso->rto", fed_back, turning)
        system = self._differences - fed_back.reshape(len(driven), -1)
        # The system is lower triangular. Transposed, BLAS takes it without a copy.
        solved = dtrsm(1.0, system.T, driven.T, side=1, diag=1).T.reshape(depth, size, -1)
        if len(window.encoding.sines):
            slopes[self._sensors[1:]] = turning @ solved
        slopes[self.path[1:]] = solved
        return Linearised(tape, slopes)
