"""Whether the plant can reach its limits at all.

The solvers always keep the limits. But caution has a price: small first moves, no action repeat,
and no model-free learner. It is paid only for a limit that is within reach.
"""

from dataclasses import replace

import numpy as np

from kgp_rl.control.safety.constants import LONG_DEAD_TIME
from kgp_rl.control.safety.trust import BASELINE_STEPS
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import Transitions

FAR = 10.0
"""A limit is out of reach if it is so many times further off than the plant has ever moved. One
that the plant heads for is thus within reach before a tenth of the way is gone."""


class Reach:
    """Follows the range of each margin in the data, at a constant cost for each new row.

    A margin is the distance to a limit, and is negative where that limit is broken.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._rows = 0
        self._margins: Array | None = None
        """(2, limits): the least and the greatest so far."""
        self._actions: Array | None = None
        """(2, actions): the same, of the actions that have had time to show their effect."""
        self._in_space = np.zeros((2, 0))
        """(2, declared limits): the least and the greatest margins in the observation space."""
        if task.limits:
            declared = replace(task, constraints=None)
            self._in_space = _range_of(declared.margins(task.observations.limits()), None)

    def includes_a_limit(self, data: Transitions | None = None) -> bool:
        """`data` must be the same growing table at each call."""
        if not self._task.limited:
            return False
        if data is not None and data.size > self._rows:
            self._take_in(data)
        if self._margins is None:
            return bool(self._task.constraints) or not _is_far(*self._in_space).all()

        least, greatest = self._margins
        out_of_reach = _is_far(least, greatest, self._share_tried() * self._share_shown())
        beyond_space = _is_far(*self._in_space)
        if self._rows >= BASELINE_STEPS:
            # Many spaces are only nominal, so a nearer limit needs these steps as evidence.
            beyond_space = self._in_space[0] > 0
        declared = len(beyond_space)
        stayed_inside = least[:declared] >= self._in_space[0]
        out_of_reach[:declared] |= beyond_space & stayed_inside
        return not out_of_reach.all()

    def _take_in(self, data: Transitions) -> None:
        new = slice(self._rows, None)
        with np.errstate(all="ignore"):
            margins = self._task.margins(np.vstack([data.states[new], data.next_states[new]]))
        # An undefined margin counts as broken, and an infinite one as a very large one.
        self._margins = _range_of(np.nan_to_num(margins, nan=-1.0), self._margins)
        old_enough = slice(max(self._rows - LONG_DEAD_TIME, 0), max(data.size - LONG_DEAD_TIME, 1))
        self._actions = _range_of(data.actions[old_enough], self._actions)
        self._rows = data.size

    def _share_tried(self) -> float:
        """The least share of its range that an action has used. The rest may move the plant too."""
        assert self._actions is not None
        widths = self._task.actions.high - self._task.actions.low
        used = self._actions[1] - self._actions[0]
        return float(np.min(used[widths > 0] / widths[widths > 0], initial=1.0))

    def _share_shown(self) -> float:
        """The least share of its motion in BASELINE_STEPS that the plant has shown by now.

        Few plants start more slowly than three integrators behind a long dead time.
        """
        elapsed = (self._rows - LONG_DEAD_TIME) / (BASELINE_STEPS - LONG_DEAD_TIME)
        return min(max(elapsed, 0.0), 1.0) ** 3


def _is_far(least: Array, greatest: Array, share: float = 1.0) -> Mask:
    """For each margin whose range so far is that `share` of what it could be.

    One that has never moved may be about to.
    """
    width = greatest - least
    return (width > 0) & (least * share > FAR * width)


def _range_of(rows: Array, earlier: Array | None) -> Array:
    if earlier is not None:
        rows = np.vstack([earlier, rows])
    return np.stack([rows.min(0), rows.max(0)])
