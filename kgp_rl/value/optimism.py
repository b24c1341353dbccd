"""How far above the best reward seen the ceiling stands, while there are new states to find.

It is the gap between the ceiling and the known values that makes an agent explore. If it can earn
the best reward at every step, say by standing still, a ceiling at that reward leaves no gap.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import Seen
from kgp_rl.value.setup import Setup


class Hope(NamedTuple):
    margin: float = 0.0
    """What a decision in an unvisited state may earn beyond the best reward seen."""
    stretch: float = math.inf
    """The largest factor on the default length-scales at which such states still look new."""


def hope(data: Batch, seen: Seen, setup: Setup, depth: int) -> Hope:
    """An unvisited state may end the episode, after which every step earns 0.

    And a best reward that is ordinary is no goal, so something far better may lie behind the costs.
    """
    if seen.flat:  # with no cost to outweigh, `ValueBounds` needs no margin from here
        return Hope(stretch=1.0)
    data = data.rows(data.alive > 0)
    costs = (seen.best - data.rewards).numpy(force=True)
    free = costs <= seen.rounding
    saved_by_ending = 0.0 if setup.task.endless else max(0.0, -seen.best)
    if free.all() or not (saved_by_ending or free.any()):
        return Hope()
    cells = _cells(data.states.numpy(force=True), setup.categorical)
    actions = torch.cdist(data.actions, setup.grid).argmin(1).numpy(force=True)
    firsts = np.unique(cells * len(setup.grid) + actions, return_index=True)[1]
    patience = constants.HOPE_GROWTH * firsts.max() + constants.HOPE_EPISODES * depth
    if data.size > patience or len(firsts) > constants.HOPE_MAX_PAIRS:
        return Hope()
    margin = constants.HOPE_IN_COSTS * (cost := float(costs[firsts].mean()))
    offers = np.bincount(cells, free) > 0
    if not _is_ordinary(free, offers, cells, actions, (data.stages == 0).numpy(force=True)):
        # A best reward that few cells pay is a peak, which a regulator has yet to climb.
        peak = offers.sum() <= constants.FEW_CELLS
        if peak and (~setup.categorical).sum() > constants.HOPE_DIMENSIONS:
            return Hope()
        margin = min(margin, saved_by_ending)
    if margin <= constants.LEAST_HOPE * cost:
        return Hope()
    # The more decisions repeat old ones, the more finely the agent must look to find new ones.
    return Hope(margin, max(len(firsts) / data.size, constants.LEAST_STRETCH))


def _is_ordinary(free: Mask, offers: Mask, cells: Indices, actions: Indices, starts: Mask) -> bool:
    """Whether the best reward is to be had where episodes start, and about everywhere else.

    `free` marks the decisions that earned it, and `offers` the cells in which one did.
    """
    few = constants.FEW_CELLS
    tries = np.bincount(actions)
    by_one_action = ((np.bincount(actions, free) == tries) & (tries > few)).any()
    in_most_cells = (~offers).sum() <= offers.sum() + few
    return bool(offers[cells[starts]].any() and (by_one_action or in_most_cells))


def _cells(states: Array, categorical: Mask) -> Indices:
    """The number of each state's cell, in a coarse grid over the range seen."""
    ranges = np.ptp(states, axis=0)
    widths = np.where(categorical | (ranges == 0), 1.0, ranges / constants.HOPE_CELLS)
    places = np.ascontiguousarray(((states - states.min(0)) / widths).round())
    rows = places.view(f"V{places.shape[1] * places.itemsize}")  # much faster than axis=0
    return np.unique(rows.ravel(), return_inverse=True)[1]
