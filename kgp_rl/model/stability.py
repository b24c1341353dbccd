"""The unstable modes of a plant, and a feedback around which plans for it can be made.

Without one, a first move's effect grows as pole ** depth, and a plan's QP is as good as singular.
With u = gain x + v, a plan in v sees a stable plant. Every sequence of controls can still be had,
so any gain that stabilises will do. This one uses the least power: it mirrors each unstable pole in
the unit circle, which leaves the shape of the plant's frequency response as it is.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import schur, solve_discrete_are

from kgp_rl.core.arrays import Array
from kgp_rl.model.linearisation import jacobians
from kgp_rl.model.plant import Plant

HARMLESS_GROWTH = 2.0
"""A mode needs no feedback if it grows by less over a plan, and over LONG_RUN steps. So an
integrator gets none."""
LONG_RUN = 100


class Instability(NamedTuple):
    pole: float
    """The size of the largest."""
    gain: Array
    """(controls, states)."""
    transition: Array
    """A and B of the linearised step x' = A x + B u."""
    in_control: Array


def instability(plant: Plant, step: Array, depth: int = 0) -> Instability | None:
    """At a `step` (state, control, ...). None if a plan of that `depth` needs no feedback there."""
    encoding = plant.window.state_encoding
    size = encoding.size
    observation = encoding.observation(step[None, :size])
    control = step[None, size : size + plant.window.controls]
    transition, in_control = jacobians(plant, np.hstack([observation, control]))

    radius = HARMLESS_GROWTH ** (1 / max(depth, LONG_RUN))
    if _dies_away(transition / radius):
        return None
    try:
        # The first Schur vectors of the transpose give the unstable modes of a state.
        form, vectors, count = schur(transition.T / radius, sort="ouc")
        if not count:
            return None
        modes = vectors[:, :count].T
        a = radius * form[:count, :count].T
        b = modes @ in_control
        price = np.square(b).sum() * np.eye(b.shape[1])
        value = solve_discrete_are(a, b, np.zeros_like(a), price)
        gain = -np.linalg.solve(price + b.T @ value @ b, b.T @ value @ a) @ modes
    except ValueError:  # a LinAlgError is one too: no action reaches such a mode
        return None
    return Instability(float(np.abs(np.linalg.eigvals(a)).max()), gain, transition, in_control)


def _dies_away(transition: Array) -> bool:
    """A power that shrinks every state proves that, at a fraction of the cost of the poles."""
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(np.linalg.matrix_power(transition, 2**12)) < 1)
