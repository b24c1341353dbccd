"""The linear dynamics and the quadratic costs along plans, as `riccati` takes them.

Its matrices act on w = (change of state, 1, change of code).
"""

import numpy as np

from kgp_rl.control.costs.base import observed
from kgp_rl.control.solvers import constants
from kgp_rl.control.solvers.rollouts import Rollouts, last_raw_step, termination
from kgp_rl.core.arrays import Array
from kgp_rl.model.prior import IGNORED


def local_model(
    rollouts: Rollouts,
    path: Array,
    controls: Array,
    *,
    weights: Array,
    later: Array,
    powers: Array,
    damping: Array,
) -> tuple[Array, Array, Array]:
    """The costs, the transitions and the rewards. The path need not follow from the codes.

    `later` is the return-to-go after each decision, which an ending would lose.
    """
    problem = rollouts.problem
    d = rollouts.size
    (depth, count, m) = controls.shape
    steps = np.concatenate([path[:-1], controls, path[1:]], -1).reshape(depth * count, -1)
    encoding = problem.encoding
    own = np.r_[:d, d + 1 : d + 1 + m]
    one = d
    seen, taken, after = observed(encoding, steps)
    changes, slopes = problem.plant.step_with_slopes(np.hstack([seen, taken]))
    changes += rollouts.offsets[:depth].repeat(count, 0)
    in_seen, in_control = np.split(slopes, [seen.shape[1]], -1)
    transitions = np.zeros((len(steps), d + 1, d + 1 + m))
    following = transitions[:, :d]  # [A, gap, B]: from w to the change of the next state
    following[..., own] = np.concatenate([encoding.slopes(seen, in_seen), in_control], -1)
    following[..., one] = steps[:, :d] + changes - steps[:, -d:]
    transitions += np.eye(*transitions.shape[1:])

    itself = np.broadcast_to(np.eye(d + 1 + m)[own], (len(steps), d + m, d + 1 + m))
    read = last_raw_step(problem, np.concatenate([itself, following], 1))[:, problem.cost.inputs]
    rewards, rise, curvature = problem.cost.quadratic(
        last_raw_step(problem, steps), np.tile(powers, depth)
    )
    weight = weights.repeat(count)
    present = rollouts.present(depth).repeat(count)
    rewards = problem.repeat * rewards
    factor = problem.repeat * weight[:, None]
    gradient = -(rise[:, None] @ read)[:, 0] * factor
    costs = read.mT @ curvature @ read * factor[..., None]
    if problem.limits:
        margins, normals = problem.limits.with_slopes(steps[:, -d:])
        short = np.maximum(rollouts.backoffs[:depth].repeat(count, 0) - margins, 0)
        rows = (short > 0)[..., None] * normals @ following[:, problem.plant.window.predicted]
        penalty = constants.SEARCH_PENALTY * problem.unit * weight[:, None]
        gradient -= penalty * (short[:, None] @ rows)[:, 0]
        costs += penalty[..., None] * rows.mT @ rows
    if problem.stops is not None:
        passed, prices = problem.overshoot(steps[:, -d:])
        second = 2 * weight[:, None] * prices * (passed != 0)
        gradient += ((second * passed)[:, None] @ following)[:, 0]
        costs += following.mT @ (second[..., None] * following)
    if problem.terminations:
        chance, paid = termination(problem, steps)
        stake = (weight * rewards + later.ravel() - paid * present) * np.maximum(1 - chance, 0.3)
        risk, second = (problem.repeat * part for part in problem.terminations.expansion(after))
        risk, second = (
            encoding.slopes(after, risk),
            encoding.curvatures(after, risk, second).clip(0),
        )
        gradient += ((stake[:, None] * risk)[:, None] @ following)[:, 0]
        costs += following.mT @ ((np.abs(stake)[:, None] * second)[..., None] * following)

    scale = np.r_[problem.scales.spread, np.ones(m)]
    sizes = np.abs(gradient[:, own] * np.where(scale < IGNORED, scale, 0))
    sizes = sizes.reshape(depth, count, -1).mean((0, 2)) + 1e-3 * problem.unit
    added = (np.tile(damping * sizes, depth) * (present / present.mean()))[:, None]
    costs[:, own, own] += added / scale**2
    if (table := problem.normaliser.table) is not None:
        # Damping around the mean code, from which all are equally far, favours none of them.
        gradient[:, one + 1 :] += added * (taken - table.mean(0))
    costs[:, one] += gradient
    costs[:, :, one] += gradient
    costs, transitions = (x.reshape(depth, count, *x.shape[1:]) for x in (costs, transitions))
    return costs, transitions, rewards.reshape(depth, count)
