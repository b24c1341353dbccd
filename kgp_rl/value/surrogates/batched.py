"""The exact GPs of all stages as one batch, for per-stage data on fixed anchors.

Each stage gains a few rows between two plans, so growing H factors one by one costs calls and
hardly any arithmetic. A stage that gains fewer rows than the others is padded with blank ones,
whose kernel is zero: they get no weight and add no information.
"""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.posterior import ExactPosterior, Pair, host_explain, host_pair, standard_deviation
from kgp_rl.projection.span import Number
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Value, reader_from
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import Regression
from kgp_rl.value.surrogates.kernel import ExactSurrogate, KernelQuery, grid_mean
from kgp_rl.value.surrogates.lookups import GridPoints


class _Tables(NamedTuple):
    """What each row of each stage's data contributes. All start with (stages, rows)."""

    anchor_rows: Any
    """The state kernel between the states and the anchors."""
    next_basis: Any
    """The value kernel between the next states and the anchors."""
    action_columns: Any
    """The action kernel between the actions and the grid."""
    rewards: Any
    alive: Any


class BatchedStages:
    """Keeps the kernel rows at the anchors and at the next states, and the anchors' variances."""

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float, stages: int) -> None:
        assert kernels.anchor_grid
        self.kernels = kernels
        self._anchors = kernels.anchor_grid
        self._grid = grid
        self._stages = stages
        product = kernels.product

        def unless_blank(a: Tensor, b: Tensor) -> Tensor:
            """A point's last entry is 1, or 0 if the point is blank."""
            return product.matrix(a[..., :-1], b[..., :-1]) * a[..., -1:] * b[..., -1:].mT

        like = grid.new_zeros(stages, 0, product.state_dim + grid.shape[1] + 1)
        self._factor = ExactPosterior(Covariance(unless_blank, product.diagonal), ridge, like)
        template = _StageSurrogate(kernels, grid, ridge)
        self._surrogates = [copy.copy(template) for _ in range(stages)]
        prior = torch.outer(product.state.diagonal(self._anchors.states), template.action_variances)
        self._variance = prior.expand(stages, -1, -1)
        self._sizes = torch.zeros(stages, dtype=torch.long, device=grid.device)
        self._tables: list[Tensor] = []
        """In the order of `_Tables`."""
        self._buffers: list[Tensor] = []
        """The tables are views of these, which have rows to spare."""

    def update(self, new: Batch) -> list[Regression]:
        """Take in the new decisions, and return each stage as a surrogate of its own."""
        if new.size or not self._tables:
            self._extend(new)
        tables = _Tables(*self._tables)
        arrays = _Tables(*(table.numpy(force=True) for table in tables))
        lower = self._factor.lower.numpy(force=True)
        states = self._factor.points[..., : self.kernels.product.state_dim].numpy(force=True)
        queries = map(KernelQuery, arrays.anchor_rows.mT, standard_deviation(self._variance))
        sizes = self._sizes.tolist()
        gains = self._factor.information_gain().tolist()
        regressions = []
        for h, (surrogate, query) in enumerate(zip(self._surrogates, queries, strict=True)):
            surrogate.take(h, self._factor, tables, arrays, lower[h], states[h])
            regressions.append(Regression(surrogate, self._anchors, query, sizes[h], gains[h]))
        return regressions

    def checkpoint(self) -> list[Any]:
        tables = [table.contiguous() for table in self._tables]
        return [self._factor.points, self._factor.lower, self._variance, self._sizes, tables]

    def restore(self, saved: list[Any]) -> None:
        self._factor.points, self._factor.lower, self._variance, self._sizes, self._tables = saved

    def _extend(self, new: Batch) -> None:
        counts = new.stages.bincount(minlength=self._stages)
        new = new.rows(new.stages.argsort(stable=True))
        added = int(counts.max())
        first_of_stage = counts.cumsum(0) - counts
        slots = torch.arange(new.size).to(counts) - first_of_stage[new.stages]

        def padded(column: Tensor) -> Tensor:
            table = column.new_zeros(self._stages, added, *column.shape[1:])
            return table.index_put_((new.stages, slots), column)

        product = self.kernels.product
        inputs = padded(new.inputs)
        present = padded(torch.ones_like(new.rewards)).unsqueeze(-1)
        states, actions = inputs.tensor_split([product.state_dim], -1)
        tables = _Tables(
            anchor_rows=product.state.matrix(states, self._anchors.states),
            next_basis=self._anchors.basis(padded(new.next_states)),
            action_columns=product.action.matrix(actions, self._grid) * present,
            rewards=padded(new.rewards),
            alive=padded(new.alive),
        )
        self._append(tables)
        self._sizes = self._sizes + counts
        self._factor.extend(torch.cat([inputs, present], -1))
        self._variance = self._variance - self._explained_by_last(added)

    def _explained_by_last(self, count: int) -> Tensor:
        """The variance (stages, anchors, A) that the last `count` rows of the factor L explain.

        It is the sum of squares of those rows of L^-1 k(points, anchors x actions).
        """
        lower = self._factor.lower
        tables = _Tables(*self._tables)
        size = lower.shape[-1]
        last = torch.eye(size).to(lower)[size - count :].expand(self._stages, -1, -1)
        inverse = torch.linalg.solve_triangular(lower, last, upper=False, left=False)
        by_action = inverse.unsqueeze(2) * tables.action_columns.mT.unsqueeze(1)
        whitened = by_action.flatten(1, 2) @ tables.anchor_rows
        return whitened.unflatten(1, (count, len(self._grid))).square().sum(1).mT

    def _append(self, new: _Tables) -> None:
        old = self._tables or [rows[:, :0] for rows in new]
        start = old[0].shape[1]
        end = start + new[0].shape[1]
        if not self._buffers or end > self._buffers[0].shape[1]:
            self._buffers = [
                torch.cat([table, table.new_empty(len(table), end, *table.shape[2:])], 1)
                for table in old
            ]
        for buffer, rows in zip(self._buffers, new, strict=True):
            buffer[:, start:end] = rows
        self._tables = [buffer[:, :end] for buffer in self._buffers]


