"""Extra optimism, to find a reward that lies behind a run of small costs.

If the best reward seen can be had from the start and for nothing, say by standing still, the agent
earns its whole ceiling and has no reason to pay for exploring. The probe gives it one.
"""

import numpy as np
import torch

from kgp_rl.value import constants
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import Seen
from kgp_rl.value.setup import Setup


def probe_margin(data: Batch, seen: Seen, setup: Setup, depth: int) -> float:
    """What to add to the ceiling for each decision: far more than a step costs, or else 0."""
    data = data.rows(data.alive > 0)
    # Where episodes end, any steady reward but 0 makes it matter how long they last.
    costs = (data.rewards - (0.0 if seen.ended else seen.best_step)).abs()
    free = costs <= constants.SAME_REWARD * max(abs(seen.best_step), abs(seen.worst_step))
    if free.all() or free.sum() < constants.LEAST_FREE or not free[:depth].any():
        return 0.0
    states = data.states.numpy(force=True)
    actions = torch.cdist(data.actions, setup.grid).argmin(1).numpy(force=True)
    rows = free.numpy(force=True)
    # Costs of many sizes give a slope to follow, and their best is no accident.
    if not (
        _one_action_earns(rows, actions)
        or (_goes_round(rows, states) and len(costs.unique()) <= len(setup.grid))
    ):
        return 0.0
    firsts = _first_visits(states, actions, setup.categorical)
    patience = constants.PROBE_GROWTH * firsts.max() + constants.PROBE_EPISODES * depth
    cost = costs[firsts].mean().item()
    found = seen.best_exit > depth * cost
    over = found or data.size > patience or len(firsts) > constants.PROBE_MAX_PAIRS
    return 0.0 if over else constants.PROBE_MARGIN * cost


def _one_action_earns(free: np.ndarray, actions: np.ndarray) -> bool:
    """Whether some action has been free wherever it was tried."""
    tries, successes = np.bincount(actions), np.bincount(actions, free)
    return bool(((tries >= constants.LEAST_FREE) & (successes == tries)).any())


def _goes_round(free: np.ndarray, states: np.ndarray) -> bool:
    """Whether the states repeat, and steps are often free."""
    recent = states[-constants.RECENT_STATES :]
    return free.mean() >= constants.FREE_SHARE and 2 * len(np.unique(recent, axis=0)) <= len(recent)


def _first_visits(states: np.ndarray, actions: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """The rows at which an action was first taken in a cell of a coarse grid over the states."""
    ranges = np.ptp(states, axis=0)
    widths = np.where(categorical | (ranges == 0), 1.0, ranges / constants.PROBE_CELLS)
    pairs = np.c_[((states - states.min(0)) / widths).round(), actions]
    return np.unique(pairs, axis=0, return_index=True)[1]
