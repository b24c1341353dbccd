"""The user's objective, which replaces the environment's reward in all that an agent learns."""

from typing import Any

import numpy as np
import torch

from kgp_rl.core.arrays import Array
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.errors import InputError


class Objective:
    """Calls `function` on float64 tensors, for NumPy callers. Building one tries it out."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        if not callable(function):
            raise InputError(f"objective must be a function, not {function!r}.")
        self._function = function
        # As many rows as columns would hide an objective that reads the wrong axis.
        rows = (observations.size + actions.size + 1, 1)
        states = np.tile(np.clip(1.0, observations.low, observations.high), rows)
        try:
            self(states, np.tile(actions.low, rows), states)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"objective(states, actions, next_states) failed on tensors of shapes "
                f"{states.shape}, {(rows[0], actions.size)} and {states.shape}: {error}"
            ) from error

    def __call__(self, states: Array, actions: Array, next_states: Array) -> Array:
        copies = (torch.from_numpy(np.array(x)) for x in (states, actions, next_states))
        with torch.no_grad():
            rewards = torch.as_tensor(self._function(*copies), dtype=torch.float64)
        if rewards.shape != (len(states),):
            raise InputError(
                f"objective must return one reward for each row, shape ({len(states)},), "
                f"not {tuple(rewards.shape)}."
            )
        return rewards.numpy(force=True)

    def relabel(self, rows: Any, columns: Any) -> Array:
        """A copy of transitions, with the objective as their reward."""
        rows = np.array(rows, np.float64)
        parts = (rows[:, part] for part in (columns.state, columns.action, columns.next_state))
        rows[:, columns.reward] = rewards = self(*parts)
        if not np.isfinite(rewards).all():
            state = rows[~np.isfinite(rewards)][0, columns.next_state].tolist()
            raise InputError(f"objective gave a NaN or an infinity for the next state {state}.")
        return rows
