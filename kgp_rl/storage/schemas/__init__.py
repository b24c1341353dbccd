"""Objects as tensors and plain data, under names that do not change when their classes do."""

from dataclasses import is_dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from kgp_rl.storage.migrations.plant import plant_of_format_5
from kgp_rl.storage.schemas import costs, planner, plant, safety, solvers

RECORDS = plant.RECORDS | costs.RECORDS | safety.RECORDS | solvers.RECORDS | planner.RECORDS
"""By the `type` that a file gives each."""
_TYPES = {record.path: kind for kind, record in RECORDS.items()}


def pack(value: Any) -> Any:
    if is_dataclass(value):
        kind = _TYPES[f"{type(value).__module__}:{type(value).__qualname__}"]
        parts = RECORDS[kind].parts_of(value)
        return {"type": kind} | {key: pack(part) for key, part in parts.items()}
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.copy("K"))
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(saved: Any) -> Any:
    if isinstance(saved, dict) and "type" in saved:
        if saved["type"] == "plant":
            saved = plant_of_format_5(saved)
        parts = {key: part for key, part in saved.items() if key != "type"}
        if saved["type"] not in RECORDS:
            upgrades = resolve_name("kgp_rl.storage.migrations.planner:UPGRADES")
            return upgrades[saved["type"]](**parts)
        return RECORDS[saved["type"]].build({key: unpack(part) for key, part in parts.items()})
    if isinstance(saved, torch.Tensor):
        return saved.numpy().copy("K")
    return [unpack(item) for item in saved] if isinstance(saved, list) else saved
