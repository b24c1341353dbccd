"""The user's objective, constraints, baseline and physics, checked before they are needed."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from kgp_rl.core.arrays import Array, without_tensors
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.errors import InputError


class Objective:
    """It replaces the environment's reward in all that an agent learns."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        self._function, states = _callable("objective", function), _trial(observations, actions)
        taken = np.tile(actions.low, (len(states), 1))
        _try_out(self, "objective(states, actions, next_states)", states, taken, states)

    def __call__(self, states: Array, actions: Array, next_states: Array) -> Array:
        rewards = _on_tensors(self._function, states, actions, next_states)
        if rewards.shape != (len(states),):
            raise InputError(
                f"objective must return one reward for each row, shape ({len(states)},), "
                f"not {rewards.shape}."
            )
        return rewards


class Constraints:
    """From states (n, d), whose history it ignores, to margins (n, k)."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        self._function, self._size = _callable("constraints", function), observations.size
        _try_out(self, "constraints(states)", _trial(observations, actions))

    def __call__(self, states: Array) -> Array:
        margins = _on_tensors(self._function, states[:, : self._size])
        if margins.ndim not in (1, 2) or len(margins) != len(states) or 0 in margins.shape[1:]:
            raise InputError(
                f"constraints must return margins of shape ({len(states)}, limits), "
                f"not {margins.shape}."
            )
        return margins if margins.ndim == 2 else margins[:, None]


class Baseline:
    """The user's controller. It may have a memory, so it is never tried out."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        self._function = _callable("baseline", function)
        self._observations, self._actions = observations, actions

    def __call__(self, state: Array, step: int) -> Array:
        """The flat action. One beyond its bounds saturates, as an actuator does."""
        seen, actions = self._observations, self._actions
        action = self._function(spaces.unflatten(seen.space, state[: seen.size].copy()), step)
        action = without_tensors(action)
        if np.size(action) == actions.size:
            action = np.reshape(np.asarray(action), actions.space.shape or ())
        return np.clip(actions.encode(action, "the baseline's action"), actions.low, actions.high)


def checked_physics(function: Any, states: Array, actions: Array, sensors: int) -> Any:
    """A copy of the user's model of the plant, if it gives the next states of those rows."""
    function = own_copy(_callable("physics", function))

    def call(*arrays: Array) -> None:
        with torch.no_grad():
            result = function(*map(torch.tensor, arrays))
        shape = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        if shape not in (states.shape, (len(states), sensors)):
            raise InputError(f"physics must return a tensor of shape {states.shape}, not {shape}.")

    _try_out(call, "physics(states, actions)", states, actions)
    return function


def own_copy(function: Any) -> Any:
    """A module is copied, so that fitting leaves the user's as it is."""
    if isinstance(function, torch.nn.Module):
        return copy.deepcopy(function).to("cpu", torch.float64).eval()
    return function


def _physics(function: Any, observations: Layout, actions: Actions) -> Any:
    states = _trial(observations, actions)
    taken = np.tile(actions.low, (len(states), 1))
    return checked_physics(function, states, taken, observations.size)


def wrapped(given: dict[str, Any], observations: Layout, actions: Actions) -> dict[str, Any]:
    """Those of the functions that are `given`, as `Task` takes them."""
    kinds: dict[str, Any] = {"objective": Objective, "constraints": Constraints}
    kinds |= {"baseline": Baseline, "physics": _physics}
    return {k: kinds[k](f, observations, actions) for k, f in given.items() if f is not None}


def _callable(name: str, function: Any) -> Any:
    if not callable(function):
        raise InputError(f"{name} must be a function, not {function!r}.")
    return function


def _trial(observations: Layout, actions: Actions) -> Array:
    """As many rows as columns would hide a function that reads the wrong axis."""
    rows = observations.size + actions.size + 1
    return np.tile(np.clip(1.0, observations.low, observations.high), (rows, 1))


def _try_out(function: Any, call: str, *arrays: Array) -> None:
    try:
        function(*arrays)
    except InputError:
        raise
    except Exception as error:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"{call} failed on tensors of shapes {shapes}: {error}") from error


def _on_tensors(function: Any, *arrays: Array) -> Array:
    with torch.no_grad():
        result = function(*(torch.from_numpy(np.array(array)) for array in arrays))
        return torch.as_tensor(result, dtype=torch.float64).numpy(force=True)
