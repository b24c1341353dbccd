"""Actions as the planner sees them: a box as [-1, 1], and categories as one-hot vectors."""

from typing import Any

import numpy as np
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.core.spaces import Actions


class ActionNormaliser:
    def __init__(self, actions: Actions) -> None:
        self._low = actions.low
        self._high = actions.high
        self._middle = (self._high + self._low) / 2
        self._half = (self._high - self._low) / 2
        self._unit = np.where(self._half > 0, self._half, 1.0)
        self.whole = np.issubdtype(actions.space.dtype, np.integer)
        self.table: Array | None = None
        """The code of every discrete action."""
        self.size = self.actions = actions.size
        self.discrete = actions.discrete
        self.owners = np.arange(actions.size)
        """`owners` has the action that each number of a code belongs to."""
        if actions.discrete:
            self._grid = actions.grid(2)
            counts = (self._high - self._low + 1).astype(int)
            self.owners = np.repeat(np.arange(actions.size), counts)
            self._values = np.concatenate(list(map(np.arange, self._low, self._high + 1)))
            self.table = self.encode(self._grid)
            self.size = len(self._values)

    @property
    def decoding(self) -> Array:
        """(size + 1, actions): [code, 1] times this is the action, also between the categories."""
        if not self.discrete:
            return np.vstack([np.diag(self._half), self._middle])
        own = np.eye(self.actions)[self.owners] * self._values[:, None]
        return np.vstack([own, np.zeros(self.actions)])

    def encode(self, actions: Any) -> Any:
        """For an array or a tensor."""
        if type(actions) is np.ndarray and not self.discrete:
            return (actions - self._middle) / self._unit
        like = actions.new_tensor if isinstance(actions, Tensor) else np.asarray
        if self.discrete:
            return (actions[..., self.owners] == like(self._values)) * like(1.0)
        return (actions - like(self._middle)) / like(self._unit)

    def decode(self, controls: Array) -> Array:
        """The nearest actions, which are always inside the space."""
        if self.table is not None:
            return self._grid[(controls @ self.table.T).argmax(-1)]
        actions = np.minimum(
            np.maximum(self._middle + self._half * controls, self._low), self._high
        )
        return np.rint(actions) if self.whole else actions

    def changes(self, sizes: list[float]) -> Array:
        """Changes of continuous actions, in codes."""
        return np.array(sizes) / self._unit

    @property
    def idle(self) -> Array:
        """The code of each action's 0 or, if that is out of its range, of its middle."""
        zero = self.encode(np.zeros(self.actions))
        return np.where(np.abs(zero) <= 1, zero, 0.0)

    def random(self, rng: np.random.Generator, *shape: int) -> Array:
        if self.table is not None:
            return self.table[rng.integers(len(self.table), size=shape)]
        return rng.uniform(-1, 1, (*shape, self.size))

    def nearest(self, wanted: Array, metric: Array) -> Array:
        """The discrete codes nearest to `wanted` (..., n, m), by `metric` (..., m, m)."""
        assert self.table is not None
        pulls = metric @ self.table.T
        return self.table[
            (wanted @ pulls - (self.table.T * pulls).sum(-2)[..., None, :] / 2).argmax(-1)
        ]
