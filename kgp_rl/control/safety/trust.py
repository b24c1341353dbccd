"""How far a model can be relied on, judged when it is fitted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.task import Task
from kgp_rl.model.free_runs import growth
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.sampled import sample
from kgp_rl.model.subsets import evenly

STARTS, DRAWS = 16, 8
"""The states from which responses are simulated, and the models drawn for their spread."""
ONSET = 0.15
"""A response has begun when it moves at this share of its greatest speed."""


@dataclass
class Trust:
    error: float
    """Of held-out free runs, as a share of the spread of the sensors that actions move."""
    doubts: Array
    """For each action, how uncertain the response to a step in it is, as a share of its size."""
    enough: bool
    """Whether there are enough data for those two to be believed."""
    tried: Array
    """(2, m): the least and the greatest codes in the data."""
    dead_times: Indices
    """(outputs, actions): the steps before a response begins."""

    @cached_property
    def share(self) -> float:
        """How much of the way from a reference's action to the plan's may be taken."""
        return self.enough * self.quality

    @cached_property
    def quality(self) -> float:
        """From 1, for a model that feedback can work with, down to 0."""
        by_error = np.interp(self.error, constants.ERRORS, (1, 0))
        return float(min(by_error, np.interp(self.doubts.max(), constants.DOUBTS, (1, 0))))

    def control_range(self, reach: float) -> Array:
        """(2, m): the codes tried and, with full trust, `reach` times their width on each side."""
        widths = np.maximum(self.tried[1] - self.tried[0], constants.SMALL_MOVE)
        least = np.interp(self.error, constants.ERRORS, constants.UNTRUSTED_REACH)
        beyond = np.interp(self.share, (0, 1), (least, reach)) * widths
        return (self.tried + np.outer([-1, 1], beyond)).clip(-1, 1)


def reaction_time(dead_times: Indices) -> int:
    """The steps for which errors add up. Feedback undoes those that come later."""
    return int(dead_times.min(1).max()) + constants.REACTION


def are_enough(steps: int, task: Task) -> bool:
    needed = min(constants.BASELINE_STEPS, task.horizon)
    return steps >= needed * (1 if task.objective else constants.TO_LEARN_REWARD)


def assess(
    plant: Plant, twin: Plant, spread: Array, tried: Array, enough: bool, table: Array | None
) -> Trust:
    """`twin` is the plant's `cautious_twin`, and `table` has the codes of discrete actions.

    Draws from the twin show what the data leave open, also where an action follows from the state.
    """
    window = plant.window
    rng = np.random.default_rng(0)
    x = plant.sample[evenly(len(plant.sample), STARTS)]
    units = spread[window.predicted]
    held = x[:, window.width :]
    if table is None:
        inward = constants.SMALL_MOVE * np.where(held > tried.mean(0), -1, 1)
        moved = held + inward * np.eye(held.shape[1])[:, None]
    else:
        others = (held @ table.T).argmax(1) - rng.integers(1, max(len(table), 2), len(x))
        moved = table[None, others]
    length = window.history + constants.REACTION

    def responses(one: Plant) -> Array:
        """(length, actions, starts, outputs), in spreads."""
        controls = np.vstack([held, *moved])
        encoding = window.state_encoding
        states = np.tile(encoding.state(x), (len(moved) + 1, 1))
        path = []
        for _ in range(length):
            states = states + one.step(np.hstack([encoding.observation(states), controls]))
            path.append(states[:, window.predicted].reshape(len(moved) + 1, len(x), -1) / units)
        return np.nan_to_num(np.array(path)[:, 1:] - np.array(path)[:, :1], nan=1e30)

    with np.errstate(all="ignore"):
        planned = responses(plant)
        drawn = [
            responses(replace(twin, regression=sample(twin.regression, rng))) for _ in range(DRAWS)
        ]
        sizes = np.sqrt(np.square(planned).sum((0, 3)))
        # An action that hardly matters beside the others need not be known well.
        sizes = np.maximum(sizes, constants.MINOR * sizes.max(0)) + 1e-300
        doubts = np.sqrt(np.square(np.array(drawn) - planned).mean(0).sum((0, 3))) / sizes
        speeds = np.median(np.abs(np.diff(planned, axis=0, prepend=0)), 2)
    dead_times = (speeds >= ONSET * speeds.max(0)).argmax(0).T
    ahead = np.array([reaction_time(dead_times)])
    errors = plant.noisy_std(x).mean(0) * growth(plant, ahead)[0]
    effects = np.median(np.abs(planned), 2).mean((0, 1)) + 1e-300 * (units < IGNORED)
    error = float(np.average(errors / units, weights=effects)) if effects.any() else 1.0
    return Trust(error, np.nan_to_num(np.median(doubts, 1), nan=1e30), enough, tried, dead_times)
