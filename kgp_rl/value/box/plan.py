"""The result of a backward pass over a box of actions, and what can be read from it."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from kgp_rl.gp.posterior import pieces
from kgp_rl.value.box.search import Search
from kgp_rl.value.box.surrogate import BoxSurrogate
from kgp_rl.value.plan import Plan

STATES_AT_ONCE = 64
"""A search keeps a kernel row for each candidate of each state, so this bounds its memory."""


@dataclass
class BoxPlan(Plan):
    """Its stages share one surrogate."""

    surrogate: BoxSurrogate
    search: Search
    """A fine one with fixed moves, so that a state always gets the same action."""

    def q(self, states: Tensor, actions: Tensor, h: int) -> Tensor:
        """The optimistic Q (n, candidates) of `actions` (n, candidates, m)."""
        stage = self.stages[h]
        return self.surrogate.reader.q(states, actions, fit=stage.weights, beta=stage.beta or None)

    def best_actions(self, states: Tensor, h: int, search: Search | None = None) -> Tensor:
        stage = self.stages[h]
        best = partial(
            self.surrogate.reader.best_actions,
            search=search or self.search,
            fit=stage.weights,
            beta=stage.beta or None,
        )
        return torch.cat([best(part) for part in pieces(states, STATES_AT_ONCE)])

    def value(self, states: Tensor, h: int) -> Tensor:
        if self.on_anchors:
            return super().value(states, h)
        best = self.q(states, self.best_actions(states, h)[:, None], h)[:, 0]
        return self.value_step(best, self.stages[h].info)
