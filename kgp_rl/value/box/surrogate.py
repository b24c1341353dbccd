"""The GP of Q over a box of actions: an exact regression on real transitions, [P] (2).

Its targets are r + V(s'). Its prior mean is the reward's trend at the predicted next state, plus
the most that any target has beyond that trend, less a multiple of that state's shortfall. What the
trend leaves of Q is its *future part*.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kgp_rl.gp.posterior import UnevenPosterior, pieces, standard_deviation
from kgp_rl.value.backward import Stage, optimistic_q
from kgp_rl.value.batch import Batch
from kgp_rl.value.box.kernel import NextStateKernel
from kgp_rl.value.box.outcomes import Outcomes
from kgp_rl.value.box.search import Search
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Nodes, Value

CACHED_ROWS = 256
"""The candidates whose kernel rows are computed at once. They stay in the processor's cache."""


class Query(NamedTuple):
    """All that does not depend on the targets. Each tensor starts with (states, candidates)."""

    rewards: Tensor
    shortfalls: Tensor
    rows: Tensor
    """The kernel between the candidates and the GP's points."""
    std: Any
    """For a kernel of amplitude 1. It is None where no bonus needs it."""


class Fit(NamedTuple):
    """One stage's regression. A frozen policy has a row of each for every stage."""

    weights: Tensor
    ceiling: Tensor
    """The largest future part among the targets."""
    slope: Tensor
    """The prior mean's fall for each unit of shortfall."""
    amplitude: Tensor
    """The factor on the std that the targets make most likely, in the surrogate's `beta_unit`."""

    def predict(self, query: Query) -> tuple[Tensor, Any]:
        """The future part's mean, less the ceiling, and the std."""
        mean = query.rows @ self.weights - self.slope * query.shortfalls
        return mean, None if query.std is None else self.amplitude * query.std

    def q(self, states: Tensor, query: Query, mean: Tensor, std: Any, beta: Any) -> Tensor:
        future = optimistic_q(states, mean, std, beta=beta, prior=self.ceiling)
        return query.rewards + future.minimum(self.ceiling)


class Reader(NamedTuple):
    """What a plan and a frozen policy read Q through."""

    outcomes: Outcomes
    kernel: NextStateKernel
    points: Tensor
    """The features of the GP's transitions."""
    whitener: Tensor
    """L^-T, for the Cholesky factor L of K plus the noise."""

    def query(self, states: Tensor, actions: Tensor, with_std: bool = True) -> Query:
        """At `states` (n, d), each with its own candidate `actions` (n, candidates, m)."""
        at_once = max(CACHED_ROWS // actions.shape[1], 1)
        pairs = zip(pieces(states, at_once), pieces(actions, at_once), strict=True)
        parts = [self._query(*pair, with_std) for pair in pairs]
        if len(parts) == 1:
            return parts[0]
        rewards, shortfalls, rows, stds = zip(*parts, strict=True)
        std = torch.cat(stds) if with_std else None
        return Query(torch.cat(rewards), torch.cat(shortfalls), torch.cat(rows), std)

    def q(self, states: Tensor, actions: Tensor, *, fit: Fit, beta: Any) -> Tensor:
        """The optimistic Q (n, candidates). A `beta` of None spares the std."""
        query = self.query(states, actions, with_std=beta is not None)
        return fit.q(states, query, *fit.predict(query), beta)

    def best_actions(self, states: Tensor, search: Search, *, fit: Fit, beta: Any) -> Tensor:
        """(n, m)."""
        q = partial(self.q, states, fit=fit, beta=beta)
        return search(q, self.outcomes.first_guesses(states))

    def _query(self, states: Tensor, actions: Tensor, with_std: bool) -> Query:
        kernel = self.kernel
        d = kernel.state_dim
        count = actions.shape[1]
        inputs = torch.cat([states[:, None].expand(-1, count, -1), actions], 2).flatten(0, 1)
        rewards, features = self.outcomes(inputs)

        # The candidates of one state share its factor of the grid's kernel.
        on_states = kernel.grid_kernel.state.matrix(states, self.points[:, d + 1 : 2 * d + 1])
        on_actions = kernel.grid_kernel.action.matrix(inputs[:, d:], self.points[:, 2 * d + 1 :])
        on_pairs = (on_actions.unflatten(0, (-1, count)) * on_states[:, None]).flatten(0, 1)
        rows = kernel.matrix(features, self.points, on_pairs)
        std = None
        if with_std:
            explained = (rows @ self.whitener).square().sum(1)
            std = standard_deviation(kernel.diagonal(features) - explained).view(-1, count)
        shortfalls = kernel.shortfalls(features).reshape(-1, count)
        return Query(rewards.view(-1, count), shortfalls, rows.unflatten(0, (-1, count)), std)


class BoxSurrogate:
    """The regression that all stages share. A beta of `beta_unit` adds one calibrated std."""

    def __init__(
        self,
        outcomes: Outcomes,
        kernel: NextStateKernel,
        data: Batch,
        nodes: Nodes,
        beta_unit: float,
    ) -> None:
        self.data = data
        self.beta_unit = beta_unit
        trend, points = outcomes(data.inputs)
        self.factor = UnevenPosterior(kernel.covariance, kernel.noise, points)
        self.factor.extend(points)
        whitener = self.factor.whiten(torch.eye(data.size).to(points)).T
        self.reader = Reader(outcomes, kernel, points, whitener)
        self.sizes = kernel.size(points)
        self._trend = trend
        self._next_values = nodes.reader(data.next_states)
        self._shortfalls = kernel.shortfalls(points)
        # The slope compares the states that fall short by more than usual with the others. That
        # leaves out any common level, and far states have no more say than near ones.
        contrast = self._shortfalls / (1 + self._shortfalls)
        contrast -= contrast.mean()
        self._slope_weights = contrast / (contrast @ self._shortfalls or math.inf)

    def targets(self, value: Value) -> Tensor:
        """r + V(s')."""
        return bellman_target(self.data.rewards, self._next_values(value), alive=self.data.alive)

    def centred(self, value: Value) -> tuple[Tensor, Tensor, Tensor]:
        """The targets less their prior mean, and that mean's ceiling and slope."""
        futures = self.targets(value) - self._trend
        ceiling = futures.max()
        slope = (self._slope_weights @ (ceiling - futures)).clamp_min(0)
        return futures - ceiling + slope * self._shortfalls, ceiling, slope

    def fit(self, value: Value, prior: Any, stage: int) -> Fit:
        """(K + noise)^-1 of the centred targets. They set their own prior mean."""
        centred, ceiling, slope = self.centred(value)
        white = centred @ self.reader.whitener
        return Fit(
            weights=self.reader.whitener @ white,
            ceiling=ceiling,
            slope=slope,
            amplitude=white.square().mean().sqrt() / self.beta_unit,
        )

    def predict(self, query: Query, weights: Fit) -> tuple[Tensor, Any]:
        return weights.predict(query)

    def information_gain(self) -> Tensor:
        return self.factor.information_gain()


@dataclass(slots=True)
class BoxStage(Stage):
    """Its `query` holds candidate actions for each node, and its `weights` are a `Fit`."""

    def q(self, states: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        return self.weights.q(states, self.query, mean, std, self.beta)
