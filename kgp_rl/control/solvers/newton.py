"""One step of iLQR: the changes and the feedback that a plan's local model calls for."""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.solvers import constants
from kgp_rl.control.solvers.local import local_model
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.solvers.riccati import repeated_cost, riccati
from kgp_rl.control.solvers.rollouts import Rollouts
from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.prior import IGNORED


class Step(NamedTuple):
    laws: Array
    metrics: Array
    """These two are those of `riccati`."""
    final: Array
    """The cost of an LQR after each plan that has settled, and else 0."""
    settled: Mask


def newton_step(rollouts: Rollouts, plans: Plans, which: Indices) -> Step:
    problem = rollouts.problem
    depth = rollouts.depth
    left = rollouts.now.left
    own = plans.path[: depth + 1, which], plans.controls[:depth, which], plans.later[:depth, which]
    # One more step, which stays at the end of the path, stands for all that come after it.
    path, controls, later = (np.concatenate([x, x[-1:]]) for x in own)
    counted = problem.terminal.counted(left)
    costs, transitions, rewards = local_model(
        rollouts,
        path,
        controls,
        weights=np.append(rollouts.weights, problem.discount**counted),
        later=later,
        powers=plans.powers(which),
        damping=plans.damping[which],
    )
    settled = rollouts.have_settled(rewards)
    final = np.zeros_like(transitions[-1, :, :, : transitions.shape[2]])
    guided = problem.terminal.has_function(left)
    if settled.any() and (beyond := left - counted - 1) > 1:
        doublings = min(int(np.log2(beyond)), constants.SETTLING_DOUBLINGS)
        discount = min(constants.SETTLING_DISCOUNT, problem.discount)
        final[settled] = repeated_cost(
            costs[-1, settled], transitions[-1, settled], doublings, discount
        )
    terminal = final.copy()
    if guided and not settled.all():  # V is too coarse to balance by, so an LQR does that
        terminal[~settled] = _terminal_cost(rollouts, path[-1, ~settled])
    bounds = None
    controls = controls[:-1]
    if not problem.normaliser.discrete:
        bounds = problem.control_range[:, None, None] - controls
        if problem.rates is not None:
            first = (
                controls[:1] if rollouts.now.last is None else rollouts.now.last + 0 * controls[:1]
            )
            changes = np.diff(controls, axis=0, prepend=first)
            bounds = bounds.clip(-problem.rates - changes, problem.rates - changes)
        _add_barrier(costs[:-1], controls, plans.barriers[which] * rollouts.present(depth))
    return Step(*riccati(costs[:-1], transitions[:-1], bounds, terminal), final, settled)


def _add_barrier(costs: Array, controls: Array, weights: Array) -> None:
    """Add the quadratic model of -weights x log(pole^2 - codes^2)."""
    known = costs.shape[-1] - controls.shape[-1]
    above = 1 / (constants.BARRIER_POLE - controls)
    below = 1 / (constants.BARRIER_POLE + controls)
    own = np.arange(known, costs.shape[-1])
    costs[..., own, own] += weights[..., None] * (above**2 + below**2)
    costs[..., known - 1, known:] += weights[..., None] * (above - below)
    costs[..., known:, known - 1] += weights[..., None] * (above - below)


def _terminal_cost(rollouts: Rollouts, ends: Array) -> Array:
    """The value after each plan as a quadratic cost, by differences over a wide step."""
    size = ends.shape[1]
    spread = rollouts.problem.scales.spread
    left = rollouts.now.left
    steps = constants.GUIDE_STEP * np.where(spread < IGNORED, spread, 1)
    moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
    values = rollouts.problem.terminal.value(ends[:, None] + moves, left)
    centre, up, down = np.split(values, [1, 1 + size], 1)
    cost = np.zeros((len(ends), size + 1, size + 1))
    cost[:, size, :size] = cost[:, :size, size] = (down - up) / (2 * steps)
    cost[:, range(size), range(size)] = np.abs(2 * centre - up - down) / steps**2
    return cost
