"""The controller that the user already has: a baseline, or the one recovered from a log."""

import numpy as np

from kgp_rl.control.model import Model
from kgp_rl.control.safety import constants
from kgp_rl.control.solvers.constants import CONVERGED
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.normaliser import ActionNormaliser


def fallback_action(
    task: Task,
    model: Model | None,
    normaliser: ActionNormaliser,
    memory: ControllerState,
    state: Array,
    step: int,
    proposed: Array | None,
) -> Array | None:
    """Its action, if there is one. `proposed` is the last code that was asked of the actuators.

    If they did something else, it takes over from there, by an offset that fades.
    """
    first = memory.waiting
    before = memory.fallback
    sent = memory.sent
    memory.waiting = False
    if task.baseline:
        action = task.baseline(state, 0 if first else step)
    elif model and model.logged_controller:
        control, memory.logged_controller_memory = model.logged_controller(
            state, memory.logged_controller_memory, sent
        )
        action = normaliser.decode(control)
    else:
        action = None
    memory.fallback = action
    if action is None or sent is None or normaliser.discrete:
        return action
    if first or (proposed is not None and np.abs(sent - proposed).max() > constants.PROBE):
        memory.offset = sent - normaliser.encode(action if before is None else before)
    elif memory.offset is not None:
        faded = constants.FADING * memory.offset
        memory.offset = faded if np.abs(faded).max() > CONVERGED else None
    return (
        action
        if memory.offset is None
        else normaliser.decode(normaliser.encode(action) + memory.offset)
    )
