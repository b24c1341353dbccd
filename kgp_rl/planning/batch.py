"""Decisions as tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """One row per decision. `inputs` holds the state and then the action."""

    inputs: Tensor
    rewards: Tensor
    next_states: Tensor
    alive: Tensor
    """1 where the episode did not terminate, else 0."""
    stages: Tensor

    @property
    def size(self) -> int:
        return self.inputs.shape[0]

    @property
    def states(self) -> Tensor:
        return self.inputs[:, : self.next_states.shape[1]]

    @property
    def actions(self) -> Tensor:
        return self.inputs[:, self.next_states.shape[1] :]

    @property
    def live_next_states(self) -> Tensor:
        return self.next_states[self.alive > 0]

    def rows(self, index: Any) -> "Batch":
        return Batch(*(column[index] for column in self))

    def without_rewards(self) -> "Batch":
        return self._replace(rewards=torch.zeros_like(self.rewards))

    def join(self, other: "Batch") -> "Batch":
        return Batch(*(torch.cat(pair) for pair in zip(self, other, strict=True)))


class Distinct:
    """Numbers distinct rows in the order of their first appearance."""

    def __init__(self, like: Tensor) -> None:
        self.rows = like[:0]
        self._ids: dict[tuple[float, ...], int] = {}

    def add(self, rows: Tensor) -> Tensor:
        """The numbers of `rows`, of which the new ones get the next free numbers."""
        known, keys = len(self._ids), list(map(tuple, rows.tolist()))
        ids = [self._ids.setdefault(key, len(self._ids)) for key in keys]
        if fresh := {number: key for number, key in zip(ids, keys, strict=True) if number >= known}:
            self.rows = torch.cat([self.rows, rows.new_tensor(list(fresh.values()))])
        return torch.tensor(ids, dtype=torch.long, device=rows.device)

    def number(self, row: Sequence[float]) -> int:
        """The number of `row`, or -1 if it is unknown."""
        return self._ids.get(tuple(row), -1)

    def find(self, rows: Tensor) -> Tensor:
        ids = [self.number(row) for row in rows.tolist()]
        return torch.tensor(ids, dtype=torch.long, device=rows.device)
