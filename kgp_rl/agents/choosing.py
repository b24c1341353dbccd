"""Asking a learner or a controller for an action, with the mask and the keywords that it takes."""

import functools
import inspect
import warnings
from typing import Any

from kgp_rl.core.arrays import Mask
from kgp_rl.core.masks import allows
from kgp_rl.core.spaces import Actions
from kgp_rl.errors import DataWarning, InputError


def chosen(
    actor: Any, actions: Actions, mask: Mask | None, *arguments: Any, **given: Any
) -> list[float]:
    """The checked result of `actor.act`, which gets the mask and the keywords that it takes."""
    if mask is None and not given:
        return actions.checked(actor.act(*arguments))
    taken = _parameters(type(actor).act)
    given = {key: value for key, value in given.items() if key in taken}
    if mask is not None and "mask" not in taken:
        message = f"{type(actor).__name__}.act has no argument mask, so it ignores the masks."
        warnings.warn(message, DataWarning, 1)
        mask = None
    if mask is not None:
        given["mask"] = mask
    action = actions.checked(actor.act(*arguments, **given))
    if not allows(actions, mask, action):
        raise InputError(f"The action {actions.decode(action)} was chosen, which the mask forbids.")
    return action


@functools.cache
def _parameters(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters)
