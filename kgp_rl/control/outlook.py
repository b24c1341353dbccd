"""What a model says about the task, and whether plans need a learned value beyond them."""

from typing import NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.costs.probed import Objective, ProbedCost
from kgp_rl.control.model import Model
from kgp_rl.core.arrays import Indices
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import STEP, TERMINATED, Transitions
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.subsets import evenly


class Evidence(NamedTuple):
    """What `auto` chooses by."""

    misses: float
    """In one step, over the spread, for the sensors that the reward reads or else for all."""
    noise: float
    """The median miss of all sensors, over their usual change. Contacts hardly raise it."""
    sparse: bool
    guided: bool
    """Whether its plans end in a learned value."""
    goal: bool
    """Whether sparse rewards have been given a slope."""


def evidence_of(model: Model, task: Task) -> Evidence:
    plant = model.dynamics
    regression = model.dynamics.regression
    own = plant.window.predicted
    read = ProbedCost(model, ActionNormaliser(task.actions), task.objective).states_read()[own]
    spread = model.scales.spread[own]
    judged = (spread < IGNORED) & (read if read.any() else True)
    typical = np.median(np.abs(regression(regression.hyper.x) - regression.hyper.y), 0)
    return Evidence(
        misses=float((regression.noise_stds / spread)[judged].mean()) if judged.any() else 0.0,
        noise=float(np.mean(typical / plant.units)),
        sparse=model.sparse,
        guided=model.visited is not None,
        goal=model.saturating,
    )


def look_beyond(
    model: Model, rows: Indices, data: Transitions, task: Task, short: bool, *, sampled: bool
) -> None:
    """Set `sparse` and `visited` in a new model of the `rows`.

    `short` is whether some episode's plans were too short. Flat rewards are not sparse if the task
    is to keep earning them. A `sampled` model gives V no bonus with which to look for sparse ones.
    """
    if task.objective:
        flat = not _has_slope(task.objective, data, rows)
    else:
        reads = ProbedCost(model, ActionNormaliser(task.actions), None).states_read().any()
        flat = not reads or has_plateau(data)
    model.sparse = flat and not survival_pays(data, task.horizon)
    bound = model.has_fallback(task) or task.is_process or task.deadline or task.endless
    needed = not sampled if model.sparse else short
    going_on = rows[data.rows[rows, TERMINATED] == 0]
    if needed and not bound and data.size >= constants.VALUE_STEPS and len(going_on):
        model.visited = data.next_states[going_on]


def _has_slope(objective: Objective, data: Transitions, rows: Indices) -> bool:
    """Whether some step pays differently with its states moved a little either way."""
    before = data.states[rows]
    actions = data.actions[rows]
    after = data.next_states[rows]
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
    terminated = data.terminated_early(slice(None), horizon)
    if not terminated.any():
        return False
    typical = np.median(data.rewards)
    forgone = typical * (horizon + 1 - data.steps[terminated])
    return bool(typical > 0 and (data.rewards[terminated] < forgone).all())
