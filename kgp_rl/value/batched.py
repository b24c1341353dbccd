"""The exact GPs of all stages as one batch, for per-stage data on fixed anchors.

Each stage gains a few rows between two plans, so growing H factors one by one costs calls and
hardly any arithmetic. A stage that gains fewer rows than the others is padded with blank ones,
whose kernel is zero: they get no weight and add no information.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.posterior import ExactPosterior, standard_deviation
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors, reader_from
from kgp_rl.value.scales import Kernels
from kgp_rl.value.stage_data import Fitted
from kgp_rl.value.surrogates.kernel import ExactSurrogate, KernelQuery
from kgp_rl.value.surrogates.lookups import GridPoints


class BatchedStages:
    """Keeps the kernel rows at the anchors and at the next states, and the anchors' variances."""

    def __init__(
        self, kernels: Kernels, grid: Tensor, ridge: float, anchors: Anchors, stages: int
    ) -> None:
        self.kernels, self._anchors, self._stages = kernels, anchors, stages
        self._template, product = ExactSurrogate(kernels, grid, ridge), kernels.product

        def unless_blank(a: Tensor, b: Tensor) -> Tensor:
            return product.matrix(a[..., :-1], b[..., :-1]) * a[..., -1:] * b[..., -1:].mT

        like = grid.new_zeros(stages, 0, product.state_dim + grid.shape[1] + 1)
        self._factor = ExactPosterior(Covariance(unless_blank, product.diagonal), ridge, like)
        prior = torch.outer(product.state.diagonal(anchors.states), self._template.action_variances)
        self._variance = prior.expand(stages, -1, -1)
        self._sizes = torch.zeros(stages, dtype=torch.long, device=grid.device)
        self._tables: list[Tensor] = []

    def update(self, new: Batch) -> list[Fitted]:
        """Take in the new decisions, and return each stage as a surrogate of its own."""
        if new.size or not self._tables:
            self._extend(new)
        rows, bases, columns, rewards, alive = self._tables
        factor, width = self._factor, self.kernels.product.state_dim
        inputs, present = factor.points.tensor_split([-1], -1)
        parts = inputs, present, factor.lower, inputs[..., :width], columns, rewards, alive, bases
        surrogates = map(self._stage, *parts)
        queries = map(KernelQuery, rows.mT, standard_deviation(self._variance))
        sizes, gains = self._sizes.tolist(), factor.information_gain().tolist()
        return list(map(Fitted, surrogates, [self._anchors] * self._stages, queries, sizes, gains))

    def checkpoint(self) -> list[Any]:
        return [self._factor.points, self._factor.lower, self._variance, self._sizes, self._tables]

    def restore(self, saved: list[Any]) -> None:
        self._factor.points, self._factor.lower, self._variance, self._sizes, self._tables = saved

    def _stage(self, *parts: Tensor) -> ExactSurrogate:
        inputs, present, lower, states, columns, rewards, alive, basis = parts
        stage = copy.copy(self._template)
        # One update of the dictionary is several times faster than a module's `setattr`.
        stage.__dict__.update(
            factor=_StagePosterior(stage.factor, inputs, lower, present),
            points=GridPoints(states, columns, stage.action_variances),
            _rows=(rewards, alive, reader_from(basis)),
        )
        stage.hold(inputs, rewards)
        return stage

    def _extend(self, new: Batch) -> None:
        counts = new.stages.bincount(minlength=self._stages)
        new, added = new.rows(new.stages.argsort(stable=True)), int(counts.max())
        slots = torch.arange(new.size).to(counts) - (counts.cumsum(0) - counts)[new.stages]

        def padded(column: Tensor) -> Tensor:
            table = column.new_zeros(self._stages, added, *column.shape[1:])
            return table.index_put_((new.stages, slots), column)

        product, grid = self.kernels.product, self._template.grid
        inputs, present = padded(new.inputs), padded(torch.ones_like(new.rewards)).unsqueeze(-1)
        states, actions = inputs.tensor_split([product.state_dim], -1)
        tables = [
            product.state.matrix(states, self._anchors.states),
            self._anchors.basis(padded(new.next_states)),
            product.action.matrix(actions, grid) * present,
            padded(new.rewards),
            padded(new.alive),
        ]
        if self._tables:
            tables = [torch.cat(pair, 1) for pair in zip(self._tables, tables, strict=True)]
        self._tables, self._sizes = tables, self._sizes + counts
        self._factor.extend(torch.cat([inputs, present], -1))

        # Only the new rows of L^-1 k(points, anchors x actions) are missing from the variance.
        lower, (rows, _, columns, *_) = self._factor.lower, tables
        size = lower.shape[-1]
        last = torch.eye(size).to(lower)[size - added :].expand(self._stages, -1, -1)
        inverse = torch.linalg.solve_triangular(lower, last, upper=False, left=False)
        white = (inverse.unsqueeze(2) * columns.mT.unsqueeze(1)).flatten(1, 2) @ rows
        explained = white.unflatten(1, (added, len(grid))).square().sum(1)
        self._variance = self._variance - explained.mT


class _StagePosterior(ExactPosterior):
    """One stage's part of the batch."""

    def __init__(
        self, like: ExactPosterior, points: Tensor, lower: Tensor, present: Tensor
    ) -> None:
        self.covariance, self.ridge = like.covariance, like.ridge
        self.points, self.lower, self._present = points, lower, present

    def columns(self, x: Tensor) -> Tensor:
        return super().columns(x) * self._present
