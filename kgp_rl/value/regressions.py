"""The regressions of all stages, kept up to date with the data.

This is the part of a plan that does not depend on the targets: the factor of K + ridge I, the
anchors, and the kernel rows and the std at the anchors. `StageData.update` is the usual route.
"""

import logging
from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.pivots import pick_pivots, thin
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors, NextStates, Nodes
from kgp_rl.value.scales import Kernels, has_grown
from kgp_rl.value.setup import Setup
from kgp_rl.value.surrogates.base import Regression, Surrogate
from kgp_rl.value.surrogates.batched import BatchedStages
from kgp_rl.value.surrogates.kernel import ExactSurrogate, InducingSurrogate, ReferenceSurrogate
from kgp_rl.value.surrogates.neural import network_surrogate
from kgp_rl.value.surrogates.table import TableSurrogate, require_table_memory

log = logging.getLogger("kgp_rl")

MAX_BATCHED = 200
"""Above this many rows a stage, arithmetic outweighs calls and a batch gains nothing."""
ANCHOR_NOVELTY = 0.01
"""A state becomes an anchor if the others leave this share of its variance unexplained."""
INDUCING_NOVELTY = 0.003
"""The same for inducing points. At a tenth of the default ridge, it adds little to the noise."""
POLICY_REFINEMENT = 20
"""An agent corrects its approximations by visiting where they err. A frozen policy cannot, but is
planned only once, so both novelties are divided by this."""
POLICY_CANDIDATES = 2500
"""The rows from which those finer points are picked."""
POLICY_MAX_DATA = 50_000
"""With more decisions, finer points would make even one plan too slow."""


class Regressions:
    """Pooled stages share one `StageData`, and other stages have one each.

    While stages with data of their own are small and share a grid of anchors, one `BatchedStages`
    stands for all of them.
    """

    def __init__(self, setup: Setup, stages: int) -> None:
        self._setup = setup
        self._stages = stages
        self._parts: list[StageData] = []
        self._batched: BatchedStages | None = None
        self._size = 0

    def update(self, data: Batch, kernels: Kernels, ridge: float) -> list[Regression]:
        """Take in what `data` has gained since the last call. Return each stage's regression."""
        new = data.rows(slice(self._size, None))
        self._size = data.size
        if kernels.anchor_grid and self._can_batch(data):  # a fast path, never the default's
            if self._batched is None or self._batched.kernels is not kernels:
                self._batched = BatchedStages(kernels, self._setup.grid, ridge, self._stages)
                new = data
            return self._batched.update(self._setup.regressed(new))
        if not self._parts:
            self._parts = self._new_parts(data)
            self._batched = None
            new = data
        pieces = [new] if len(self._parts) == 1 else new.by_stage(self._stages)
        for part, rows in zip(self._parts, pieces, strict=True):
            part.update(rows, kernels, ridge)
        return self._of_each_stage(with_queries=True)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "batched": self._batched.checkpoint() if self._batched else None,
            "parts": [part.checkpoint() for part in self._parts],
        }

    def restore(
        self, saved: dict[str, Any], data: Batch, kernels: Kernels, ridge: float
    ) -> list[Regression]:
        """Return what the last `update` did, without the queries that only a pass needs."""
        self._size = data.size
        if saved["batched"]:
            self._batched = BatchedStages(kernels, self._setup.grid, ridge, self._stages)
            self._batched.restore(saved["batched"])
            return self._batched.update(data.empty())
        self._parts = self._new_parts(data)
        for h, (part, own) in enumerate(zip(self._parts, saved["parts"], strict=True)):
            part.restore(own, self._setup.rows_of_stage(data, h), kernels, ridge)
        return self._of_each_stage(with_queries=False)

    def _new_parts(self, like: Batch) -> list["StageData"]:
        count = 1 if self._setup.config.pooled else self._stages
        empty = like.empty()
        return [StageData(self._setup, empty) for _ in range(count)]

    def _of_each_stage(self, with_queries: bool) -> list[Regression]:
        regressions = []
        for h, part in enumerate(self._parts):
            nodes = self._parts[max(h - 1, 0)].nodes  # V is needed where the stage before led
            surrogate = part.surrogate
            query = surrogate.query(nodes.states) if with_queries else None
            gain = float(surrogate.information_gain())
            regressions.append(
                Regression(surrogate, nodes, query, part.data.size, gain, part.reward_surrogate)
            )
        return regressions * self._stages if self._setup.config.pooled else regressions

    def _can_batch(self, data: Batch) -> bool:
        config = self._setup.config
        if config.pooled or self._setup.surrogate != "kernel" or config.reward == "separate":
            return False
        limit = min(MAX_BATCHED, self._setup.max_grid_points, config.buffer or MAX_BATCHED)
        largest = data.stages.bincount(minlength=1).max().item()
        return largest <= limit and config.projection.weights == "uniform"


