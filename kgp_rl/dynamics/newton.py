"""One step of iLQR: the changes and the feedback that a plan's local model calls for."""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.local import LocalModel
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.riccati import repeated_cost, riccati
from kgp_rl.dynamics.simulator import Simulator
from kgp_rl.model.prior import IGNORED


class Step(NamedTuple):
    laws: Array
    metrics: Array
    """These two are those of `riccati`."""
    ahead: Array
    """The cost of an LQR after each plan that has settled, and else 0."""
    settled: Mask


def newton_step(sim: Simulator, local: LocalModel, plans: Plans, which: Indices, left: int) -> Step:
    model, depth = sim.model, min(sim.model.depth, left)
    own = plans.path[: depth + 1, which], plans.codes[:depth, which], plans.later[:depth, which]
    # One more step, which stays at the end of the path, stands for all that come after it.
    path, codes, later = (np.concatenate([x, x[-1:]]) for x in own)
    weights = np.append(sim.weights(left), sim.discount ** sim.counted(left))
    costs, moves, rewards = local(
        path, codes, weights, later, plans.powers(which), plans.damping[which]
    )
    enough = model.repeat * model.best_reward - constants.SETTLED * sim.unit
    settled = rewards[-constants.TAIL_DECISIONS :].min(0) >= enough
    ahead = np.zeros_like(moves[-1, :, :, : moves.shape[2]])
    if settled.any() and (beyond := left - sim.counted(left) - 1) > 1:
        doublings = min(int(np.log2(beyond)), constants.SETTLING_DOUBLINGS)
        last = costs[-1, settled], moves[-1, settled]
        ahead[settled] = repeated_cost(
            *last, doublings, min(constants.SETTLING_DISCOUNT, sim.discount)
        )
    room, codes = None, codes[:-1]
    if not sim.codes.discrete:
        room = np.stack([-1 - codes, 1 - codes])
        _add_barrier(costs[:-1], codes, plans.barriers[which] * sim.present(depth))
    final = ahead + _guidance(sim, path[-1], left) if sim.is_guided(left) else ahead
    return Step(*riccati(costs[:-1], moves[:-1], room, final), ahead, settled)


def _add_barrier(costs: Array, codes: Array, weights: Array) -> None:
    """Add the quadratic model of -weights x log(pole^2 - codes^2)."""
    known = costs.shape[-1] - codes.shape[-1]
    above, below, own = (
        1 / (constants.BARRIER_POLE - codes),
        1 / (constants.BARRIER_POLE + codes),
        np.arange(known, costs.shape[-1]),
    )
    costs[..., own, own] += weights[..., None] * (above**2 + below**2)
    costs[..., known - 1, known:] += weights[..., None] * (above - below)
    costs[..., known:, known - 1] += weights[..., None] * (above - below)


def _guidance(sim: Simulator, ends: Array, left: int) -> Array:
    """The value after each plan as a quadratic cost, by differences over a wide step."""
    size = ends.shape[1]
    steps = constants.GUIDE_STEP * np.where(sim.model.spread < IGNORED, sim.model.spread, 1)
    moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
    centre, up, down = np.split(sim.after(ends[:, None] + moves, left), [1, 1 + size], 1)
    cost = np.zeros((len(ends), size + 1, size + 1))
    cost[:, size, :size] = cost[:, :size, size] = (down - up) / (2 * steps)
    cost[:, range(size), range(size)] = np.abs(2 * centre - up - down) / steps**2
    return cost
