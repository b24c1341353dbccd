"""What a model is fitted to: rows of readings, and the steps between them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_banded

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.transitions import Transitions
from kgp_rl.data.series import as_series, step_rows
from kgp_rl.model.disturbance import Clock
from kgp_rl.model.prior import spread_of
from kgp_rl.model.quiet import informative
from kgp_rl.model.subsets import diverse

STRETCH = 250
"""A long series is thinned in stretches of so many rows, which leaves room for free runs."""


@dataclass
class Series:
    """Rows of sensors, disturbances and actions. A row's actions apply until the next row."""

    values: Array
    """NaN where there is no reading."""
    linked: Mask
    """For each row, whether the next comes one step later."""

    @classmethod
    def of(cls, data: Transitions, sensors: int) -> "Series":
        return cls(*as_series(data.rows, data.columns, sensors))

    @classmethod
    def unbroken(cls, values: Array) -> "Series":
        return cls(values, np.ones(len(values), bool))

    def step_rows(self, sensors: int) -> Indices:
        """The rows that are whole, and are followed one step later by all sensors' readings."""
        return step_rows(self.values, self.linked[:-1], sensors)

    def thinned(self, sensors: int, most: int) -> "Series":
        """Without quiet steps, and at most about `most`: in the stretches that differ most."""
        every = self.step_rows(sensors)
        is_first = np.diff(every, prepend=-2) > 1
        readings, inputs = np.split(self.values[every], [sensors], 1)
        rows = every[informative(readings, inputs, is_first)]
        if len(rows) > most:
            count = len(rows) // STRETCH
            stretches = rows[len(rows) - count * STRETCH :].reshape(count, STRETCH)
            values = self.values[stretches]
            spread = spread_of(self.values[rows])
            traits = np.hstack([values.mean(1) / spread, values.std(1) / spread])
            rows = stretches[diverse(traits - traits.mean(0), most // STRETCH)].ravel()
        if len(rows) == len(every):
            return self
        kept = np.union1d(rows, rows + 1)
        return Series(self.values[kept], np.isin(kept, rows))


@dataclass
class Steps:
    """The model's inputs x, and the changes of state y that followed, in the order of time."""

    x: Array
    y: Array
    episodes: Indices
    times: Indices
    """The steps since the episode began."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Any) -> "Steps":
        return Steps(self.x[rows], self.y[rows], self.episodes[rows], self.times[rows])

    @property
    def clock(self) -> Clock:
        return Clock(self.episodes, self.times)

    def averages(self, columns: Array, time_constant: float) -> Array:
        """The exponential moving averages of `columns`, which have a row for each step.

        Before an episode, each is taken to have stood still.
        """
        decay = 1 - 1 / time_constant
        episodes = np.split(columns, np.flatnonzero(self.clock.firsts())[1:])
        return np.vstack([x[0] + moving_average(x - x[0], decay) for x in episodes])

    def around(self, starts: Indices, offsets: Indices) -> tuple[Indices, Mask]:
        """(starts, offsets): the rows at those offsets in time, and which of them exist."""
        rows = (starts[:, None] + offsets).clip(0, len(self) - 1)
        exist = self.episodes[rows] == self.episodes[starts, None]
        return rows, exist & (self.times[rows] == self.times[starts, None] + offsets)


def moving_average(rows: Array, decay: float) -> Array:
    """y[t] = decay y[t - 1] + (1 - decay) rows[t], from a y of 0.

    It is solved as a banded system, since `scipy.signal` takes half a second to import.
    """
    bands = np.repeat([[1.0], [-decay]], len(rows), 1)
    return solve_banded((1, 0), bands, (1 - decay) * rows, check_finite=False)
