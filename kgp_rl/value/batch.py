"""Decisions as tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import STEP, TERMINATED, Columns


class Batch(NamedTuple):
    """One row per decision. `inputs` holds the state and then the action."""

    inputs: Tensor
    rewards: Tensor
    next_states: Tensor
    alive: Tensor
    """1 where the episode did not terminate, else 0."""
    stages: Tensor

    @classmethod
    def of(cls, rows: Array, columns: Columns, device: torch.device) -> "Batch":
        table = torch.from_numpy(rows).to(device)
        inputs, rewards = table[:, columns.state.start : columns.reward], table[:, columns.reward]
        alive, stages = 1 - table[:, TERMINATED], table[:, STEP].long()
        return cls(inputs, rewards, table[:, columns.next_state], alive, stages)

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

    def join(self, other: "Batch") -> "Batch":
        return Batch(*(torch.cat(pair) for pair in zip(self, other, strict=True)))
