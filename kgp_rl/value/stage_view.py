"""One stage of a plan, for a user to look into."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.stage_gp import StageGP
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.utils.rows import as_pairs, as_rows, at_actions
from kgp_rl.value.plan import Plan
from kgp_rl.value.planner import Planner
from kgp_rl.value.snapshot import stage_snapshot


class StageView:
    """The stage that serves one step. It stays as it is when its agent learns on.

    States are flattened observations (n, d), with any history, in the environment's units.

    Attributes:
        beta: the factor on the std in Q.
        radius: B, the radius of the ball, or None for an agent that does not project.
        norm: the RKHS norm of V less its prior level, or None for an agent that clips.
    """

    def __init__(self, planner: Planner, plan: Plan, decision: int) -> None:
        self._planner = planner
        self._plan = plan
        self._decision = decision
        self._index = plan.index(decision)
        stage = plan.stages[self._index]
        self.beta = float(stage.beta)
        self.radius = float(stage.info.radius) if planner.setup.projects else None
        self.norm = stage.norm if plan.on_anchors else None

    @in_default_modes
    @torch.no_grad()
    def q(self, states: Any, actions: Any) -> Tensor:
        """The optimistic Q (n,) of [P] (3), for one of the agent's actions in each state."""
        setup = self._planner.setup
        states, actions = as_pairs(states, actions, setup.state_dim, setup.grid.shape[1])
        return self._q(states.to(setup.grid), actions.to(setup.grid))

    @in_default_modes
    @torch.no_grad()
    def value(self, states: Any) -> Tensor:
        """V (n,) after the value step, which is what the stage before regresses on."""
        setup = self._planner.setup
        states = as_rows(states, "states", setup.state_dim)
        return self._plan.value(states.to(setup.grid), self._index)

    @cached_property
    @in_default_modes
    def model(self) -> StageGP:
        """The GP of Q without the bonus, on the data of the plan. It has gradients."""
        return stage_snapshot(self._planner, self._plan, self._decision, self._planner.data.empty())

    def _q(self, states: Tensor, actions: Tensor) -> Tensor:
        q, _, _ = self._plan.predict(states, self._index)
        return at_actions(q, self._planner.setup.grid, actions)
