"""Whether plans need a learned value beyond them."""

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.costs.probed import Objective, ProbedCost
from kgp_rl.control.model import Model
from kgp_rl.core.arrays import Indices
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import STEP, TERMINATED, Transitions
from kgp_rl.model.codes import Codes
from kgp_rl.model.subsets import evenly


def look_beyond(model: Model, rows: Indices, data: Transitions, task: Task, short: int) -> None:
    """Set `sparse` and `visited` in a new model of the `rows`.

    `short` counts the episodes in a row whose plans were too short. Flat rewards are not sparse if
    the task is to keep earning them.
    """
    if task.objective:
        flat = not _has_slope(task.objective, data, rows)
    else:
        reads = ProbedCost(model, Codes(task.actions), None).states_read().any()
        flat = not reads or has_plateau(data)
    model.sparse = flat and not survival_pays(data, task.horizon)
    bound = model.has_reference(task) or task.is_process or task.deadline or task.endless
    needed = model.sparse or short >= constants.SHORT_EPISODES
    going_on = rows[data.rows[rows, TERMINATED] == 0]
    if needed and not bound and data.size >= constants.VALUE_STEPS and len(going_on):
        model.visited = data.next_states[going_on]


def _has_slope(objective: Objective, data: Transitions, rows: Indices) -> bool:
    """Whether some step pays differently with its states moved a little either way."""
    before, actions, after = data.states[rows], data.actions[rows], data.next_states[rows]
    nudges = 1e-6 * after.std(0) * np.random.default_rng(0).standard_normal(after.shape)
    down, own, up = (
        objective(before + k * nudges, actions, after + k * nudges) for k in (-1, 0, 1)
    )
    return bool(((down != own) & (up != own)).any())


def has_plateau(data: Transitions) -> bool:
    """Whether many different steps earn the very same, where one would wish to earn more.

    The best reward is no plateau unless it is a cost, which an ending would save.
    """
    rows = data.rows[evenly(data.size, constants.SAMPLE)]
    rows = rows[rows[:, TERMINATED] == 0]
    distinct = np.unique(rows[:, STEP + 1 : TERMINATED], axis=0, return_index=True)[1]
    levels, counts = np.unique(rows[distinct, data.columns.reward], return_counts=True)
    if len(levels) > 1 and levels[-1] >= 0:
        counts = counts[:-1]
    return bool(counts.max(initial=0) > max(constants.PLATEAU * counts.sum(), 1))


def survival_pays(data: Transitions, horizon: int) -> bool:
    """Whether steps earn something, and every ending seen has paid less than going on would."""
    ended = data.ended_early(slice(None), horizon)
    if not ended.any():
        return False
    typical = np.median(data.rewards)
    forgone = typical * (horizon + 1 - data.steps[ended])
    return bool(typical > 0 and (data.rewards[ended] < forgone).all())
