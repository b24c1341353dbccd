"""Objects as tensors and plain data, under names that do not change when their classes do."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Schema:
    """A record is a dictionary with its `type` and its keys.

    A key may be dropped, or added if its field has a default.
    """

    records: dict[str, tuple[type, str]]
    """For each type that is written: its class, and its keys, which name its fields."""
    upgrades: dict[str, Callable[..., Any]]
    """For each type that only earlier releases wrote: from its keys to today's object."""

    def __or__(self, other: "Schema") -> "Schema":
        return Schema(self.records | other.records, self.upgrades | other.upgrades)

    def pack(self, value: Any) -> Any:
        if is_dataclass(value):
            kind = next(kind for kind, (cls, _) in self.records.items() if cls is type(value))
            keys = self.records[kind][1].split()
            return {"type": kind} | {key: self.pack(getattr(value, key)) for key in keys}
        if isinstance(value, np.ndarray):
            return torch.from_numpy(value.copy("K"))
        return [self.pack(item) for item in value] if isinstance(value, list) else value

    def unpack(self, saved: Any) -> Any:
        if isinstance(saved, dict) and "type" in saved:
            kind = saved["type"]
            parts = {key: self.unpack(part) for key, part in saved.items() if key != "type"}
            if kind in self.upgrades:
                return self.upgrades[kind](**parts)
            cls, keys = self.records[kind]
            return cls(**{key: parts[key] for key in keys.split() if key in parts})
        if isinstance(saved, torch.Tensor):
            return saved.numpy().copy("K")
        return [self.unpack(item) for item in saved] if isinstance(saved, list) else saved
