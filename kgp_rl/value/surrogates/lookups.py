"""A planned posterior at one state at a time, refreshed by the decisions made since the plan.

Acting is bound by the cost of a call, not by arithmetic, so it runs in NumPy on the host. The
arrays are views of the surrogate's tensors.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.table import TablePosterior
from kgp_rl.value.surrogates.base import Lookup


class GridPoints(NamedTuple):
    """A factor's m points, as a product kernel needs them to read a grid of A actions."""

    states: Tensor
    action_columns: Tensor
    """The action kernel between the points and the grid, (m, A)."""
    action_variances: Tensor


class KernelLookup(Lookup):
    """Fresh decisions form a small exact GP whose prior is the planned posterior.

    For the exact surrogate that is the same as bordering its Cholesky factor. The arrays hold the
    factor's points, then the fresh ones, then the state that is being looked at.
    """

    def __init__(self, gp: Any, weights: Tensor) -> None:
        self._kernel, self._grid, self._factor = gp.kernel, gp.grid, gp.factor
        self._weights, self._pair = weights.numpy(force=True), gp.factor.host_pair()
        self._old, self._fresh = self._weights.shape[1], 0
        self._between = gp.between_actions
        planned = gp.points.states.numpy(force=True).T
        self._states = np.concatenate([planned, np.empty((len(planned), 1))], 1)
        columns = gp.points.action_columns.numpy(force=True)
        self._columns = np.concatenate([columns, self._between[:1]])
        self._actions: list[Array] = []
        self._last: tuple[Array, tuple[Array, ...]] | None = None

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        n = self._fresh
        look = self._look(state, self._columns[: self._old + n], self._between.diagonal())
        self._last, (columns, _, links, variance) = (state, look), look
        mean = self._weights[row].dot(columns)
        if n:
            mean += self._residuals[:n, row] @ links
        return mean, np.sqrt(np.maximum(variance, 0))

    def add(self, state: Array, action: Array, targets: Array) -> None:
        """Condition on a decision, with one centred target for each stage."""
        n, end, last = self._fresh, self._old + self._fresh, self._last
        if end + 1 == len(self._columns):
            self._grow(max(n, 32))
        grid = self._grid.numpy(force=True)
        matches = (grid == action).all(1).nonzero()[0]
        if len(matches):
            if last is None or not (last[0] == state).all():
                last = state, self._look(state, self._columns[:end], self._between.diagonal())
            look, a, self._columns[end] = last[1], matches[0], self._between[matches[0]]
        else:
            fresh = self._grid.new_tensor(np.array([*self._actions, action]))
            others = torch.cat([self._factor.points[:, len(state) :], fresh, self._grid])
            kernel = self._kernel.action.matrix(others, fresh[-1:]).numpy(force=True)
            look, a = self._look(state, kernel[:end], kernel[end]), 0
            self._columns[end] = kernel[end + 1 :, 0]
        columns, explained, links, variance = (part[..., a] for part in look)
        pivot = math.sqrt(max(float(variance), 0.0) + self._factor.ridge)
        surprise = targets - self._weights @ columns - links @ self._residuals[:n]
        self._residuals[n], self._explained[n] = surprise / pivot, explained
        self._whitener[n, :n] = links @ self._whitener[:n, :n] / -pivot
        self._whitener[n, n] = 1 / pivot
        self._states[:, end] = state
        self._actions.append(action)
        self._fresh, self._last = n + 1, None

    def _look(
        self, state: Array, action_columns: Array, action_variances: Array
    ) -> tuple[Array, ...]:
        """The kernel columns, their explained part, the links to fresh points and the variances."""
        n, end = self._fresh, self._old + self._fresh
        self._states[:, end] = state
        row = self._kernel.state.row(self._states[:, : end + 1], state)
        columns = row[:end, None] * action_columns
        planned = columns[: self._old]
        left, right = self._pair(planned)
        variance = row[end] * action_variances - np.vecdot(left.T, right.T)
        links = columns[self._old :]
        if n:
            links = self._whitener[:n, :n] @ (links - self._explained[:n] @ left)
            variance -= np.vecdot(links.T, links.T)
        return planned, right, links, variance

    def _grow(self, rows: int) -> None:
        if not self._fresh:
            self._whitener: Array = np.zeros((0, 0))
            self._explained: Array = np.zeros((0, self._old))
            self._residuals: Array = np.zeros((0, len(self._weights)))
        self._whitener = np.pad(self._whitener, (0, rows))
        self._states = np.pad(self._states, ((0, 0), (0, rows)))
        self._columns, self._explained, self._residuals = (
            np.pad(table, ((0, rows), (0, 0)))
            for table in (self._columns, self._explained, self._residuals)
        )


class TableLookup(Lookup):
    """A cell's means, one for each stage, are copied when a fresh decision first falls into it."""

    def __init__(self, table: TablePosterior, places: Tensor, weights: Tensor) -> None:
        self._table, self._weights = table, weights.numpy(force=True)
        self._counts, self._places = table.counts.numpy(force=True), places.numpy(force=True)
        self._rows: dict[tuple[float, ...], tuple[Array, Any, dict[int, Array]]] = {}

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        totals, places, fresh = self._row(state)
        means = self._weights[row][places]
        for a, own in fresh.items():
            means[a] = own[row]
        return means, np.sqrt(self._table.ridge / totals)

    def add(self, state: Array, action: Array, targets: Array) -> None:
        (totals, places, fresh), a = self._row(state), self._table.actions.number(action.tolist())
        totals[a] += 1
        means = fresh.get(a, self._weights[:, places[a]])
        fresh[a] = means + (targets - means) / totals[a]

    def _row(self, state: Array) -> tuple[Array, Any, dict[int, Array]]:
        key = tuple(state.tolist())
        if key not in self._rows:
            row = self._table.states.number(key)
            self._rows[key] = self._counts[row] + self._table.ridge, self._places[row], {}
        return self._rows[key]
