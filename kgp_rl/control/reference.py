"""The controller that the user already has: a baseline, or the one recovered from a log."""

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.model import Model
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.codes import Codes


def reference_action(
    task: Task,
    model: Model | None,
    codes: Codes,
    memory: ControllerState,
    state: Array,
    step: int,
    proposed: Array | None,
) -> Array | None:
    """Its action, if there is one. `proposed` is the last code that was asked of the actuators.

    If they did something else, it takes over from there, by an offset that fades.
    """
    first, before, sent, memory.waiting = memory.waiting, memory.reference, memory.sent, False
    if task.baseline:
        action = task.baseline(state, 0 if first else step)
    elif model and model.clone:
        code, memory.clone_memory = model.clone(state, memory.clone_memory, sent)
        action = codes.decode(code)
    else:
        action = None
    memory.reference = action
    if action is None or sent is None or codes.discrete:
        return action
    if first or (proposed is not None and np.abs(sent - proposed).max() > constants.PROBE):
        memory.offset = sent - codes.encode(action if before is None else before)
    elif memory.offset is not None:
        faded = constants.FADING * memory.offset
        memory.offset = faded if np.abs(faded).max() > constants.CONVERGED else None
    return action if memory.offset is None else codes.decode(codes.encode(action) + memory.offset)
