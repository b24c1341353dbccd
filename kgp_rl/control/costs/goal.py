"""A reward that pays only within a goal, as a smooth hill with its top in the goal's middle.

A GP fits such a step badly, and would give a plan no slope. The goal is taken to be a box in the
fewest readings that tell the steps which paid from those which did not. A reading is a sensor, an
angle, or the difference of two sensors. A wrong guess leads to steps that refute it.
"""

import math
from itertools import combinations

import numpy as np

from kgp_rl.control.constants import PLATEAU
from kgp_rl.control.costs import constants
from kgp_rl.control.costs.reward import LearnedReward, with_angles
from kgp_rl.control.costs.trend import SQUARED_GAP, Trend, terms_of
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.angles import AngleEncoding


def needs_goal(x: Array, rewards: Array, fitted: LearnedReward | None) -> bool:
    """Whether many rewards are nothing, and the others show no way up from there.

    Rewards that fade to nothing come with what was `fitted` to them, which may foresee that.
    """
    nothing = rewards <= constants.UNDERFLOW * rewards.max()
    if rewards.min() < 0 or nothing.all() or nothing.mean() < PLATEAU:
        return False
    if fitted is None:
        return len(np.unique(rewards)) <= constants.GOAL_LEVELS
    least = constants.UNDERFLOW**0.5 * rewards.max()
    return not (fitted.logarithmic and fitted(x[nothing]).max() < least)


def fit_goal(
    after: Array, rewards: Array, encoding: AngleEncoding, controls: int
) -> LearnedReward | None:
    """From the `rewards` of steps to the observations `after`. None if no box explains them."""
    paid = rewards > constants.GOAL_PAID * rewards.max()
    unpaid = rewards < constants.SATURATED * rewards.max()
    readings = _readings(encoding)
    padded = np.column_stack([after, np.zeros(len(after))])
    values = [np.column_stack([padded[:, i] - padded[:, j] for i, j in own]) for own in readings]
    centres = [(x[paid].min(0) + x[paid].max(0)) / 2 for x in values]
    distances = np.array(
        [np.linalg.norm(x - centre, axis=1) for x, centre in zip(values, centres, strict=True)]
    )
    spreads = np.sqrt(np.square(distances).mean(1))
    radii = distances[:, paid].max(1) + constants.GOAL_MARGIN * spreads / paid.sum()
    inside, core = (distances[:, unpaid] <= k * radii[:, None] for k in (1, constants.GOAL_CORE))
    chosen = _fewest(inside, core, np.array([1 + (own[0][1] >= 0) for own in readings]))
    if not chosen or inside[chosen].all(0).sum() > 2 * (~unpaid).sum():
        return None

    first = with_angles(encoding) + controls  # of `after`, among `reward_inputs`
    rows = [(SQUARED_GAP, i, -1, 0.0, 0.0) for i in range(first - controls, first)]
    weights = [-constants.GOAL_EFFORT / controls] * controls
    for k in chosen:
        width = max(radii[k], constants.GOAL_WIDTH * spreads[k])
        for (i, j), centre in zip(readings[k], centres[k], strict=True):
            rows.append((SQUARED_GAP, first + i, first + j if j >= 0 else -1, centre, 0.0))
            weights.append(-0.5 / width**2)
    hill = Trend(terms_of(rows), np.array(weights), math.log(rewards.max()), 0.0, 0.0)
    return LearnedReward(hill, None, True, hill.level, hill)


def _readings(encoding: AngleEncoding) -> list[list[tuple[int, int]]]:
    """Each is a list of (a column, the column taken off it or -1). An angle has two."""
    readings = [[(i, -1)] for i in encoding.plain]
    readings += [[(i, -1), (j, -1)] for i, j in zip(encoding.sines, encoding.cosines, strict=True)]
    if len(encoding.plain) <= constants.TREND_FORM_INPUTS:
        readings += [[pair] for pair in combinations(encoding.plain, 2)]
    return readings


def _fewest(inside: Mask, core: Mask, handicaps: Array) -> list[int]:
    """Readings that leave no unpaid step in the box's core. Masks are (readings, those steps)."""
    chosen: list[int] = []
    while core[chosen].all(0).any():
        left = inside[chosen].all(0)
        counts = (inside & left).sum(1)
        if not (useful := counts <= constants.GOAL_GAIN * left.sum()).any():
            break
        chosen.append(int(np.where(useful, (counts + 1) * handicaps, np.inf).argmin()))
    for k in chosen[:-1]:  # later ones may have made it needless
        others = [other for other in chosen if other != k]
        if core[others].all(0).sum() <= core[chosen].all(0).sum():
            chosen = others
    return chosen
