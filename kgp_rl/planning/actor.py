"""The optimistic Q that an agent acts on between two backward passes."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kgp_rl.kernels.covariance import Array
from kgp_rl.planning.lookups import BackupLookup, Lookup, lookup_for
from kgp_rl.planning.plan import Plan
from kgp_rl.planning.value_steps import StageInfo


class Actor:
    """Reads a plan one state at a time. If the plan allows, fresh decisions refresh it."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._stages = plan, plan.stages
        self._lookups: dict[int, Lookup] = {}
        self._pooled = plan.stages[0].backup is plan.stages[-1].backup

    def scores(self, state: Array, h: int) -> Array:
        """Q of each action, [P] (3), at stage `h`."""
        stage = self._stages[h]
        if self._pooled:
            mean, std = self._shared.predict(state, h)
        else:
            mean, std = self._own(h).predict(state, 0)
        q = stage.beta * std + mean + (stage.prior - stage.toll)
        if stage.reward:
            q += stage.reward.at(state)
        return q

    def absorb(self, state: Array, action: Array, reward: float, next_state: Array | None) -> None:
        """Add a decision to the surrogates of all stages, with V left as planned.

        `next_state` is None if the episode terminated.
        """
        targets = reward - self._levels[0]
        if next_state is not None and len(self._stages) > 1:
            targets[:-1] += self._later_values(next_state)
        assert not isinstance(self._shared, BackupLookup)
        self._shared.add(state, action, targets)

    def _later_values(self, state: Array) -> Array:
        """V_2 ... V_H at one state."""
        first, later = self._stages[0], self._levels[:, 1:]
        if self.plan.on_anchors:
            if first.info.span is None:
                return later[1]
            anchors, coefficients = self._functions
            return later[1] + coefficients @ first.info.span.covariance.row(anchors, state)
        priors, bases, floors, ceilings, betas = torch.as_tensor(later, device=self._weights.device)
        point = self._weights.new_tensor(state[None])
        mean, std = first.backup.predict(first.backup.query(point), self._weights[1:])
        q = mean[:, 0] + betas[:, None] * std + (priors[:, None] - first.toll)
        if first.reward:
            q += q.new_tensor(np.array([s.reward.at(state) for s in self._stages[1:] if s.reward]))
        return self.plan.value_step(q.amax(1), StageInfo(floors, ceilings, bases)).numpy(force=True)

    def _own(self, h: int) -> Lookup:
        if h not in self._lookups:
            self._lookups[h] = lookup_for(self._stages[h].backup, self._stages[h].weights[None])
        return self._lookups[h]

    @cached_property
    def _shared(self) -> Lookup:
        return lookup_for(self._stages[0].backup, self._weights)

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
