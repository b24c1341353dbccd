"""The Riccati recursion of iLQR, for several plans at once, with bounds on the controls."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array


def riccati(
    costs: Array, transitions: Array, bounds: Array | None, to_go: Array
) -> tuple[Array, Array]:
    """The best affine laws (T, n, m, d + 1), and the cost's curvature in the control (T, n, m, m).

    With x = (change of state, 1) and u the change of control, step t has

        transitions[t] = [A B]          x' = A x + B u          (d + 1, d + 1 + m)
        costs[t] = [[Q N'], [N R]]      (x'Qx + 2 u'Nx + u'Ru) / 2

    and x' to_go x / 2 follows the last. A law is K in u = K x. `bounds` (2, T, n, m) are on u.
    """
    depth, count, nx, size = transitions.shape
    closed_loop = np.zeros((depth, count, size, nx))  # [I; K], from x to (x, u)
    closed_loop[:, :, :nx] = np.eye(nx)
    laws = closed_loop[:, :, nx:]
    metrics = np.empty((depth, count, size - nx, size - nx))
    for t in reversed(range(depth)):
        q = costs[t] + transitions[t].mT @ to_go @ transitions[t]
        metrics[t] = q[:, nx:, nx:]
        pull = -q[:, nx:, :nx]
        if bounds is None:
            laws[t] = np.linalg.solve(metrics[t], pull)
        else:
            laws[t] = _bounded_law(metrics[t], pull, bounds[0, t], bounds[1, t])
        to_go = closed_loop[t].mT @ q @ closed_loop[t]
        to_go = (to_go + to_go.mT) / 2
    return laws, metrics


def repeated_cost(costs: Array, transitions: Array, doublings: int, discount: float) -> Array:
    """The least cost of taking one step 2^doublings times, without bounds, as a form in x.

    This is the structure-preserving doubling algorithm for the Riccati equation. It starts from
    A - B R^-1 N, G = B R^-1 B' and H = Q - N' R^-1 N, and H converges to the cost.
    """
    nx = transitions.shape[-2]
    a, b = np.split(discount**0.5 * transitions, [nx], -1)
    cross = costs[..., nx:, :nx]
    solved = np.linalg.solve(costs[..., nx:, nx:], np.concatenate([cross, b.mT], -1))
    a = a - b @ solved[..., :nx]
    g = b @ solved[..., nx:]
    h = costs[..., :nx, :nx] - cross.mT @ solved[..., :nx]
    for _ in range(doublings):
        solved = np.linalg.solve(np.eye(nx) + g @ h, np.concatenate([a, g], -1))
        h = h + a.mT @ h @ solved[..., :nx]
        g = g + a @ solved[..., nx:] @ a.mT
        a = a @ solved[..., :nx]
    return (h + h.mT) / 2


def _bounded_law(metric: Array, pull: Array, low: Array, high: Array) -> Array:
    """The law K with metric K = pull, whose last column, the step at x = 0, is within the bounds.

    Controls that would leave their bounds are fixed there, without feedback, and the others make up
    for them.
    """
    single = metric.shape[-1] == 1
    law: Any = pull / metric if single else np.linalg.solve(metric, pull)
    step = np.minimum(np.maximum(law[..., -1], low), high)
    free = step == law[..., -1]
    if free.all():
        return law
    if not single:
        # A control stays fixed only if the cost, with all steps clipped, still pushes it outward.
        push = pull[..., -1] - (metric @ step[..., None])[..., 0]
        free |= push * (law[..., -1] - step) < 0
        # The equation of a fixed control becomes: its step is the clipped one.
        rows = free[..., None]
        wanted = pull * rows
        wanted[..., -1] += np.where(free, 0.0, step)
        law = np.linalg.solve(np.where(rows, metric, np.eye(metric.shape[-1])), wanted)
        step = np.minimum(np.maximum(law[..., -1], low), high)
        free &= step == law[..., -1]
    law *= free[..., None]
    law[..., -1] = step
    return law
