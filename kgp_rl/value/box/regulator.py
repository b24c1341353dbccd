"""A linear regulator on the model, whose return is the shape of the prior mean of V.

The reward does not say how good a state is: a drone at its target but tilted is about to leave it.
A few hundred transitions cannot teach a GP that, in six dimensions. So the model is linearised
where the plant should rest, an LQR is solved for it, and the reward's trend is summed along the
LQR's path. That ignores the actions' bounds, the noise and all that is not linear. Q's GP fits a
multiple of it to the targets, and learns the rest.

As in `model/riccati.py`, x = (change of state, 1) and u = change of action, here in `units`.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.model.prior import spread_of
from kgp_rl.model.riccati import riccati
from kgp_rl.model.terms import DISTANCE, GAP, PRODUCT
from kgp_rl.utils.differences import central_differences
from kgp_rl.value.batch import Batch
from kgp_rl.value.box.step import NextState, RewardTrend

PATH_STEPS = 30
"""The decisions that the regulator looks ahead, and that its return is summed over."""
PATH_SAMPLES = 10
"""The sum reads so many of them, closer together at first, where the state moves fastest."""
RECENTRINGS = 3
"""The model is linearised so often, each time where the last regulator came to rest."""
DIFFERENCE_STEP = 0.1
"""In `units`. It is wide enough to pass over the GP's ripples."""
LARGE_QUANTILE = 0.9
"""The regulator is tuned for errors this large. For the usual ones, its gain would grow as the
agent improves, until a distant start saturated the actions."""
ACTION_PRICE = 0.02
"""To move an action by half its range costs this share of a large error, beside its own cost."""
WEAK_ACTION = 0.05
"""Actions with under this share of the strongest one's effect are not asked to hold the state."""
MOST_CONCAVITY = 0.01
"""The share of the cost's largest curvature that its most negative one may have. A trend with more
is a curve through the data, such as one for a squared angle, and means nothing off them."""


class Regulator(NamedTuple):
    gain: Tensor
    offset: Tensor
    mean_reward: RewardTrend
    """Of a state: along the regulator's path from there."""

    def __call__(self, states: Tensor) -> Tensor:
        """Its actions, which may lie outside their bounds."""
        return states @ self.gain + self.offset


def fit_regulator(
    next_state: NextState,
    reward: RewardTrend,
    data: Batch,
    rest: Tensor,
    units: Tensor,
) -> tuple[Regulator, Tensor] | None:
    """The regulator, and the state and action at which it rests. `rest` is a guess at those.

    There is none unless the reward's trend is a convex cost.
    """
    d = data.states.shape[1]
    tensor = rest.new_tensor
    steps = torch.cat([data.inputs, data.next_states], 1)
    form = _convex(_quadratic_form(reward, steps), spread_of(steps.numpy(force=True)))
    if form is None:
        return None
    shortfalls = data.rewards.max() - data.rewards
    price = ACTION_PRICE * float(_large(shortfalls))
    for _ in range(RECENTRINGS):
        path = _regulated_path(next_state, form, price, rest, units)
        end = tensor(path[-1, : len(rest)]) @ torch.cat([rest[:d], tensor([1.0])])
        rest = end.clamp(data.inputs.amin(0), data.inputs.amax(0))
    law = tensor(path[0, d : len(rest)])
    return Regulator(law[:, :d].T, law[:, d], _mean_along(path, reward)), rest


def _large(values: Tensor) -> Tensor:
    """The mean serves where nearly all are 0."""
    return values.quantile(LARGE_QUANTILE, dim=0).maximum(values.mean(0))


