"""Getting an actuator out of its dead band, in which it ignores small moves.

A plan starts from what was applied, so it would ask for the same small move for ever. While an
actuator stands still, the moves that it has ignored are therefore added to the next one.
"""

import numpy as np

from kgp_rl.control.solvers.constants import CONVERGED
from kgp_rl.core.arrays import Array

WIDEST_BAND = 0.5
"""An actuator that ignores a larger change of its control, a quarter of the range, is in manual.
Nothing is added then, so that the controller takes over without a bump."""


def widest_bands(rates: Array | None, actions: int) -> Array:
    """For each actuator. One that ignores a move at its full rate is in manual too."""
    widest = np.full(actions, WIDEST_BAND)
    return widest if rates is None else np.minimum(widest, (1 - CONVERGED) * rates)


def ignored_moves(
    ignored: Array | None, before: Array, asked: Array, applied: Array, widest: Array
) -> Array | None:
    """The sum of the moves that each actuator has `ignored`, or None if all have moved.

    It stood at `before`, was `asked` to go on, and is now at `applied`.
    """
    is_still = np.abs(applied - before) <= CONVERGED * np.abs(asked - before)
    if not is_still.any():
        return None
    moves = asked - before
    if ignored is not None:  # in manual the sum stays as it is
        moves = np.where(np.abs(ignored) > widest, ignored, moves)
    return np.where(is_still, moves, 0.0)


def pushed(control: Array, last: Array, ignored: Array, widest: Array) -> Array:
    """The `control` with the `ignored` moves added, where those went the same way."""
    is_added = ((control - last) * ignored > 0) & (np.abs(ignored) <= widest)
    return control + is_added * ignored