class StageData:
    """The data of one stage or of all pooled stages, with their surrogate and their nodes.

    The nodes cover the next states of these data, which is where their targets read V.
    """

    surrogate: Surrogate

    def __init__(self, setup: Setup, empty: Batch) -> None:
        self._setup = setup
        self.data = empty
        self.nodes: Nodes = NextStates(empty.next_states)
        self.reward_surrogate: Surrogate | None = None
        """The rewards' own regression, with `reward=separate`."""
        self._kernels: Kernels | None = None
        self._inducing: Tensor | None = None
        self._built_on = 0
        """The number of decisions at the last time that the surrogate was built anew."""
        self._warned = False

    def update(self, new: Batch, kernels: Kernels, ridge: float) -> None:
        """Take in `new`. The surrogate grows if it can, and is built again if it must."""
        setup = self._setup
        config = setup.config
        if new.size:
            self.data = self.data.join(new)
        rebuild = kernels is not self._kernels
        if config.buffer and self.data.size > config.buffer:
            self.data = self.data.rows(slice(-config.buffer, None))
            rebuild = True
        may_approximate = config.model == "auto" and setup.surrogate == "kernel"
        approximate = may_approximate and self.data.size > setup.max_grid_points
        if approximate and (self._inducing is None or has_grown(self._built_on, self.data.size)):
            rebuild = True
        if rebuild:
            self._built_on = self.data.size
            new = self.data
            if approximate:
                self._pick_inducing_points(kernels)
            self._build(kernels, ridge)

        if setup.on_anchors:
            self._update_anchors(new, kernels, rebuild)
        else:
            self._update_next_states(new, rebuild)
        self.surrogate.update(setup.regressed(self.data), setup.regressed(new), self.nodes)
        if self.reward_surrogate:
            self.reward_surrogate.update(self.data, new, self.nodes)
        if config.pooled and isinstance(self.surrogate, TableSurrogate):
            require_table_memory(self.surrogate, stages=setup.depth(setup.repeat))

    def checkpoint(self) -> dict[str, Any]:
        surrogates = (self.surrogate, self.reward_surrogate)
        return {
            "inducing": self._inducing,
            "built_on": self._built_on,
            "nodes": [self.nodes.states, self.nodes.weights],
            "surrogates": [surrogate.checkpoint() for surrogate in surrogates if surrogate],
        }

    def restore(self, saved: dict[str, Any], data: Batch, kernels: Kernels, ridge: float) -> None:
        self.data = self.data.join(data)
        self._inducing = saved["inducing"]
        self._built_on = saved["built_on"]
        states, weights = saved["nodes"]
        if self._setup.on_anchors and len(states):
            self.nodes = self._anchors(kernels, states)
            self.nodes.weights = weights
        else:
            self.nodes = NextStates(states)
            self.nodes.distinct.add(states)
        self._build(kernels, ridge)
        self.surrogate.restore(saved["surrogates"][0], self._setup.regressed(self.data), self.nodes)
        if self.reward_surrogate:
            self.reward_surrogate.restore(saved["surrogates"][1], self.data, self.nodes)

    def _build(self, kernels: Kernels, ridge: float) -> None:
        """Replace the surrogates by new ones, which hold no data yet."""
        config = self._setup.config
        self._kernels = kernels
        self.surrogate = self._new_surrogate(kernels, ridge)
        if config.reward == "separate":
            self.reward_surrogate = self._new_surrogate(kernels, config.reward_ridge or ridge)

    def _new_surrogate(self, kernels: Kernels, ridge: float) -> Surrogate:
        setup = self._setup
        if setup.surrogate == "network":
            return network_surrogate(setup, kernels, ridge)
        if self._inducing is not None:
            return InducingSurrogate(kernels, setup.grid, ridge, self._inducing)
        kinds = {"kernel": ExactSurrogate, "table": TableSurrogate, "reference": ReferenceSurrogate}
        return kinds[setup.surrogate](kernels, setup.grid, ridge)

    def _pick_inducing_points(self, kernels: Kernels) -> None:
        inputs = self.data.inputs
        if self._inducing is None and self._setup.explores:
            log.info("%d decisions: moving from the exact GP to inducing points.", len(inputs))
        kept = inputs[:0] if self._inducing is None else self._inducing
        limit = self._setup.max_grid_points
        self._inducing = self._pivots(kernels.product.joint, kept, inputs, INDUCING_NOVELTY, limit)

    def _update_next_states(self, new: Batch, rebuild: bool) -> None:
        if rebuild:
            self.nodes = NextStates(new.next_states)
        assert isinstance(self.nodes, NextStates)
        self.nodes.distinct.add(new.live_next_states)

    def _update_anchors(self, new: Batch, kernels: Kernels, rebuild: bool) -> None:
        if self._inducing is not None and not rebuild:
            return  # an `InducingSurrogate` holds sums over its anchors, so they must not move
        grid = kernels.anchor_grid
        states = grid.states if grid else self._pick_anchors(new, kernels)
        if len(states) and (rebuild or not torch.equal(states, self.nodes.states)):
            self.nodes = self._anchors(kernels, states)
        if self._setup.config.projection.weights == "visits" and isinstance(self.nodes, Anchors):
            self.nodes.weigh_by_visits(self.data.live_next_states)

    def _anchors(self, kernels: Kernels, states: Tensor) -> Anchors:
        options = self._setup.config.projection
        grid = kernels.anchor_grid
        if grid is None:
            return Anchors(AnchorSpan(kernels.value_covariance, states, options.solver))
        # Stages share the grid, unless each weighs it by its own visits.
        return grid if options.weights == "uniform" else Anchors(grid.span)

    def _pick_anchors(self, new: Batch, kernels: Kernels) -> Tensor:
        options = self._setup.config.projection
        limit = options.max_anchors
        if options.anchors == "observed":
            return thin(self.data.live_next_states.unique(dim=0), limit)
        states = self._pivots(
            kernels.value_covariance, self.nodes.states, new.live_next_states, ANCHOR_NOVELTY, limit
        )
        if len(states) == limit and self._setup.categorical_states and not self._warned:
            self._warned = True
            log.warning(
                "All %d anchors are in use, and states beyond them keep their prior value. "
                "Raise agent.projection.max_anchors, or use agent=kovi.",
                limit,
            )
        return states

    def _pivots(
        self, kernel: Covariance, kept: Tensor, new: Tensor, novelty: float, limit: int
    ) -> Tensor:
        """Up to `limit` points from `kept` and `new`, by pivoted Cholesky."""
        if self._setup.explores or self.data.size > POLICY_MAX_DATA:
            return pick_pivots(kernel, kept, new, novelty=novelty, limit=limit)
        finer = novelty / POLICY_REFINEMENT
        return pick_pivots(
            kernel, kept, new, novelty=finer, limit=limit, candidates=POLICY_CANDIDATES
        )