def _quadratic_form(reward: RewardTrend, steps: Tensor) -> Array:
    """C, such that a step z = (state, action, next state, 1) costs about z' C z.

    A term |e| becomes e^2 / (2 E), which has the same tip, and the same slope at a large error E.
    """
    sizes = _large(reward.terms(steps)).numpy(force=True)
    kinds, selection, offsets, weights, *_ = (part.numpy(force=True) for part in reward)
    p, q = np.split(np.vstack([selection, -offsets]), 2, axis=1)
    is_kinked = (kinds == GAP) | (kinds == DISTANCE)
    prices = -weights / np.where(is_kinked & (sizes > 0), 2 * sizes, 1)
    squares = prices * (kinds != PRODUCT)
    products = prices * np.select([kinds == PRODUCT, kinds == DISTANCE], [0.5, 0.0], -1.0)
    return (p * squares + q * products) @ p.T + (q * squares + p * products) @ q.T


def _convex(form: Array, spreads: Array) -> Array | None:
    """The `form` without its slight negative curvature. It is None if that is not slight."""
    scales = np.outer(spreads, spreads)
    curvatures, axes = np.linalg.eigh(form[:-1, :-1] * scales)
    if -curvatures[0] >= MOST_CONCAVITY * curvatures[-1]:
        return None
    convex = form.copy()
    convex[:-1, :-1] = axes * curvatures.clip(0) @ axes.T / scales
    return convex


def _regulated_path(
    next_state: NextState, form: Array, price: float, rest: Tensor, units: Tensor
) -> Array:
    """For each step of the path, the matrix from (first state, 1) to that step's z."""
    step = _linearised(next_state, rest, units)
    d = len(next_state.low)
    standardise = np.linalg.inv(np.vstack([step[:d], step[-1]])[:, : d + 1])
    transition = standardise @ step[-d - 1 :]
    effort = _beyond_holding(transition)
    cost = step.T @ form @ step + price * effort.T @ effort
    costs, transitions = (np.tile(x, (PATH_STEPS, 1, 1, 1)) for x in (cost, transition))
    laws, _ = riccati(costs, transitions, None, np.zeros((1, d + 1, d + 1)))
    path = [step @ np.vstack([np.eye(d + 1), laws[0, 0]]) @ standardise]
    while len(path) < PATH_STEPS:
        path.append(path[0] @ path[-1][-d - 1 :])
    return np.array(path)


def _beyond_holding(transition: Array) -> Array:
    """The matrix from (x, u) to u less the action that would hold x most nearly still.

    A price on u itself would leave an offset wherever the set-point is not the one at rest.
    """
    a, b = np.split(transition, [len(transition)], axis=1)
    holding = np.linalg.pinv(b, WEAK_ACTION) @ (np.eye(len(a)) - a)
    return np.hstack([-holding, np.eye(len(holding))])


def _linearised(next_state: NextState, rest: Tensor, units: Tensor) -> Array:
    """The matrix from (x, u) to z."""

    def steps(inputs: Array) -> Array:
        after = next_state(rest.new_tensor(inputs)).numpy(force=True)
        return np.column_stack([inputs, after, np.ones(len(inputs))])

    moves = DIFFERENCE_STEP * units.diag().numpy(force=True)
    around = central_differences(steps, rest[None].numpy(force=True), moves)
    slopes = around.slopes[0] / DIFFERENCE_STEP
    return np.insert(slopes, len(next_state.low), around.values[0], axis=0).T


def _mean_along(path: Array, reward: RewardTrend) -> RewardTrend:
    """Each term at each sample of the path is a term in the first state."""
    tensor = reward.weights.new_tensor
    samples = np.unique((np.linspace(0, 1, PATH_SAMPLES) ** 2 * (len(path) - 1)).round())
    nearest = np.abs(np.arange(len(path))[:, None] - samples).argmin(1)
    shares = tensor(np.bincount(nearest) / len(path))
    of_steps = torch.cat([reward.selection, -reward.offsets[None]]).unflatten(1, (2, -1))
    arguments = torch.einsum("tzs,zak->satk", tensor(path[samples.astype(int)]), of_steps)
    return reward._replace(
        kinds=reward.kinds.repeat(len(samples)),
        selection=arguments[:-1].flatten(1),
        offsets=-arguments[-1].flatten(),
        weights=torch.outer(shares, reward.weights).flatten(),
    )
