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
from kgp_rl.value.nodes import Anchors, Value, reader_from
from kgp_rl.value.scales import Kernels
from kgp_rl.value.stage_data import Fitted
from kgp_rl.value.surrogates.kernel import ExactSurrogate, KernelQuery, grid_mean
from kgp_rl.value.surrogates.lookups import GridPoints


class BatchedStages:
    """Keeps the kernel rows at the anchors and at the next states, and the anchors' variances."""

    def __init__(
        self, kernels: Kernels, grid: Tensor, ridge: float, anchors: Anchors, stages: int
    ) -> None:
        self.kernels = kernels
        self._anchors = anchors
        self._stages = stages
        self._template = _Stage(kernels, grid, ridge)
        product = kernels.product

        def unless_blank(a: Tensor, b: Tensor) -> Tensor:
            return product.matrix(a[..., :-1], b[..., :-1]) * a[..., -1:] * b[..., -1:].mT

        like = grid.new_zeros(stages, 0, product.state_dim + grid.shape[1] + 1)
        self._factor = ExactPosterior(Covariance(unless_blank, product.diagonal), ridge, like)
        prior = torch.outer(product.state.diagonal(anchors.states), self._template.action_variances)
        self._variance = prior.expand(stages, -1, -1)
        self._sizes = torch.zeros(stages, dtype=torch.long, device=grid.device)
        self._tables: list[Tensor] = []
        self._room: list[Tensor] = []
        """The tables are views of these, which have rows to spare."""
        self._surrogates = [copy.copy(self._template) for _ in range(stages)]

    def update(self, new: Batch) -> list[Fitted]:
        """Take in the new decisions, and return each stage as a surrogate of its own."""
        if new.size or not self._tables:
            self._extend(new)
        factor = self._factor
        (rows, bases, columns, rewards, alive) = self._tables
        inputs, present = factor.points.tensor_split([-1], -1)
        states = inputs[..., : self.kernels.product.state_dim]
        tensors = _Tables(inputs, present, factor.lower, states, columns, rewards, alive, bases)
        arrays = _Tables(*(table.numpy(force=True) for table in tensors))
        for h, stage in enumerate(self._surrogates):
            stage.take(tensors, arrays, h)
        queries = map(KernelQuery, rows.mT.numpy(force=True), standard_deviation(self._variance))
        sizes = self._sizes.tolist()
        gains = factor.information_gain().tolist()
        nodes = [self._anchors] * self._stages
        return list(map(Fitted, self._surrogates, nodes, queries, sizes, gains))

    def checkpoint(self) -> list[Any]:
        tables = [table.contiguous() for table in self._tables]
        return [self._factor.points, self._factor.lower, self._variance, self._sizes, tables]

    def restore(self, saved: list[Any]) -> None:
        self._factor.points, self._factor.lower, self._variance, self._sizes, self._tables = saved

    def _extend(self, new: Batch) -> None:
        counts = new.stages.bincount(minlength=self._stages)
        new = new.rows(new.stages.argsort(stable=True))
        added = int(counts.max())
        slots = torch.arange(new.size).to(counts) - (counts.cumsum(0) - counts)[new.stages]

        def padded(column: Tensor) -> Tensor:
            table = column.new_zeros(self._stages, added, *column.shape[1:])
            return table.index_put_((new.stages, slots), column)

        product = self.kernels.product
        grid = self._template.grid
        inputs = padded(new.inputs)
        present = padded(torch.ones_like(new.rewards)).unsqueeze(-1)
        states, actions = inputs.tensor_split([product.state_dim], -1)
        tables = [
            product.state.matrix(states, self._anchors.states),
            self._anchors.basis(padded(new.next_states)),
            product.action.matrix(actions, grid) * present,
            padded(new.rewards),
            padded(new.alive),
        ]
        self._append(tables)
        self._sizes = self._sizes + counts
        self._factor.extend(torch.cat([inputs, present], -1))

        # Only the new rows of L^-1 k(points, anchors x actions) are missing from the variance.
        lower = self._factor.lower
        (rows, _, columns, *_) = self._tables
        size = lower.shape[-1]
        last = torch.eye(size).to(lower)[size - added :].expand(self._stages, -1, -1)
        inverse = torch.linalg.solve_triangular(lower, last, upper=False, left=False)
        white = (inverse.unsqueeze(2) * columns.mT.unsqueeze(1)).flatten(1, 2) @ rows
        explained = white.unflatten(1, (added, len(grid))).square().sum(1)
        self._variance = self._variance - explained.mT

    def _append(self, new: list[Tensor]) -> None:
        old = self._tables or [rows[:, :0] for rows in new]
        start = old[0].shape[1]
        end = old[0].shape[1] + new[0].shape[1]
        if not self._room or end > self._room[0].shape[1]:
            spare = (t.new_empty(len(t), end, *t.shape[2:]) for t in old)
            self._room = [torch.cat(pair, 1) for pair in zip(old, spare, strict=True)]
        for room, rows in zip(self._room, new, strict=True):
            room[:, start:end] = rows
        self._tables = [room[:, :end] for room in self._room]


class _Tables(NamedTuple):
    """Each has one entry for each stage."""

    inputs: Any
    present: Any
    lower: Any
    states: Any
    columns: Any
    rewards: Any
    alive: Any
    bases: Any


class _Stage(ExactSurrogate):
    """One stage of the batch, as a GPyTorch model.

    A pass makes many small calls, which cost a third as much in NumPy, so it works on arrays that
    view the batch. The stage's own tensors are sliced from the batch when something asks for them.
    """

    SLICED = ("factor", "points", "train_inputs", "_train_targets")

    def take(self, tensors: _Tables, arrays: _Tables, h: int) -> None:
        own: Any = vars(self)  # several times faster than a module's `setattr`
        for name in self.SLICED:
            own.pop(name, None)
        own.update(
            _batch=(tensors, h),
            _lower=arrays.lower[h],
            _points=GridPoints(
                arrays.states[h], arrays.columns[h], self.between_actions.diagonal()
            ),
            _rows=(arrays.rewards[h], arrays.alive[h], reader_from(arrays.bases[h])),
        )

    def __getattr__(self, name: str) -> Any:
        if name not in self.SLICED or "_batch" not in vars(self):
            return super().__getattr__(name)
        tensors, h = self._batch
        own = _Tables(*(table[h] for table in tensors))
        self.factor = _StagePosterior(
            self.kernel.joint, self.ridge, own.inputs, own.lower, own.present
        )
        self.points = GridPoints(own.states, own.columns, self.action_variances)
        self.hold(own.inputs, own.rewards)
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
    """One stage's part of the batch."""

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
