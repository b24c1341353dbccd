"""The cost of all the steps after a plan, which an unstable plant needs.

Without it, a plan lets the plant fall wherever that costs nothing before its end. It is the LQR's
cost to go on the linearised model, so that a plan of any depth acts as that LQR would.

The LQR works on increments: its state is the last change of the state, dx, and the cost's residuals
e. So it needs no steady state, and holds for any set-point and any constant disturbance.
"""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem
from kgp_rl.control.solvers.constants import MOST_MOVES
from kgp_rl.core.arrays import Array
from kgp_rl.model.riccati import repeated_cost
from kgp_rl.model.stability import LONG_RUN


class Tail(NamedTuple):
    """The cost is |matrix z + offsets|^2 / 2, of the last step z = (state, control, next state)."""

    matrix: Array
    offsets: Array
    home: Array
    """Angles count within half a turn of this state, plus `follows` times the last step's first."""
    follows: Array


def tail_of(problem: Problem, smoothing: float) -> Tail:
    """Each change of an action costs that `smoothing` share of the cost's curvature in it."""
    assert problem.instability
    size = problem.encoding.size
    m = problem.normaliser.size
    best = problem.scales.samples[0]
    reward = problem.cost.quadratic(best[None])
    roots = _root(reward.curvatures[0])
    to_residuals = roots @ np.eye(len(best))[problem.cost.inputs]
    residual_offsets = -to_residuals @ best - np.linalg.lstsq(roots.T, reward.slopes[0])[0]

    # Each of these takes its part out of (dx, e, du), or gives what follows from that.
    count = len(roots)
    change, residuals, move = np.split(np.eye(size + count + m), [size, size + count])
    next_change = problem.instability.transition @ change + problem.instability.in_control @ move
    window = problem.plant.window
    next_change[len(window.encoding.plain) + np.arange(window.disturbances)] = 0.0
    next_residuals = residuals + to_residuals @ np.vstack([change, move, next_change])

    prices = smoothing * (_curvatures(problem, to_residuals) + 1e-6 * problem.unit)
    # The gain's moves have that price too, so a mode that the cost does not read is still held.
    priced = np.vstack([move, problem.instability.gain @ change])
    costs = next_residuals.T @ next_residuals + priced.T * np.tile(prices, 2) @ priced
    doublings = LONG_RUN.bit_length() + 1
    to_go = _root(repeated_cost(costs, np.vstack([next_change, next_residuals]), doublings, 1.0))

    before, _, after = np.split(np.eye(len(best)), [size, size + m])
    matrix = to_go @ np.vstack([after - before, to_residuals])
    follows = np.zeros((size, size))
    for dial, setpoint in problem.cost.dial_setpoints:
        follows[dial, setpoint] = 1.0
    home = best[-size:] - follows @ best[:size]
    return Tail(matrix, to_go[:, size:] @ residual_offsets, home, follows)


def _curvatures(problem: Problem, to_residuals: Array) -> Array:
    """The cost's, in one step's use of each action, under the stabilising gain."""
    assert problem.instability
    _, gain, transition, in_control = problem.instability
    states = np.zeros(in_control.shape)
    controls = np.eye(len(gain))
    curvatures = np.zeros(len(gain))
    for _ in range(MOST_MOVES):
        next_states = transition @ states + in_control @ controls
        curvatures += np.square(to_residuals @ np.vstack([states, controls, next_states])).sum(0)
        states = next_states
        controls = gain @ states
    return curvatures


def _root(form: Array) -> Array:
    """R with R' R = `form`, in as few rows as its rank. That does not depend on the units."""
    units = np.sqrt(form.diagonal().clip(1e-300))
    sizes, directions = np.linalg.eigh(form / units / units[:, None])
    kept = sizes > 1e-9
    return (directions[:, kept] * np.sqrt(sizes[kept])).T * units
