"""The facts about the data from which `design.py` chooses. Nothing here chooses anything."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.costs.probed import Objective, ProbedCost
from kgp_rl.control.model import Model
from kgp_rl.control.terminal.macro_steps import coarse_controls
from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import STEP, TERMINATED, Transitions
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.rollout import roll_out
from kgp_rl.model.subsets import evenly

IDLE_STEPS = 300
"""An idle plant is followed for ten times the length of a plan, so that slow drifts show."""


class TimeConstants(NamedTuple):
    """In raw steps. A state's time constant is its spread over its rms change in a step."""

    median: float = 1.0
    fastest: float = 1.0


class RewardShape(NamedTuple):
    flat_in_states: bool = False
    """Whether the rewards show no way to a better state."""
    plateau: bool = False
    """Whether they are flat in the actions too."""
    saturating: bool = False
    """Whether they fade toward 0 far from the goal."""
    idling_breaks_limits: bool = False
    """Whether only the actions cost, and the cheapest leads the plant beyond a limit."""


class Accuracy(NamedTuple):
    """Of the model's predictions of one step."""

    error: float
    """The residuals' std over the spread, for the sensors that the reward reads or else for all."""
    noise: float
    """The median residual over the usual change, for all sensors. Contacts hardly raise it."""


@dataclass(frozen=True)
class Summary:
    """The defaults describe a task without data."""

    limits_in_reach: bool
    steps: int = 0
    has_log: bool = False
    has_logged_controller: bool = False
    has_angles: bool = False
    delay: int = 0
    """The longest dead time, if that is too long for a usual history."""
    has_terminations: bool = False
    only_terminations: bool = False
    """Whether every step has ended its episode, so that no state is known to be followed."""
    survival_pays: bool = False
    short_plans: bool = False
    """Whether most plans of some episode have ended short of the best reward."""
    time_constants: TimeConstants = field(default_factory=TimeConstants)
    episode_length: float | None = None
    """The mean so far. It is None within an episode, where the timing must stay as it is."""
    rewards: RewardShape = field(default_factory=RewardShape)
    """This takes a fitted model to tell."""


def time_constants(spread: Array, changes: Array) -> TimeConstants:
    """Of the states that move in most steps. `changes` has a row for each step."""
    moving = (changes != 0).mean(0) > 0.5
    if not moving.any():
        return TimeConstants()
    times = spread[moving] / np.sqrt(np.square(changes[:, moving]).mean(0))
    return TimeConstants(float(np.median(times)), float(times.min()))


def survival_pays(data: Transitions, horizon: int) -> bool:
    """Whether steps earn something, and every termination has paid less than going on would."""
    terminated = data.terminated_early(slice(None), horizon)
    if not terminated.any():
        return False
    typical = np.median(data.rewards)
    forgone = typical * (horizon + 1 - data.steps[terminated])
    return bool(typical > 0 and (data.rewards[terminated] < forgone).all())


def reward_shape(model: Model, task: Task, data: Transitions, rows: Indices) -> RewardShape:
    """`model` has been fitted to those `rows` of the data."""
    if task.tracking:
        return RewardShape()
    if task.objective:
        flat = not _has_slope(task.objective, data, rows)
        plateau = flat and has_plateau(data)
    else:
        plateau = has_plateau(data)
        flat = plateau or not _states_read(model, task).any()
    may_idle = flat and not plateau and model.design.limits_bind
    return RewardShape(flat, plateau, model.saturating, may_idle and _idling_breaks(model, task))


def rewards_of_actions(model: Model, task: Task) -> Array:
    """What each of the `coarse_controls` earns, in the best state known."""
    normaliser = ActionNormaliser(task.actions)
    controls = coarse_controls(normaliser)
    size = model.encoding.size
    steps = model.scales.samples[:1].repeat(len(controls), 0)
    steps[:, size:-size] = controls
    return ProbedCost(model, normaliser, task.objective).rewards(steps)


def has_plateau(data: Transitions) -> bool:
    """Whether many different steps earn the very same, where one would wish to earn more.

    The best reward is no plateau unless it is a cost, which a termination would save.
    """
    rows = data.rows[evenly(data.size, constants.SAMPLE)]
    rows = rows[rows[:, TERMINATED] == 0]
    distinct = np.unique(rows[:, STEP + 1 : TERMINATED], axis=0, return_index=True)[1]
    levels, counts = np.unique(rows[distinct, data.columns.reward], return_counts=True)
    if len(levels) > 1 and levels[-1] >= 0:
        counts = counts[:-1]
    return bool(counts.max(initial=0) > max(constants.PLATEAU * counts.sum(), 1))


def accuracy_of(model: Model, task: Task) -> Accuracy:
    plant = model.dynamics
    regression = plant.regression
    predicted = plant.window.predicted
    spread = model.scales.spread[predicted]
    judged = spread < IGNORED
    read = _states_read(model, task)[predicted]
    if read.any():
        judged &= read
    error = (regression.noise_stds / spread)[judged].mean() if judged.any() else 0.0
    residuals = np.abs(regression(regression.hyper.x) - regression.hyper.y)
    return Accuracy(float(error), float(np.mean(np.median(residuals, 0) / plant.units)))


def _idling_breaks(model: Model, task: Task) -> bool:
    """Whether the cheapest action leaves the plant beyond a limit, from any of a few states."""
    controls = coarse_controls(ActionNormaliser(task.actions))
    cheapest = controls[rewards_of_actions(model, task).argmax()]
    starts = model.scales.samples[:, : model.encoding.size]
    steps = min(task.horizon, IDLE_STEPS)
    with np.errstate(all="ignore"):
        path = roll_out(model.dynamics, starts, lambda *_: cheapest, steps).states
        return not (task.margins(model.encoding.observation(path[-1])) >= 0).all()


def _states_read(model: Model, task: Task) -> Mask:
    return ProbedCost(model, ActionNormaliser(task.actions), task.objective).states_read()


def _has_slope(objective: Objective, data: Transitions, rows: Indices) -> bool:
    """Whether some step pays differently with its states moved a little either way."""
    before = data.states[rows]
    actions = data.actions[rows]
    after = data.next_states[rows]
    nudges = 1e-6 * after.std(0) * np.random.default_rng(0).standard_normal(after.shape)
    own = objective(before, actions, after)
    down = objective(before - nudges, actions, after - nudges)
    up = objective(before + nudges, actions, after + nudges)
    return bool(((down != own) & (up != own)).any())
