"""Nodes: the states at which a backward pass computes V, and how V is read at other states."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.spaces import Layout
from kgp_rl.errors import InputError
from kgp_rl.gp.posterior import chunks
from kgp_rl.gp.table import Distinct
from kgp_rl.projection.span import AnchorSpan, Number
from kgp_rl.value.equations import shifted


class Value(NamedTuple):
    """V(s) = offset + sum_j coefficients_j l(s, anchor_j), or a table of V at the next states.

    Without coefficients V is constant.
    """

    offset: Number
    coefficients: Any = None


ZERO = Value(0.0)
Reader = Callable[[Value], Number]
"""Evaluates any V at states that were fixed beforehand."""


def reader_from(basis: Any) -> Reader:
    """`basis` (n, m) is the value kernel between the states and the anchors."""

    def read(value: Value) -> Number:
        if value.coefficients is None:
            return value.offset
        return shifted(basis @ value.coefficients, value.offset)

    return read


class Anchors:
    """V is a function in the span of the value kernel at the anchors."""

    def __init__(self, span: AnchorSpan) -> None:
        self.span = span
        self.states = span.anchors
        self.weights: Tensor | None = None

    def basis(self, states: Tensor) -> Tensor:
        return self.span.covariance.matrix(states, self.states)

    def reader(self, states: Tensor) -> Reader:
        """Evaluates values at `states`."""
        return reader_from(self.basis(states))

    def accumulate(self, sums: Tensor, columns: Tensor, states: Tensor) -> Tensor:
        """sums + columns x basis(states)."""
        return _widen(sums, len(self.states)).addmm_(columns, self.basis(states))

    def weigh_by_visits(self, visited: Tensor) -> None:
        """Let the measure nu of [P] (4) count the visits nearest to each anchor, plus one."""
        counts = torch.ones_like(self.states[:, 0])
        for rows in chunks(len(visited)):
            counts += self.basis(visited[rows]).argmax(1).bincount(minlength=len(counts))
        self.weights = counts


class NextStates:
    """V is tabulated at each distinct next state in the data."""

    span = None
    weights = None

    def __init__(self, like: Tensor) -> None:
        self.distinct = Distinct(like)

    @property
    def states(self) -> Tensor:
        return self.distinct.rows

    def reader(self, states: Tensor) -> Reader:
        """Evaluates values at `states`. Terminal states read an arbitrary, finite number."""
        index = self.distinct.find(states)

        def read(value: Value) -> Number:
            if value.coefficients is None:
                return value.offset
            return value.coefficients[index] + value.offset

        return read

    def accumulate(self, sums: Tensor, columns: Tensor, states: Tensor) -> Tensor:
        """sums + columns x the indicator of `states`."""
        return _widen(sums, len(self.states)).index_add_(1, self.distinct.find(states), columns)


Nodes = Anchors | NextStates


def _widen(sums: Tensor, width: int) -> Tensor:
    """Append a column of zeros for each new node."""
    missing = width - sums.shape[1]
    return torch.constant_pad_nd(sums, (0, missing)) if missing else sums


def grid_anchors(space: Layout, limit: int) -> Tensor:
    """The finest regular grid over the observation space that has at most `limit` points."""
    low = space.low
    high = space.high
    categorical = space.categorical
    if not (np.abs([low, high]) < 1e30).all():
        raise InputError("Grid anchors need a bounded observation space. Use anchors=pivoted.")
    varying = ~categorical & (high > low)
    per_category = limit / np.prod((high - low + 1)[categorical])
    per_axis = int(per_category ** (1 / max(varying.sum(), 1)) + 1e-9)
    if per_axis < (2 if varying.any() else 1):
        raise InputError(
            f"A grid over this space needs more than {limit} anchors. "
            "Raise agent.projection.max_anchors, or use anchors=pivoted."
        )
    axes = [
        np.linspace(a, b, per_axis) if spread else np.arange(a, b + 1)
        for a, b, spread in zip(low, high, varying, strict=True)
    ]
    return torch.tensor(list(itertools.product(*axes)), dtype=torch.float64)
