"""A user's states and actions as checked tensors."""

from typing import Any

import torch
from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.utils.modes import is_finite


def as_rows(values: Any, name: str, width: int, flat: bool = True) -> Tensor:
    """(n, width), in float64. If `flat`, rows of one number may come as (n,)."""
    rows = torch.as_tensor(values, dtype=torch.float64)
    if flat and rows.ndim == 1 and width == 1:
        rows = rows[:, None]
    if rows.ndim != 2 or rows.shape[1] != width or not is_finite(rows):
        raise InputError(f"{name} must be finite, with shape (n, {width}).")
    return rows


def as_pairs(states: Any, actions: Any, state_dim: int, action_dim: int) -> tuple[Tensor, Tensor]:
    states = as_rows(states, "states", state_dim)
    actions = as_rows(actions, "actions", action_dim)
    if len(actions) != len(states):
        raise InputError(f"There are {len(states)} states and {len(actions)} actions. Pair them.")
    return states, actions


def at_actions(q: Tensor, grid: Tensor, actions: Tensor) -> Tensor:
    """From Q (n, A) on the `grid`, that (n,) of each row's own action."""
    matches = torch.isclose(actions.to(q)[:, None], grid.to(q), 1e-6, 0).all(2)
    if not matches.any(1).all():
        stray = actions[~matches.any(1)][0].tolist()
        raise InputError(f"{stray} is not one of the agent's actions. stage.model takes any.")
    return q.gather(1, matches.int().argmax(1, keepdim=True))[:, 0]
