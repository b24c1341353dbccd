"""Telling a sensor's fault from what the plant does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.status import widened
from kgp_rl.model.plant import Plant


@dataclass
class Readings:
    """What is remembered of each column of the observation."""

    last: Array
    change: Array
    """The size of its last change, apart from none."""
    repeats: Array
    """For how many steps it has been exactly the same since."""
    owed: Array
    """The sum of the changes that the model expected in those steps."""
    actions: Array
    """(columns, codes): the action that led to it."""
    extremes: Array
    """(2, columns), with the data's. A reading that stops at one of them may be saturated."""
    jumped: Mask
    outlying: Mask
    stuck: Mask

    @classmethod
    def none(cls, ranges: Array, controls: int) -> "Readings":
        columns = ranges.shape[1]
        parts: list[Any] = [np.full(columns, np.nan), *np.zeros((3, columns))]
        parts += [np.zeros((columns, controls)), ranges.copy(), *np.zeros((3, columns), bool)]
        return cls(*parts)


class FaultDetector:
    """Its bounds come from the data. A column that the model does not read is never at fault."""

    def __init__(self, plant: Plant, credulous: bool) -> None:
        """If it is `credulous`, only a far reading is wild."""
        window = plant.window
        owners = plant.window.encoding.owners
        seen = plant.sample[:, : window.observed]
        changes = np.abs(plant.regression.hyper.y)
        self.range = low, high = np.stack([seen.min(0), seen.max(0)])
        size = np.maximum(high - low, np.abs(self.range).max(0))
        self.near = widened(self.range)
        self.far = self.range + np.outer([-1, 1], constants.FAR * np.where(size, size, np.inf))
        self.near[:, window.unread] = self.far[:, window.unread] = [[-np.inf], [np.inf]]

        def of_sensors(values: Array, otherwise: float) -> Array:
            return np.r_[values[owners], np.full(window.disturbances, otherwise)]

        noise = plant.regression.noise_stds
        moves = plant.usual_changes > 0
        largest = of_sensors(np.where(moves, changes.max(0), np.inf), np.inf)
        self.jump = constants.JUMP * np.maximum(seen.std(0), largest)
        self.jump = np.maximum(self.jump, credulous * constants.FAR * size)
        self.noise = of_sensors(noise, 0.0)
        steps = np.where(moves & (changes > 0), changes, np.inf)
        self.resolution = of_sensors(steps.min(0), np.inf)
        noisy = changes.all(0) & (noise > constants.NOISY * plant.units)
        self.restless = of_sensors(np.where(noisy, constants.ABRUPT * noise, np.inf), np.inf)
        """A noisy sensor that never repeats itself is stuck if it stops after a larger change."""
        self._owners = owners
        self._is_sensor = np.arange(window.observed) < window.sensors

    def judge(
        self,
        memory: Readings,
        now: Array,
        sent: Array,
        expected: Array | None,
        step_std: Callable[[], Array],
    ) -> None:
        """Take in the readings `now`. Without a belief, nothing is `expected`."""
        outlying = (now < self.far[0]) | (now > self.far[1])
        jumped = np.zeros(len(now), bool)
        miss = np.zeros(len(now)) if expected is None else now - expected
        if expected is not None and ((large := np.abs(miss) > self.jump) | outlying).any():
            own = len(self._owners)
            jumped[:own] = np.abs(miss[:own]) > constants.OUTLIER_STDS * step_std()[self._owners]
            jumped &= large
            outlying[:own] &= jumped[:own]  # the plant may have gone far, step by step
            outlying |= jumped & ~memory.jumped  # a second large miss shows that the first was real
        change = np.abs(now - memory.last)
        low, high = memory.extremes
        if (same := (change == 0) & self._is_sensor).any():
            same &= (now != 0) | (low > 0) | (high < 0)  # a speed or a flow may rest at 0
            memory.repeats = same * (memory.repeats + 1)
            memory.owed = np.where(same, memory.owed + miss, 0.0)
            allowed = constants.OWED * (self.resolution + self.noise * memory.repeats**0.5)
            still = (memory.change > self.restless) | (np.abs(memory.owed) > allowed)
            still &= (memory.repeats >= constants.STUCK) & (now > low) & (now < high)
            memory.stuck = same & (still | memory.outlying | memory.stuck)
            memory.change = np.where(same, memory.change, change)
            memory.actions[~same] = sent
        else:
            memory.repeats, memory.owed = np.zeros((2, len(now)))
            memory.stuck = same
            memory.change = change
            memory.actions[:] = sent
        memory.last, memory.jumped, memory.outlying = now, jumped, outlying & ~memory.stuck
        sound = ~(outlying | memory.stuck)
        np.fmin(low, now, out=low, where=sound), np.fmax(high, now, out=high, where=sound)

    def is_outside(self, now: Array) -> bool:
        return bool(((now < self.near[0]) | (now > self.near[1])).any())
