"""The GP surrogate for categorical states and discrete actions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgp_rl.core.memory import require_memory
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.table import Distinct, TablePosterior, add_at
from kgp_rl.projection.span import Number
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Nodes, Value
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import AgentGP, Lookup, Reader, Surrogate
from kgp_rl.value.surrogates.lookups import TableLookup


def require_table_memory(stages: int, states: int, actions: int) -> None:
    """A plan holds a weight for each of these. Acting on it and saving it each make a copy."""
    what = f"A table of {stages:,} stages, {states:,} states and {actions} actions"
    fix = (
        "Shorten the horizon, or set agent.pooled=false, which keeps each stage to its own states."
    )
    require_memory(4 * stages * states * actions, what, fix)


class TableSurrogate(AgentGP, Surrogate, kind="table"):
    """Keeps each cell's sum of rewards, and counts the moves from each cell to each next state."""

    refreshes = True
    factor: TablePosterior

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float) -> None:
        super().__init__(kernels.model, ridge)
        self.factor = TablePosterior(kernels.product, ridge, grid)
        self._successors = Distinct(self.factor.states.rows)
        self._moves = Distinct(grid.new_zeros(0, 2, dtype=torch.long))
        self._rewards, self._move_counts = grid.new_zeros(1, len(grid)), grid.new_zeros(0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        cells = self.factor.extend(new.inputs)
        successors = self._successors.add(new.live_next_states)
        moves = self._moves.add(torch.stack([cells[new.alive > 0], successors], 1))
        self._rewards = add_at(self._rewards, len(self.factor.counts), cells, new.rewards)
        discounts = new.alive[new.alive > 0]
        self._move_counts = add_at(self._move_counts, len(self._moves.rows), moves, discounts)
        self._sources, self._ends = self._moves.rows.T.contiguous()
        self._read = nodes.reader(self._successors.rows)
        self.hold(data.inputs, data.rewards)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        values, ahead = self._read(value), torch.zeros_like(self._rewards)
        values = values[self._ends] if isinstance(values, Tensor) else values
        ahead.view(-1).index_add_(0, self._sources, self._move_counts * values)
        sums = bellman_target(self._rewards, ahead, alive=1, prior=prior * self.factor.counts)
        return sums * self.factor.shares

    def query(self, states: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.factor.states.find(states)
        return rows, self.factor.stds(rows)

    def predict(self, query: tuple[Tensor, Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights[..., query[0], :], query[1]

    def path_weights(self, prior: Callable[[Tensor], Tensor], count: int, rng: Any) -> Tensor:
        table, counts = self.factor, self.factor.counts
        sums = (
            counts.new_tensor(rng.normal(size=(count, *counts.shape)))
            * (counts * table.ridge).sqrt()
        )
        rows, actions = counts.nonzero().T
        visited = torch.cat([table.states.rows[rows], table.actions.rows[actions]], 1)
        sums[:, rows, actions] += counts[rows, actions] * prior(visited).T
        return -sums * table.shares

    def lookup(self, weights: Tensor) -> Lookup:
        return TableLookup(self.factor, weights)

    def freeze(self) -> dict[str, Any]:
        return {"type": "table", "states": self.factor.states.rows, "stds": self.factor.stds()}

    @classmethod
    def frozen_reader(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, std: bool
    ) -> Reader:
        def read(states: Tensor) -> tuple[Tensor, Any]:
            matches = (states.unsqueeze(1) == frozen["states"]).all(-1)
            rows = torch.constant_pad_nd(matches.int(), (0, 1), 1).argmax(1)  # unknown: the last
            return weights[rows], frozen["stds"][rows]

        return read
