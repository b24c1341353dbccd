"""Action masks: where an environment keeps them, and their flat form."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces

from kgp_rl.core.arrays import Indices, Mask, snapshot, without_tensors
from kgp_rl.core.spaces import Actions
from kgp_rl.errors import DataWarning, InputError

BOTH_FORMS = (
    "Give a tuple with a list of flags for each part, or an array of shape (n, 1) with a row for "
    "each combination."
)


def mask_of(env: Any, info: Any) -> Any:
    """A copy of the mask of the state that `env` is in, or None."""
    if isinstance(getattr(env, "action_space", None), spaces.Box):
        return None
    if isinstance(info, dict) and info.get("action_mask") is not None:
        return snapshot(info["action_mask"])
    while not hasattr(env, "action_masks") and hasattr(env, "env"):
        env = env.env
    if not hasattr(env, "action_masks"):
        return None
    mask = snapshot(env.action_masks())
    space = getattr(env, "action_space", None)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        counts = _counts(Actions(space))
        if _is_ambiguous(counts, mask):
            message = "action_masks() is read as Stable-Baselines3 does, as each part's flags."
            warnings.warn(f"{message} {BOTH_FORMS}", DataWarning, 1)
            return np.split(np.ravel(mask), counts.cumsum()[:-1])
    return mask


def flat_mask(actions: Actions, mask: Any, *, may_be_empty: bool = False) -> Mask:
    """One flag for each row of the grid. A mask may also have flags for each part in turn."""
    if not actions.discrete:
        raise InputError("A mask needs discrete actions. For a Box, use constraints.")
    grid = actions.grid(2)
    counts = _counts(actions)
    if _is_ambiguous(counts, mask):
        raise InputError(
            f"This mask could be meant for each part or each combination. {BOTH_FORMS}"
        )
    try:
        flags = np.concatenate([np.ravel(part) for part in without_tensors(mask)]).astype(float)
    except (TypeError, ValueError):
        flags = np.zeros(0)
    if len(flags) not in (len(grid), counts.sum()) or not np.isin(flags, (0, 1)).all():
        raise InputError(f"A mask must have {counts.sum()} flags, each 0 or 1, not {mask!r}.")
    if len(flags) == counts.sum() and not _is_column(counts, mask):
        first_flags = counts.cumsum() - counts
        flags = flags[first_flags + (grid - actions.low).astype(int)].all(1)
    if not (flags.any() or may_be_empty):
        raise InputError("The mask allows no action. End the episode there, or allow one.")
    return flags > 0


def allows(actions: Actions, mask: Mask | None, action: list[float]) -> bool:
    """Whether a flat mask allows a flat action."""
    if mask is None:
        return True
    return bool(mask.reshape(_counts(actions))[tuple((action - actions.low).astype(int))])


def _counts(actions: Actions) -> Indices:
    """The number of values of each part."""
    return (actions.high - actions.low + 1).astype(int)


def _is_column(counts: Indices, mask: Any) -> bool:
    return getattr(mask, "shape", None) == (counts.prod(), 1)


def _is_ambiguous(counts: Indices, mask: Any) -> bool:
    """With two parts of two values each, both forms have four flags, so the shape must tell."""
    if len(counts) == 1 or counts.sum() != counts.prod():
        return False
    by_part = isinstance(mask, list | tuple) and len(mask) == len(counts)
    return not (by_part or _is_column(counts, mask))
