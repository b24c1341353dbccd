"""Conditioning on the decisions made since the last backward pass, with V left as planned."""

from typing import NamedTuple

import torch
from torch import Tensor

from kgp_rl.models.factors import standard_deviation
from kgp_rl.planning.backups import KernelBackup
from kgp_rl.planning.table import TableBackup


class _Look(NamedTuple):
    inputs: Tensor
    """One state with each of some actions, (A, d)."""
    columns: Tensor
    explained: Tensor
    links: Tensor
    """The whitened covariance with the fresh points, (fresh, A)."""
    variance: Tensor


class KernelRefresh:
    """A small exact GP on the fresh points, whose prior is the planned posterior.

    For the exact surrogate this is the same as bordering its Cholesky factor.
    """

    def __init__(self, backup: KernelBackup, weights: Tensor) -> None:
        self._backup, self._weights, self._size = backup, weights, 0
        points = backup.factor.points
        self._inputs = points.new_zeros(0, points.shape[1])
        self._explained = points.new_zeros(0, len(points))
        self._whitener = points.new_zeros(0, 0)
        self._residuals = points.new_zeros(0, len(weights))
        self._last: _Look | None = None

    def predict(self, state: Tensor, stage: int) -> tuple[Tensor, Tensor]:
        """The mean, less the prior, and the standard deviation of each action in one state."""
        look = self._last = self._look(state, self._backup.grid, self._backup.action_columns)
        mean = (
            self._weights[stage] @ look.columns + self._residuals[: self._size, stage] @ look.links
        )
        return mean, standard_deviation(look.variance)

    def add(self, point: Tensor, targets: Tensor) -> None:
        """Condition on the input `point` (1, d), with one centred target for each stage."""
        look, self._last, n = self._last, None, self._size
        asked = [] if look is None else look.inputs.tolist()
        if look is not None and (row := point.tolist()[0]) in asked:
            a = asked.index(row)
        else:
            kernel, a = self._backup.kernel, 0
            state, action = point.tensor_split([kernel.state_dim], 1)
            held = self._backup.factor.points[:, kernel.state_dim :]
            look = self._look(state, action, kernel.action.matrix(held, action))
        if n == len(self._inputs):
            self._grow(max(n, 32))
        links = look.links[:, a]
        pivot = (max(look.variance[a].item(), 0.0) + float(self._backup.factor.ridge)) ** 0.5
        surprise = targets - self._weights @ look.columns[:, a] - links @ self._residuals[:n]
        self._residuals[n] = surprise / pivot
        self._whitener[n, :n] = links @ self._whitener[:n, :n] / -pivot
        self._whitener[n, n] = 1 / pivot
        self._inputs[n], self._explained[n] = point[0], look.explained[:, a]
        self._size += 1

    def _look(self, state: Tensor, actions: Tensor, action_columns: Tensor) -> _Look:
        backup, n = self._backup, self._size
        inputs = torch.cat([state.expand(len(actions), -1), actions], 1)
        columns = backup.kernel.state.matrix(backup.states, state) * action_columns
        explained = backup.factor.explain(columns)
        shared = backup.kernel.matrix(self._inputs[:n], inputs) - self._explained[:n] @ columns
        links = self._whitener[:n, :n] @ shared
        known = (columns * explained).sum(0) + (links * links).sum(0)
        return _Look(inputs, columns, explained, links, backup.kernel.diagonal(inputs) - known)

    def _grow(self, rows: int) -> None:
        self._whitener = torch.constant_pad_nd(self._whitener, (0, rows, 0, rows))
        self._inputs, self._explained, self._residuals = (
            torch.constant_pad_nd(table, (0, 0, 0, rows))
            for table in (self._inputs, self._explained, self._residuals)
        )


class TableRefresh:
    """The same for a table: each state's counts and means, copied when first touched."""

    def __init__(self, backup: TableBackup, weights: Tensor) -> None:
        self._backup, self._weights = backup, weights
        self._rows: dict[tuple[float, ...], tuple[Tensor, Tensor]] = {}

    def predict(self, state: Tensor, stage: int) -> tuple[Tensor, Tensor]:
        totals, means = self._row(state)
        return means[stage], (self._backup.ridge / totals).sqrt()

    def add(self, point: Tensor, targets: Tensor) -> None:
        state, action = point.tensor_split([-self._backup.grid.shape[1]], 1)
        (totals, means), a = self._row(state), int(self._backup.actions.find(action))
        totals[a] += 1
        means[:, a] += (targets - means[:, a]) / totals[a]

    def _row(self, state: Tensor) -> tuple[Tensor, Tensor]:
        key = tuple(state.tolist()[0])
        if key not in self._rows:
            row = int(self._backup.states.find(state))
            totals = self._backup.counts[row] + self._backup.ridge
            self._rows[key] = totals, self._weights[:, row].clone()
        return self._rows[key]
