"""What follows a plan."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.solvers import constants
from kgp_rl.core.arrays import Array

ValueFunction = Callable[[Array, int], Array]
"""From observations, and the raw steps left, to what can still be earned."""


class Terminal:
    """A value function if there is one. Else the last rewards go on, and survival pays as usual.

    `left` is always the number of decisions to the end of the episode.
    """

    def __init__(self, model: Model, discount: float, function: ValueFunction | None) -> None:
        self._encoding = model.encoding
        self._depth = model.depth
        self._repeat = model.repeat
        self._usual = model.scales.usual_reward
        self._ends = model.terminations is not None
        self._discount: Any = discount
        self._function = function

    def has_function(self, left: int) -> bool:
        return self._function is not None and left > self._depth

    def value(self, states: Array, left: int) -> Any:
        """What is still to be earned at the `states` in which plans end."""
        if not (self._function and self.has_function(left)):
            return self.survival(left) if self._ends else 0.0
        seen = self._encoding.observation(states.reshape(-1, states.shape[-1]))
        values = self._function(seen, (left - self._depth - 1) * self._repeat + 1)
        return self._discount**self._depth * values.reshape(states.shape[:-1])

    def survival(self, left: int) -> float:
        """A guess at what an episode that outlasts the plan earns afterwards."""
        counted = self.counted(left)
        worth = self._worth(counted, min(left - counted, constants.SURVIVAL))
        return worth * self._repeat * self._usual

    def counted(self, left: int) -> int:
        """The decisions that a plan's rewards stand for."""
        return min(left, self._depth + constants.TAIL * (not self.has_function(left)))

    def weights(self, left: int) -> Array:
        """Of the rewards of a plan. All values are discounted to its first decision."""
        weights = self._discount ** np.arange(depth := min(self._depth, left))
        last = weights[-constants.TAIL_DECISIONS :]
        last += self._worth(depth, self.counted(left) - depth) / len(last)
        return weights

    def _worth(self, first: int, count: int) -> float:
        """Of earning 1 at `count` decisions, from the decision `first` on."""
        factor = self._discount
        return count if factor == 1 else factor**first * (1 - factor**count) / (1 - factor)
