"""From a step's readings to the belief that a plan starts from."""

import functools

import numpy as np

from kgp_rl.control.safety.constants import OUTAGE
from kgp_rl.control.safety.fault_detector import FaultDetector, Readings
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.model.disturbance_filter import Belief, DisturbanceFilter
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant


class Estimator:
    """The estimator predicts through readings that are missing or at fault, for a while."""

    def __init__(self, plant: Plant, normaliser: ActionNormaliser, credulous: bool) -> None:
        self.filter = DisturbanceFilter(plant)
        self.fault_detector = FaultDetector(plant, credulous)
        self._window = plant.window
        self._normaliser = normaliser

    def update(self, memory: ControllerState, state: Array) -> Status:
        """Renew `memory.belief`, which is None if there is none to be had."""
        kalman = self.filter
        belief = memory.belief
        sent = memory.sent
        now = state[: self._window.observed]
        predicted = None
        expected = None
        if belief and sent is not None:
            predicted = kalman.predicted(belief, sent)
            expected = kalman.expected(belief, predicted)

        def std() -> Array:
            assert belief and sent is not None
            known = memory.std
            return kalman.step_std(belief.observation, sent) if known is None else known

        if memory.readings is None or len(memory.readings.last) != len(now):
            memory.readings = Readings.none(self.fault_detector.range, self._normaliser.size)
        readings = memory.readings
        self.fault_detector.judge(
            readings, now, memory.rest if sent is None else sent, expected, std
        )
        status = Status.OUTSIDE_DATA if self.fault_detector.is_outside(now) else Status.FINE
        lost = np.isnan(now)
        if unusable := (faulty := lost | readings.outlying | readings.stuck).any():
            found = zip(_FAULTS, (lost, readings.outlying, readings.stuck), strict=True)
            status = functools.reduce(Status.__or__, (x for x, own in found if own.any()), status)
            now = np.where(faulty, np.nan, now)
        if belief and sent is not None:
            belief = kalman.update(belief, sent, now, memory.std, predicted)
            lapsed = belief.gaps is not None and belief.gaps.max() > OUTAGE
            memory.belief = None if lapsed else belief
        else:
            memory.belief = None if unusable else self._start(memory, state)
        memory.anew = memory.belief is None
        return status

    def _start(self, memory: ControllerState, state: Array) -> Belief:
        """From the history in `state` if that is sound, and else as if the plant were at rest."""
        window = self._window
        sent = memory.sent
        (low, high) = self.fault_detector.far
        past = state[window.starts[1:, None] + np.arange(window.observed)]
        if sent is None or not (memory.anew or not ((past >= low) & (past <= high)).all()):
            return self.filter.start(state, actions_known=sent is not None)
        return self.filter.at_rest(state[: window.observed], sent)


_FAULTS = Status.READING_MISSING, Status.READING_WILD, Status.SENSOR_STUCK
