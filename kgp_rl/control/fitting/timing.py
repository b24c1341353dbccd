"""The time step and the depth of a plan, from how fast the states move."""

import math

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task


def choose_timing(
    spread: Array,
    changes: Array,
    task: Task,
    config: MpcConfig,
    repeat: int,
    lasted: float | None,
) -> tuple[int, int]:
    """Raw steps to a decision, and decisions to a plan.

    A state's time constant is its spread over its change in a step. For a sine wave, pi times that
    is half a period, and a plan should span one such swing of the median state. Holding an action
    shortens such a plan, but must not outlast the fastest state. `lasted` is the mean length of an
    episode, or None within one, where the time step must stay `repeat`.
    """
    horizon = task.horizon
    moving = (changes != 0).mean(0) > 0.5
    times = spread[moving] / np.sqrt(np.square(changes[:, moving]).mean(0))
    typical, fastest = (np.median(times), times.min()) if moving.any() else (1.0, 1.0)
    span = min(math.pi * typical, horizon)
    longest = min(span / constants.MIN_DEPTH, fastest, horizon / constants.MIN_DECISIONS)
    longest = min(longest, (lasted or 0) / constants.MIN_DEPTH)
    # A new time step costs a new fit, on data that were not held for it, so it must differ enough.
    if lasted and not (config.repeat or repeat / 1.5 < longest < 2 * repeat):
        repeat = max(int(longest), 1)
    depth = int(np.clip(span / repeat, constants.MIN_DEPTH, constants.MAX_DEPTH))
    if task.is_process and not task.actions.discrete:  # SQP has no value beyond its plans
        depth = constants.MAX_DEPTH
    return repeat, min(config.depth or depth, -(-horizon // repeat))
