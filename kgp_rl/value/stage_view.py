"""One stage of a plan, for a user to look into."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.gp.stage_gp import StageGP
from kgp_rl.utils.modes import in_default_modes, is_finite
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
        states = self._states(states)
        q, _, _ = self._plan.predict(states, self._index)
        return q.gather(1, self._places(actions, len(states))[:, None])[:, 0]

    @in_default_modes
    @torch.no_grad()
    def value(self, states: Any) -> Tensor:
        """V (n,) after the value step, which is what the stage before regresses on."""
        return self._plan.value(self._states(states), self._index)

    @cached_property
    @in_default_modes
    def model(self) -> StageGP:
        """The GP of Q without the bonus, on the data of the plan. It has gradients."""
        return stage_snapshot(self._planner, self._plan, self._decision, self._planner.data.empty())

    def _states(self, states: Any) -> Tensor:
        setup = self._planner.setup
        return _rows(states, "states", setup.state_dim).to(setup.grid)

    def _places(self, actions: Any, count: int) -> Tensor:
        """Where each of the `actions` is in the grid."""
        grid = self._planner.setup.grid
        actions = _rows(actions, "actions", grid.shape[1]).to(grid)
        if len(actions) != count:
            raise InputError(f"There are {count} states and {len(actions)} actions. Pair them.")
        matches = torch.isclose(actions[:, None], grid, 1e-6, 0).all(2)
        if not matches.any(1).all():
            stray = actions[~matches.any(1)][0].tolist()
            raise InputError(f"{stray} is not one of the agent's actions. stage.model takes any.")
        return matches.int().argmax(1)


def _rows(values: Any, name: str, width: int) -> Tensor:
    rows = torch.as_tensor(values, dtype=torch.float64).detach()
    if rows.ndim == 1 and width == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.shape[1] != width or not is_finite(rows):
        raise InputError(f"{name} must be finite, with shape (n, {width}).")
    return rows
