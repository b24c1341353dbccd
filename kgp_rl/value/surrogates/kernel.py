"""The GP surrogates. Their kernel is a product, so one state kernel row serves all actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.gp.posterior import (
    CHUNK,
    ExactPosterior,
    InducingPosterior,
    Pair,
    Posterior,
    StoredPosterior,
    pieces,
    standard_deviation,
)
from kgp_rl.projection.span import Number
from kgp_rl.value.batch import Batch
from kgp_rl.value.nodes import Nodes, Value
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import AgentGP, Lookup, Predictor, Surrogate, pair_with_actions
from kgp_rl.value.surrogates.lookups import GridPoints, KernelLookup


class KernelQuery(NamedTuple):
    """What a prediction at n states needs, apart from the weights."""

    rows: Tensor
    """The state kernel between those states and the factor's points."""
    std: Any
    """(n, A). It does not depend on the targets."""


class KernelSurrogate(Surrogate, kind="kernel"):
    """Kernel ridge regression, [P] (2). `plan_values` differentiates it.

    The weights are (K + ridge I)^-1 targets, and the mean at x is k(x, points) weights. `factor`
    is the `Posterior` that holds the Cholesky factor of K + ridge I, and does the solves.
    """

    refreshes = True
    points: GridPoints

    def __init__(self, kernel: StateActionCovariance, grid: Tensor, factor: Any) -> None:
        self.kernel = kernel
        self.grid = grid
        self.factor = factor
        self.action_variances = kernel.action.diagonal(grid)
        self.between_actions = kernel.action.matrix(grid, grid).numpy(force=True)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        super().update(data, new, nodes)
        if new.size:
            self.factor.extend(new.inputs)
        self._split_points()

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        """(K + ridge I)^-1 (r + V(s') - prior), which `ExactPosterior.weights` solves."""
        return self.factor.weights(self.factor.points, self.targets(value, prior))

    def query(self, states: Tensor) -> KernelQuery:
        return _query(self.kernel.state, self.points, self.factor, states)

    def predict(self, query: KernelQuery, weights: Tensor) -> tuple[Tensor, Tensor]:
        return grid_mean(self.points, query.rows, weights), query.std

    def information_gain(self) -> Tensor:
        return self.factor.information_gain()

    def path_weights(self, prior: Callable[[Tensor], Tensor], count: int, rng: Any) -> Tensor:
        normal = self.grid.new_tensor(rng.normal(size=(len(self.factor.points), count)))
        return self.factor.path_weights(prior(self.factor.points), normal).T

    def lookup(self, weights: Tensor) -> Lookup:
        return KernelLookup(self, weights)

    def on_host(self) -> tuple[GridPoints, Pair]:
        """The points and the factor as they are now, for NumPy."""
        points = GridPoints(*(part.numpy(force=True) for part in self.points))
        return points, self.factor.host_pair()

    def freeze(self) -> dict[str, Any]:
        explainer = self.factor.explain(torch.eye(len(self.factor.points)).to(self.grid))
        return {"type": "kernel", **self.points._asdict(), "explainer": explainer}

    @classmethod
    def frozen_predictor(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, with_std: bool
    ) -> Predictor:
        points = GridPoints(*(frozen[name] for name in GridPoints._fields))

        def predict(states: Tensor) -> tuple[Tensor, Any]:
            if not with_std:
                return grid_mean(points, kernel.matrix(states, points.states), weights), None
            query = _query(kernel, points, StoredPosterior(frozen["explainer"]), states)
            return grid_mean(points, query.rows, weights), query.std

        return predict

    def _split_points(self) -> None:
        """Set `points` from the factor's rows of a state and an action."""
        states, actions = self.factor.points.tensor_split([self.kernel.state_dim], 1)
        columns = self.kernel.action.matrix(self.grid, actions).T
        self.points = GridPoints(states, columns, self.action_variances)


