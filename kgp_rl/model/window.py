"""The layout of a model's input x: the observation, its history, and the control.

An observation is the sensors and then the measured disturbances. The history is the observation and
the action of each earlier step, the latest first. The *control* is the normalised action. A *state*
is the observation with its history, in which each current sine and cosine have become one angle.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.angles import AngleEncoding, short_way
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED, Inputs, spread_of
from kgp_rl.model.series import Series, Steps

STILL = 0.1
"""A signal is still if it moves by less than this share of what is usual, beyond its noise."""
CONTROL_SPREAD = 3**-0.5
"""The std of a control that is uniform in [-1, 1]. An action is scaled by its range and not by its
use, so that the effect of one that was not tried stays uncertain."""
ROWS_PER_LAG = 2
"""A chosen history needs so many rows of data for each number that it holds."""
MOST_LAGGED = 128
"""The most numbers in a chosen history, which bounds the cost of a fit."""
DELAYED_LAGS = 12
"""With long dead times, the GP reads so many lags of each signal, and as many behind each."""


@dataclass
class Window:
    encoding: AngleEncoding
    """The angles among the sensors."""
    disturbances: int
    """The number of measured disturbances."""
    history: int
    """The number of past steps."""
    decoding: Array
    """(controls + 1, actions): the action is [control, 1] times this."""
    discrete: bool
    unread: list[int] = field(default_factory=list)
    """The columns of disturbances that are carried along, but are no inputs of the GP."""
    delays: list[list[int]] = field(default_factory=list)
    """Each long dead time, as an input's column in a series, and the lag at which the GP reads it.
    The history then only carries that input along, so its length does not burden the fit."""

    @classmethod
    def of(
        cls,
        encoding: AngleEncoding,
        normaliser: ActionNormaliser,
        history: int,
        disturbances: int = 0,
    ) -> "Window":
        return cls(encoding, disturbances, history, normaliser.decoding, normaliser.discrete)

    @cached_property
    def sensors(self) -> int:
        return self.encoding.observed

    @cached_property
    def observed(self) -> int:
        """The numbers in an observation."""
        return self.sensors + self.disturbances

    @cached_property
    def actions(self) -> int:
        return self.decoding.shape[1]

    @cached_property
    def controls(self) -> int:
        """The numbers in a control. A discrete action has one for each of its categories."""
        return len(self.decoding) - 1

    @cached_property
    def width(self) -> int:
        """The numbers in an observation with its history."""
        return self.observed + self.history * (self.observed + self.actions)

    @cached_property
    def state_encoding(self) -> AngleEncoding:
        """Between an observation with its history, and the state."""
        plain = np.r_[self.encoding.plain, self.sensors : self.width]
        return replace(self.encoding, plain=plain)

    @cached_property
    def predicted(self) -> Indices:
        """The places in a state of what the GP predicts: the plain sensors, and the angles."""
        state = self.state_encoding
        return np.r_[: len(self.encoding.plain), len(state.plain) : state.size]

    @cached_property
    def observations(self) -> Indices:
        """(history + 1, observed): the columns of x with the observations, the latest first."""
        starts = self.observed + (self.observed + self.actions) * np.arange(self.history)
        return np.r_[0, starts][:, None] + np.arange(self.observed)

    @cached_property
    def readings(self) -> Indices:
        """The columns of x with the sensors, the latest first."""
        return self.observations[:, : self.sensors].ravel()

    @cached_property
    def past_actions(self) -> Indices:
        """(history, actions): the columns of x with the past actions, the latest first."""
        return self.observations[1:, :1] + self.observed + np.arange(self.actions)

    def lags_of(self, column: int) -> Indices:
        """The columns of x with that column of a series, the latest first.

        A discrete action's latest value is left out, since x has it as a one-hot control.
        """
        if column < self.observed:
            return self.observations[:, column]
        action = column - self.observed
        past = self.past_actions[:, action]
        return past if self.discrete else np.r_[self.width + action, past]

    @property
    def longest_delay(self) -> int:
        return max((lag for _, lag in self.delays), default=0)

    @cached_property
    def shift(self) -> Array:
        """[x, 1] times this is the change of the state's history. Measured disturbances stay."""
        # Column i of the identity picks entry i of [x, 1].
        identity = np.eye(self.width + self.controls + 1)
        observation, history, control = np.split(identity, [self.observed, self.width], 1)
        next_history = np.hstack([observation, control @ self.decoding, history])
        size = history.shape[1]
        first = len(self.encoding.plain) + self.disturbances
        shift = np.zeros((len(identity), self.state_encoding.size))
        shift[:, first : first + size] = next_history[:, :size] - history
        return shift

    def action(self, controls: Array) -> Array:
        """From (..., controls) to (..., actions), without rounding to the action space."""
        return controls.dot(self.decoding[:-1]) + self.decoding[-1]

    def at_rest(self, observation: Array, control: Array) -> Array:
        """The `observation` with a history in which neither it nor the `control` has moved."""
        past_step = np.concatenate([observation, self.action(control)])
        return np.concatenate([observation, np.tile(past_step, self.history)])

    def after(self, before: Array, control: Array, measured: Array) -> Array:
        """The observation with its history, after `control` has led from `before` to `measured`."""
        seen = self.observed
        latest_first = [measured, before[:seen], self.action(control), before[seen:]]
        return np.concatenate(latest_first)[: self.width]

    def same(self, other: "Window") -> bool:
        alike = self.history == other.history and self.unread == other.unread
        alike = alike and self.delays == other.delays
        alike = alike and np.array_equal(self.encoding.periods, other.encoding.periods)
        return alike and np.array_equal(self.encoding.columns, other.encoding.columns)

    def steps(self, series: Series, normaliser: ActionNormaliser) -> Steps:
        """The inputs and the changes in a series. Each unbroken stretch of rows is an episode.

        Before an episode, the plant is taken to have been at rest.
        """
        rows = series.step_rows(self.sensors)
        values = series.values
        encoding = self.encoding
        is_first = np.diff(rows, prepend=-2) > 1
        episodes = is_first.cumsum()
        first_rows = rows[is_first][episodes - 1]
        past = [values[np.maximum(rows - lag, first_rows)] for lag in range(1, self.history + 1)]
        observations, actions = np.split(values[rows], [self.observed], 1)
        x = np.hstack([observations, *past, normaliser.encode(actions)])
        y = encoding.difference(encoding.state(values[rows + 1]), encoding.state(observations))
        return Steps(x, y, episodes, rows - first_rows)

    def usable(self, steps: Steps) -> Steps:
        """Drop the steps whose history reaches back before their episode, and so is made up.

        They are kept if the episode starts at rest, as a step test does, or if they are over four
        fifths of all steps.
        """
        kept = steps.times >= self.history
        if kept.all() or kept.mean() < 0.2:
            return steps
        moved = self._inputs_moved(steps.x)
        noise = np.abs(np.diff(steps.y, axis=0)).mean(0)
        usual_change = np.abs(steps.y).mean(0)
        for start in np.flatnonzero(steps.times == 0).tolist():
            opening = np.arange(start, min(start + self.history + 1, len(steps)))
            opening = opening[steps.episodes[opening] == steps.episodes[start]]
            # At rest, the sensors stay still for three steps past any delay before an input moves.
            quiet = opening[np.logical_and.accumulate(~moved[opening])]
            travel = np.abs(steps.y[quiet].cumsum(0)).max(0, initial=0)
            is_still = (travel <= STILL * len(quiet) * usual_change + 2 * noise).all()
            if is_still and len(quiet) >= 3 + self.longest_delay:
                kept[opening] = True
        return steps[kept]

    def affordable(self, steps: Steps) -> int:
        """The longest history, up to this window's, for which there are enough `steps`."""
        per_lag = self.observed + self.actions - len(self.unread)
        for history in range(min(self.history, MOST_LAGGED // per_lag - 1), 0, -1):
            if (steps.times >= history).sum() >= ROWS_PER_LAG * (history + 1) * per_lag:
                return history
        return 0

    def far_limits(self, steps: Steps) -> Array:
        """(2, sensors): limits that only keep a free run that diverges from overflowing."""
        readings = steps.x[:, : self.sensors]
        spread = spread_of(readings)
        return readings.mean(0) + np.outer([-1e6, 1e6], np.where(spread < IGNORED, spread, 1.0))

    def shortened(self, steps: Steps, history: int) -> tuple["Window", Steps]:
        """This window and its `steps`, with a shorter `history`."""
        window = replace(self, history=history)
        return window, replace(steps, x=np.delete(steps.x, np.s_[window.width : self.width], 1))

    @property
    def memory(self) -> int:
        """The lags at which the GP reads every signal."""
        return DELAYED_LAGS if self.delays else self.history

    @cached_property
    def dial_lags(self) -> Indices:
        """(memory + 1, dials): the columns of x with the dials, the latest first."""
        return self.observations[: self.memory + 1, self.encoding.dials]

    def extended(self, x: Any) -> Any:
        """The array or tensor x, and then what the GP reads in the place of any dials.

        That is their sines, their cosines, and their changes in each past step.
        """
        if not len(self.encoding.dials):
            return x
        library: Any = torch if isinstance(x, torch.Tensor) else np
        periods = library.asarray(self.encoding.periods, device=x.device)
        readings = x[..., self.dial_lags]
        angles = readings[..., 0, :] * (math.tau / periods)
        changes = short_way(readings[..., :-1, :] - readings[..., 1:, :], periods)
        flat = changes.reshape(*x.shape[:-1], self.dial_lags[1:].size)
        return library.concatenate([x, library.sin(angles), library.cos(angles), flat], -1)

    def through_dials(self, extended: Array, slopes: Array) -> Array:
        """From slopes (n, outputs, columns) in those `extended` rows, to slopes in x."""
        count = len(self.encoding.dials)
        if not count:
            return slopes
        edges = self.width + self.controls + count * np.arange(3)
        _, sines, cosines, _ = np.split(extended[:, None], edges, -1)
        result, in_sines, in_cosines, in_changes = np.split(slopes.copy(), edges, -1)
        turning = (in_sines * cosines - in_cosines * sines) * (math.tau / self.encoding.periods)
        result[..., self.dial_lags[0]] += turning
        result[..., self.dial_lags[:-1].ravel()] += in_changes
        result[..., self.dial_lags[1:].ravel()] -= in_changes
        return result

    def inputs(self, x: Array) -> Inputs:
        """The kernel's inputs, from `extended` rows and any changes by physics."""
        control = self.width + np.arange(self.controls)
        centre = x.mean(0)
        scale = spread_of(x)
        scale[control] = np.where(
            self.discrete | self.decoding[:-1].any(1), CONTROL_SPREAD, IGNORED
        )
        scale[self.unread] = IGNORED
        scale[self.encoding.dials] = IGNORED
        if not self.history:
            return Inputs.plain(centre, scale)
        # Each signal is standardised in the same way at all its lags.
        centre[self.observations] = centre[: self.observed]
        scale[self.observations] = scale[: self.observed]
        if not self.discrete:
            half_ranges = self.decoding.diagonal()
            centre[self.past_actions] = np.append(centre[control], 1) @ self.decoding
            scale[self.past_actions] = np.where(
                half_ranges > 0, CONTROL_SPREAD * half_ranges, IGNORED
            )
        return Inputs.of_signals(centre, scale, self._signals(x, scale))

    def _signals(self, x: Array, scale: Array) -> list[Array]:
        """For each signal, the matrix (lags, d) that takes its values from a standardised x.

        A sensor gives two signals: its latest reading, and its past changes. Its past readings
        would be nearly collinear.
        """
        pick = np.eye(x.shape[1])
        control = self.width + np.arange(self.controls)
        further = np.arange(control[-1] + 1, x.shape[1])
        dials = len(self.encoding.dials)
        turned = further[2 * dials :][: self.memory * dials].reshape(self.memory, dials)
        without_lags = [*range(self.sensors), *np.setdiff1d(further, turned)]
        signals = [pick[[column]] for column in without_lags] + [pick[own] for own in turned.T]
        lags = self.memory + 1
        disturbances = np.delete(np.arange(self.observed), self.unread)[self.sensors :]
        signals += [pick[self.lags_of(column)[:lags]] for column in disturbances]
        for columns in self.observations[:lags].T[: self.sensors]:
            spread = scale[columns[0]]
            change = spread_of(x[:, columns[:1]] - x[:, columns[1:2]]).item()
            gain = spread / change if max(spread, change) < IGNORED else 0.0
            signals.append(gain * (pick[columns[:-1]] - pick[columns[1:]]))
        if self.discrete:  # a one-hot control is not the latest value of the past actions
            signals += [pick[[column]] for column in control]
        actions = range(self.observed, self.observed + self.actions)
        signals += [pick[self.lags_of(column)[:lags]] for column in actions]
        return signals + [pick[self.lags_of(column)[lag:][:lags]] for column, lag in self.delays]

    def _inputs_moved(self, x: Array) -> Mask:
        """For each row, whether an action or a measured disturbance has moved since the last."""
        now = np.hstack([x[:, self.sensors : self.observed], self.action(x[:, self.width :])])
        before = x[:, np.r_[self.observations[1, self.sensors :], self.past_actions[0]]]
        return np.any(np.abs(now - before) > STILL * spread_of(now), axis=1)
