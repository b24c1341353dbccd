"""Gymnasium spaces as flat float64 vectors. A category is its integer."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from kgp_rl.core.arrays import Array, Mask, without_tensors
from kgp_rl.errors import InputError, NotFiniteError
from kgp_rl.utils.options import check

MAX_DIMENSIONS = 128
"""A GP learns little from more numbers than these, as in an image."""
MAX_ACTIONS = 256
"""Q is evaluated for every action of the grid, so the grid must be small."""
UNBOUNDED = 1e30
"""Environments write a bound of this size, such as the largest float32, for infinity."""
SLACK = 1e-3
"""A value may pass a bound by this share of the range, as it does when a log rounds it."""


Points = int | list[int]


class _Leaf(NamedTuple):
    """A part of a space that is no Dict or Tuple. `path` has the keys that lead to it."""

    path: tuple[Any, ...]
    shape: tuple[int, ...]
    low: Array
    high: Array
    categorical: bool


class Layout:
    """The flat form of a space. `names` are its columns in `transitions.csv`, less their prefix."""

    def __init__(
        self, space: spaces.Space, role: str, *, gaps: bool = False, most: int = MAX_DIMENSIONS
    ) -> None:
        """With `gaps`, and no categories, a number that is not finite is a missing reading."""
        self.space = space
        self._leaves = list(_leaves(space, (), role))
        self.size = sum(len(leaf.low) for leaf in self._leaves)
        if not 0 < self.size <= most:
            raise InputError(
                f"The {role} has {self.size:,} dimensions, and the limit is {most}. "
                "Images are not supported: reduce the observation to a few features with a wrapper."
            )
        self.low = np.concatenate([leaf.low for leaf in self._leaves])
        self.high = np.concatenate([leaf.high for leaf in self._leaves])
        self.categorical = np.array([leaf.categorical for leaf in self._leaves for _ in leaf.low])
        self.gaps = gaps and not self.categorical.any()
        self.names = [
            "_".join(map(str, (*leaf.path, i)))
            for leaf in self._leaves
            for i in range(len(leaf.low))
        ]
        # The two commonest spaces, a vector and a Discrete, have fast paths in `encode`.
        is_vector = space.shape == (self.size,) and not self.categorical.any()
        self._vector_shape = space.shape if is_vector else None
        single = isinstance(space, spaces.Discrete)
        self._plain_categories = range(int(self.low[0]), int(self.high[0]) + 1) if single else ()
        if len({name.lower() for name in self.names}) < self.size:
            raise InputError(f"Two parts of the {role} would share a column name. Rename a key.")

    def encode(self, value: Any, field: str) -> list[float]:
        """Flatten `value`, or raise an error that names `field`."""
        if type(value) is np.ndarray and value.shape == self._vector_shape:
            numbers = value.tolist()
            if value.dtype.kind == "f" and math.isfinite(sum(numbers)):
                return numbers
        elif type(value) is int and value in self._plain_categories:
            return [float(value)]
        flat: list[float] = []
        for leaf in self._leaves:
            flat += self._encode_leaf(leaf, value, field)
        return flat

    def _encode_leaf(self, leaf: _Leaf, value: Any, field: str) -> list[float]:
        part = value
        try:
            for key in leaf.path:
                part = part[key]
            array = np.asarray(without_tensors(part), np.float64)
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"{field} is {value!r}, which does not fit {self.space}.") from None
        name = field + "".join(f"[{key!r}]" for key in leaf.path)
        if array.shape != leaf.shape:
            raise InputError(f"{name} has shape {array.shape}, but its space has {leaf.shape}.")
        numbers = array.ravel().tolist()
        if not math.isfinite(sum(numbers)):
            if not self.gaps:
                raise NotFiniteError(f"{name} holds a NaN or an infinity: {part!r}.")
            numbers = [x if math.isfinite(x) else math.nan for x in numbers]
        if leaf.categorical and not all(
            x % 1 == 0 and leaf.low[i] <= x <= leaf.high[i] for i, x in enumerate(numbers)
        ):
            raise InputError(f"{name} is {part!r}, which is outside {self.space}.")
        return numbers

    def limits(self) -> Array:
        """(2, size): the bounds, with room for rounding."""
        known = np.where(np.abs([self.low, self.high]) < UNBOUNDED, [self.low, self.high], np.nan)
        in_float32 = 1e-6 * np.nan_to_num(np.abs(known))
        slack = np.nan_to_num(SLACK * (known[1] - known[0])) + in_float32
        return np.stack([self.low - slack[0], self.high + slack[1]])

    def outside(self, rows: Array) -> Mask:
        """The entries of `rows` (n, size) that pass the `limits`."""
        low, high = self.limits()
        return (rows < low) | (rows > high)

    def invalid(self, rows: Array) -> Any:
        """A mask of the entries of `rows` (n, size) that `encode` would refuse."""
        outside = (rows != np.rint(rows)) | (rows < self.low) | (rows > self.high)
        return (np.isinf(rows) if self.gaps else ~np.isfinite(rows)) | (outside & self.categorical)


class Actions(Layout):
    """An action space, which is either all categories or a bounded box."""

    def __init__(self, space: spaces.Space) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            raise InputError(
                "Actions must be Discrete, MultiDiscrete, MultiBinary or a bounded Box, "
                f"not {space}."
            )
        super().__init__(space, "action")
        self.discrete = bool(self.categorical.all())
        if not self.discrete and not (np.abs([self.low, self.high]) < UNBOUNDED).all():
            raise InputError(f"The action space {space} is unbounded. Give it finite bounds.")
        self._bounds = list(zip(self.low.tolist(), self.high.tolist(), strict=True))

    def count(self, points: Points) -> int:
        """The size of `grid`."""
        return math.prod(map(len, self._axes(points)))

    def grid(self, points: Points | None) -> Array:
        """(A, size): every discrete action, or `points` values in each dimension of a box.

        None gives the middle of a box and the middles of its faces.
        """
        if points is None:
            middle = (self.low + self.high) / 2
            moves = np.diag(self.high - middle)
            faces = np.vstack([middle, middle - moves, middle + moves]).astype(self.space.dtype)
            return np.unique(faces.clip(self.low, self.high), axis=0).astype(np.float64)
        count = self.count(points)
        if count > MAX_ACTIONS:
            coarser = "Lower agent.action_grid. agent=auto and agent=gp_mpc need no grid."
            fix = "Use fewer actions." if self.discrete else coarser
            raise InputError(f"There are {count:,} actions, and the limit is {MAX_ACTIONS}. {fix}")
        return np.array(list(itertools.product(*self._axes(points))), np.float64)

    def checked_points(self, points: Any) -> Points:
        """One number of values for all dimensions, or one for each."""
        if not isinstance(points, list | tuple | np.ndarray):
            return check("agent.action_grid", points, int, least=2, below=MAX_ACTIONS + 1)
        if len(points) != self.size:
            raise InputError(
                f"agent.action_grid has {len(points)} numbers for {self.size} dimensions. Give one "
                "for each, or a single number."
            )
        return [check("agent.action_grid", n, int, least=2, below=MAX_ACTIONS + 1) for n in points]

    def _axes(self, points: Points) -> list[Any]:
        counts = np.broadcast_to(self.checked_points(points), self.size)
        return [
            range(int(low), int(high) + 1)
            if self.discrete
            else np.unique(np.linspace(low, high, count).astype(self.space.dtype))
            for (low, high), count in zip(self._bounds, counts, strict=True)
        ]

    def checked(self, action: Any) -> list[float]:
        """A learner's flat action as a list, if the environment can take it."""
        try:
            single = type(action) is list and len(action) == 1 and type(action[0]) is float
            flat = action.copy() if single else np.asarray(action, np.float64).ravel().tolist()
            for x, (low, high) in zip(flat, self._bounds, strict=True):
                if not low <= x <= high or (self.discrete and x % 1):
                    break
            else:
                return flat
        except (TypeError, ValueError):
            pass
        raise InputError(f"The learner chose {action!r}, which is not an action of {self.space}.")

    def decode(self, flat: list[float]) -> Any:
        """A flat action as the environment takes it."""
        if self._plain_categories:
            return int(flat[0])
        return np.array(flat, self.space.dtype).reshape(self._leaves[0].shape)


def _leaves(space: Any, path: tuple[Any, ...], role: str) -> Iterator[_Leaf]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key), role)
        return
    if isinstance(space, spaces.Box):
        low = space.low
        high = space.high
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.asarray(space.start)
        high = space.start + (counts - 1)
    elif isinstance(space, spaces.MultiBinary):
        low = np.zeros(space.shape)
        high = np.ones(space.shape)
    else:
        raise InputError(
            f"The {role} space {space!r} is not supported. Use Box, Discrete, MultiDiscrete, "
            "MultiBinary, Tuple or Dict."
        )
    flat_low = np.asarray(low, np.float64).ravel()
    flat_high = np.asarray(high, np.float64).ravel()
    yield _Leaf(path, low.shape, flat_low, flat_high, not isinstance(space, spaces.Box))
