"""Raw transitions as the rows of `transitions.csv`, and their merging into decisions."""

import math
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, without_tensors
from kgp_rl.core.masks import flat_mask
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.errors import InputError, NotFiniteError

# The columns that every row has at its start and at its end.
EPISODE = 0
STEP = 1
TERMINATED = -2
TRUNCATED = -1


class Columns:
    """Where each field lies in a row. A mask of zeros is one that is not known."""

    def __init__(self, observations: Layout, actions: Actions, masked: bool = False) -> None:
        self.observations = observations
        self.actions = actions
        self.masked = masked
        self.reward = 2 + observations.size + actions.size
        self.state = slice(2, 2 + observations.size)
        self.action = slice(self.state.stop, self.reward)
        self.next_state = slice(self.reward + 1, self.reward + 1 + observations.size)
        count = len(actions.grid(2)) if masked else 0
        self.mask = slice(self.next_state.stop, self.next_state.stop + count)
        self.next_mask = slice(self.mask.stop, TERMINATED)
        self.names = [
            "episode",
            "step",
            *(f"obs_{name}" for name in observations.names),
            *(f"action_{name}" for name in actions.names),
            "reward",
            *(f"next_obs_{name}" for name in observations.names),
            *(f"{name}_{i}" for name in ("mask", "next_mask") for i in range(count)),
            "terminated",
            "truncated",
        ]
        self.width = len(self.names)
        self.shift = self.next_state.start - self.state.start
        """From a column of the state to the same one of the next state."""
        self.integral = np.ones(self.width, bool)
        """The columns that hold whole numbers."""
        self.integral[self.state] = self.integral[self.next_state] = observations.categorical
        self.integral[self.action] = actions.categorical
        self.integral[self.reward] = False

    def limits(self) -> Array:
        """(2, width): what the spaces allow in each column."""
        limits = np.tile([[-np.inf], [np.inf]], self.width)
        limits[:, self.state] = limits[:, self.next_state] = self.observations.limits()
        limits[:, self.action] = self.actions.limits()
        return limits

    def row(
        self,
        episode: int,
        step: int,
        observation: Any,
        action: Any,
        reward: Any,
        next_observation: Any,
        terminated: Any,
        truncated: Any,
        *masks: Any,
    ) -> list[float]:
        """One checked row. The `masks`, of the two observations, are kept if there are columns.

        A reward may be missing where a reading is.
        """
        before = self.observations.encode(observation, "observation")
        taken = self.actions.encode(action, "action")
        after = self.observations.encode(next_observation, "next_observation")
        lost = self.observations.gaps and math.isnan(sum(before) + sum(after))
        return [
            episode,
            step,
            *before,
            *taken,
            _scalar(reward, "reward", lost),
            *after,
            *(self._mask_flags(masks) if self.masked else ()),
            _flag(terminated, "terminated"),
            _flag(truncated, "truncated"),
        ]

    def earned(self, rows: Array) -> float:
        """The sum of the rewards that are not missing."""
        return math.fsum(np.nan_to_num(rows[:, self.reward]))

    def widened(self, rows: Array) -> Array:
        """`rows` with room for masks, if they lack it."""
        return np.insert(rows, [self.mask.start] * (self.width - rows.shape[1]), 0, 1)

    def _mask_flags(self, masks: Any) -> list[float]:
        flags = np.zeros((2, self.mask.stop - self.mask.start))
        for own, mask in zip(flags, masks, strict=False):
            own[:] = 0 if mask is None else flat_mask(self.actions, mask, may_be_empty=True)
        return flags.ravel().tolist()

    def merge(
        self, rows: Array, repeat: int, last_step: int | None, discount: float = 1.0
    ) -> tuple[Array, int] | None:
        """One row for each decision, which is `repeat` raw steps, and the number of raw rows used.

        The result is None if the action changed within a decision. A decision that lacks a row, or
        was cut short without terminating, is left out, unless it ends at `last_step`. A merged
        row's step is the number of its decision.
        """
        if repeat == 1 or not len(rows):
            return rows, len(rows)
        first = rows[:, STEP] % repeat == 0
        actions = rows[:, self.action]
        repeated = continues(rows) & ~first
        if (repeated[1:] & (actions[1:] != actions[:-1]).any(1)).any():
            return None
        starts = (~repeated).nonzero()[0]
        ends = np.append(starts[1:], len(rows)) - 1
        whole = (ends - starts == repeat - 1) | (rows[ends, TERMINATED] > 0)
        whole = (whole | (rows[ends, STEP] == last_step)) & first[starts]
        merged = rows[starts]
        merged[:, STEP] //= repeat
        discounted = rows[:, self.reward] * discount ** (rows[:, STEP] % repeat)
        merged[:, self.reward] = np.add.reduceat(discounted, starts)
        merged[:, self.next_state.start :] = rows[ends, self.next_state.start :]
        return merged[whole], len(rows) if whole[-1] else starts[-1]


