"""The optimistic Q that an agent acts on between two backward passes."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.value.backward import Stage
from kgp_rl.value.equations import bellman_target, optimistic_q
from kgp_rl.value.paths import PathReader
from kgp_rl.value.plan import Plan
from kgp_rl.value.surrogates.base import Lookup
from kgp_rl.value.value_steps import StageInfo


class Actor:
    """Reads a plan one state at a time. If the plan allows, fresh decisions refresh it."""

    def __init__(self, plan: Plan, discount: float) -> None:
        self.plan = plan
        self._stages = plan.stages
        self._discount = discount
        self._lookups: dict[int, Lookup] = {}
        self._pooled = plan.stages[0].surrogate is plan.stages[-1].surrogate

    def scores(self, state: Array, h: int) -> Array:
        """Q of each action, [P] (3), at stage `h`."""
        stage = self._stages[h]
        if self._pooled:
            mean, std = self._shared.predict(state, h)
        else:
            if h not in self._lookups:
                self._lookups[h] = stage.surrogate.lookup(stage.weights.unsqueeze(0))
            mean, std = self._lookups[h].predict(state, 0)
        if stage.paths:
            std = self._largest_path(state, stage)
        q = optimistic_q(mean, std, beta=stage.beta, prior=stage.prior - stage.step_penalty)
        if stage.reward:
            q += stage.reward.at(state)
        return q

    def absorb(
        self, state: Array, action: Array, reward: float, next_state: Array | None, allowed: Array
    ) -> None:
        """Add a decision to the surrogates of all stages, with V left as planned.

        `next_state` is None if the episode terminated, and `allowed` is its mask, if it has one.
        """
        values = np.zeros(len(self._stages))
        if next_state is not None and len(values) > 1:
            values[:-1] = self._later_values(next_state, allowed)
        targets = bellman_target(reward - self._levels[0], values, alive=self._discount)
        self._shared.add(state, action, targets)
        if self._stages[0].paths:
            self._paths.add(state, action)

    def _largest_path(self, state: Array, stage: Stage) -> Array:
        if self.plan.refresh:
            return self._paths.at(state).max(0)
        assert stage.paths
        paths = stage.paths(stage.weights.new_tensor(state[None]), stage.weights)
        return paths.amax(0).numpy(force=True)[0]

    def _later_values(self, state: Array, allowed: Array) -> Array:
        """V_2 ... V_H at one state."""
        first = self._stages[0]
        later = self._levels[:, 1:]
        if self.plan.on_anchors:
            if first.info.span is None:
                return later[1]
            anchors, coefficients = self._functions
            return later[1] + coefficients @ first.info.span.covariance.row(anchors, state)
        priors, bases, floors, ceilings, betas = torch.as_tensor(later, device=self._weights.device)
        point = self._weights.new_tensor(state[None])
        mean, std = first.surrogate.predict(first.surrogate.query(point), self._weights[1:])
        if first.paths:
            std = first.paths(point, first.weights).amax(0)
        q = optimistic_q(
            mean[:, 0], std, beta=betas[:, None], prior=priors[:, None] - first.step_penalty
        )
        if first.reward:
            q += q.new_tensor(np.array([s.reward.at(state) for s in self._stages[1:] if s.reward]))
        if allowed.any():
            q = q[:, allowed > 0]
        return self.plan.value_step(q.amax(1), StageInfo(floors, ceilings, bases)).numpy(force=True)

    @cached_property
    def _shared(self) -> Lookup:
        return self._stages[0].surrogate.lookup(self._weights)

    @cached_property
    def _paths(self) -> PathReader:
        first: Any = self._stages[0]
        return first.paths.reader(first.surrogate.factor.ridge)

    @cached_property
    def _weights(self) -> Tensor:
        return torch.stack([stage.weights for stage in self._stages])

    @cached_property
    def _levels(self) -> Array:
        rows = [(s.prior, s.info.base, s.info.floor, s.info.ceiling, s.beta) for s in self._stages]
        return np.array(rows, np.float64).T

    @cached_property
    def _functions(self) -> tuple[Array, Array]:
        rows = [stage.function.coefficients for stage in self._stages[1:] if stage.function]
        anchors = self._stages[0].nodes.states.numpy(force=True)
        return np.ascontiguousarray(anchors.T), torch.stack(rows).numpy(force=True)
