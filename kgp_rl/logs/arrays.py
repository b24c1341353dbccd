"""Transitions as named arrays, in the form that offline RL datasets have."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, stretch_starts
from kgp_rl.core.transitions import Columns
from kgp_rl.errors import InputError
from kgp_rl.logs.sheet import normal

NAMES = {
    "observations": ("observation", "obs", "states", "state"),
    "actions": ("action",),
    "rewards": ("reward",),
    "next_observations": ("next_observation", "next_obs", "next_states", "next_state"),
    "terminated": ("terminals", "terminal", "terminations"),
    "truncated": ("timeouts", "timeout", "truncations"),
    "steps": ("step",),
    "dones": ("done",),
}
"""Each array's name, and the others that it may have."""
REQUIRED = ("observations", "actions", "rewards", "next_observations")


def rows_of_arrays(given: Mapping[str, Any], name: str, columns: Columns, horizon: int) -> Array:
    """The rows of `transitions.csv`, without masks. Their values are not yet checked."""
    arrays = _by_name(given, name)
    size = len(np.atleast_1d(arrays["observations"]))
    if not size:
        raise InputError(f"{name} has no transitions.")

    def read(key: str, width: int = 1) -> Array:
        return _numbers(arrays.get(key, np.zeros(size)), f"{name}: {key}", size, width)

    before = read("observations", columns.observations.size)
    after = read("next_observations", columns.observations.size)
    truncated = read("truncated")
    terminated = read("terminated")
    if "terminated" not in arrays and (dones := read("dones")).any():
        if "truncated" not in arrays:
            raise InputError(
                f"{name}: dones does not tell a termination from a time limit. Give terminated "
                "and truncated."
            )
        terminated = dones * (truncated == 0)
    goes_on = (terminated + truncated)[:-1, 0] == 0
    if "steps" in arrays:
        steps = read("steps")[:, 0]
        is_first = np.r_[True, ~goes_on | (np.diff(steps) != 1)]
    else:
        joins = np.isclose(before[1:], after[:-1], 1e-6, 0, equal_nan=True).all(1)
        since_start = np.arange(size) - stretch_starts(np.r_[False, goes_on & joins])
        steps = (since_start % horizon).astype(float)
        is_first = steps == 0
    actions = read("actions", columns.actions.size)
    parts = before, actions, read("rewards"), after, terminated, truncated
    return np.column_stack([is_first.cumsum() - 1, steps, *parts])


def _by_name(given: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Other arrays, such as a dataset's infos, are left out."""
    arrays = {}
    for key, others in NAMES.items():
        found = [own for own in given if normal(str(own)) in (key, *others)]
        if len(found) > 1:
            raise InputError(f"{name} has both {found[0]} and {found[1]}. Remove one.")
        if found:
            arrays[key] = given[found[0]]
    if missing := [key for key in REQUIRED if key not in arrays]:
        raise InputError(f"{name} has no array {', '.join(missing)}. Add or rename it.")
    return arrays


def _numbers(values: Any, label: str, size: int, width: int) -> Array:
    try:
        numbers = np.asarray(values, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{label} is not an array of numbers: {error}") from None
    if numbers.shape[:1] != (size,) or numbers.size != size * width:
        raise InputError(f"{label} has the shape {numbers.shape}. It must have ({size}, {width}).")
    return numbers.reshape(size, width)
