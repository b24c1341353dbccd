"""How far a model can be relied on, judged when it is fitted.

Two figures decide: the error of its held-out free runs, and the uncertainty of its step responses.
A *control* is a normalised action.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.task import Task
from kgp_rl.model.free_runs import growth
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.rollout import roll_out
from kgp_rl.model.sampled import sample
from kgp_rl.model.subsets import evenly

FREE_RUN_ERRORS = (0.5, 0.7)
"""Trust falls from 1 to 0 over this range of `Trust.error`. At its upper end, the model explains
only half of the sensors' variance."""
RESPONSE_ERRORS = (0.25, 0.5)
"""Trust also falls from 1 to 0 over this range of the largest of `response_errors`. Feedback copes
with an action's effect that is known to a quarter."""
UNTRUSTED_REACH = (1.0, 0.1)
"""`constants.REACH` without trust, at the two ends of FREE_RUN_ERRORS. It falls so that a wrong
model cannot keep widening the range of the actions by its own poor plans."""

BASELINE_STEPS = 50
"""A model needs this many steps, or one horizon, to be trusted. With fewer it is overconfident."""
LEARNED_REWARD_FACTOR = 3
"""A learned reward needs so many times more, since its inputs move together within one episode."""

STARTS = 16
"""The states from which step responses are simulated. Their median hides a few odd ones."""
DRAWS = 8
"""The models that are drawn from the posterior, which is enough for a rough std."""
MINOR = 0.3
"""A response is judged as if its size were at least this share of the largest action's. An action
that hardly matters beside the others need not be known well."""
ONSET = 0.15
"""A dead time ends when the response reaches this share of its greatest speed. What the model
predicts before that is noise."""


@dataclass
class Trust:
    error: float
    """Of held-out free runs, as a share of the spread of the sensors that actions move."""
    response_errors: Array
    """For each action, the posterior std of the response to a step in it, over its size."""
    enough: bool
    """Whether there are enough data for those two figures to be reliable."""
    tried: Array
    """(2, m): the least and the greatest controls in the data."""
    dead_times: Indices
    """(outputs, actions): the steps before a response begins."""
    knows_reward: bool = True
    """It does not if a learned reward has seen only one controller's steps, and is not exact. There
    the actions follow from the errors, so a cost on either can stand in for one on the other."""
    leash: float = math.inf
    """How far a learning agent's control may be from the fallback controller's. See `leash`."""

    @cached_property
    def share(self) -> float:
        """How much of the way from the fallback controller's action to the plan's may be taken."""
        return self.quality if self.enough and self.knows_reward else 0.0

    @cached_property
    def quality(self) -> float:
        """From 1, for a model that feedback can work with, down to 0."""
        by_error = np.interp(self.error, FREE_RUN_ERRORS, (1, 0))
        by_responses = np.interp(self.response_errors.max(), RESPONSE_ERRORS, (1, 0))
        return float(min(by_error, by_responses))

    def reach(self, trusted_reach: float) -> Array:
        """How far each control may pass those tried. With full trust it is so many widths."""
        widths = np.maximum(self.tried[1] - self.tried[0], constants.SMALL_MOVE)
        if self.share == 1:
            return trusted_reach * widths
        untrusted = np.interp(self.error, FREE_RUN_ERRORS, UNTRUSTED_REACH)
        trusted = min(trusted_reach, constants.REACH)
        return np.interp(self.share, (0, 1), (untrusted, trusted)) * widths

    def control_range(self, reach: Array, full_range: Array) -> Array:
        """(2, m): the controls that an episode's first plan may use."""
        return (self.tried + np.outer([-1, 1], reach)).clip(*full_range)


def reaction_time(dead_times: Indices) -> int:
    """The steps for which errors add up. Feedback undoes those that come later."""
    return int(dead_times.min(1).max()) + constants.REACTION


def enough_steps(task: Task) -> int:
    """The fewest steps with which a model can be trusted at all."""
    needed = min(BASELINE_STEPS, task.horizon)
    return needed if task.objective else needed * LEARNED_REWARD_FACTOR


def leash(steps: int, task: Task) -> float:
    """A model that has only just enough `steps` has seen nothing but the fallback's actions.

    So its first departures are tiny. Those are enough to correct it on a plant without noise, and
    cost nothing on one with noise. They grow as a square, and are free after twice BASELINE_STEPS.
    """
    share = (steps + 1 - enough_steps(task)) / (2 * min(BASELINE_STEPS, task.horizon))
    return max(share, 0) ** 2 if share < 1 else math.inf


