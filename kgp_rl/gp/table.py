"""The exact posterior under a delta kernel, where M is diagonal and needs only counts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.gp.posterior import GrowingPosterior


class Distinct:
    """The distinct `rows` seen so far, numbered in the order of their first appearance."""

    def __init__(self, like: Tensor) -> None:
        self.rows = like[:0]
        self._ids: dict[tuple[float, ...], int] = {}

    def add(self, rows: Tensor) -> Tensor:
        """The numbers of `rows`, of which the new ones get the next free numbers."""
        known = len(self._ids)
        keys = list(map(tuple, rows.tolist()))
        ids = [self._ids.setdefault(key, len(self._ids)) for key in keys]
        fresh = {number: key for number, key in zip(ids, keys, strict=True) if number >= known}
        if fresh:
            self.rows = torch.cat([self.rows, rows.new_tensor(list(fresh.values()))])
        return torch.tensor(ids, dtype=torch.long, device=rows.device)

    def number(self, row: Sequence[float]) -> int:
        """The number of `row`, or -1 if it is unknown."""
        return self._ids.get(tuple(row), -1)

    def find(self, rows: Tensor) -> Tensor:
        """`number` for each of the `rows`."""
        ids = [self.number(row) for row in rows.tolist()]
        return torch.tensor(ids, dtype=torch.long, device=rows.device)


class TablePosterior(GrowingPosterior):
    """With n visits to (s, a): mean = sum of targets / (n + ridge), variance = ridge / (n + ridge).

    Tables have a column for each action of `grid`, a row for each state seen, and a last row of
    zeros that unknown states read. The posterior's points are the table's cells, row by row.
    `counts` is the table of n, and `shares` that of 1 / (n + ridge).
    """

    def __init__(self, kernel: StateActionCovariance, ridge: float, grid: Tensor) -> None:
        self.covariance = kernel.joint
        self.ridge = ridge
        self._state_dim = kernel.state_dim
        self.states = Distinct(grid.new_zeros(0, self._state_dim))
        self.actions = Distinct(grid)
        self.actions.add(grid)
        self.counts = grid.new_zeros(1, len(grid))

    def extend(self, x: Tensor) -> Tensor:
        """Add the inputs `x` (k, d), and return their cells."""
        cells = self._cells(x, add=True)
        self.counts = add_at(self.counts, len(self.states.rows) + 1, cells, 1.0)
        self.shares = 1 / (self.counts + self.ridge)
        return cells

    def columns(self, x: Tensor) -> Tensor:
        cells = self._cells(x)
        return (torch.arange(self.counts.numel()).to(cells)[:, None] == cells).to(x)

    def weights(self, x: Tensor, targets: Tensor) -> Tensor:
        sums = self.counts.new_zeros(self.counts.numel())
        return sums.index_add(0, self._cells(x), targets) * self.shares.flatten()

    def explain(self, columns: Tensor) -> Tensor:
        return (self.counts * self.shares).view(-1, 1) * columns

    def stds(self, rows: Tensor | slice = slice(None)) -> Tensor:
        """The root of `variance` for whole rows of the table, without their kernel columns."""
        return (self.ridge * self.shares[rows]).sqrt()

    def information_gain(self) -> Tensor:
        return (self.counts / self.ridge).log1p().sum() / 2

    def _cells(self, x: Tensor, add: bool = False) -> Tensor:
        """The flat positions in the table of the inputs `x`. With `add`, new states get a row."""
        states = x[:, : self._state_dim]
        rows = self.states.add(states) if add else self.states.find(states)
        return rows * self.counts.shape[1] + self.actions.find(x[:, self._state_dim :])


def add_at(table: Tensor, size: int, index: Tensor, amounts: float | Tensor) -> Tensor:
    """`table`, grown to `size` rows, with `amounts` added at the flat positions `index`."""
    grown = torch.cat([table, table.new_zeros(size - len(table), *table.shape[1:])])
    grown.view(-1).index_add_(0, index, amounts * table.new_ones(len(index)))
    return grown