class ExactSurrogate(AgentGP, KernelSurrogate):
    """The exact GP, as a GPyTorch model with the fast reads as its methods."""

    factor: Any

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float) -> None:
        AgentGP.__init__(self, kernels.model, ridge)
        self.ridge = ridge
        like = grid.new_zeros(0, kernels.product.state_dim + grid.shape[1])
        factor = ExactPosterior(kernels.product.joint, ridge, like)
        KernelSurrogate.__init__(self, kernels.product, grid, factor)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        super().update(data, new, nodes)
        self.set_data(data.inputs, data.rewards)

    def checkpoint(self) -> dict[str, Any]:
        return {"lower": self.factor.lower}

    def restore(self, saved: dict[str, Any], data: Batch, nodes: Nodes) -> None:
        self.factor.points = data.inputs
        self.factor.lower = saved["lower"]
        self.update(data, data.empty(), nodes)


class InducingSurrogate(AgentGP, KernelSurrogate):
    """The inducing-point GP. It keeps only sums over its data, so its nodes must not move.

    The centred target r + alive x (offset + basis x coefficients) - prior is linear in the offset,
    the coefficients and the prior. So the sums of k(points, x) times r, alive and -1 (the plain
    sums), and times alive x basis (the value sums), serve for any V.
    """

    factor: InducingPosterior

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float, points: Tensor) -> None:
        AgentGP.__init__(self, kernels.model, ridge)
        factor = InducingPosterior(kernels.product.joint, ridge, points)
        KernelSurrogate.__init__(self, kernels.product, grid, factor)
        self._split_points()
        self._plain_sums = points.new_zeros(len(points), 3)
        self._value_sums = points.new_zeros(len(points), 0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        def add_to_sums(rows: slice, columns: Tensor) -> None:
            part = new.rows(rows)
            plain = torch.stack([part.rewards, part.alive, -torch.ones_like(part.alive)], 1)
            self._plain_sums.addmm_(columns, plain)
            live = (columns * part.alive).T[part.alive > 0].T
            self._value_sums = nodes.accumulate(self._value_sums, live, part.live_next_states)

        self.factor.extend(new.inputs, add_to_sums)
        self.set_data(data.inputs, data.rewards)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        sums = self._plain_sums @ self._plain_sums.new_tensor([1.0, value.offset, prior])
        if value.coefficients is not None:
            sums = torch.addmv(sums, self._value_sums, value.coefficients)
        return self.factor.solver @ sums

    def checkpoint(self) -> dict[str, Any]:
        return {"precision": self.factor.precision, "sums": [self._plain_sums, self._value_sums]}

    def restore(self, saved: dict[str, Any], data: Batch, nodes: Nodes) -> None:
        self.factor.precision = saved["precision"]
        self._plain_sums, self._value_sums = saved["sums"]
        self.update(data, data.empty(), nodes)


class ReferenceSurrogate(ExactSurrogate):
    """The exact GP, asked through `gp(x)` with no shortcut. A fit's weights are its targets."""

    refreshes = False

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        return self.targets(value, prior)

    def query(self, states: Tensor) -> Any:
        return pair_with_actions(states, self.grid)

    def predict(self, query: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        self.set_targets(weights)
        posterior = self(query)
        return posterior.mean, posterior.stddev

    def lookup(self, weights: Tensor) -> Lookup:
        return Lookup(self, weights)


def _query(
    kernel: Covariance, points: GridPoints, factor: Posterior, states: Tensor
) -> KernelQuery:
    """The std of [P] (2) at `states`, for each action. Many states are taken in pieces."""
    parts = pieces(states, max(CHUNK // len(points.action_variances), 1))
    if len(parts) > 1:
        queries = [_query(kernel, points, factor, part) for part in parts]
        rows = torch.cat([query.rows for query in queries])
        return KernelQuery(rows, torch.cat([query.std for query in queries]))
    rows = kernel.matrix(states, points.states)
    columns = (rows.unsqueeze(1) * points.action_columns.T).flatten(0, 1).T
    prior = torch.outer(kernel.diagonal(states), points.action_variances)
    return KernelQuery(rows, standard_deviation(factor.variance(columns, prior)))


def grid_mean(points: GridPoints, rows: Any, weights: Any) -> Any:
    """The mean (..., n, A) from the state kernel's `rows` (n, m) and `weights` (..., m)."""
    return ((weights[..., None, :] * points.action_columns.T) @ rows.T).mT
