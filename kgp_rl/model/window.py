"""The layout of a model's input x: the observation, its history, and the action's code.

An observation is the sensors and then the measured disturbances. The history is the observation and
the action of each earlier step, the latest first. A *state* is the observation with its history,
in which each current sine and cosine have become one angle.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model import constants
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED, Inputs, spread_of
from kgp_rl.model.series import Series, Steps

STILL = 0.1
"""A signal is still if it moves by less than this share of what is usual, beyond its noise."""
CONTROL_SPREAD = 3**-0.5
"""An action is scaled by its range and not by its use, so that an untried one stays unknown."""


@dataclass
class Window:
    encoding: AngleEncoding
    """Of the sensors."""
    disturbances: int
    history: int
    decoding: Array
    """(codes + 1, actions): the action is [code, 1] times this."""
    discrete: bool
    unread: list[int] = field(default_factory=list)
    """The columns of disturbances that are carried along, but are no inputs of the GP."""

    @classmethod
    def of(
        cls,
        encoding: AngleEncoding,
        normaliser: ActionNormaliser,
        history: int,
        disturbances: int = 0,
    ) -> "Window":
        return cls(encoding, disturbances, history, normaliser.decoding, normaliser.discrete)

    @property
    def sensors(self) -> int:
        return self.encoding.size + len(self.encoding.sines)

    @property
    def observed(self) -> int:
        return self.sensors + self.disturbances

    @property
    def width(self) -> int:
        """The numbers in an observation with its history."""
        return self.observed + self.history * (self.observed + self.decoding.shape[1])

    @cached_property
    def state_encoding(self) -> AngleEncoding:
        plain = np.r_[self.encoding.plain, self.sensors : self.width]
        return AngleEncoding(plain, self.encoding.sines, self.encoding.cosines)

    @cached_property
    def predicted(self) -> Indices:
        """The places in a state of what the GP predicts."""
        return np.r_[
            : len(self.encoding.plain), len(self.state_encoding.plain) : self.state_encoding.size
        ]

    @cached_property
    def starts(self) -> Indices:
        """The column of x at which the observation of each lag starts."""
        block = self.observed + self.decoding.shape[1]
        return np.r_[0, self.observed + block * np.arange(self.history)]

    @cached_property
    def readings(self) -> Indices:
        """The columns of x with the sensors, the latest first."""
        return (self.starts[:, None] + np.arange(self.sensors)).ravel()

    @cached_property
    def past_actions(self) -> Indices:
        """(history, actions): their columns of x."""
        return self.starts[1:, None] + self.observed + np.arange(self.decoding.shape[1])

    @cached_property
    def shift(self) -> Array:
        """[x, 1] times this is the change of the state's history. Disturbances are held."""
        own = np.eye(self.width + len(self.decoding))
        seen = self.observed
        acted = own[:, self.width :] @ self.decoding
        first = len(self.encoding.plain) + self.disturbances
        later = np.hstack([own[:, :seen], acted, own[:, seen:]])[:, : self.width - seen]
        shift = np.zeros((len(own), self.state_encoding.size))
        shift[:, first : first + later.shape[1]] = later - own[:, seen : self.width]
        return shift

    def same(self, other: "Window") -> bool:
        alike = (self.history, self.unread) == (other.history, other.unread)
        return alike and self.encoding.same(other.encoding)

    def steps(self, series: Series, normaliser: ActionNormaliser) -> Steps:
        """Before each unbroken stretch of rows, the plant is taken to have been at rest."""
        rows = series.step_rows(self.sensors)
        values = series.values
        encoding = self.encoding
        first = np.diff(rows, prepend=-2) > 1
        begun = rows[first][first.cumsum() - 1]
        past = [values[np.maximum(rows - lag, begun)] for lag in range(1, self.history + 1)]
        seen, actions = np.split(values[rows], [self.observed], 1)
        y = encoding.difference(encoding.state(values[rows + 1]), encoding.state(seen))
        return Steps(
            np.hstack([seen, *past, normaliser.encode(actions)]), y, first.cumsum(), rows - begun
        )

    def trusted(self, steps: Steps) -> Steps:
        """Without the steps whose history reaches back before their episode, and so is made up.

        They are kept if the episode starts at rest, as a step test does, or if little else is left.
        """
        kept = steps.times >= self.history
        if kept.all() or kept.mean() < 0.2:
            return steps
        x = steps.x
        lagged = np.r_[self.observed + np.arange(self.sensors, self.observed), self.past_actions[0]]
        actions = x[:, self.width :] @ self.decoding[:-1] + self.decoding[-1]
        given = np.hstack([x[:, self.sensors : self.observed], actions])
        moved: Any = (np.abs(given - x[:, lagged]) > STILL * spread_of(given)).any(1)
        noise = np.abs(np.diff(steps.y, axis=0)).mean(0)
        for start in (steps.times == 0).nonzero()[0]:
            own = np.arange(start, min(start + self.history + 1, len(x)))
            own = own[steps.episodes[own] == steps.episodes[start]]
            before = own[np.logical_and.accumulate(~moved[own])]
            travel = np.abs(steps.y[before].cumsum(0)).max(0, initial=0)
            still = travel <= STILL * len(before) * np.abs(steps.y).mean(0) + 2 * noise
            kept[own] |= len(before) >= 3 and still.all()
        return steps[kept]

    def affordable(self, steps: Steps) -> int:
        """The longest history, up to its own, for which there are enough `steps`."""
        block = self.observed + self.decoding.shape[1] - len(self.unread)
        for history in range(min(self.history, constants.MOST_LAGGED // block - 1), 0, -1):
            if (steps.times >= history).sum() >= constants.ROWS_PER_LAG * (history + 1) * block:
                return history
        return 0

    def far_limits(self, steps: Steps) -> Array:
        """(2, sensors). They only keep a run that diverges from overflowing."""
        spread = spread_of(seen := steps.x[:, : self.sensors])
        return seen.mean(0) + np.outer([-1e6, 1e6], np.where(spread < IGNORED, spread, 1.0))

    def shortened(self, steps: Steps, history: int) -> tuple["Window", Steps]:
        window = replace(self, history=history)
        return window, replace(steps, x=np.delete(steps.x, np.s_[window.width : self.width], 1))

    def inputs(self, x: Array) -> Inputs:
        """The kernel's signals. Columns of x after the code, as from physics, are signals too.

        A sensor gives two: its latest reading, and its past changes. Its past readings would be
        nearly collinear.
        """
        control = np.arange(self.width, self.width + len(self.decoding) - 1)
        centre = x.mean(0)
        scale = spread_of(x)
        seen = self.observed
        scale[control] = CONTROL_SPREAD
        scale[self.unread] = IGNORED
        if not self.history:
            return Inputs.plain(centre, scale)
        own = np.eye(x.shape[1])
        observations = self.starts[:, None] + np.arange(seen)
        actions = self.past_actions
        centre[observations] = centre[:seen]
        scale[observations] = scale[:seen]
        signals = [own[[i]] for i in (*range(self.sensors), *range(control[-1] + 1, len(own)))]
        signals += [own[lags] for lags in np.delete(observations.T, self.unread, 0)[self.sensors :]]
        for lags in observations.T[: self.sensors]:
            moves = spread_of(x[:, lags[:1]] - x[:, lags[1:2]]).item()
            gain = scale[lags[0]] / moves if moves < IGNORED and scale[lags[0]] < IGNORED else 0.0
            signals.append(gain * (own[lags[:-1]] - own[lags[1:]]))
        if self.discrete:
            signals += [own[[i]] for i in control] + [own[lags] for lags in actions.T]
        else:
            half = self.decoding.diagonal()
            centre[actions] = np.append(centre[control], 1) @ self.decoding
            scale[actions] = np.where(half > 0, CONTROL_SPREAD * half, IGNORED)
            signals += [own[lags] for lags in np.vstack([control, actions]).T]
        lengths = [len(signal) for signal in signals]
        numbers = np.arange(len(signals)).repeat(lengths)
        lags = map(np.arange, lengths)
        return Inputs(centre, scale, np.vstack(signals).T.copy(), numbers, np.hstack(list(lags)))
