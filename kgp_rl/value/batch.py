"""Decisions as tensors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import STEP, TERMINATED, Columns
from kgp_rl.gp.kernels.pivots import thin


class Batch(NamedTuple):
    """One row per decision. `inputs` holds the state and then the action."""

    inputs: Tensor
    rewards: Tensor
    next_states: Tensor
    alive: Tensor
    """The discount of a decision, or 0 where the episode terminated."""
    stages: Tensor
    allowed: Tensor
    """The next state's mask, (n, A), or (n, 0) in a task without masks."""

    @classmethod
    def of(cls, rows: Array, columns: Columns, device: torch.device, discount: float) -> "Batch":
        table = torch.from_numpy(rows).to(device)
        return cls(
            inputs=table[:, columns.state.start : columns.reward],
            rewards=table[:, columns.reward],
            next_states=table[:, columns.next_state],
            alive=discount * (1 - table[:, TERMINATED]),
            stages=table[:, STEP].long(),
            allowed=table[:, columns.next_mask],
        )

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
        """Those of the decisions that did not terminate their episode."""
        return self.next_states[self.alive > 0]

    def rows(self, index: Any) -> "Batch":
        return Batch(*(column[index] for column in self))

    def empty(self) -> "Batch":
        """A batch of the same shapes, without rows."""
        return self.rows(slice(0))

    def thinned(self, limit: int) -> "Batch":
        """At most `limit` rows, spread evenly."""
        return self.rows(thin(torch.arange(self.size), limit))

    def by_stage(self, stages: int) -> list["Batch"]:
        """One batch for each stage."""
        counts = self.stages.bincount(minlength=stages).tolist()
        ordered = self.rows(self.stages.argsort(stable=True))
        columns = [column.split(counts) for column in ordered]
        return [Batch(*part) for part in zip(*columns, strict=True)]

    def join(self, other: "Batch") -> "Batch":
        return Batch(*(torch.cat(pair) for pair in zip(self, other, strict=True)))