class _StageSurrogate(ExactSurrogate):
    """One stage of the batch, as a GPyTorch model.

    A pass makes many small calls, which cost a third as much in NumPy, so it works on arrays that
    view the batch. The stage's own tensors are sliced from the batch when something asks for them.
    """

    SLICED = ("factor", "points", "train_inputs", "_train_targets")

    def take(
        self,
        h: int,
        factor: ExactPosterior,
        tables: _Tables,
        arrays: _Tables,
        lower: Array,
        states: Array,
    ) -> None:
        """Become stage `h` of the batch's `factor` and `tables` as they are now.

        `arrays` are those tables in NumPy, and `lower` and `states` are this stage's.
        """
        own: Any = vars(self)  # several times faster than a module's `setattr`
        for name in self.SLICED:
            own.pop(name, None)
        own.update(
            _batch=(h, factor.points, factor.lower, tables),
            _lower=lower,
            _points=GridPoints(states, arrays.action_columns[h], self.between_actions.diagonal()),
            _rewards=arrays.rewards[h],
            _alive=arrays.alive[h],
            _next_values=reader_from(arrays.next_basis[h]),
        )

    def __getattr__(self, name: str) -> Any:
        if name not in self.SLICED or "_batch" not in vars(self):
            return super().__getattr__(name)
        h, points, lower, tables = self._batch
        inputs, present = points[h].tensor_split([-1], -1)
        self.factor = _StagePosterior(self.kernel.joint, self.ridge, inputs, lower[h], present)
        states = inputs[:, : self.kernel.state_dim]
        self.points = GridPoints(states, tables.action_columns[h], self.action_variances)
        self.set_data(inputs, tables.rewards[h])
        return vars(self)[name]

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        if value.coefficients is not None:
            value = Value(value.offset, value.coefficients.numpy(force=True))
        return self._tensor(host_explain(self._lower, self.targets(value, prior)))

    def predict(self, query: KernelQuery, weights: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(query.rows, Tensor):
            return super().predict(query, weights)
        mean = grid_mean(self._points, query.rows, weights.numpy(force=True))
        return self._tensor(mean), query.std

    def on_host(self) -> tuple[GridPoints, Pair]:
        return self._points, host_pair(self._lower)

    def _tensor(self, array: Array) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.grid.is_cpu else tensor.to(self.grid.device)


class _StagePosterior(ExactPosterior):
    """One stage's part of the batch. `present` is 1 for a decision, and 0 for a blank row."""

    def __init__(
        self, covariance: Covariance, ridge: float, points: Tensor, lower: Tensor, present: Tensor
    ) -> None:
        self.covariance = covariance
        self.ridge = ridge
        self.points = points
        self.lower = lower
        self._present = present

    def columns(self, x: Tensor) -> Tensor:
        return super().columns(x) * self._present
