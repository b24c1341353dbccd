"""Derivatives of a function that is known only by its values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


class Differences(NamedTuple):
    """For n points and k moves. Derivatives are per move: divide by its length to get units."""

    values: Array
    """(n, ...)."""
    slopes: Array
    """(n, k, ...), as is `curvatures`."""
    curvatures: Array


def central_differences(
    function: Callable[[Array], Array], points: Array, moves: Array
) -> Differences:
    """Of `function`, from (rows, d) to (rows, ...), at `points` (n, d) along `moves` (k, d).

    The function is called once, on all the rows.
    """
    values = values_around(function, points, np.vstack([np.zeros(moves.shape[1]), moves, -moves]))
    centre = values[:, :1]
    up = values[:, 1 : 1 + len(moves)]
    down = values[:, 1 + len(moves) :]
    return Differences(centre[:, 0], (up - down) / 2, (up - centre) + (down - centre))


def values_around(function: Callable[[Array], Array], points: Array, moves: Array) -> Array:
    """(n, k, ...): `function` at each of the `points` (n, d), plus each of the `moves` (k, d)."""
    values = function((points[:, None] + moves).reshape(-1, points.shape[1]))
    return values.reshape(len(points), len(moves), *values.shape[1:])
