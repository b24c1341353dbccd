"""From a step's readings to the belief that a plan starts from."""

import numpy as np

from kgp_rl.control.safety.fault_detector import FaultDetector, Prediction, Readings
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.model.disturbance_filter import Belief, DisturbanceFilter
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant

LONGEST_OUTAGE = 10
"""The steps for which an unusable reading is replaced by its prediction. The prediction's error
grows without feedback, so after them the belief is dropped, and the controller holds its action."""
UNUSABLE = Status.READING_MISSING | Status.READING_WILD | Status.SENSOR_STUCK
"""The flags of a step at which some reading cannot be used."""


class Estimator:
    """The fault detector screens the readings, and the disturbance filter takes the sound ones."""

    def __init__(self, plant: Plant, normaliser: ActionNormaliser, only_far_outliers: bool) -> None:
        self.filter = DisturbanceFilter(plant)
        self.fault_detector = FaultDetector(plant, only_far_outliers)
        self._window = plant.window
        self._normaliser = normaliser

    def update(self, memory: ControllerState, state: Array) -> Status:
        """Update `memory.belief` from `state`, which is the observation with its history.

        The belief becomes None after a long outage, until all readings are usable again.
        """
        now = state[: self._window.observed]
        if memory.belief and memory.last_control is not None:
            status = self._advance(memory, memory.belief, memory.last_control, now)
        else:
            _, status = self._screen(memory, now, None)
            memory.belief = None if status & UNUSABLE else self._start(memory, state)
        memory.history_unknown = memory.belief is None
        return status

    def _advance(self, memory: ControllerState, belief: Belief, sent: Array, now: Array) -> Status:
        """Predict from `belief` under the normalised action `sent`, and correct by the readings."""
        std = self.filter.step_std(belief.observation, sent) if memory.std is None else memory.std
        change = self.filter.predicted(belief, sent)
        prediction = Prediction(self.filter.expected(belief, change), std)
        usable, status = self._screen(memory, now, prediction)
        updated = self.filter.update(belief, sent, usable, predicted=change, std=std)
        too_long = updated.gaps is not None and updated.gaps.max() > LONGEST_OUTAGE
        memory.belief = None if too_long else updated
        return status

    def _screen(
        self, memory: ControllerState, now: Array, prediction: Prediction | None
    ) -> tuple[Array, Status]:
        """The readings with NaN for those that cannot be used, and the status that says why."""
        detector = self.fault_detector
        if memory.readings is None or len(memory.readings.last) != len(now):
            memory.readings = Readings.at_start(detector.data_range, self._normaliser.size)
        readings = memory.readings
        detector.judge(
            readings,
            now,
            memory.first_control if memory.last_control is None else memory.last_control,
            prediction,
        )
        status = Status.OUTSIDE_DATA if detector.is_outside(now) else Status.FINE
        missing = np.isnan(now)
        unusable = missing | readings.outlying | readings.stuck
        if not unusable.any():
            return now, status
        if missing.any():
            status |= Status.READING_MISSING
        if readings.outlying.any():
            status |= Status.READING_WILD
        if readings.stuck.any():
            status |= Status.SENSOR_STUCK
        return np.where(unusable, np.nan, now), status

    def _start(self, memory: ControllerState, state: Array) -> Belief:
        """From the history in `state` if that is sound, and else as if the plant were at rest."""
        if memory.last_control is None:
            return self.filter.start(state, actions_known=False)
        low, high = self.fault_detector.plausible_range
        past = state[self._window.observations[1:]]
        if not memory.history_unknown and ((past >= low) & (past <= high)).all():
            return self.filter.start(state, actions_known=True)
        return self.filter.at_rest(state[: self._window.observed], memory.last_control)
