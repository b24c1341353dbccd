"""Whether a sensor or the model has gone wrong: outliers, stuck sensors, and a mismatch.

All three are judged by the *innovation*, which is a reading's difference from the model's
prediction of it, so none depends on the units or on where the zero is.

`export/c/monitor.c` has the same rules in C. Change the two together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.status import Status
from kgp_rl.data.ranges import widened
from kgp_rl.model.adaptation import differs, has_lost_effect
from kgp_rl.model.constants import OUTLIER_Z
from kgp_rl.model.disturbance_filter import Belief
from kgp_rl.model.plant import Plant

OUTLIER_CHANGES = 2.0
"""An outlier's innovation is over this many times both the reading's std and its largest change in
the data. It is also over OUTLIER_Z predicted stds."""
IMPLAUSIBLE = 10.0
"""A reading is implausible if it lies beyond the data by this many times their range or their
magnitude. That needs no prediction, so it also catches an error value at an episode's start."""

STUCK_REPEATS = 5
"""A sensor that should have moved counts as stuck after this many exact repeats. Before that, its
reading is only left unused."""
NOISY = 0.05
"""A sensor is noisy if its noise is over this share of its usual change, and it never repeats
itself in the data. Its repeats then show that it is stuck, even if no motion was expected."""
ABRUPT = 0.01
"""That needs its last change to be over this share of its noise. A plant without noise also ends
up repeating itself, but comes to rest by ever smaller changes."""

KNOWN = 3.0
"""The model does not know a place where a step's std, beyond the noise, is over so many usual
changes. The fallback acts there."""
MISFITS = 10.0
"""Adapting has failed once the count of the steps that the model cannot explain gets to this."""
FORGIVEN = 0.25
"""What a step without a large error takes off that count, and what one adds whose error a new load
explains. After a failure a step takes off only 1 / MISFITS, and the model fits again at 0."""


@dataclass
class Readings:
    """What the monitor remembers. Each array has an entry for each column of the observation."""

    last: Array
    change: Array
    """The size of its last change, not counting exact repeats."""
    repeats: Array
    """The number of exact repeats since that change."""
    innovation_sum: Array
    """Over those repeats. Its size is the motion that the model expected and the sensor lacks."""
    surprising: Mask
    """Whether its last innovation was too large to be noise or a usual disturbance."""
    outlying: Mask
    stuck: Mask
    misfits: float = 0.0
    """The count of the recent steps that the model could not explain."""
    has_failed: bool = False
    """Whether adapting has failed, and the model has not fitted since."""

    @classmethod
    def at_start(cls, columns: int) -> "Readings":
        return cls(
            last=np.full(columns, np.nan),
            change=np.zeros(columns),
            repeats=np.zeros(columns),
            innovation_sum=np.zeros(columns),
            surprising=np.zeros(columns, bool),
            outlying=np.zeros(columns, bool),
            stuck=np.zeros(columns, bool),
        )


class Prediction(NamedTuple):
    """What the model expects of a step."""

    readings: Array
    std: Array
    """Of each output."""


