"""One body of data, with the surrogate fitted to it and the nodes at which it needs V."""

import logging
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.pivots import pick_pivots, thin
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Anchors, NextStates, Nodes
from kgp_rl.value.scales import Kernels, outgrown
from kgp_rl.value.setup import Setup
from kgp_rl.value.surrogates.base import Surrogate
from kgp_rl.value.surrogates.kernel import ExactSurrogate, InducingSurrogate, ReferenceSurrogate
from kgp_rl.value.surrogates.neural import network_surrogate
from kgp_rl.value.surrogates.table import TableSurrogate, require_table_memory

log = logging.getLogger("kgp_rl")

GPS = {"kernel": ExactSurrogate, "table": TableSurrogate, "reference": ReferenceSurrogate}


class Fitted(NamedTuple):
    """A surrogate that is ready for a pass, with the nodes at which its stage's V is needed."""

    surrogate: Surrogate
    nodes: Nodes
    query: Any
    samples: int
    information_gain: float
    reward_surrogate: Surrogate | None = None


class StageData:
    """The data of one stage, or of all of them if they are pooled."""

    def __init__(self, setup: Setup, empty: Batch) -> None:
        self._setup = setup
        self.data = empty
        self.nodes: Nodes = NextStates(empty.next_states)
        self._surrogates: list[Surrogate] = []
        """That of Q, and that of the rewards if they have their own."""
        self._kernels: Kernels | None = None
        self._inducing: Tensor | None = None
        self._built_on = 0
        self._warned = False

    def update(self, new: Batch, kernels: Kernels, ridge: float) -> None:
        """Take in `new`. The surrogate grows if it can, and is built again if it must."""
        setup = self._setup
        config = self._setup.config
        self.data = self.data.join(new) if new.size else self.data
        rebuild = kernels is not self._kernels
        if config.buffer and self.data.size > config.buffer:
            self.data = self.data.rows(slice(-config.buffer, None))
            rebuild = True
        automatic = config.model == "auto" and setup.surrogate == "kernel"
        approximate = automatic and self.data.size > config.max_points
        if approximate and (self._inducing is None or outgrown(self._built_on, self.data.size)):
            rebuild = True
        if rebuild:
            self._built_on, new = self.data.size, self.data
            if approximate:
                self._pick_inducing(kernels)
            self._build(kernels, ridge)
        self._update_nodes(new, kernels, rebuild)
        self._surrogates[0].update(setup.regressed(self.data), setup.regressed(new), self.nodes)
        for surrogate in self._surrogates[1:]:
            surrogate.update(self.data, new, self.nodes)
        if config.pooled and isinstance(table := self._surrogates[0], TableSurrogate):
            require_table_memory(
                setup.depth(setup.repeat), len(table.cells) - 1, table.places.numel()
            )

    def fitted(self, nodes: Nodes, queried: bool) -> Fitted:
        own, *of_rewards = self._surrogates
        query = own.query(nodes.states) if queried else None
        return Fitted(own, nodes, query, self.data.size, float(own.information_gain()), *of_rewards)

    def checkpoint(self) -> dict[str, Any]:
        return {
            "inducing": self._inducing,
            "built_on": self._built_on,
            "nodes": [self.nodes.states, self.nodes.weights],
            "surrogates": [surrogate.checkpoint() for surrogate in self._surrogates],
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
        rows = self._setup.regressed(self.data), self.data
        for surrogate, own, part in zip(self._surrogates, saved["surrogates"], rows, strict=False):
            surrogate.restore(own, part, self.nodes)

    def _build(self, kernels: Kernels, ridge: float) -> None:
        setup = self._setup
        config = self._setup.config

        def make(ridge: float) -> Surrogate:
            if setup.surrogate == "network":
                return network_surrogate(setup, kernels, ridge)
            if self._inducing is not None:
                return InducingSurrogate(kernels, setup.grid, ridge, self._inducing)
            return GPS[setup.surrogate](kernels, setup.grid, ridge)

        self._kernels = kernels
        self._surrogates = [make(ridge)]
        if config.reward == "separate":
            self._surrogates.append(make(config.reward_ridge or ridge))

    def _pick_inducing(self, kernels: Kernels) -> None:
        inputs = self.data.inputs
        limit = self._setup.config.max_points
        if self._inducing is None and not self._setup.deployed:
            log.info("%d decisions: moving from the exact GP to inducing points.", len(inputs))
        kept = inputs[:0] if self._inducing is None else self._inducing
        novelty = constants.INDUCING_NOVELTY
        self._inducing = self._pivots(kernels.product.joint, kept, inputs, novelty, limit)

    def _pivots(
        self, kernel: Covariance, kept: Tensor, new: Tensor, novelty: float, limit: int
    ) -> Tensor:
        if self._setup.deployed and self.data.size <= constants.POLICY_MAX_DATA:
            novelty = novelty / constants.POLICY_REFINEMENT
            more = constants.POLICY_CANDIDATES
            return pick_pivots(kernel, kept, new, novelty=novelty, limit=limit, candidates=more)
        return pick_pivots(kernel, kept, new, novelty=novelty, limit=limit)

    def _update_nodes(self, new: Batch, kernels: Kernels, rebuild: bool) -> None:
        if not self._setup.on_anchors:
            if rebuild:
                self.nodes = NextStates(new.next_states)
            assert isinstance(self.nodes, NextStates)
            self.nodes.distinct.add(new.live_next_states)
            return
        if self._inducing is not None and not rebuild:
            return
        grid = kernels.anchor_grid
        states = grid.states if grid else self._pick_anchors(new, kernels)
        if len(states) and (rebuild or not torch.equal(states, self.nodes.states)):
            self.nodes = self._anchors(kernels, states)
        if self._setup.config.projection.weights == "visits" and isinstance(self.nodes, Anchors):
            self.nodes.weigh_by_visits(self.data.live_next_states)

    def _anchors(self, kernels: Kernels, states: Tensor) -> Anchors:
        options = self._setup.config.projection
        grid = kernels.anchor_grid
        if grid:
            return grid if options.weights == "uniform" else Anchors(grid.span)
        return Anchors(AnchorSpan(kernels.value_covariance, states, options.solver))

    def _pick_anchors(self, new: Batch, kernels: Kernels) -> Tensor:
        options = self._setup.config.projection
        kept = self.nodes.states
        limit = options.max_anchors
        if options.anchors == "observed":
            return thin(self.data.live_next_states.unique(dim=0), limit)
        value = kernels.value_covariance
        fresh = new.live_next_states
        states = self._pivots(value, kept, fresh, constants.ANCHOR_NOVELTY, limit)
        if len(states) == limit and self._setup.categorical_states and not self._warned:
            self._warned = True
            log.warning(
                "All %d anchors are in use, and states beyond them keep their prior value. "
                "Raise agent.projection.max_anchors, or use agent=kovi.",
                limit,
            )
        return states
