"""The regression of r + V(s') on (s, a), for all of an agent's actions at once."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from gpytorch.kernels import Kernel
from torch import Tensor

from kgp_rl.kernels.factory import StateActionCovariance
from kgp_rl.models.factors import (
    CHUNK,
    ExactFactor,
    Factor,
    InducingFactor,
    standard_deviation,
)
from kgp_rl.models.stage_gp import StageGP
from kgp_rl.planning.batch import Batch
from kgp_rl.planning.nodes import Nodes, Value, shifted
from kgp_rl.projection.span import Number


class Backup(ABC):
    """A surrogate and its data. Stages that pool their data share one."""

    @abstractmethod
    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        """Take in `new`, the last rows of `data`. Values will come on `nodes`."""

    @abstractmethod
    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        """The weights of the fit to rewards + alive x value(next states) - prior."""

    @abstractmethod
    def query(self, states: Tensor) -> Any:
        """All that `predict` can know about `states` (n, d) before there are weights."""

    @abstractmethod
    def predict(self, query: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, less the prior, and the standard deviation, each (n, A)."""

    @abstractmethod
    def information_gain(self) -> float: ...


class DirectTargets(Backup):
    """A backup that forms one target for each row of its data."""

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        self.rewards, self.alive, self.read = (
            data.rewards,
            data.alive,
            nodes.reader(data.next_states),
        )

    def targets(self, value: Value, prior: Number) -> Tensor:
        return shifted(self.rewards + self.alive * self.read(value), -prior)


class KernelQuery(NamedTuple):
    rows: Tensor
    """The state kernel between the queries and the factor's points."""
    std: Tensor


class KernelBackup(Backup):
    """A GP whose kernel is a product, so that one row of the state kernel serves all actions."""

    factor: Factor
    action_columns: Tensor
    """The action kernel between the factor's points and the grid, (m, A)."""

    def __init__(self, kernel: StateActionCovariance, grid: Tensor) -> None:
        self.kernel, self.grid = kernel, grid
        self.action_variances = kernel.action.diagonal(grid)
        self.between_actions = kernel.action.matrix(grid, grid).numpy(force=True)

    def query(self, states: Tensor) -> KernelQuery:
        step = max(CHUNK // len(self.grid), 1)
        if states.shape[0] > step:
            parts = zip(*map(self.query, states.split(step)), strict=True)
            return KernelQuery(*(torch.cat(part) for part in parts))
        rows = self.kernel.state.matrix(states, self.states)
        columns = (rows.unsqueeze(1) * self.action_columns.T).flatten(0, 1).T
        prior = torch.outer(self.kernel.state.diagonal(states), self.action_variances)
        explained = self.factor.explained_variance(columns).view_as(prior)
        return KernelQuery(rows, standard_deviation(prior - explained))

    def predict(self, query: KernelQuery, weights: Tensor) -> tuple[Tensor, Tensor]:
        return ((weights.unsqueeze(-2) * self.action_columns.T) @ query.rows.T).mT, query.std

    def information_gain(self) -> float:
        return self.factor.information_gain().item()

    def _split_points(self) -> None:
        points, width = self.factor.points, self.kernel.state_dim
        self.states = points[:, :width]
        self.action_columns = self.kernel.action.matrix(self.grid, points[:, width:]).T


class ExactBackup(KernelBackup, DirectTargets):
    """The exact GP, on the growing factor that `StageGP` also uses."""

    def __init__(self, kernel: StateActionCovariance, grid: Tensor, ridge: Number) -> None:
        super().__init__(kernel, grid)
        like = grid.new_zeros(0, kernel.state_dim + grid.shape[1])
        self.factor = ExactFactor(kernel.joint, ridge, like)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        super().update(data, new, nodes)
        if new.size:
            self.factor.extend(new.inputs)
        self._split_points()

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        return self.factor.weights(self.factor.points, self.targets(value, prior))


class InducingBackup(KernelBackup):
    """The inducing-point GP. It keeps only sums over its data, so its nodes must not move."""

    factor: InducingFactor

    def __init__(
        self, kernel: StateActionCovariance, grid: Tensor, ridge: float, points: Tensor
    ) -> None:
        super().__init__(kernel, grid)
        self.factor = InducingFactor(kernel.joint, ridge, points)
        self._split_points()
        self._plain_sums = points.new_zeros(len(points), 3)
        self._value_sums = points.new_zeros(len(points), 0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        def add_to_sums(rows: slice, columns: Tensor) -> None:
            part = new.rows(rows)
            plain = torch.stack([part.rewards, part.alive, -torch.ones_like(part.alive)], 1)
            self._plain_sums.addmm_(columns, plain)
            live = columns.T[part.alive > 0].T
            self._value_sums = nodes.accumulate(self._value_sums, live, part.live_next_states)

        self.factor.extend(new.inputs, add_to_sums)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        sums = self._plain_sums @ self._plain_sums.new_tensor([1.0, value.offset, prior])
        if value.coefficients is not None:
            sums = torch.addmv(sums, self._value_sums, value.coefficients)
        return self.factor.solver @ sums


class ReferenceBackup(DirectTargets):
    """A `StageGP`, asked through `gp(x)` with no shortcut. A fit's weights are its targets."""

    def __init__(self, kernel: Kernel, grid: Tensor, ridge: float) -> None:
        self.gp, self.grid = StageGP(kernel, ridge).requires_grad_(False), grid

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        super().update(data, new, nodes)
        self.gp.append(new.inputs, new.rewards)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        return self.targets(value, prior)

    def query(self, states: Tensor) -> Tensor:
        return pair_with_actions(states, self.grid)

    def predict(self, query: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        self.gp.set_targets(weights)
        posterior = self.gp(query)
        return posterior.mean, posterior.stddev

    def information_gain(self) -> float:
        return self.gp.information_gain().item()


def pair_with_actions(states: Tensor, grid: Tensor) -> Tensor:
    """Each state followed by each action, shape (n, A, d)."""
    shape = (len(states), len(grid), -1)
    return torch.cat([states.unsqueeze(1).expand(shape), grid.expand(shape)], -1)
