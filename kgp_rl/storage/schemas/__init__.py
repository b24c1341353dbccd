"""Objects as tensors and plain data, under names that do not change when their classes do."""

from collections.abc import Hashable
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch

from kgp_rl.storage.schemas import costs, planner, plant, safety, solvers

RECORDS = plant.RECORDS | costs.RECORDS | safety.RECORDS | solvers.RECORDS | planner.RECORDS
"""By the `type` that a file gives each."""
_TYPES = {record.path: kind for kind, record in RECORDS.items()}


def pack(value: Any) -> Any:
    """Equal arrays become one tensor, since a file is read at a cost for each."""
    return _packed(value, {})


def _packed(value: Any, tensors: dict[Hashable, torch.Tensor]) -> Any:
    if is_dataclass(value):
        path = f"{type(value).__module__}:{type(value).__qualname__}"
        if path not in _TYPES:
            raise TypeError(f"{path} cannot be saved. Give it a Record in kgp_rl.storage.schemas.")
        kind = _TYPES[path]
        parts = RECORDS[kind].parts_of(value)
        return {"type": kind} | {key: _packed(part, tensors) for key, part in parts.items()}
    if isinstance(value, np.ndarray):
        array = value.copy("K")
        content = (array.dtype, array.shape, array.strides, array.tobytes())
        return tensors.setdefault(content, torch.from_numpy(array))
    return [_packed(item, tensors) for item in value] if isinstance(value, list) else value


def unpack(saved: Any) -> Any:
    if isinstance(saved, dict) and "type" in saved:
        record = RECORDS[saved["type"]]
        return record.build({key: unpack(saved[key]) for key in record.fields if key in saved})
    if isinstance(saved, torch.Tensor):
        return saved.numpy().copy("K")
    return [unpack(item) for item in saved] if isinstance(saved, list) else saved