def assess(
    plant: Plant,
    unselected: Plant,
    spread: Array,
    tried: Array,
    *,
    enough: bool,
    table: Array | None,
    pole: float,
) -> Trust:
    """Judge `plant`. `spread` has each state's std, and `table` the controls of discrete actions.

    `pole` is the largest unstable one, or 1. Feedback cannot wait to act on that mode, so its
    errors only grow over the dead time.

    `unselected` is the same model without input selection. In closed loop the action follows from
    the state, and a fit may credit either with the other's effect. Draws from a model that rules
    out no input show what the data leave open.
    """
    rng = np.random.default_rng(0)
    inputs = plant.sample[evenly(len(plant.sample), STARTS)]
    units = spread[plant.window.predicted]
    controls = _step_tests(inputs[:, plant.window.width :], tried, table, rng)
    with np.errstate(all="ignore"):
        responses = _step_responses(plant, inputs, controls, units)
        drawn_responses = []
        for _ in range(DRAWS):
            drawn = replace(unselected, regression=sample(unselected.regression, rng))
            drawn_responses.append(_step_responses(drawn, inputs, controls, units))
        response_errors = _response_errors(responses, np.array(drawn_responses))
        dead_times = _dead_times(responses, pole)
    errors = plant.noisy_std(inputs).mean(0) * growth(plant, np.r_[reaction_time(dead_times)])[0]
    errors /= pole ** (constants.REACTION - 1)
    return Trust(
        _weighted_error(errors, responses, units), response_errors, enough, tried, dead_times
    )


def dead_times_of(plant: Plant, spread: Array, table: Array | None, pole: float) -> Indices:
    """`Trust.dead_times`, for a model that has not been assessed. The arguments are `assess`'s."""
    inputs = plant.sample[evenly(len(plant.sample), STARTS)]
    held = inputs[:, plant.window.width :]
    controls = _step_tests(held, held, table, np.random.default_rng(0))
    with np.errstate(all="ignore"):
        responses = _step_responses(plant, inputs, controls, spread[plant.window.predicted])
        return _dead_times(responses, pole)


def _step_tests(held: Array, tried: Array, table: Array | None, rng: np.random.Generator) -> Array:
    """(1 + tests, starts, m): the controls `held`, and then those with a step in each action.

    The step is toward the middle of the range tried. Discrete actions get one test, in which each
    start takes another action at random.
    """
    if table is None:
        inward = constants.SMALL_MOVE * np.where(held > tried.mean(0), -1, 1)
        stepped = held + inward * np.eye(held.shape[1])[:, None]
    else:
        others = (held @ table.T).argmax(1) - rng.integers(1, max(len(table), 2), len(held))
        stepped = table[None, others]
    return np.concatenate([held[None], stepped])


def _step_responses(plant: Plant, inputs: Array, controls: Array, units: Array) -> Array:
    """(steps, tests, starts, outputs): how far each step test moves the outputs, in `units`."""
    window = plant.window
    starts = np.tile(window.state_encoding.state(inputs), (len(controls), 1, 1))
    run = roll_out(plant, starts, lambda *_: controls, window.history + constants.REACTION)
    outputs = run.states[1:].take(window.predicted, axis=-1) / units
    return np.nan_to_num(outputs[:, 1:] - outputs[:, :1], nan=1e30)


def _response_errors(responses: Array, drawn_responses: Array) -> Array:
    """For each test, the draws' rms distance from the response, over the response's size."""
    over_steps_and_outputs = (0, 3)
    sizes = np.sqrt(np.square(responses).sum(over_steps_and_outputs))
    sizes = np.maximum(sizes, MINOR * sizes.max(0)) + 1e-300
    variances = np.square(drawn_responses - responses).mean(0)
    distances = np.sqrt(variances.sum(over_steps_and_outputs))
    return np.nan_to_num(np.median(distances / sizes, 1), nan=1e30)


def _dead_times(responses: Array, pole: float) -> Indices:
    """(outputs, tests). The growth by an unstable `pole` is taken out of the speeds."""
    speeds = np.median(np.abs(np.diff(responses, axis=0, prepend=0)), 2)
    speeds /= pole ** np.arange(len(speeds))[:, None, None]
    return (speeds >= ONSET * speeds.max(0)).argmax(0).T


def _weighted_error(errors: Array, responses: Array, units: Array) -> float:
    """The mean of the outputs' `errors` in `units`, weighted by how far the actions move each."""
    weights = np.median(np.abs(responses), 2).mean((0, 1))
    weights[units < IGNORED] += 1e-300  # if actions move none, all that vary count alike
    return float(np.average(errors / units, weights=weights)) if weights.any() else 1.0
