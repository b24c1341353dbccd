"""The two equations that every part of the value learner shares, for tensors or NumPy arrays."""

from typing import Any

from torch import Tensor


def bellman_target(rewards: Any, next_values: Any, *, alive: Any, prior: Any = 0.0) -> Any:
    """r + alive x V(s'), less the prior mean. `alive` is the discount, or 0 at a termination."""
    return shifted(rewards + alive * next_values, -prior)


def optimistic_q(mean: Any, std: Any, *, beta: Any, prior: Any = 0.0) -> Any:
    """[P] (3): the prior mean + the regression's mean + beta x its standard deviation."""
    if isinstance(std, Tensor) and type(beta) is float:
        return shifted(mean.add(std, alpha=beta), prior)  # one call in the place of two
    return shifted(beta * std + mean, prior)


def shifted(values: Any, by: Any) -> Any:
    """values + by. Under a zero prior mean most shifts are 0, and skipping them saves a call."""
    return values if type(by) is float and not by else values + by
