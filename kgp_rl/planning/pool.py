"""One body of data, with the surrogate fitted to it and the nodes at which it needs V."""

import logging
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.kernels.covariance import Covariance
from kgp_rl.kernels.factory import state_action_kernel
from kgp_rl.kernels.pivots import pick_pivots, thin
from kgp_rl.planning.backups import Backup, ExactBackup, InducingBackup, ReferenceBackup
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.neural import network_backup
from kgp_rl.planning.nodes import Anchors, NextStates, Nodes
from kgp_rl.planning.scales import Kernels
from kgp_rl.planning.setup import Setup
from kgp_rl.planning.table import TableBackup
from kgp_rl.projection.span import AnchorSpan

log = logging.getLogger("kgp_rl")

ANCHOR_NOVELTY = 0.01
INDUCING_NOVELTY = 0.003


def outgrown(then: int, now: int) -> bool:
    """Whether a fit or a choice of points is due again. Their cost per decision stays bounded."""
    return now > then * (1.2 if then < 5000 else 2)


class Fitted(NamedTuple):
    """A backup that is ready for a pass, with the nodes at which its stage's V is needed."""

    backup: Backup
    nodes: Nodes
    query: Any
    samples: int
    information_gain: float
    reward_backup: Backup | None = None


class Pool:
    """The data of one stage, or of all of them."""

    def __init__(self, setup: Setup, empty: Batch) -> None:
        self._setup, self.data = setup, empty
        self.backup: Backup
        self.nodes: Nodes = NextStates(empty.next_states)
        self.reward_backup: Backup | None = None
        self._kernels: Kernels | None = None
        self._inducing: Tensor | None = None
        self._built_on = 0
        self._warned = False

    def update(self, new: Batch, kernels: Kernels, ridge: float, grid: Anchors | None) -> None:
        """Take in `new`. The surrogate grows if it can, and is built again if it must."""
        config = self._setup.config
        self.data = self.data.join(new) if new.size else self.data
        rebuild = kernels is not self._kernels
        if config.buffer and self.data.size > config.buffer:
            self.data, rebuild = self.data.rows(slice(-config.buffer, None)), True
        approximate = self._outgrown_exact()
        if approximate and (self._inducing is None or outgrown(self._built_on, self.data.size)):
            rebuild = True
        if rebuild:
            self._kernels, self._built_on, new = kernels, self.data.size, self.data
            if approximate:
                self._pick_inducing(kernels)
            self.backup = self._make_backup(kernels, ridge)
            if config.reward == "separate":
                self.reward_backup = self._make_backup(kernels, config.reward_ridge or ridge)
        self._update_nodes(new, kernels, grid, rebuild)
        if config.reward == "learned":
            self.backup.update(self.data, new, self.nodes)
        else:
            self.backup.update(self.data.without_rewards(), new.without_rewards(), self.nodes)
        if self.reward_backup:
            self.reward_backup.update(self.data, new, self.nodes)

    def fitted(self, nodes: Nodes) -> Fitted:
        query, gain = self.backup.query(nodes.states), self.backup.information_gain()
        return Fitted(self.backup, nodes, query, self.data.size, gain, self.reward_backup)

    def _outgrown_exact(self) -> bool:
        setup = self._setup
        automatic = setup.config.model == "auto" and setup.parts.surrogate == "gp"
        return automatic and self.data.size > setup.config.max_points and not setup.tabular

    def _pick_inducing(self, kernels: Kernels) -> None:
        inputs, limit = self.data.inputs, self._setup.config.max_points
        if self._inducing is None and not self._setup.deployed:
            log.info("%d decisions: moving from the exact GP to inducing points.", len(inputs))
        kept = inputs[:0] if self._inducing is None else self._inducing
        joint = kernels.product.joint
        self._inducing = self._pivots(joint, kept, inputs, INDUCING_NOVELTY, limit)

    def _pivots(
        self, kernel: Covariance, kept: Tensor, new: Tensor, novelty: float, limit: int
    ) -> Tensor:
        """An agent corrects its approximations by visiting where they err. A frozen policy cannot,
        but is planned only once, so it gets finer ones unless the data are vast.
        """
        if self._setup.deployed and self.data.size <= 50_000:
            return pick_pivots(
                kernel, kept, new, novelty=novelty / 20, limit=limit, candidates=2500
            )
        return pick_pivots(kernel, kept, new, novelty=novelty, limit=limit)

    def _make_backup(self, kernels: Kernels, ridge: float) -> Backup:
        setup, grid, width = self._setup, self._setup.task.grid, self._setup.task.state_dim
        if setup.parts.surrogate == "network":
            return network_backup(setup, kernels, ridge)
        if setup.tabular:
            return TableBackup(width, grid, ridge)
        if setup.config.model == "reference":
            kernel = state_action_kernel(kernels.state, kernels.action, width, grid.shape[1])
            return ReferenceBackup(kernel, grid, ridge)
        if self._inducing is None:
            return ExactBackup(kernels.product, grid, ridge)
        return InducingBackup(kernels.product, grid, ridge, self._inducing)

    def _update_nodes(
        self, new: Batch, kernels: Kernels, grid: Anchors | None, rebuild: bool
    ) -> None:
        options = self._setup.config.projection
        if not self._setup.on_anchors:
            if rebuild:
                self.nodes = NextStates(new.next_states)
            assert isinstance(self.nodes, NextStates)
            self.nodes.distinct.add(new.live_next_states)
            return
        if self._inducing is not None and not rebuild:
            return
        if grid:
            self.nodes = grid if options.weights == "uniform" else Anchors(grid.span)
        else:
            states = self._pick_anchors(new, kernels)
            if len(states) and (rebuild or not torch.equal(states, self.nodes.states)):
                self.nodes = Anchors(AnchorSpan(kernels.value_covariance, states, options.solver))
        if options.weights == "visits" and isinstance(self.nodes, Anchors):
            self.nodes.weigh_by_visits(self.data.live_next_states)

    def _pick_anchors(self, new: Batch, kernels: Kernels) -> Tensor:
        options, kept = self._setup.config.projection, self.nodes.states
        limit = options.max_anchors
        if options.anchors == "observed":
            return thin(self.data.live_next_states.unique(dim=0), limit)
        value, fresh = kernels.value_covariance, new.live_next_states
        states = self._pivots(value, kept, fresh, ANCHOR_NOVELTY, limit)
        if len(states) == limit and self._setup.categorical_states and not self._warned:
            self._warned = True
            log.warning(
                "All %d anchors are in use, and states beyond them keep their prior value. "
                "Raise agent.projection.max_anchors, or use agent=kovi.",
                limit,
            )
        return states
