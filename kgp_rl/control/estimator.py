"""From a step's readings to the belief that a plan starts from."""

from dataclasses import replace

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.problem import Problem
from kgp_rl.control.safety.monitor import Monitor, Prediction, Readings
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.status import Status
from kgp_rl.core.task import Task
from kgp_rl.model.adaptation import Adapter
from kgp_rl.model.disturbance_filter import Belief, DisturbanceFilter

LONGEST_OUTAGE = 10
"""The steps for which an unusable reading is replaced by its prediction. The prediction's error
grows without feedback, so after them the belief is dropped, and the safe state is held."""


class Estimator:
    """The monitor screens the readings, and the disturbance filter takes the sound ones."""

    def __init__(self, task: Task, model: Model, problem: Problem, *, local: bool) -> None:
        """Only a `local` solver can plan with a dead time that the model lacks."""
        plant = model.dynamics
        self._window = plant.window
        # A process is expected to change. In another task, such as a swing-up, a surprise is more
        # likely a contact, and a sensor that stands still has met the end of its range.
        is_process = local or model.design.guarded
        adapter = Adapter(plant, delays=local) if is_process and not task.actions.discrete else None
        self.filter = DisturbanceFilter(plant, adapter, is_unstable=bool(problem.instability))
        end_stops = None if is_process else task.observations.limits()[:, : plant.window.sensors]
        # A model that is not yet trusted must not explain a broken limit away as an outlier.
        only_far_outliers = bool(problem.limits and model.trust and model.trust.share < 1)
        self.monitor = Monitor(plant, only_far_outliers, end_stops)

    def update(self, memory: ControllerState, state: Array) -> Status:
        """Update `memory.belief` from `state`, which is the observation with its history.

        After a long outage it becomes `memory.lost_belief`, until all readings are usable again.
        """
        now = state[: self._window.observed]
        if memory.readings is None or len(memory.readings.last) != len(now):
            memory.readings = Readings.at_start(len(now))
        if memory.belief and memory.last_control is not None:
            status = self._advance(memory, memory.belief, memory.last_control, now)
        else:
            status = self._start_if_usable(memory, state)
        memory.history_unknown = memory.belief is None
        return status | Status.MODEL_MISMATCH if memory.readings.has_failed else status

    def _advance(self, memory: ControllerState, belief: Belief, sent: Array, now: Array) -> Status:
        """Predict from `belief` under the normalised action `sent`, and correct by the readings."""
        assert memory.readings
        std = self.filter.step_std(belief, sent) if memory.std is None else memory.std
        predicted = self.filter.predicted(belief, sent)
        prediction = Prediction(self.filter.expected(belief, predicted), std)
        usable, status = self._screen(memory.readings, now, prediction)
        updated = self.filter.update(belief, sent, usable, predicted=predicted, std=std)
        if updated.gaps is not None and updated.gaps.max() > LONGEST_OUTAGE:
            memory.belief = None
            memory.lost_belief = updated
            return status
        memory.belief = updated
        return status | self.monitor.judge_model(memory.readings, updated, std)

    def _start_if_usable(self, memory: ControllerState, state: Array) -> Status:
        assert memory.readings
        window = self._window
        usable, status = self._screen(memory.readings, state[: window.observed], None)
        lost = memory.lost_belief
        if not np.isnan(usable).any():
            memory.belief = self._start(memory, state)
            memory.lost_belief = None
        elif lost:  # the safe state goes on following the set-points and measured disturbances
            exogenous = np.flatnonzero(~np.isnan(usable[window.sensors :])) + window.sensors
            memory.lost_belief = replace(lost, observation=lost.observation.copy())
            memory.lost_belief.observation[exogenous] = usable[exogenous]
        return status

    def _screen(
        self, readings: Readings, now: Array, prediction: Prediction | None
    ) -> tuple[Array, Status]:
        """The readings with NaN for those that cannot be used, and the status that says why."""
        missing = np.isnan(now)
        unusable = missing | self.monitor.judge(readings, now, prediction)
        status = Status.OUTSIDE_DATA if self.monitor.is_outside(now) else Status.FINE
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
        low, high = self.monitor.plausible_range
        past = state[self._window.observations[1:]]
        if not memory.history_unknown and ((past >= low) & (past <= high)).all():
            return self.filter.start(state, actions_known=True)
        weights = memory.lost_belief.weights if memory.lost_belief else None
        return self.filter.at_rest(state[: self._window.observed], memory.last_control, weights)
