"""The fallback controller, which the user already has: a baseline, or the one fitted to a log."""

from collections.abc import Callable

import numpy as np

from kgp_rl.control.safety import constants
from kgp_rl.control.safety.logged_controller import LoggedController
from kgp_rl.control.solvers.constants import CONVERGED
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.model.normaliser import ActionNormaliser


class Fallback:
    """A `baseline` takes precedence over a `logged` controller. Both may be None."""

    def __init__(
        self,
        baseline: Callable[[Array, int], Array] | None,
        logged: LoggedController | None,
        normaliser: ActionNormaliser,
    ) -> None:
        self._baseline = baseline
        self._logged = logged
        self._normaliser = normaliser

    def action(
        self, memory: ControllerState, state: Array, step: int, proposed: Array | None
    ) -> Array | None:
        """In the plant's units. `proposed` is the last control that the actuators were asked for.

        If they did something else, it takes over from there, by an offset that fades.
        """
        is_first = memory.baseline_unstarted
        memory.baseline_unstarted = False
        before = memory.fallback
        action = memory.fallback = self._own_action(memory, state, 0 if is_first else step)
        if action is None or memory.last_control is None or self._normaliser.discrete:
            return action

        overridden = (
            proposed is not None and np.abs(memory.last_control - proposed).max() > constants.PROBE
        )
        if is_first or overridden:
            last = action if before is None else before
            memory.offset = memory.last_control - self._normaliser.encode(last)
        elif memory.offset is not None:
            faded = constants.FADING * memory.offset
            memory.offset = faded if np.abs(faded).max() > CONVERGED else None
        if memory.offset is None:
            return action
        return self._normaliser.decode(self._normaliser.encode(action) + memory.offset)

    def _own_action(self, memory: ControllerState, state: Array, step: int) -> Array | None:
        if self._baseline:
            return self._baseline(state, step)
        if self._logged:
            control, memory.logged_controller_memory = self._logged(
                state, memory.logged_controller_memory, memory.last_control
            )
            return self._normaliser.decode(control)
        return None
