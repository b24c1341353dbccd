"""The linear dynamics and the quadratic costs along a plan, as `riccati` takes them."""

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.expansion import Expansion
from kgp_rl.dynamics.reward import reward_inputs
from kgp_rl.dynamics.simulator import Simulator
from kgp_rl.model.prior import IGNORED
from kgp_rl.model.regression import Regression


class LocalModel:
    """Its matrices act on w = (change of state, 1, change of code)."""

    def __init__(self, simulator: Simulator) -> None:
        self._sim, self._model, self._table = simulator, simulator.model, simulator.codes.table
        d, m = simulator.size, simulator.codes.size
        self._own = np.r_[:d, d + 1 : d + 1 + m]
        self._scale = np.r_[self._model.spread, np.ones(m)]
        spread = np.where(self._model.spread < IGNORED, self._model.spread, 0)
        self._spread = np.r_[spread, np.full(m, 0.5 * (self._table is None)), spread]
        self._expansion = Expansion(simulator.sharp_part, self._model.samples, self._spread)
        self._action_slopes: Array | None = None
        if self._table is not None and np.ptp(self._each_action(self._model.samples), axis=1).any():
            self._action_slopes = np.linalg.pinv(self._table - self._table.mean(0)).T

    def states_read(self) -> Mask:
        """A mask of the states that the reward depends on."""
        read, d = np.zeros(self._model.samples.shape[1], bool), self._sim.size
        read[self._expansion.inputs] = True
        if rest := self._model.reward and self._model.reward.rest:
            sizes = np.abs(self._smooth_part(rest, self._model.samples)[1]).mean(0)
            read |= sizes * self._spread > constants.READ * self._model.reward_spread
        return read[:d] | read[-d:]

    def __call__(
        self, path: Array, codes: Array, weights: Array, later: Array, powers: Array, damping: Array
    ) -> tuple[Array, Array, Array]:
        """The costs, the moves and the rewards. The path need not follow from the codes."""
        d, shape, model, own = self._sim.size, codes.shape[:2], self._model, self._own
        steps = np.concatenate([path[:-1], codes, path[1:]], -1).reshape(shape[0] * shape[1], -1)
        chart, (seen, taken, after) = model.chart, self._sim.observed(steps)
        changes, slopes = model.dynamics.step_with_slopes(np.hstack([seen, taken]))
        changes += self._sim.load
        in_seen, in_code = np.split(slopes, [seen.shape[1]], -1)
        slopes = np.concatenate([chart.slopes(seen, in_seen), in_code], -1)
        moves = np.zeros((len(steps), d + 1, len(own) + 1))
        moves[:, :d, own], moves[:, :d, d] = slopes, steps[:, :d] + changes - steps[:, -d:]
        moves += np.eye(*moves.shape[1:])

        value, slope, costs = self._reward(steps, moves[:, :d])
        rewards = model.repeat * (np.exp(np.minimum(value, 700)) if model.saturating else value)
        weight = weights.repeat(shape[1])
        factor, present = model.repeat * weight, self._sim.present(shape[0]).repeat(shape[1])
        if model.saturating:
            shares = rewards / (model.repeat * model.best_reward)
            factor *= model.best_reward * shares ** np.tile(powers, shape[0])
        slope *= factor[:, None]
        costs *= factor[:, None, None]
        if model.endings:
            chance, paid = self._sim.ending(steps)
            stake = (weight * rewards + later.ravel() - paid * present) * np.maximum(
                1 - chance, 0.3
            )
            risk, bend = (model.repeat * part for part in model.endings.expansion(after))
            risk, bend = chart.slopes(after, risk), chart.bends(after, risk, bend).clip(0)
            slope += ((stake[:, None] * risk)[:, None] @ moves[:, :d])[:, 0]
            costs += moves[:, :d].mT @ ((np.abs(stake)[:, None] * bend)[..., None] * moves[:, :d])

        units = np.where(self._scale < IGNORED, self._scale, 0)
        sizes = np.abs(slope[:, own] * units).reshape(*shape, -1).mean((0, 2))
        added = np.tile(damping * (sizes + 1e-3 * self._sim.unit), shape[0])[:, None]
        added *= (present / present.mean())[:, None]
        costs[:, own, own] += added / self._scale**2
        if self._table is not None:
            # Damping around the mean code, from which all are equally far, favours none of them.
            slope[:, d + 1 :] += added * (steps[:, d:-d] - self._table.mean(0))
        costs[:, d] += slope
        costs[:, :, d] += slope
        costs, moves = (x.reshape(*shape, *x.shape[1:]) for x in (costs, moves))
        return costs, moves, rewards.reshape(shape)

    def _reward(self, steps: Array, moves: Array) -> tuple[Array, Array, Array]:
        """A raw step's reward or its logarithm, and the slope and the curvature of its negative."""
        size, steps = moves.shape[-1], self._sim.last_raw_step(steps)
        itself = np.broadcast_to(np.eye(size)[self._own], (len(steps), size - 1, size))
        inputs = self._sim.last_raw_step(np.concatenate([itself, moves], 1))
        value, rise, bend = self._expansion(steps)
        read = inputs[:, self._expansion.inputs]
        slope, costs = -(rise[:, None] @ read)[:, 0], read.mT @ bend @ read
        if self._action_slopes is not None:
            slope[:, self._sim.size + 1 :] -= self._each_action(steps) @ self._action_slopes
        if rest := self._model.reward and self._model.reward.rest:
            mean, rise, bend = self._smooth_part(rest, steps)
            value, slope = value + mean, slope - (rise[:, None] @ inputs)[:, 0]
            costs += inputs.mT @ (np.maximum(-bend, 0)[..., None] * inputs)
        return value, slope, costs

    def _smooth_part(self, rest: Regression, steps: Array) -> tuple[Array, Array, Array]:
        """The reward's GP, with its gradient and the diagonal of its Hessian in `steps`."""
        chart, (seen, codes, after) = self._model.chart, self._sim.observed(steps)
        x = reward_inputs(chart, seen, codes, after)
        (means, slopes), bends = rest.with_slopes(x), rest.bends(x)
        width = (x.shape[1] - codes.shape[1]) // 2
        (s0, s1, s2), (b0, b1, b2) = (
            np.split(d, [width, -width], 1) for d in (slopes[:, 0], bends)
        )
        rise = np.hstack([chart.slopes(seen, s0), s1, chart.slopes(after, s2)])
        return (
            means[:, 0],
            rise,
            np.hstack([chart.bends(seen, s0, b0), b1, chart.bends(after, s2, b2)]),
        )

    def _each_action(self, steps: Array) -> Array:
        assert self._table is not None
        varied, d = np.repeat(steps[:, None], len(self._table), 1), self._sim.size
        varied[..., d:-d] = self._table
        return self._sim.sharp_part(varied.reshape(-1, steps.shape[1])).reshape(len(steps), -1)
