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
from kgp_rl.control.safety.constants import SMALL_MOVE
from kgp_rl.control.solvers.constants import CONVERGED
from kgp_rl.core.arrays import Array
from kgp_rl.model.adaptation import LONGEST_SHIFT
from kgp_rl.model.plant import Plant


class Linearised(NamedTuple):
    """After the moves have changed by v, the tape is `tape` + `slopes` @ [v, 1].

    The last column closes the gaps between the path and what the model predicts along it.
    """

    tape: Array
    slopes: Array
    inputs: Array
    """(depth, inputs): what the model was given along the plan."""


class _Steps(NamedTuple):
    """The linearised steps of a plan. A row is one output's change in one step."""

    in_path: Array
    """(rows, depth, outputs): its slopes in the path after the start."""
    in_controls: Array
    """(rows, depth, m)."""
    gaps: Array
    """(depth, outputs)."""
    sensor_slopes: Array | None
    """(depth, sensors, outputs), if there are angles."""


class Condenser:
    """`steps`, `path`, `controls` and `inputs` are indices into the tape."""

    def __init__(self, plant: Plant, basis: Array, gain: Array | None = None) -> None:
        """The controls of a plan (depth, m) are `basis` (depth, moves) times its moves.

        With a `gain`, that times the change of the state is added to the change of each control.
        """
        self._plant = plant
        self._gain = gain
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
        self.controls = controls[:-1]
        """(depth, m)."""

        self._fixed_slopes = np.zeros((indices.size, basis.shape[1] * m + 1))
        """Those of the controls and the actions, which are the same for every plan."""
        self._fixed_slopes[self.controls.ravel(), :-1] = np.kron(basis, np.eye(m))
        self._fixed_slopes[self._actions.ravel(), :-1] = np.kron(basis, window.decoding[:-1].T)
        self._control_slopes = self._fixed_slopes[self.controls.ravel()]
        self._all_actions = indices[:-1, ends[1] : ends[2]]
        """Those of the history too."""

        rows = np.arange(depth * outputs).reshape(depth, outputs, 1)
        self._jacobian_entries = rows * indices.size + self.inputs[:, None]
        """Where each step's own Jacobian goes in the flattened Jacobian in the whole tape."""
        self._differences = np.eye(rows.size) - np.eye(rows.size, k=-outputs)

    def __call__(self, now: Situation, path: Array, controls: Array) -> Linearised:
        """`path` (depth + 1, outputs) starts at the state, and need not follow from `controls`.

        With dx the change of the path, each step is dx' - dx = J d(tape) + gap.
        """
        window = self._plant.window
        tape = self._tape(now, path, controls)
        inputs = self._with_effective_controls(now, tape, controls)[self.inputs]
        changes, step_slopes = self._plant.predict_with_slopes(inputs)
        at_bound = np.abs(controls) > 1 - CONVERGED
        if at_bound.any():
            step_slopes = self._slopes_inside(inputs, np.sign(controls) * at_bound)
        jacobian = np.zeros((changes.size, len(tape)))
        jacobian.ravel()[self._jacobian_entries] = step_slopes

        gaps = changes + now.disturbance - (path[1:] - path[:-1])
        in_controls = jacobian.take(self.controls, 1)
        in_controls += jacobian.take(self._actions, 1) * window.decoding.diagonal()
        if now.adaptation:
            in_controls = now.adaptation.pulled_back(in_controls)
        in_path = jacobian.take(self._sensors[1:], 1)
        sensor_slopes = None
        if len(window.encoding.sines):
            identity = np.tile(np.eye(window.sensors), (len(gaps), 1, 1))
            sensor_slopes = window.encoding.slopes(tape[self._sensors[1:]], identity)
            in_path = np.einsum("rts,tso->rto", in_path, sensor_slopes)
        steps = _Steps(in_path, in_controls, gaps, sensor_slopes)
        slopes = self._open_loop(steps) if self._gain is None else self._closed_loop(steps)
        return Linearised(tape, slopes, inputs)

    def _slopes_inside(self, inputs: Array, sides: Array) -> Array:
        """The model's, with each control that is at a bound moved a little away from that side.

        A valve that is shut often has no slope, and the fit may give it one of the wrong sign. A
        plan that went by that would never open it again.
        """
        moves = np.zeros(len(self._fixed_slopes))
        moves[self.controls] = -SMALL_MOVE * sides
        moves[self._actions] = moves[self.controls] * self._plant.window.decoding.diagonal()
        return self._plant.predict_with_slopes(inputs + moves[self.inputs])[1]

    def _open_loop(self, steps: _Steps) -> Array:
        """The tape's slopes. All the steps together are one triangular system for dx."""
        rows = steps.gaps.size
        driven = steps.in_controls.reshape(rows, -1).dot(self._control_slopes)
        driven[:, -1] = steps.gaps.ravel()
        system = self._differences - steps.in_path.reshape(rows, -1)
        # The system is lower triangular. Transposed, BLAS takes it without a copy.
        solved = dtrsm(1.0, system.T, driven.T, side=1, diag=1).T.reshape(*steps.gaps.shape, -1)

        slopes = self._fixed_slopes.copy()
        if steps.sensor_slopes is not None:
            slopes[self._sensors[1:]] = steps.sensor_slopes @ solved
        slopes[self.path[1:]] = solved
        return slopes

    def _closed_loop(self, steps: _Steps) -> Array:
        """The tape's slopes under the gain, one step after another."""
        assert self._gain is not None
        depth, outputs = steps.gaps.shape
        half_ranges = self._plant.window.decoding.diagonal()[:, None]
        states = self.steps[:, : self._gain.shape[1]]
        causes = np.hstack([self.controls, self.path[1:]])
        in_causes = np.concatenate([steps.in_controls, steps.in_path], 2)
        in_causes = in_causes.reshape(depth, outputs, depth, -1)
        memory = self._plant.window.history + LONGEST_SHIFT + 1
        slopes = self._fixed_slopes.copy()
        for t in range(depth):
            slopes[self.controls[t]] += self._gain.dot(slopes[states[t]])
            slopes[self._actions[t]] = half_ranges * slopes[self.controls[t]]
            recent = slice(max(t - memory, 0), t + 1)
            change = (
                in_causes[t, :, recent].reshape(outputs, -1).dot(slopes[causes[recent].ravel()])
            )
            change[:, -1] += steps.gaps[t]
            slopes[self.path[t + 1]] = after = slopes[self.path[t]] + change
            if steps.sensor_slopes is not None:
                slopes[self._sensors[t + 1]] = steps.sensor_slopes[t].dot(after)
        return slopes

    def _with_effective_controls(self, now: Situation, tape: Array, controls: Array) -> Array:
        if not now.adaptation:
            return tape
        effective = now.adaptation.effective(controls)
        tape = tape.copy()
        tape[self.controls] = effective[-len(controls) :]
        tape[self._all_actions] = self._plant.window.action(effective)
        return tape

    def _tape(self, now: Situation, path: Array, controls: Array) -> Array:
        window = self._plant.window
        tape = np.zeros(len(self._fixed_slopes))
        tape[self._first] = window.state_encoding.observation(now.state)
        tape[self._sensors] = window.encoding.observation(path)
        tape[self.path] = path
        tape[self._exogenous] = now.exogenous
        tape[self.controls] = controls
        tape[self._actions] = window.action(controls)
        return tape
