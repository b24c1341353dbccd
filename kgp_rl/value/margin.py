"""The optimism margin: how far the ceiling stands above the best reward seen (option `probe`).

It is the gap between the ceiling and the known values that makes an agent explore. If it can earn
the best reward at every step, say by standing still, a ceiling at that reward leaves no gap.

Here a decision's *cost* is its shortfall from the best reward, and it is *free* if that is 0.
A *cell* is a category, or a box of a coarse grid over the states. A *pair* is a cell and an action.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import RewardSummary
from kgp_rl.value.setup import Setup

MOST_IN_COSTS = 100
"""The margin is at most so many mean costs. Then those no longer deter the agent, even where only
the last decision of an episode is new."""
LEAST_IN_COSTS = 0.1
"""A margin under this share of the mean cost changes no action, as in a regulator whose best step
is nearly free. It would only keep the length-scales short."""
PATIENCE_GROWTH = 1.5
"""The margin costs regret, so after the last new pair it lasts only half as long again as it took
to find that pair."""
PATIENCE_EPISODES = 3
"""It lasts so many episodes more, since early on that growth is less than an episode."""
CELLS = 16
"""The cells across the range seen of a continuous dimension."""
MAX_PAIRS = 2000
"""In many dimensions nearly every pair is new, so the margin also ends after so many."""
FEW = 8
"""So few cells are cheap to explore in full, and so few tries say little about an action."""
MAX_SEARCH_DIMENSIONS = 3
"""Beside a peak of reward, a termination is looked for only in so many continuous dimensions. With
more the search cannot cover the states, and would keep a regulator from learning until it ends."""
LEAST_STRETCH = 0.25
"""The margin shortens the length-scales down to this share of their default, about one cell."""


class Margin(NamedTuple):
    reward: float = 0.0
    """What a decision in an unvisited state may earn beyond the best reward seen."""
    max_stretch: float = math.inf
    """The largest factor on the default length-scales at which such states still look new."""


def optimism_margin(data: Batch, seen: RewardSummary, setup: Setup, depth: int) -> Margin:
    """The margin while the agent still finds new pairs. There are two reasons for one.

    An unvisited state may terminate the episode, after which every step earns 0. And a best reward
    that is paid nearly everywhere is no goal, so something far better may lie behind the costs.
    """
    if seen.flat:  # with no cost to outweigh, `ValueBounds` needs no margin from here
        return Margin(max_stretch=1.0)
    data = data.rows(data.alive > 0)
    costs = (seen.best - data.rewards).numpy(force=True)
    free = costs <= seen.rounding
    saved_by_terminating = 0.0 if setup.task.endless else max(0.0, -seen.best)
    if free.all() or not (saved_by_terminating or free.any()):
        return Margin()

    cells = _cells(data.states.numpy(force=True), setup.categorical)
    actions = _nearest_actions(data, setup)
    _, first_visits = np.unique(cells * len(setup.grid) + actions, return_index=True)
    patience = PATIENCE_GROWTH * first_visits.max() + PATIENCE_EPISODES * depth
    if data.size > patience or len(first_visits) > MAX_PAIRS:
        return Margin()

    mean_cost = float(costs[first_visits].mean())
    margin = MOST_IN_COSTS * mean_cost
    free_cells = np.bincount(cells, free) > 0
    start_cells = cells[(data.stages == 0).numpy(force=True)]
    if not _is_ordinary(free, actions, free_cells, start_cells):
        # A best reward that few cells pay is a peak, which a regulator has yet to climb.
        is_peak = free_cells.sum() <= FEW
        if is_peak and (~setup.categorical).sum() > MAX_SEARCH_DIMENSIONS:
            return Margin()
        margin = min(margin, saved_by_terminating)
    if margin <= LEAST_IN_COSTS * mean_cost:
        return Margin()
    # The more decisions repeat old ones, the more finely the agent must look to find new ones.
    return Margin(margin, max(len(first_visits) / data.size, LEAST_STRETCH))


def _is_ordinary(free: Mask, actions: Indices, free_cells: Mask, start_cells: Indices) -> bool:
    """Whether the best reward is to be had where episodes start, and about everywhere else.

    `free` and `actions` have an entry for each decision. `free_cells` marks the cells in which a
    decision was free.
    """
    in_most_cells = (~free_cells).sum() <= free_cells.sum() + FEW
    return bool(
        free_cells[start_cells].any() and (_is_one_always_free(free, actions) or in_most_cells)
    )


def has_free_action(data: Batch, seen: RewardSummary, setup: Setup) -> bool:
    """Whether some action of the grid has always earned the best reward, as standing still may."""
    free = (seen.best - data.rewards <= seen.rounding).numpy(force=True)
    return _is_one_always_free(free, _nearest_actions(data, setup))


def _is_one_always_free(free: Mask, actions: Indices) -> bool:
    tries = np.bincount(actions)
    return bool(((np.bincount(actions, free) == tries) & (tries > FEW)).any())


def _nearest_actions(data: Batch, setup: Setup) -> Indices:
    return torch.cdist(data.actions, setup.grid).argmin(1).numpy(force=True)


def _cells(states: Array, categorical: Mask) -> Indices:
    """The number of each state's cell."""
    ranges = np.ptp(states, axis=0)
    widths = np.where(categorical | (ranges == 0), 1.0, ranges / CELLS)
    places = np.ascontiguousarray(((states - states.min(0)) / widths).round())
    rows = places.view(f"V{places.shape[1] * places.itemsize}")  # much faster than axis=0
    return np.unique(rows.ravel(), return_inverse=True)[1]
