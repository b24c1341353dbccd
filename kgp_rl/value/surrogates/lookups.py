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
    """A factor's m points, as a product kernel needs them to read a grid of A actions.

    They are tensors, or else all NumPy arrays.
    """

    states: Any
    action_columns: Any
    """The action kernel between the points and the grid, (m, A)."""
    action_variances: Any


class KernelLookup(Lookup):
    """Fresh decisions form a small exact GP whose prior is the planned posterior.

    For the exact surrogate that is the same as bordering its Cholesky factor. The arrays hold the
    factor's points and then the fresh ones.
    """

    def __init__(self, gp: Any, weights: Tensor) -> None:
        self._gp = gp
        self._kernel = gp.kernel
        self._weights = weights.numpy(force=True)
        self._old = self._weights.shape[1]
        self._fresh = 0
        self._between = gp.between_actions
        (points, self._pair) = gp.on_host()
        self._states = points.states.T
        self._columns = points.action_columns
        self._variances = points.action_variances
        self._actions: list[Array] = []
        self._last: tuple[Array, tuple[Array, ...]] | None = None

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        n = self._fresh
        look = self._look(state, self._columns[: self._old + n], self._variances)
        self._last = (state, look)
        (columns, _, links, variance) = look
        mean = self._weights[row].dot(columns)
        if n:
            mean += self._residuals[:n, row] @ links
        return mean, np.sqrt(np.maximum(variance, 0.0))

    def add(self, state: Array, action: Array, targets: Array) -> None:
        """Condition on a decision, with one centred target for each stage."""
        n = self._fresh
        end = self._old + self._fresh
        last = self._last
        if end == len(self._columns):
            self._grow(max(n, 32))
        grid = self._gp.grid
        factor = self._gp.factor
        if (a := self._numbers.get(tuple(action.tolist()))) is not None:
            if last is None or last[0].tolist() != state.tolist():
                last = state, self._look(state, self._columns[:end], self._variances)
            look = last[1]
            self._columns[end] = self._between[a]
        else:
            fresh = grid.new_tensor(np.array([*self._actions, action]))
            others = torch.cat([factor.points[:, len(state) :], fresh, grid])
            kernel = self._kernel.action.matrix(others, fresh[-1:]).numpy(force=True)
            look = self._look(state, kernel[:end], kernel[end])
            a = 0
            self._columns[end] = kernel[end + 1 :, 0]
        columns, explained, links, variance = (part[..., a] for part in look)
        pivot = math.sqrt(max(float(variance), 0.0) + factor.ridge)
        surprise = targets - self._weights @ columns - links @ self._residuals[:n]
        self._residuals[n] = surprise / pivot
        self._explained[n] = explained
        self._whitener[n, :n] = links @ self._whitener[:n, :n] / -pivot
        self._whitener[n, n] = 1 / pivot
        self._states[:, end] = state
        self._actions.append(action)
        self._fresh = n + 1
        self._last = None

    def _look(
        self, state: Array, action_columns: Array, action_variances: Array
    ) -> tuple[Array, ...]:
        """The kernel columns, their explained part, the links to fresh points and the variances."""
        n = self._fresh
        old = self._old
        row, own = self._kernel.state.row_and_variance(self._states[:, : old + n], state)
        columns = row[:, None] * action_columns
        planned = columns[:old]
        links = columns[old:]
        left, right = self._pair(planned)
        prior = action_variances if own == 1 else own * action_variances
        variance = prior - np.vecdot(left.T, right.T)
        if n:
            links = self._whitener[:n, :n] @ (links - self._explained[:n] @ left)
            variance -= np.vecdot(links.T, links.T)
        return planned, right, links, variance

    def _grow(self, rows: int) -> None:
        if not self._fresh:
            self._numbers = {tuple(action): a for a, action in enumerate(self._gp.grid.tolist())}
            self._whitener: Array = np.zeros((0, 0))
            self._explained: Array = np.zeros((0, self._old))
            self._residuals: Array = np.zeros((0, len(self._weights)))
        self._whitener = _padded(self._whitener, rows, rows)
        self._states = _padded(self._states, 0, rows)
        self._columns, self._explained, self._residuals = (
            _padded(table, rows, 0) for table in (self._columns, self._explained, self._residuals)
        )


def _padded(table: Array, rows: int, columns: int) -> Array:
    """`np.pad` with zeros, at a tenth of its cost."""
    padded = np.zeros((table.shape[0] + rows, table.shape[1] + columns))
    padded[: table.shape[0], : table.shape[1]] = table
    return padded


class TableLookup(Lookup):
    """A cell's means, one for each stage, are copied when a fresh decision first falls into it."""

    def __init__(self, table: TablePosterior, places: Tensor, weights: Tensor) -> None:
        self._table = table
        self._weights = weights.numpy(force=True)
        self._counts = table.counts.numpy(force=True)
        self._places = places.numpy(force=True)
        self._rows: dict[tuple[float, ...], tuple[Array, Any, dict[int, Array]]] = {}

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        totals, places, fresh = self._row(state)
        means = self._weights[row][places]
        for a, own in fresh.items():
            means[a] = own[row]
        return means, np.sqrt(self._table.ridge / totals)

    def add(self, state: Array, action: Array, targets: Array) -> None:
        (totals, places, fresh) = self._row(state)
        a = self._table.actions.number(action.tolist())
        totals[a] += 1
        means = fresh.get(a, self._weights[:, places[a]])
        fresh[a] = means + (targets - means) / totals[a]

    def _row(self, state: Array) -> tuple[Array, Any, dict[int, Array]]:
        key = tuple(state.tolist())
        if key not in self._rows:
            row = self._table.states.number(key)
            self._rows[key] = self._counts[row] + self._table.ridge, self._places[row], {}
        return self._rows[key]
