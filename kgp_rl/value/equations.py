"""The Bellman target, for tensors or NumPy arrays."""

from typing import Any


def bellman_target(rewards: Any, next_values: Any, *, alive: Any, prior: Any = 0.0) -> Any:
    """r + alive x V(s'), less the prior mean. `alive` is the discount, or 0 at a termination."""
    return shifted(rewards + alive * next_values, -prior)


def shifted(values: Any, by: Any) -> Any:
    """values + by. Under a zero prior mean most shifts are 0, and skipping them saves a call."""
    if type(by) is float and by == 0:
        return values
    return values + by
