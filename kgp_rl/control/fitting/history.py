"""How many past steps the planner's state includes."""

from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.config import MpcConfig
from kgp_rl.control.design import choose_design
from kgp_rl.control.fitting.fit import controller_in_log, dials_in, unread_columns
from kgp_rl.control.fitting.stops import between, find_stops
from kgp_rl.control.reach import Reach
from kgp_rl.control.solvers.registry import is_local
from kgp_rl.control.summary import Summary
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions
from kgp_rl.model.angles import find_angles
from kgp_rl.model.delays import covering, delayed, find_onsets
from kgp_rl.model.history import POINTS, choose_history
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.series import Series
from kgp_rl.model.window import Window
from kgp_rl.utils.threads import single_threaded_numpy


class Room(NamedTuple):
    steps: int
    """The longest history that is chosen."""
    numbers: int
    """The most numbers in the state that it makes."""


class Hurdle(NamedTuple):
    gain: float
    """The factor by which a history must cut the error of held-out free runs."""
    price: float
    """What each of its steps must add to a row's log likelihood."""


SEARCH_ROOM = Room(steps=12, numbers=32)
"""iLQR pays for each number in its state."""
LOCAL_ROOM = Room(steps=constants.LONGEST_HISTORY, numbers=128)
"""A local solver, such as SQP, hardly does."""
HIGH_HURDLE = Hurdle(gain=1.5, price=0.03)
"""A history makes iLQR slower, so it must clearly help."""
LOW_HURDLE = Hurdle(gain=1.0, price=0.003)
"""For SQP, and for data from a closed loop. There a model without lags predicts well, and is sure
of a wrong effect."""


def needed_history(data: Transitions, task: Task, in_use: bool, /, **options: Any) -> int:
    """The past steps that a model of the plant needs, within what its solver can afford.

    `data` and `task` are as the learner would see them without a history. One that is `in_use` need
    not pass the test on free runs again. `options` are the agent's.
    """
    if data.size < constants.FIRST_FIT:
        return 0
    size = task.observations.size
    normaliser = ActionNormaliser(task.actions)
    whole = Series.of(data, size)
    series = whole.thinned(task.sensors, constants.MEMORY)
    encoding = find_angles(series.values[:, : task.sensors], dials_in(data, task))
    summary = Summary(
        limits_in_reach=Reach(task).includes_a_limit(data),
        has_angles=len(encoding.sines) > 0,
        has_terminations=bool(np.any(data.terminated_early(slice(None), task.horizon))),
    )
    own = {key: options[key] for key in vars(MpcConfig()) if key in options}
    design = choose_design(task, MpcConfig(**own), summary)
    room = LOCAL_ROOM if is_local(design.solver) else SEARCH_ROOM
    longest = min(room.steps, (room.numbers - size) // (size + normaliser.actions))
    if longest < 1:
        return 0
    lenient = is_local(design.solver) or task.baseline or controller_in_log(data, task, POINTS // 2)
    hurdle = LOW_HURDLE if lenient else HIGH_HURDLE

    window = Window.of(encoding, normaliser, longest, len(task.exogenous))
    window.unread = unread_columns(data, task)
    with single_threaded_numpy():
        onsets = find_onsets(window, whole, normaliser) if is_local(design.solver) else []
        if with_delays := delayed(window, onsets, room.steps):
            return with_delays.history
        steps = window.steps(series, normaliser)
        if design.end_stops:
            stops = find_stops(window.shortened(steps, 0)[1], encoding)
            steps = between(stops, steps, encoding)
        gain = None if in_use else hurdle.gain
        history = choose_history(
            window,
            steps,
            length=constants.MAX_DEPTH,
            gain=gain,
            price=hurdle.price,
            brief=not (lenient or in_use),
        )
    return covering(history, onsets)
