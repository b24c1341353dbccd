"""The backward pass of iLQR, for several plans at once, with bounds on the actions."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array


def riccati(
    costs: Array, transitions: Array, bounds: Array | None, to_go: Array
) -> tuple[Array, Array]:
    """The best affine laws (T, n, m, d + 1), and the cost's curvature in the action (T, n, m, m).

    With x = (change of state, 1) and u the change of action, step t has

        transitions[t] = [A B]          x' = A x + B u          (d + 1, d + 1 + m)
        costs[t] = [[Q N'], [N R]]      (x'Qx + 2 u'Nx + u'Ru) / 2

    and x' to_go x / 2 follows the last. A law is K in u = K x. `bounds` (2, T, n, m) are on u.
    """
    depth, count, known, size = transitions.shape
    closed = np.zeros((depth, count, size, known))
    closed[:, :, :known] = np.eye(known)
    metrics = np.empty((depth, count, size - known, size - known))
    for t in reversed(range(depth)):
        q = costs[t] + transitions[t].mT @ to_go @ transitions[t]
        metrics[t] = q[:, known:, known:]
        pull = -q[:, known:, :known]
        if bounds is None:
            closed[t, :, known:] = np.linalg.solve(metrics[t], pull)
        else:
            closed[t, :, known:] = _bounded(metrics[t], pull, bounds[0, t], bounds[1, t])
        to_go = closed[t].mT @ q @ closed[t]
        to_go = (to_go + to_go.mT) / 2
    return closed[:, :, known:], metrics


def repeated_cost(costs: Array, transitions: Array, doublings: int, discount: float) -> Array:
    """The least cost of taking one step 2^doublings times, without bounds, by doubling."""
    known = transitions.shape[-2]
    free, driven = np.split(discount**0.5 * transitions, [known], -1)
    cross = costs[..., known:, :known]
    solved = np.linalg.solve(costs[..., known:, known:], np.concatenate([cross, driven.mT], -1))
    free = free - driven @ solved[..., :known]
    cost = costs[..., :known, :known]
    cost = cost - cross.mT @ solved[..., :known]
    reach = driven @ solved[..., known:]
    for _ in range(doublings):
        both = np.linalg.solve(np.eye(known) + reach @ cost, np.concatenate([free, reach], -1))
        cost = cost + free.mT @ cost @ both[..., :known]
        reach = reach + free @ both[..., known:] @ free.mT
        free = free @ both[..., :known]
    return (cost + cost.mT) / 2


def _bounded(metric: Array, pull: Array, low: Array, high: Array) -> Array:
    """Actions that would leave their bounds are fixed there, and the others make up for them."""
    single = metric.shape[-1] == 1
    law: Any = pull / metric if single else np.linalg.solve(metric, pull)
    step = np.minimum(np.maximum(law[..., -1], low), high)
    free = step == law[..., -1]
    if free.all():
        return law
    if not single:
        # An action stays fixed only if the cost, with all steps clipped, still pushes it outward.
        push = pull[..., -1] - (metric @ step[..., None])[..., 0]
        free |= push * (law[..., -1] - step) < 0
        rows = free[..., None]
        wanted = pull * rows
        wanted[..., -1] += step * ~free
        law = np.linalg.solve(np.where(rows, metric, np.eye(metric.shape[-1])), wanted)
        step = np.minimum(np.maximum(law[..., -1], low), high)
        free &= step == law[..., -1]
    law *= free[..., None]
    law[..., -1] = step
    return law
