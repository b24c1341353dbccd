"""The backward half of an iLQR iteration: the change and the feedback that each plan calls for."""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.solvers.local import LocalModel
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.solvers.rollouts import Rollouts
from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.riccati import riccati

BARRIER_POLE = 1.1
"""The log barrier's pole lies just outside [-1, 1], so that a control can reach its bound."""


class NewtonStep(NamedTuple):
    """Its arrays are as in `Plans`."""

    changes: Array
    """Of the controls, for a step size of 1."""
    gains: Array
    metrics: Array
    settled: Mask
    lqr_costs: Array
    """`TerminalValue.settled_cost` for each plan that has settled, and else 0."""


def newton_step(rollouts: Rollouts, plans: Plans, which: Indices) -> NewtonStep:
    """For the plans `which`."""
    problem = rollouts.problem
    terminal = rollouts.terminal
    depth = rollouts.depth
    path = plans.path[: depth + 1, which]
    controls = plans.controls[:depth, which]
    # One more step, which stays at the end of the path, stands for all that come after it.
    model = LocalModel(
        rollouts,
        _with_last_again(path),
        _with_last_again(controls),
        weights=np.append(terminal.weights, problem.discount**terminal.counted),
        later=_with_last_again(plans.later[:depth, which]),
        damping=plans.damping[which],
    )

    settled = rollouts.have_settled(model.rewards)
    size = path.shape[-1] + 1
    lqr_costs = np.zeros((len(which), size, size))
    if settled.any():
        beyond = model.costs[-1, settled], model.transitions[-1, settled]
        lqr_costs[settled] = terminal.settled_cost(*beyond)
    final_costs = lqr_costs.copy()
    if not settled.all():
        final_costs[~settled] = terminal.cost(path[-1, ~settled])

    costs = model.costs[:-1]
    bounds = None
    if not problem.normaliser.discrete:
        bounds = _bounds_on_changes(rollouts, controls)
        _add_barrier(costs, controls, plans.barriers[which] * rollouts.discounts[:-1, None])
    laws, metrics = riccati(costs, model.transitions[:-1], bounds, final_costs)
    return NewtonStep(laws[..., -1], laws[..., :-1], metrics, settled, lqr_costs)


def barrier(controls: Array) -> Array:
    """A reward for each control that falls steeply toward its bounds."""
    return np.log(BARRIER_POLE**2 - controls**2)


def _add_barrier(costs: Array, controls: Array, weights: Array) -> None:
    """Add the quadratic model of -`weights` x `barrier`."""
    first = costs.shape[-1] - controls.shape[-1]  # of the controls in w, just after the 1
    above = 1 / (BARRIER_POLE - controls)
    below = 1 / (BARRIER_POLE + controls)
    own = np.arange(first, costs.shape[-1])
    slopes = weights[..., None] * (above - below)
    costs[..., own, own] += weights[..., None] * (above**2 + below**2)
    costs[..., first - 1, first:] += slopes
    costs[..., first:, first - 1] += slopes


def _bounds_on_changes(rollouts: Rollouts, controls: Array) -> Array:
    """(2, depth, plans, m). For the rates, the control before each is taken to stay as it is."""
    problem = rollouts.problem
    bounds = problem.control_range[:, None, None] - controls
    if problem.rates is None:
        return bounds
    last = rollouts.now.last
    before = controls[:1] if last is None else np.broadcast_to(last, controls[:1].shape)
    increments = np.diff(controls, axis=0, prepend=before)
    return bounds.clip(-problem.rates - increments, problem.rates - increments)


def _with_last_again(rows: Array) -> Array:
    return np.concatenate([rows, rows[-1:]])