def continues(rows: Array) -> Any:
    """For each row, whether it is the next step of the episode in the row before."""
    result = np.zeros(len(rows), bool)
    result[1:] = (np.diff(rows[:, :2], axis=0) == (0, 1)).all(1) & ~rows[:-1, TERMINATED:].any(1)
    return result


class Table:
    """Rows that only grow, at a constant cost for each."""

    def __init__(self, width: int) -> None:
        self._buffer = np.empty((256, width))
        self.size = 0

    @property
    def rows(self) -> Array:
        return self._buffer[: self.size]

    def extend(self, rows: Any) -> None:
        end = self.size + len(rows)
        if end > len(self._buffer):
            old = self.rows
            self._buffer = np.empty((self.size + end, self._buffer.shape[1]))
            self._buffer[: self.size] = old
        self._buffer[self.size : end] = rows
        self.size = end

    def append(self, row: list[float]) -> None:
        if self.size == len(self._buffer):
            return self.extend([row])
        self._buffer[self.size] = row
        self.size += 1


class Transitions(Table):
    """Every raw step so far, with flat observations and actions in the environment's units."""

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns.width)
        self.columns = columns
        self.episodes = 0
        """How many episodes have a row."""
        self.episode = 0
        """The number of the episode in which the agent is acting."""
        self.logged = 0
        """How many rows came before the agent's first action, and so from another controller."""

    @property
    def steps(self) -> Array:
        return self.rows[:, STEP]

    @property
    def states(self) -> Array:
        return self.rows[:, self.columns.state]

    @property
    def actions(self) -> Array:
        return self.rows[:, self.columns.action]

    @property
    def rewards(self) -> Array:
        return self.rows[:, self.columns.reward]

    @property
    def next_states(self) -> Array:
        return self.rows[:, self.columns.next_state]

    @property
    def next_masks(self) -> Any:
        """(n, actions), or (n, 0) in a task without masks. No flag is set if it is not known."""
        return self.rows[:, self.columns.next_mask] > 0

    @property
    def terminated(self) -> Any:
        return self.rows[:, TERMINATED] > 0

    @property
    def only_logged(self) -> bool:
        """Whether there are rows, and the agent has played none of them."""
        return 0 < self.logged == self.size

    def only(self, rows: Any) -> "Transitions":
        """A new table with those rows."""
        chosen = Transitions(self.columns)
        chosen.extend(self.rows[rows])
        return chosen

    def unbroken(self, spans: Any) -> Any:
        """Those of `spans` (n, k), each of consecutive rows, that lie within one episode."""
        return spans[continues(self.rows[spans.ravel()]).reshape(spans.shape)[:, 1:].all(1)]

    def terminated_early(self, rows: Any, horizon: int) -> Any:
        """Which of `rows` terminated before the horizon. At it, the time may be the only cause."""
        return (self.rows[rows, TERMINATED] > 0) & (self.rows[rows, STEP] < horizon - 1)


def _flag(value: Any, field: str) -> float:
    return float(value if type(value) is bool else _scalar(value, field) != 0)


def _scalar(value: Any, field: str, may_be_missing: bool = False) -> float:
    try:
        number = float(
            value if type(value) in (float, bool) else np.asarray(without_tensors(value)).item()
        )
    except (TypeError, ValueError):
        raise InputError(f"{field} must be one number, not {value!r}.") from None
    if math.isfinite(number):
        return number
    if may_be_missing:
        return math.nan
    raise NotFiniteError(f"{field} is {number}, which is a NaN or an infinity.")
