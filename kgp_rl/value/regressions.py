"""The surrogates of all stages, kept up to date by the cheapest exact route."""

from typing import Any

import torch

from kgp_rl.value.batch import Batch
from kgp_rl.value.batched import BatchedStages
from kgp_rl.value.scales import Kernels
from kgp_rl.value.setup import Setup
from kgp_rl.value.stage_data import Fitted, StageData

MAX_BATCHED = 200
"""Above this many rows a stage, arithmetic outweighs calls and a batch gains nothing."""


class Regressions:
    def __init__(self, setup: Setup, stages: int, empty: Batch) -> None:
        self._setup = setup
        self._stages = stages
        self._empty = empty
        self._parts: list[StageData] = []
        self._batched: BatchedStages | None = None
        self._seen = 0

    def update(self, data: Batch, kernels: Kernels, ridge: float) -> list[Fitted]:
        """One entry for each stage. `data` only grows."""
        new = data.rows(slice(self._seen, None))
        self._seen = data.size
        if kernels.anchor_grid and self._can_batch(data):
            if self._batched is None or self._batched.kernels is not kernels:
                self._batched = self._new_batch(kernels, ridge)
                new = data
            return self._batched.update(self._setup.regressed(new))
        if not self._parts:
            self._parts = self._new_parts()
            self._batched = None
            new = data
        for part, rows in zip(self._parts, self._split(new), strict=True):
            part.update(rows, kernels, ridge)
        return self._fitted(queried=True)

    def rows_of(self, data: Batch, h: int) -> Batch:
        """The part of `data` that stage `h` is fitted to."""
        config = self._setup.config
        own = data if config.pooled else data.rows(data.stages == h)
        return own.rows(slice(-config.buffer, None)) if config.buffer else own

    def checkpoint(self) -> dict[str, Any]:
        batched = self._batched and self._batched.checkpoint()
        return {"batched": batched, "parts": [part.checkpoint() for part in self._parts]}

    def restore(
        self, saved: dict[str, Any], data: Batch, kernels: Kernels, ridge: float
    ) -> list[Fitted]:
        """Return what the last `update` did, without the queries that only a pass needs."""
        self._seen = data.size
        if saved["batched"]:
            self._batched = self._new_batch(kernels, ridge)
            self._batched.restore(saved["batched"])
            return self._batched.update(self._empty)
        self._parts = self._new_parts()
        for h, (part, own) in enumerate(zip(self._parts, saved["parts"], strict=True)):
            part.restore(own, self.rows_of(data, h), kernels, ridge)
        return self._fitted(queried=False)

    def _new_batch(self, kernels: Kernels, ridge: float) -> BatchedStages:
        assert kernels.anchor_grid
        return BatchedStages(kernels, self._setup.grid, ridge, kernels.anchor_grid, self._stages)

    def _new_parts(self) -> list[StageData]:
        count = 1 if self._setup.config.pooled else self._stages
        return [StageData(self._setup, self._empty) for _ in range(count)]

    def _fitted(self, queried: bool) -> list[Fitted]:
        # A stage's V is needed at the nodes of the stage before it.
        pairs = zip(self._parts, [self._parts[0], *self._parts], strict=False)
        fitted = [part.fitted(before.nodes, queried) for part, before in pairs]
        return fitted * (self._stages // len(fitted))

    def _can_batch(self, data: Batch) -> bool:
        setup = self._setup
        config = self._setup.config
        if config.pooled or setup.surrogate != "kernel" or config.reward == "separate":
            return False
        limit = min(MAX_BATCHED, config.max_points, config.buffer or MAX_BATCHED)
        small = data.stages.bincount(minlength=1).max().item() <= limit
        return small and config.projection.weights == "uniform"

    def _split(self, new: Batch) -> list[Batch]:
        if len(self._parts) == 1:
            return [new]
        counts = torch.bincount(new.stages, minlength=self._stages).tolist()
        columns = (column.split(counts) for column in new.rows(new.stages.argsort(stable=True)))
        return [Batch(*part) for part in zip(*columns, strict=True)]