class Monitor:
    """Its thresholds come from the model's data, and have an entry for each observed column.

    A measured disturbance is not predicted, so it is at fault only if it is implausible. A column
    that the model does not read is never at fault.
    """

    def __init__(self, plant: Plant, only_far_outliers: bool, end_stops: Array | None) -> None:
        """With `only_far_outliers`, an innovation must be as large as an implausible reading's.

        `end_stops` (2, sensors) are readings at which a sensor may rest, besides those in the data.
        """
        window = plant.window
        self._encoding = window.encoding
        self._owners = window.encoding.owners
        self._is_sensor = np.arange(window.observed) < window.sensors

        def by_column(of_outputs: Array, of_disturbances: float = np.inf) -> Array:
            return np.r_[of_outputs[self._owners], np.full(window.disturbances, of_disturbances)]

        readings = plant.sample[:, : window.observed]
        data_range = np.stack([readings.min(0), readings.max(0)])
        self.usual_range = widened(data_range)
        """(2, columns), as is the next."""
        size = np.maximum(np.ptp(readings, axis=0), np.abs(readings).max(0))
        size[window.encoding.dials] = np.maximum(
            size[window.encoding.dials], window.encoding.periods
        )
        far = IMPLAUSIBLE * size
        self.plausible_range = data_range + np.outer([-1, 1], np.where(size, far, np.inf))
        self.usual_range[:, window.encoding.dials] = [[-np.inf], [np.inf]]
        for bounds in self.usual_range, self.plausible_range:
            bounds[:, window.unread] = [[-np.inf], [np.inf]]

        changes = np.abs(plant.regression.hyper.y)
        has_moved = plant.usual_changes > 0
        largest_change = by_column(np.where(has_moved, changes.max(0), np.inf))
        self.large_innovation = OUTLIER_CHANGES * np.maximum(readings.std(0), largest_change)
        if only_far_outliers:
            self.large_innovation = np.maximum(self.large_innovation, far)

        noise = plant.regression.noise_stds
        is_noisy = changes.all(0) & (noise > NOISY * plant.units)
        self._noise = by_column(noise, 0.0)
        self.resolution = by_column(np.where(has_moved & (changes > 0), changes, np.inf).min(0))
        """The smallest change in the data."""
        self.abrupt_change = by_column(np.where(is_noisy, ABRUPT * noise, np.inf))
        self.resting = _resting_values(plant, end_stops)
        """(k, sensors): the readings that a sound sensor may repeat, whatever the model expects."""
        self._usual_changes = plant.units
        self._known = known_stds(plant)

    def judge(self, memory: Readings, now: Array, prediction: Prediction | None) -> Mask:
        """Update `memory` with the readings `now`, and return which of them cannot be used."""
        outlying = _beyond(now, self.plausible_range)
        if prediction is None:
            innovation = np.zeros(len(now))
            memory.surprising = np.zeros(len(now), bool)
        else:
            innovation = self._encoding.apart(now, prediction.readings)
            outlying = self._find_outliers(memory, outlying, innovation, prediction)
        stalled = self._find_stuck(memory, now, innovation)
        memory.last = now
        memory.outlying = outlying & ~stalled
        return outlying | stalled

    def judge_model(self, memory: Readings, belief: Belief, std: Array) -> Status:
        """Update `memory` with the step that has led to `belief`, and was predicted with `std`.

        The result says whether the controller is adapting to a change.
        """
        # An error that is small beside the plant's usual changes does not harm the control. Once
        # a gentler controller acts, though, such errors are all that shows a mismatch.
        harmless = 0.0 if memory.has_failed else self._usual_changes
        largest = np.maximum(OUTLIER_Z * std, harmless)
        is_misfit = (belief.unexplained > largest).any()
        # A std that has grown to cover any error is no fit, once the plant is known to differ.
        if memory.has_failed or differs(belief.weights):
            is_misfit |= (std > self._known).any()
        if is_misfit or has_lost_effect(belief.weights):
            memory.misfits = min(memory.misfits + 1, MISFITS)
        elif belief.trial and (np.abs(belief.innovation) > largest).any():
            # A new load explains any smooth error, but a real one is soon taken up.
            memory.misfits = min(memory.misfits + FORGIVEN, MISFITS)
        else:
            forgiven = 1 / MISFITS if memory.has_failed else FORGIVEN
            memory.misfits = max(memory.misfits - forgiven, 0.0)
        memory.has_failed = memory.misfits > 0 if memory.has_failed else memory.misfits == MISFITS
        is_adapting = belief.trial and belief.trial.accepted and differs(belief.weights)
        return Status.MODEL_MISMATCH if is_adapting else Status.FINE

    def is_outside(self, now: Array) -> bool:
        """Whether any reading is well outside the data. That is no fault."""
        return bool(_beyond(now, self.usual_range).any())

    def _find_outliers(
        self, memory: Readings, implausible: Mask, innovation: Array, prediction: Prediction
    ) -> Mask:
        """The outliers among readings that were predicted. It updates `memory.surprising`."""
        was_surprising = memory.surprising
        sizes = np.abs(innovation)
        surprising = sizes > self.large_innovation
        memory.surprising = surprising
        if not (surprising | implausible).any():
            return implausible
        sensors = self._is_sensor
        surprising[sensors] &= sizes[sensors] > OUTLIER_Z * prediction.std[self._owners]
        # Two surprises in a row are taken as a real change of the plant, if that is plausible.
        # A sensor that is implausible but no surprise has got there step by step.
        return np.where(sensors, surprising & (implausible | ~was_surprising), implausible)

    def _find_stuck(self, memory: Readings, now: Array, innovation: Array) -> Mask:
        """The sensors that should have moved and have not. It updates `memory.stuck`."""
        change = np.abs(now - memory.last)
        repeated = (change == 0) & self._is_sensor
        if not repeated.any():  # the usual case, which is kept fast
            memory.repeats = np.zeros(len(now))
            memory.innovation_sum = np.zeros(len(now))
            memory.stuck = repeated
            memory.change = change
            return repeated
        memory.repeats = np.where(repeated, memory.repeats + 1, 0.0)
        memory.innovation_sum = np.where(repeated, memory.innovation_sum + innovation, 0.0)
        memory.change = np.where(repeated, memory.change, change)

        # Neither rounding nor noise can explain so much motion that has not shown.
        tolerance = OUTLIER_Z * (self.resolution + self._noise * memory.repeats**0.5)
        should_have_moved = np.abs(memory.innovation_sum) > tolerance
        stalled = repeated & (should_have_moved | (memory.change > self.abrupt_change))
        stalled[self._is_sensor] &= (now[self._is_sensor] != self.resting).all(0)
        lasting = stalled & (memory.repeats >= STUCK_REPEATS)
        # A sensor that repeats an outlier is stuck at once, and any stays stuck until it moves.
        memory.stuck = lasting | (repeated & (memory.outlying | memory.stuck))
        return stalled | memory.stuck


def known_stds(plant: Plant) -> Array:
    """For each output, the largest std of a step at which the model counts as known."""
    return KNOWN * plant.units + 2 * plant.regression.noise_stds


def _resting_values(plant: Plant, end_stops: Array | None) -> Array:
    """Where the data show each sensor to saturate, and a value that has most of its repeats.

    That is the 0 of a speed or a flow. A sensor that has none gets infinity.
    """
    window = plant.window
    repeated = plant.regression.hyper.y[:, window.encoding.owners] == 0
    favourites = np.full(window.sensors, np.inf)
    for sensor, rows in enumerate(repeated.T):
        values, counts = np.unique(plant.sample[rows, sensor], return_counts=True)
        if 2 * counts.max(initial=0) > counts.sum():
            favourites[sensor] = values[counts.argmax()]
    known = np.vstack([plant.limits, favourites])
    return known if end_stops is None else np.vstack([known, end_stops])


def _beyond(readings: Array, bounds: Array) -> Mask:
    """It is false for a missing reading."""
    return (readings < bounds[0]) | (readings > bounds[1])
