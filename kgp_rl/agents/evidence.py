"""What the data say about which learner should act."""

from enum import IntEnum
from typing import Any

import numpy as np

from kgp_rl.agents import constants
from kgp_rl.core.arrays import Array
from kgp_rl.core.transitions import STEP, TERMINATED, Columns, Transitions
from kgp_rl.model.subsets import evenly


class Reason(IntEnum):
    """The numbers are the column `reason` of `episodes.csv`."""

    TOO_FEW_STEPS = 0
    STATES = 1
    SPARSE = 2
    POOR_MODEL = 3
    ACTIONS = 4
    SURVIVAL = 5
    SLOPE = 6
    TASK = 7

    @property
    def mpc(self) -> bool:
        return self >= Reason.ACTIONS

    @property
    def sentence(self) -> str:
        return f"{'gp_mpc' if self.mpc else 'kovi_proj'} is acting: {_CAUSES[self]}."


_CAUSES = {
    Reason.TOO_FEW_STEPS: "there are too few steps to judge a model of the plant",
    Reason.STATES: "the states hold categories, or too many numbers, for a model of the plant",
    Reason.SPARSE: "the rewards are sparse, so a plan would have no slope to follow",
    Reason.POOR_MODEL: "the model of the plant predicts badly",
    Reason.ACTIONS: "there are too many actions for a grid",
    Reason.SURVIVAL: "the model predicts well, and the task is to keep the episode from ending",
    Reason.SLOPE: "the model predicts well, and the rewards have a slope to follow",
    Reason.TASK: "there are set-points, limits or rates to keep, or there is no horizon",
}


def rewards_are_sparse(data: Transitions, so_far: bool = False) -> bool:
    """Whether different states keep giving the same reward for the same action.

    That is either one of a few rewards, or the least of many costs. If they were sparse `so_far`,
    one walk through costly ground does not overturn that.
    """
    rows, columns = data.rows[evenly(data.size, constants.SAMPLE)], data.columns
    rows = rows[rows[:, TERMINATED] == 0]
    parts = columns.action, slice(columns.action.start, columns.reward + 1), slice(STEP + 1, -2)
    actions, levels, distinct = (len(np.unique(rows[:, part], axis=0)) for part in parts)
    new_levels, repeats = levels - actions, distinct - actions
    few = levels <= constants.LEVELS * actions and new_levels <= constants.LEVEL_SHARE * repeats
    usual = constants.STILL_USUAL_SHARE if so_far else constants.USUAL_SHARE
    return repeats > actions and (few or _least_cost_is_usual(rows, columns, usual))


def _least_cost_is_usual(rows: Array, columns: Columns, usual: float) -> bool:
    """Then no plan can do better than to stand still, and only an ending would save anything."""
    rows = rows[np.unique(rows[:, STEP + 1 : TERMINATED], axis=0, return_index=True)[1]]
    rewards = rows[:, columns.reward]
    actions, which = np.unique(rows[:, columns.action], axis=0, return_inverse=True)
    best = np.full(len(actions), -np.inf)
    np.maximum.at(best, which.ravel(), rewards)
    ties = (rewards == best[which.ravel()]).sum() - len(actions)
    return bool(best.max() < 0 and ties >= usual * len(rows))


def has_slope(objective: Any, data: Transitions) -> bool:
    """Whether the objective is concave in the states and not constant, so flat only at its top."""
    rows = np.r_[data.rewards.argmax(), data.rewards.argmin(), evenly(data.size, 100)]
    ends = data.states[rows], data.next_states[rows]
    actions = data.actions[rows[:1]].repeat(len(rows), 0)
    rewards = objective(ends[0], actions, ends[1])
    before, after = ((x + x[rewards.argmax()]) / 2 for x in ends)
    dips = (rewards + rewards.max()) / 2 - objective(before, actions, after)
    return bool(np.ptp(rewards) > 0 and dips.max() <= 1e-6 * np.ptp(rewards))


def survival_pays(data: Transitions, horizon: int) -> bool:
    """Whether steps earn something, and every ending seen has paid less than going on would."""
    ended = data.ended_early(slice(None), horizon)
    if not ended.any():
        return False
    typical = np.median(data.rewards)
    forgone = typical * (horizon + 1 - data.steps[ended])
    return bool(typical > 0 and (data.rewards[ended] < forgone).all())
