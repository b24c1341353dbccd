"""Gymnasium spaces as plain data."""

from typing import Any

import numpy as np
from gymnasium import spaces


def describe(space: Any) -> dict[str, Any]:
    """The space as plain data. `restore` undoes it."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space]}
    kind = next(name for name in _ARGUMENTS if isinstance(space, getattr(spaces, name)))
    arguments = {name: np.asarray(getattr(space, name)).tolist() for name in _ARGUMENTS[kind]}
    return {"type": kind, "dtype": str(space.dtype), **arguments}


def restore(data: dict[str, Any]) -> spaces.Space:
    kind = data["type"]
    if kind == "Dict":
        return spaces.Dict([(key, restore(part)) for key, part in data["parts"]])
    if kind == "Tuple":
        return spaces.Tuple([restore(part) for part in data["parts"]])
    if kind == "Box":
        dtype = data["dtype"]
        return spaces.Box(np.array(data["low"], dtype), np.array(data["high"], dtype), dtype=dtype)
    arguments = {name: data[name] for name in _ARGUMENTS[kind]}
    if kind.endswith("Discrete") and data["dtype"] != "int64":
        arguments["dtype"] = data["dtype"]
    return getattr(spaces, kind)(**arguments)


_ARGUMENTS = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
}
