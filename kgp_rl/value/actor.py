"""The optimistic Q that an agent acts on between two backward passes."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.value.backward import Stage, optimistic_q
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.paths import RefreshedPaths
from kgp_rl.value.plan import Plan
from kgp_rl.value.surrogates.base import Lookup
from kgp_rl.value.value_steps import StageInfo


class Actor:
    """Reads a plan one state at a time, in NumPy.

    If the plan allows it, the actor also *refreshes*: each new decision enters the regressions at
    once, while V stays as it was planned. Only pooled stages refresh, so they share one surrogate.
    """

    def __init__(self, plan: Plan, discount: float) -> None:
        self._plan = plan
        self._stages = plan.stages
        self._discount = discount
        self._pooled = plan.stages[0].surrogate is plan.stages[-1].surrogate
        self._lookups: dict[int, Lookup] = {}
        """By stage, unless the stages are pooled."""
        self._priors = np.array([stage.prior for stage in plan.stages], np.float64)
        self._later_bases = np.array([stage.info.base for stage in plan.stages[1:]], np.float64)

    def scores(self, state: Array, h: int) -> Array:
        """The optimistic Q (A,) of each action at stage `h`."""
        stage = self._stages[h]
        if self._pooled:
            mean, std = self._shared.predict(state, h)
        else:
            if h not in self._lookups:
                self._lookups[h] = stage.surrogate.lookup(stage.weights.unsqueeze(0))
            mean, std = self._lookups[h].predict(state, 0)
        if stage.paths:
            std = self._largest_path(state, stage)
        reward = stage.reward.at(state) if stage.reward else None
        return optimistic_q(state, mean, std, beta=stage.beta, prior=stage.q_prior, reward=reward)

    def refresh(
        self, state: Array, action: Array, reward: float, next_state: Array | None, allowed: Array
    ) -> None:
        """Add a decision to the regressions of all stages.

        `next_state` is None if the episode terminated, and `allowed` is its mask, if it has one.
        """
        next_values = np.zeros(len(self._stages))
        if next_state is not None and len(next_values) > 1:
            if self._plan.on_anchors:
                next_values[:-1] = self._later_values_on_anchors(next_state)
            else:
                next_values[:-1] = self._later_values_from_q(next_state, allowed)
        targets = bellman_target(reward - self._priors, next_values, alive=self._discount)
        self._shared.add(state, action, targets)
        if self._stages[0].paths:
            self._paths.add(state, action)

    def _largest_path(self, state: Array, stage: Stage) -> Array:
        if self._plan.refresh:
            return self._paths.at(state).max(0)
        assert stage.paths
        paths = stage.paths(stage.weights.new_tensor(state[None]), stage.weights)
        return paths.amax(0).numpy(force=True)[0]

    def _later_values_on_anchors(self, state: Array) -> Array:
        """V_2 ... V_H at one state, where V is a function in the span of the anchors."""
        span = self._stages[0].info.span
        if span is None:  # there are no anchors yet
            return self._later_bases
        anchors, coefficients = self._later_functions
        return self._later_bases + coefficients @ span.covariance.row(anchors, state)

    def _later_values_from_q(self, state: Array, allowed: Array) -> Array:
        """V_2 ... V_H at one state, where V is the value step of max_a Q. Each stage is a row."""
        first = self._stages[0]
        point = self._weights.new_tensor(state[None])
        mean, std = first.surrogate.predict(first.surrogate.query(point), self._weights[1:])
        if first.paths:
            std = first.paths(point, first.weights).amax(0)
        reward = None
        if first.reward:
            rewards = [stage.reward.at(state) for stage in self._stages[1:] if stage.reward]
            reward = point.new_tensor(np.array(rewards))
        betas, priors, info = self._later_stages
        q = optimistic_q(point, mean[:, 0], std, beta=betas, prior=priors, reward=reward)
        if allowed.any():
            q = q[:, allowed > 0]
        return self._plan.value_step(q.amax(1), info).numpy(force=True)

    @cached_property
    def _shared(self) -> Lookup:
        """The lookup of pooled stages."""
        return self._stages[0].surrogate.lookup(self._weights)

    @cached_property
    def _paths(self) -> RefreshedPaths:
        first: Any = self._stages[0]
        return RefreshedPaths(first.paths, first.surrogate.factor.ridge)

    @cached_property
    def _weights(self) -> Tensor:
        return torch.stack([stage.weights for stage in self._stages])

    @cached_property
    def _later_functions(self) -> tuple[Array, Array]:
        """The anchors (d, m), and the coefficients (H - 1, m) of V_2 ... V_H."""
        rows = [stage.function.coefficients for stage in self._stages[1:] if stage.function]
        anchors = self._stages[0].nodes.states.numpy(force=True)
        return np.ascontiguousarray(anchors.T), torch.stack(rows).numpy(force=True)

    @cached_property
    def _later_stages(self) -> tuple[Tensor, Tensor, StageInfo]:
        """The betas and the priors of Q at stages 2 ... H, each (H - 1, 1), and their boxes."""
        later = self._stages[1:]
        tensor = self._weights.new_tensor
        betas = tensor([[stage.beta] for stage in later])
        priors = tensor([[stage.q_prior] for stage in later])
        info = StageInfo(
            floor=tensor([stage.info.floor for stage in later]),
            ceiling=tensor([stage.info.ceiling for stage in later]),
            base=tensor([stage.info.base for stage in later]),
        )
        return betas, priors, info
