"""Telling a sensor's fault from what the plant does: outliers, and sensors that are stuck.

A reading's *innovation* is its difference from the model's prediction of it.
`export/c/faults.c` has the same rules in C. Change the two together.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.data.ranges import widened
from kgp_rl.model.plant import Plant

OUTLIER_STDS = 10.0
"""A surprising innovation is over this many predicted stds, which noise does not reach."""
OUTLIER_CHANGES = 2.0
"""It is also over this many times both the reading's std and its largest change in the data. The
model of a plant without noise has so small a std that any disturbance would pass the first test."""
IMPLAUSIBLE = 10.0
"""A reading is implausible if it lies beyond the data by this many times their range or their
magnitude. That needs no prediction, so it also catches an error value at an episode's start."""

STUCK_REPEATS = 5
"""A sensor can count as stuck after this many exact repeats. A coarse one repeats a few times."""
STUCK_MOTION = 4.0
"""It is then stuck if the model expected it to move by this many times its resolution plus its
noise, so that rounding cannot explain the repeats."""
NOISY = 0.05
"""A sensor is noisy if its noise is over this share of its usual change, and it never repeats
itself in the data. Its repeats then show that it is stuck, even if no motion was expected."""
ABRUPT = 0.01
"""That needs its last change to be over this share of its noise. A plant without noise also ends
up repeating itself, but comes to rest by ever smaller changes."""


@dataclass
class Readings:
    """What the detector remembers of each column of the observation."""

    last: Array
    change: Array
    """The size of its last change, not counting exact repeats."""
    repeats: Array
    """The number of exact repeats since that change."""
    innovation_sum: Array
    """Over those repeats. Its size is the motion that the model expected and the sensor lacks."""
    actions: Array
    """(columns, controls): the normalised action that led to its last change."""
    extremes: Array
    """(2, columns): its least and greatest sound reading, in the data or since."""
    surprising: Mask
    """Whether its last innovation was too large to be noise or a usual disturbance."""
    outlying: Mask
    stuck: Mask

    @classmethod
    def at_start(cls, data_range: Array, controls: int) -> "Readings":
        columns = data_range.shape[1]
        return cls(
            last=np.full(columns, np.nan),
            change=np.zeros(columns),
            repeats=np.zeros(columns),
            innovation_sum=np.zeros(columns),
            actions=np.zeros((columns, controls)),
            extremes=data_range.copy(),
            surprising=np.zeros(columns, bool),
            outlying=np.zeros(columns, bool),
            stuck=np.zeros(columns, bool),
        )


class Prediction(NamedTuple):
    """What the model expects of a step."""

    readings: Array
    std: Array
    """Of each output."""


class FaultDetector:
    """Its thresholds come from the model's data, and have an entry for each observed column.

    A measured disturbance is not predicted, so it is at fault only if it is implausible. A column
    that the model does not read is never at fault.
    """

    def __init__(self, plant: Plant, only_far_outliers: bool) -> None:
        """With `only_far_outliers`, an innovation must be as large as an implausible reading's."""
        window = plant.window
        self._owners = window.encoding.owners
        self._is_sensor = np.arange(window.observed) < window.sensors

        def by_column(of_outputs: Array, of_disturbances: float = np.inf) -> Array:
            return np.r_[of_outputs[self._owners], np.full(window.disturbances, of_disturbances)]

        readings = plant.sample[:, : window.observed]
        self.data_range = np.stack([readings.min(0), readings.max(0)])
        """(2, columns), as are the next two."""
        self.usual_range = widened(self.data_range)
        size = np.maximum(np.ptp(readings, axis=0), np.abs(readings).max(0))
        far = IMPLAUSIBLE * size
        self.plausible_range = self.data_range + np.outer([-1, 1], np.where(size, far, np.inf))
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

    def judge(
        self, memory: Readings, now: Array, sent: Array, prediction: Prediction | None
    ) -> None:
        """Update `memory` with the readings `now`, which followed the normalised action `sent`."""
        outlying = _beyond(now, self.plausible_range)
        if prediction is None:
            innovation = np.zeros(len(now))
            memory.surprising = np.zeros(len(now), bool)
        else:
            innovation = now - prediction.readings
            outlying = self._find_outliers(memory, outlying, innovation, prediction)
        self._find_stuck(memory, now, sent, innovation)
        memory.last = now
        memory.outlying = outlying & ~memory.stuck
        sound = ~(outlying | memory.stuck)
        low, high = memory.extremes
        np.fmin(low, now, out=low, where=sound)
        np.fmax(high, now, out=high, where=sound)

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
        surprising[sensors] &= sizes[sensors] > OUTLIER_STDS * prediction.std[self._owners]
        # Two surprises in a row are taken as a real change of the plant, if that is plausible.
        # A sensor that is implausible but no surprise has got there step by step.
        return np.where(sensors, surprising & (implausible | ~was_surprising), implausible)

    def _find_stuck(self, memory: Readings, now: Array, sent: Array, innovation: Array) -> None:
        """Count each sensor's exact repeats, and update `memory.stuck`."""
        change = np.abs(now - memory.last)
        repeated = (change == 0) & self._is_sensor
        if not repeated.any():  # the usual case, which is kept fast
            memory.repeats = np.zeros(len(now))
            memory.innovation_sum = np.zeros(len(now))
            memory.stuck = repeated
            memory.change = change
            memory.actions[:] = sent
            return
        low, high = memory.extremes
        repeated &= (now != 0) | (low > 0) | (high < 0)  # a speed or a flow may rest at 0
        memory.repeats = np.where(repeated, memory.repeats + 1, 0.0)
        memory.innovation_sum = np.where(repeated, memory.innovation_sum + innovation, 0.0)
        memory.change = np.where(repeated, memory.change, change)
        memory.actions[~repeated] = sent

        tolerance = STUCK_MOTION * (self.resolution + self._noise * memory.repeats**0.5)
        should_have_moved = np.abs(memory.innovation_sum) > tolerance
        stopped_abruptly = memory.change > self.abrupt_change
        unsaturated = (now > low) & (now < high)
        stalled = (memory.repeats >= STUCK_REPEATS) & (should_have_moved | stopped_abruptly)
        # A sensor that repeats an outlier is stuck at once, and any stays stuck until it moves.
        memory.stuck = repeated & ((stalled & unsaturated) | memory.outlying | memory.stuck)


def _beyond(readings: Array, bounds: Array) -> Mask:
    """It is false for a missing reading."""
    return (readings < bounds[0]) | (readings > bounds[1])
