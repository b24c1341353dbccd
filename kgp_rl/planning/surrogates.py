"""The surrogates of all stages, kept up to date by the cheapest exact route."""

import torch

from kgp_rl.planning.batch import Batch
from kgp_rl.planning.nodes import Anchors
from kgp_rl.planning.pool import Fitted, Pool
from kgp_rl.planning.scales import Kernels
from kgp_rl.planning.setup import Setup
from kgp_rl.planning.stack import Stack

MAX_STACKED = 200
"""Above this many rows a stage, arithmetic outweighs calls and a batch gains nothing."""


class Surrogates:
    def __init__(self, setup: Setup, stages: int, empty: Batch) -> None:
        self._setup, self._stages, self._empty = setup, stages, empty
        self._pools: list[Pool] = []
        self._stack: Stack | None = None
        self._seen = 0

    def update(
        self, data: Batch, kernels: Kernels, ridge: float, grid: Anchors | None
    ) -> list[Fitted]:
        """One entry for each stage, or a single one that they share. `data` only grows."""
        config, new = self._setup.config, data.rows(slice(self._seen, None))
        self._seen = data.size
        if grid and self._fits_a_stack(data):
            if self._stack is None or self._stack.kernels is not kernels:
                self._stack = Stack(kernels, self._setup.task.grid, ridge, grid, self._stages)
                new = data
            return self._stack.update(new if config.reward == "learned" else new.without_rewards())

        if not self._pools:
            count = 1 if config.pooled else self._stages
            self._pools = [Pool(self._setup, self._empty) for _ in range(count)]
            self._stack, new = None, data
        for pool, part in zip(
            self._pools, [new] if config.pooled else self._split(new), strict=True
        ):
            pool.update(part, kernels, ridge, grid)
        # A stage's V is needed at the nodes of the stage before it.
        before = [self._pools[0], *self._pools]
        return [pool.fitted(other.nodes) for pool, other in zip(self._pools, before, strict=False)]

    def rows_of(self, data: Batch, h: int) -> Batch:
        """The part of `data` that stage `h` is fitted to."""
        config = self._setup.config
        own = data if config.pooled else data.rows(data.stages == h)
        return own.rows(slice(-config.buffer, None)) if config.buffer else own

    def _fits_a_stack(self, data: Batch) -> bool:
        setup, config = self._setup, self._setup.config
        if config.pooled or setup.tabular or setup.parts.surrogate != "gp":
            return False
        if config.model == "reference" or config.reward == "separate":
            return False
        limit = min(MAX_STACKED, config.max_points, config.buffer or MAX_STACKED)
        small = data.stages.bincount(minlength=1).max().item() <= limit
        return small and config.projection.weights == "uniform"

    def _split(self, new: Batch) -> list[Batch]:
        counts = torch.bincount(new.stages, minlength=self._stages).tolist()
        columns = (column.split(counts) for column in new.rows(new.stages.argsort(stable=True)))
        return [Batch(*part) for part in zip(*columns, strict=True)]
