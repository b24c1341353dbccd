"""A reward that pays only within a goal, as a smooth hill with its top in the goal's middle.

A GP fits such a step badly, and would give a plan no slope. The goal is taken to be a box in the
fewest features that separate the paid steps from the unpaid ones. A *feature* is a sensor, an
angle, or the difference of two sensors. A wrong guess leads to steps that refute it.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from kgp_rl.control.constants import PLATEAU
from kgp_rl.control.costs.constants import SATURATED, UNDERFLOW
from kgp_rl.control.costs.reward import LearnedReward, columns_of_state
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.terms import MOST_FORM_INPUTS, NO_INPUT, SQUARED_GAP, Term, Terms
from kgp_rl.model.trend import Trend

MOST_LEVELS = 10
"""Rewards with more distinct values have a slope of their own."""

PAID = 0.9
"""A step is in the goal if it earns this share of the best reward."""

CORE = 0.7
"""Unpaid steps count against a box only within this share of its size: a round goal fills that."""

LEAST_GAIN = 0.3
"""A further feature must rule out this share of the unpaid steps that are still in the box."""

MARGIN = 0.1
"""The box is wider than the paid steps by this share of the spread, over their number. With no
width, it could never be refuted."""

LEAST_WIDTH = 0.5
"""Of the hill, in spreads, so that its slope reaches the states visited."""

EFFORT = 0.05
"""What a full action takes off the hill's logarithm, so that plans do not chatter."""


class _Side(NamedTuple):
    """The box's extent in one feature, whose coordinates are observation[i] - observation[j]."""

    coordinates: list[tuple[int, int]]
    """An angle has two: its sine and its cosine."""
    centre: Array
    distances: Array
    """Of each step from the centre."""
    spread: float
    radius: float


def unpaid_level(rewards: Array) -> float:
    """The least reward, if many steps earn just that and some gain. Otherwise it is 0.

    If every step costs, a goal that ends the episode may be yet to find, so the level matters.
    """
    least = rewards.min()
    is_plateau = np.mean(rewards == least) >= PLATEAU
    return float(least) if is_plateau and rewards.max() > 0 else 0.0


def needs_goal(x: Array, rewards: Array, fitted: LearnedReward | None) -> bool:
    """Whether many rewards are 0, and the others show no way up from there.

    If the rewards fade to 0, pass the reward `fitted` to them. It will do if it predicts the zeros.
    """
    zero = rewards <= UNDERFLOW * rewards.max()
    if rewards.min() < 0 or zero.all() or zero.mean() < PLATEAU:
        return False
    if fitted is None:
        return len(np.unique(rewards)) <= MOST_LEVELS
    almost_zero = UNDERFLOW**0.5 * rewards.max()
    return not (fitted.logarithmic and fitted(x[zero]).max() < almost_zero)


def fit_goal(
    after: Array, rewards: Array, encoding: AngleEncoding, controls: int
) -> LearnedReward | None:
    """From the `rewards` of steps to the observations `after`. None if no box explains them."""
    paid = rewards > PAID * rewards.max()
    unpaid = rewards < SATURATED * rewards.max()
    sides = [_side_around(feature, after, paid) for feature in _features(encoding)]
    distances = np.array([side.distances[unpaid] for side in sides])
    radii = np.array([[side.radius] for side in sides])
    inside = distances <= radii
    # A difference of two sensors must do twice as well as a sensor to be chosen.
    handicaps = np.array([1 if side.coordinates[0][1] == NO_INPUT else 2 for side in sides])
    chosen = _fewest(inside, distances <= CORE * radii, handicaps)
    if not chosen or inside[chosen].all(0).sum() > 2 * (~unpaid).sum():
        return None
    hill = _hill([sides[k] for k in chosen], rewards.max(), columns_of_state(encoding), controls)
    return LearnedReward(hill, rest=None, logarithmic=True, top=hill.level, planned=hill)


def _features(encoding: AngleEncoding) -> list[list[tuple[int, int]]]:
    """The coordinates of each, as in `_Side`."""
    features = [[(i, NO_INPUT)] for i in encoding.plain]
    for sine, cosine in zip(encoding.sines, encoding.cosines, strict=True):
        features.append([(sine, NO_INPUT), (cosine, NO_INPUT)])
    if len(encoding.plain) <= MOST_FORM_INPUTS:
        features += [[pair] for pair in combinations(encoding.plain, 2)]
    return features


def _side_around(coordinates: list[tuple[int, int]], after: Array, paid: Mask) -> _Side:
    columns = [after[:, i] if j == NO_INPUT else after[:, i] - after[:, j] for i, j in coordinates]
    values = np.column_stack(columns)
    centre = (values[paid].min(0) + values[paid].max(0)) / 2
    distances = np.linalg.norm(values - centre, axis=1)
    spread = np.sqrt(np.square(distances).mean())
    radius = distances[paid].max() + MARGIN * spread / paid.sum()
    return _Side(coordinates, centre, distances, spread, radius)


def _fewest(inside: Mask, in_core: Mask, handicaps: Array) -> list[int]:
    """Features that leave no unpaid step in the box's core. Masks are (features, unpaid steps)."""
    chosen: list[int] = []
    while in_core[chosen].all(0).any():
        still_inside = inside[chosen].all(0)
        counts = (inside & still_inside).sum(1)
        useful = counts <= (1 - LEAST_GAIN) * still_inside.sum()
        if not useful.any():
            break
        chosen.append(int(np.where(useful, (counts + 1) * handicaps, np.inf).argmin()))
    for k in chosen[:-1]:  # later ones may have made it needless
        others = [other for other in chosen if other != k]
        if in_core[others].all(0).sum() <= in_core[chosen].all(0).sum():
            chosen = others
    return chosen


def _hill(sides: list[_Side], height: float, states: int, controls: int) -> Trend:
    """The logarithm of a Gaussian bump, on `reward_inputs` with so many columns in each part."""
    terms = [Term(SQUARED_GAP, states + i) for i in range(controls)]
    weights = [-EFFORT / controls] * controls
    after = states + controls  # the first column of the next observation
    for side in sides:
        width = max(side.radius, LEAST_WIDTH * side.spread)
        for (i, j), centre in zip(side.coordinates, side.centre, strict=True):
            second = NO_INPUT if j == NO_INPUT else after + j
            terms.append(Term(SQUARED_GAP, after + i, second, a=centre))
            weights.append(-0.5 / width**2)
    return Trend(Terms.of(terms), np.array(weights), level=math.log(height), cost=0.0, score=0.0)
