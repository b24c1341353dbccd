"""Between actions and *controls*, which are normalised actions as the planner sees them."""

from typing import Any

import numpy as np
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.core.spaces import Actions


class ActionNormaliser:
    """A box becomes [-1, 1], and each category becomes a one-hot vector.

    Attributes:
        actions, size: the numbers in an action, and in a control.
        discrete: whether the actions are categories.
        whole: whether they are whole numbers.
        movable: for each number of a control, whether its action has a range.
        owners: the action that each number of a control belongs to.
        table: the control of every discrete action, or None for a box.
    """

    def __init__(self, actions: Actions) -> None:
        self._low = actions.low
        self._high = actions.high
        self._middle = (self._high + self._low) / 2
        self._half = (self._high - self._low) / 2
        self._unit = np.where(self._half > 0, self._half, 1.0)
        self.actions = actions.size
        self.discrete = actions.discrete
        self.whole = np.issubdtype(actions.space.dtype, np.integer)
        self.owners = np.arange(actions.size)
        self.table: Array | None = None
        if actions.discrete:
            categories = list(map(np.arange, self._low, self._high + 1))
            self.owners = self.owners.repeat([len(values) for values in categories])
            self._values = np.concatenate(categories)
            self._grid = actions.grid(2)
            self.table = self.encode(self._grid)
        self.size = len(self.owners)
        self.movable = (self._half > 0)[self.owners] | self.discrete

    @property
    def decoding(self) -> Array:
        """(size + 1, actions): [control, 1] times this is the action, also between categories."""
        if not self.discrete:
            return np.vstack([np.diag(self._half), self._middle])
        values = np.eye(self.actions)[self.owners] * self._values[:, None]
        return np.vstack([values, np.zeros(self.actions)])

    def encode(self, actions: Any) -> Any:
        """The controls of actions (..., actions), which are an array or a tensor."""
        if type(actions) is np.ndarray and not self.discrete:  # the usual case, made fast
            return (actions - self._middle) / self._unit
        like = actions.new_tensor if isinstance(actions, Tensor) else np.asarray
        if self.discrete:
            is_taken = actions[..., self.owners] == like(self._values)
            return is_taken * like(1.0)
        return (actions - like(self._middle)) / like(self._unit)

    def decode(self, controls: Array) -> Array:
        """The nearest actions, which are always inside the space."""
        if self.table is not None:
            return self._grid[(controls @ self.table.T).argmax(-1)]
        actions = self._middle + self._half * controls
        actions = np.minimum(np.maximum(actions, self._low), self._high)
        return np.rint(actions) if self.whole else actions

    def changes(self, sizes: list[float]) -> Array:
        """The changes of the controls, if continuous actions change by `sizes`."""
        return np.array(sizes) / self._unit

    @property
    def full_range(self) -> Array:
        """(2, size): -1 and 1 for each number of a control, or 0 if its action cannot move."""
        return np.outer([-1.0, 1.0], self.movable)

    @property
    def idle(self) -> Array:
        """The control of each action's 0 or, if that is out of its range, of its middle."""
        zero = self.encode(np.zeros(self.actions))
        return np.where(np.abs(zero) <= 1, zero, 0.0)

    def random(self, rng: np.random.Generator, *shape: int) -> Array:
        """(*shape, size): uniformly random controls."""
        if self.table is not None:
            return self.table[rng.integers(len(self.table), size=shape)]
        return rng.uniform(-1, 1, (*shape, self.size)) * self.movable

    def nearest(self, wanted: Array, metric: Array) -> Array:
        """The discrete controls nearest to `wanted` (..., n, m), by `metric` (..., m, m)."""
        assert self.table is not None
        # The t that minimises (t - w)' M (t - w) also maximises w' M t - t' M t / 2.
        weighted = metric @ self.table.T
        norms = (self.table.T * weighted).sum(-2)[..., None, :]
        return self.table[(wanted @ weighted - norms / 2).argmax(-1)]
