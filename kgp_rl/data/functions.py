"""The user's objective, constraints, baseline and physics, checked before they are needed."""

import copy
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from kgp_rl.core.arrays import Array, without_tensors
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.core.tracking import Tracking
from kgp_rl.errors import InputError, PlanningWarning
from kgp_rl.utils.copying import copy_with_memory


class Objective:
    """The user's objective, on arrays. An agent learns it in place of the environment's reward."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        self._function = _callable("objective", function)
        if isinstance(function, Tracking):
            last = max(function.sensors + (function.setpoints or []))
            if last >= observations.size:
                raise InputError(
                    f"Tracking names column {last}, and an observation has {observations.size}."
                )
            if function.prices is not None and len(function.prices) != actions.size:
                raise InputError(
                    f"Tracking has {len(function.prices)} prices. Give one for each of the "
                    f"{actions.size} actions."
                )
            return
        states = _trial_states(observations, actions)
        taken = np.linspace(actions.low, actions.high, len(states))
        taken = taken.round() if actions.discrete else taken
        call = "objective(states, actions, next_states)"
        _require_independent_rows(self, call, states, taken, states[::-1])

    def __call__(self, states: Array, actions: Array, next_states: Array) -> Array:
        rewards = _on_tensors(self._function, states, actions, next_states)
        if rewards.shape != (len(states),):
            raise InputError(
                f"objective must return one reward for each row, shape ({len(states)},), "
                f"not {rewards.shape}."
            )
        return rewards


class Constraints:
    """The user's constraints: from states (n, d), whose history is ignored, to margins (n, k)."""

    def __init__(self, function: Any, observations: Layout, actions: Actions) -> None:
        self._function = _callable("constraints", function)
        self._size = observations.size
        _require_independent_rows(self, "constraints(states)", _trial_states(observations, actions))
        self._require_margins(observations)

    def _require_margins(self, observations: Layout) -> None:
        """A margin such as a logarithm is defined only in places, so many states are tried."""
        sizes = np.outer([1, -1], np.geomspace(1e-3, 1e6, 2000)).reshape(-1, 1)
        mixed = np.random.default_rng(0).choice(sizes.ravel(), (4000, self._size))
        tried = np.vstack([sizes.repeat(self._size, 1), mixed])
        try:
            margins = self(tried.clip(observations.low, observations.high))
        except Exception:  # it need not take states that the plant never has
            return
        if np.isnan(margins).all(0).any():
            raise InputError(
                "constraints gave only NaN for a limit. Return its margin as a number."
            )
        if np.isin(margins, (0, 1)).all(0).any():
            raise InputError(
                "constraints must return margins, not true or false: 45 - s in place of s < 45."
            )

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
        self._observations = observations
        self._actions = actions

    def __call__(self, state: Array, step: int) -> Array:
        """The flat action. One beyond its bounds saturates, as an actuator does."""
        seen = self._observations
        actions = self._actions
        action = self._function(spaces.unflatten(seen.space, state[: seen.size].copy()), step)
        action = without_tensors(action)
        if np.size(action) == actions.size:
            action = np.reshape(np.asarray(action), actions.space.shape or ())
        return np.clip(actions.encode(action, "the baseline's action"), actions.low, actions.high)

    def copy(self) -> "Baseline":
        """A baseline with a memory of its own. If that cannot be made, it warns and shares it."""
        copied = copy.copy(self)
        try:
            copied._function = copy_with_memory(self._function)
        except Exception as error:  # the user's objects may refuse with any error
            message = f"The baseline cannot be copied ({error}), so this may change its memory."
            warnings.warn(f"{message} Make it an object with a __deepcopy__.", PlanningWarning, 2)
        return copied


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
    """A copy of a torch module, so that fitting leaves the user's as it is. A function stays."""
    if isinstance(function, torch.nn.Module):
        return copy.deepcopy(function).to("cpu", torch.float64).eval()
    return function


def _physics(function: Any, observations: Layout, actions: Actions) -> Any:
    states = _trial_states(observations, actions)
    taken = np.tile(actions.low, (len(states), 1))
    return checked_physics(function, states, taken, observations.size)


_WRAPPERS: dict[str, Any] = {
    "objective": Objective,
    "constraints": Constraints,
    "baseline": Baseline,
    "physics": _physics,
}


def wrapped(given: dict[str, Any], observations: Layout, actions: Actions) -> dict[str, Any]:
    """The fields of a `Task` for those of the functions that are `given`, checked and wrapped."""
    fields = {
        name: _WRAPPERS[name](function, observations, actions)
        for name, function in given.items()
        if function is not None
    }
    objective = given.get("objective")
    fields["tracking"] = objective if isinstance(objective, Tracking) else None
    return fields


def _callable(name: str, function: Any) -> Any:
    if not callable(function):
        raise InputError(f"{name} must be a function, not {function!r}.")
    return function


def _trial_states(observations: Layout, actions: Actions) -> Array:
    """States that differ, to try a function on. A square array would hide a wrong axis."""
    rows = observations.size + actions.size + 1
    steps = np.linspace(-0.5, 0.5, rows)[:, None] * ~observations.categorical
    centre = np.clip(1.0, observations.low, observations.high)
    return (centre + steps).clip(observations.low, observations.high)


def _require_independent_rows(function: Any, call: str, *arrays: Array) -> None:
    """Refuse a function whose result for one row depends on the other rows.

    A sum that lacks its `dim` does that, and still has the right shape if it is added to a vector.
    """
    whole = _try_out(function, call, *arrays)
    # Rows in another order tell noise, which is allowed, from a dependence on the batch.
    again = _try_out(function, call, *(array[::-1] for array in arrays))[::-1]
    doubled = _try_out(function, call, *(np.vstack([a, a[[-1] * len(a)]]) for a in arrays))
    rounding = 2e-6 * np.abs(whole[np.isfinite(whole)]).max(initial=0) + 1e-9  # in float32
    close = partial(np.allclose, whole, rtol=0, atol=rounding, equal_nan=True)
    if close(again) and not close(doubled[: len(whole)]):
        raise InputError(
            f"What {call} gives for one row depends on the other rows. Does a sum, a mean or a "
            "norm lack dim=1?"
        )


def _try_out(function: Any, call: str, *arrays: Array) -> Any:
    try:
        return function(*arrays)
    except InputError:
        raise
    except Exception as error:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise InputError(f"{call} failed on tensors of shapes {shapes}: {error}") from error


def _on_tensors(function: Any, *arrays: Array) -> Array:
    with torch.no_grad():
        result = function(*(torch.from_numpy(np.array(array)) for array in arrays))
        return torch.as_tensor(result, dtype=torch.float64).numpy(force=True)
