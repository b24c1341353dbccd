"""The types of this package's NumPy arrays, and copies of the user's values in them."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]


def stretch_starts(follows: Mask) -> Indices:
    """For each row, the first of its unbroken stretch. `follows` marks rows that continue one."""
    return np.maximum.accumulate(np.where(follows, 0, np.arange(len(follows))))


def without_tensors(value: Any) -> Any:
    """`value` with a copy in NumPy for each tensor in it, on any device and in any graph."""
    if hasattr(value, "detach"):
        return np.array(value.tolist())
    if isinstance(value, Mapping):
        return {key: without_tensors(part) for key, part in value.items()}
    return list(map(without_tensors, value)) if isinstance(value, list | tuple) else value


def snapshot(value: Any) -> Any:
    """A copy of `value`, without tensors, that later changes to `value` do not reach."""
    if type(value) is np.ndarray and value.dtype != object:
        return value.copy()
    return None if value is None else copy.deepcopy(without_tensors(value))
