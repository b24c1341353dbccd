"""The exact GP under a delta kernel, where a posterior is a count and a sum."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgp_rl.planning.backups import Backup
from kgp_rl.planning.batch import Batch, Distinct
from kgp_rl.planning.nodes import Nodes, Value
from kgp_rl.projection.span import Number


class TableQuery(NamedTuple):
    ids: Tensor
    std: Tensor


class TableBackup(Backup):
    """With n visits to (s, a): mean = sum of targets / (n + ridge), variance = ridge / (n + ridge).

    Tables have a row for each state seen, and a last row of zeros that unknown states read.
    """

    def __init__(self, state_dim: int, grid: Tensor, ridge: float) -> None:
        self.grid, self.ridge = grid, ridge
        self.states, self._successors = (Distinct(grid.new_zeros(0, state_dim)) for _ in range(2))
        self.actions = Distinct(grid)
        self.actions.add(grid)
        self.counts, self._rewards = (grid.new_zeros(1, len(grid)) for _ in range(2))
        self._moves = Distinct(grid.new_zeros(0, 2, dtype=torch.long))
        self._move_counts = grid.new_zeros(0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        cells = self.states.add(new.states) * len(self.grid) + self.actions.find(new.actions)
        successors = self._successors.add(new.live_next_states)
        moves = self._moves.add(torch.stack([cells[new.alive > 0], successors], 1))
        size = len(self.states.rows) + 1
        self.counts = _added(self.counts, size, cells, 1.0)
        self._rewards = _added(self._rewards, size, cells, new.rewards)
        self._move_counts = _added(self._move_counts, len(self._moves.rows), moves, 1.0)
        self._sources, self._ends = self._moves.rows.T.contiguous()
        self._read = nodes.reader(self._successors.rows)
        self.shares = 1 / (self.counts + self.ridge)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        ahead = self._read(value)
        ahead = self._move_counts * (ahead[self._ends] if isinstance(ahead, Tensor) else ahead)
        sums = self._rewards - prior * self.counts
        sums.view(-1).index_add_(0, self._sources, ahead)
        return sums * self.shares

    def query(self, states: Tensor) -> TableQuery:
        ids = self.states.find(states)
        return TableQuery(ids, (self.ridge * self.shares[ids]).sqrt())

    def predict(self, query: TableQuery, weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights[..., query.ids, :], query.std

    def information_gain(self) -> float:
        return (self.counts / self.ridge).log1p().sum().item() / 2


def _added(table: Tensor, size: int, index: Tensor, amounts: Number) -> Tensor:
    """`table`, grown to `size` rows, with `amounts` added at the flat positions `index`."""
    grown = torch.cat([table, table.new_zeros(size - len(table), *table.shape[1:])])
    grown.view(-1).index_add_(0, index, amounts * table.new_ones(len(index)))
    return grown
