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
    """Fresh decisions, those since the plan, form a small exact GP whose prior is the planned one.

    For the exact surrogate that is the same as bordering its Cholesky factor. Let L be the factor
    of the planned covariance at the fresh points plus the ridge, and write the *links* of an input
    x as L^-1 cov(fresh points, x). Then

        mean(x) = planned mean(x) + links^T residuals
        variance(x) = planned variance(x) - links^T links

    where `_residuals` is L^-1 (targets - planned mean) and `_whitener` is L^-1. `_states` and
    `_action_columns` hold the factor's points and then the fresh ones.
    """

    def __init__(self, gp: Any, weights: Tensor) -> None:
        self._gp = gp
        self._kernel = gp.kernel
        self._weights = weights.numpy(force=True)
        self._old = self._weights.shape[1]
        self._fresh = 0
        self._between_actions = gp.between_actions
        points, self._explained_pair = gp.on_host()
        self._states = points.states.T
        self._action_columns = points.action_columns
        self._action_variances = points.action_variances
        self._fresh_actions: list[Array] = []
        self._last_state: Array | None = None
        """The state of the last `predict`, whose terms the next `add` usually needs again."""

    def predict(self, state: Array, row: int) -> tuple[Array, Array]:
        n = self._fresh
        terms = self._terms(state, self._action_columns[: self._old + n], self._action_variances)
        self._last_state = state
        self._last_terms = terms
        columns, _, links, variance = terms
        mean = self._weights[row].dot(columns)
        if n:
            mean += self._residuals[:n, row] @ links
        return mean, np.sqrt(np.maximum(variance, 0.0))

    def add(self, state: Array, action: Array, targets: Array) -> None:
        """Condition on a decision, with one centred target for each stage."""
        n = self._fresh
        end = self._old + n
        if end == len(self._action_columns):
            self._grow(max(n, 32))
        a = self._grid_numbers.get(tuple(action.tolist()))
        if a is None:  # the action lies off the grid
            kernel = self._action_kernel_at(action)
            terms = self._terms(state, kernel[:end], kernel[end])
            self._action_columns[end] = kernel[end + 1 :, 0]
            a = 0
        else:
            if self._last_state is not None and self._last_state.tolist() == state.tolist():
                terms = self._last_terms
            else:
                terms = self._terms(state, self._action_columns[:end], self._action_variances)
            self._action_columns[end] = self._between_actions[a]
        columns, explained, all_links, variance = terms
        links = all_links[:, a]

        # Border L with the row (links, pivot).
        pivot = math.sqrt(max(float(variance[a]), 0.0) + self._gp.factor.ridge)
        innovation = targets - self._weights @ columns[:, a] - links @ self._residuals[:n]
        self._residuals[n] = innovation / pivot
        self._explained[n] = explained[:, a]
        self._whitener[n, :n] = links @ self._whitener[:n, :n] / -pivot
        self._whitener[n, n] = 1 / pivot
        self._states[:, end] = state
        self._fresh_actions.append(action)
        self._fresh = n + 1
        self._last_state = None

    def _action_kernel_at(self, action: Array) -> Array:
        """A column: the action kernel between `action` and all points, itself and the grid."""
        grid = self._gp.grid
        old = self._gp.factor.points[:, self._kernel.state_dim :]
        fresh = grid.new_tensor(np.array([*self._fresh_actions, action]))
        others = torch.cat([old, fresh, grid])
        return self._kernel.action.matrix(others, fresh[-1:]).numpy(force=True)

    def _terms(
        self, state: Array, action_columns: Array, action_variances: Array
    ) -> tuple[Array, Array, Array, Array]:
        """At one state, with a column for each action:

        the kernel at the factor's points, its explained part, the links and the variance.
        """
        n = self._fresh
        old = self._old
        row, own = self._kernel.state.row_and_variance(self._states[:, : old + n], state)
        columns = row[:, None] * action_columns
        planned = columns[:old]
        links = columns[old:]
        left, right = self._explained_pair(planned)
        prior = action_variances if own == 1 else own * action_variances
        variance = prior - np.vecdot(left.T, right.T)
        if n:
            links = self._whitener[:n, :n] @ (links - self._explained[:n] @ left)
            variance -= np.vecdot(links.T, links.T)
        return planned, right, links, variance

    def _grow(self, rows: int) -> None:
        """Make room for more fresh points. Until the first one, the arrays are only views."""
        if not self._fresh:
            actions = self._gp.grid.tolist()
            self._grid_numbers = {tuple(action): a for a, action in enumerate(actions)}
            self._whitener: Array = np.zeros((0, 0))
            self._explained: Array = np.zeros((0, self._old))
            self._residuals: Array = np.zeros((0, len(self._weights)))
        self._whitener = _padded(self._whitener, rows, rows)
        self._states = _padded(self._states, 0, rows)
        self._action_columns = _padded(self._action_columns, rows, 0)
        self._explained = _padded(self._explained, rows, 0)
        self._residuals = _padded(self._residuals, rows, 0)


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
        totals, places, fresh = self._row(state)
        a = self._table.actions.number(action.tolist())
        totals[a] += 1
        means = fresh.get(a, self._weights[:, places[a]])
        fresh[a] = means + (targets - means) / totals[a]

    def _row(self, state: Array) -> tuple[Array, Any, dict[int, Array]]:
        """By action: the count plus the ridge, the place of the weight, and any fresh means."""
        key = tuple(state.tolist())
        if key not in self._rows:
            row = self._table.states.number(key)
            self._rows[key] = self._counts[row] + self._table.ridge, self._places[row], {}
        return self._rows[key]
