"""A cost that is known only by its values: the user's function, or the learned reward."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from kgp_rl.control.costs import constants
from kgp_rl.control.costs.base import Cost, observed
from kgp_rl.control.costs.expansion import Expansion
from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.model import Model
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED

Objective = Callable[[Array, Array, Array], Array]


class ProbedCost(Cost):
    """A reward that saturates is expanded as its logarithm, and `shaped` is r^p / p."""

    def __init__(
        self, model: Model, normaliser: ActionNormaliser, objective: Objective | None
    ) -> None:
        super().__init__(model.encoding)
        self._learned = model.reward
        self._objective = objective
        self._normaliser = normaliser
        self._scales = model.scales
        self._saturating = model.saturating
        spread = np.where(model.scales.spread < IGNORED, model.scales.spread, 0)
        self._spread = np.r_[
            spread, np.full(normaliser.size, 0.5 * (not normaliser.discrete)), spread
        ]
        self._expansion = Expansion(self._without_gp, model.scales.samples, self._spread)
        hinged = self._expansion.hinged
        d = model.encoding.size
        self.has_soft_limit = (
            self._expansion.concave and ((hinged < d) | (hinged >= d + normaliser.size)).any()
        )
        """Whether it is concave, and costs nothing in some state up to a point."""
        self._gp = model.reward and model.reward.rest
        self._control_slopes: Array | None = None
        """From the reward of each discrete action to a gradient in the code."""
        if (
            normaliser.table is not None
            and np.ptp(self._each_action(model.scales.samples), axis=1).any()
        ):
            self._control_slopes = np.linalg.pinv(normaliser.table - normaliser.table.mean(0)).T
        self._widened = bool(self._gp) or self._control_slopes is not None
        self.inputs = np.arange(len(self._spread)) if self._widened else self._expansion.inputs

    def rewards(self, steps: Array) -> Array:
        before, controls, after = observed(self._encoding, steps)
        if self._learned:
            return self._learned(reward_inputs(self._encoding, before, controls, after))
        assert self._objective
        values = self._objective(before, self._normaliser.decode(controls), after)
        scales = self._scales
        # A predicted state may lie where the objective is not defined. That is no place to go.
        worst = 0.0 if self._saturating else scales.best_reward - 100 * (scales.reward_spread or 1)
        return np.where(np.isfinite(values), values, worst)

    def shaped(self, rewards: Array, powers: Array | float) -> Array:
        if not self._saturating:
            return rewards
        peak = self._scales.best_reward
        return peak * (np.maximum(rewards, 0) / peak) ** powers / powers

    def broadened(self, rewards: Array) -> Array:
        if not self._saturating:
            return rewards
        return self._broad_power * self.shaped(rewards, self._broad_power)

    @cached_property
    def _broad_power(self) -> float:
        shares = self.rewards(self._scales.samples) / self._scales.best_reward
        depth = -np.log(max(np.quantile(shares, 0.25), 1e-300))
        return constants.BROAD / max(depth, constants.BROAD)

    def quadratic(self, steps: Array, powers: Array | float = 1.0) -> tuple[Array, Array, Array]:
        values, slopes, curvatures = self._expansion(steps)
        if self._widened:
            own = self._expansion.inputs
            size = len(self.inputs)
            d = self._encoding.size
            narrow = slopes, curvatures
            slopes = np.zeros((len(steps), size))
            curvatures = np.zeros((len(steps), size, size))
            slopes[:, own], curvatures[:, own[:, None], own] = narrow
            if self._control_slopes is not None:
                slopes[:, d:-d] += self._each_action(steps) @ self._control_slopes
            if self._gp:
                mean, gradient, diagonal = self._gp_part(steps)
                values = values + mean
                slopes = slopes + gradient
                curvatures[:, self.inputs, self.inputs] += np.maximum(-diagonal, 0)
        if not self._saturating:
            return values, slopes, curvatures
        rewards = np.exp(np.minimum(values, 700))
        factors = powers * self.shaped(rewards, powers)
        return rewards, factors[:, None] * slopes, factors[:, None, None] * curvatures

    def forgone(self, steps: Array) -> Array | float:
        if not (self._learned and self._learned.forgone):
            return 0.0
        return self._learned.forgone(
            reward_inputs(self._encoding, *observed(self._encoding, steps))
        )

    def states_read(self) -> Mask:
        """A mask of the states that the reward depends on."""
        read = np.zeros(len(self._spread), bool)
        d = self._encoding.size
        read[self._expansion.inputs] = True
        if self._gp:
            sizes = np.abs(self._gp_part(self._scales.samples)[1]).mean(0)
            read |= sizes * self._spread > constants.READ * self._scales.reward_spread
        return read[:d] | read[-d:]

    def _without_gp(self, steps: Array) -> Array:
        if self._learned:
            return self._learned.sharp(
                reward_inputs(self._encoding, *observed(self._encoding, steps))
            )
        values = self.rewards(steps)
        return np.log(np.maximum(values, 1e-300)) if self._saturating else values

    def _gp_part(self, steps: Array) -> tuple[Array, Array, Array]:
        """The learned reward's GP, with its gradient and the diagonal of its Hessian."""
        assert self._gp
        encoding = self._encoding
        (seen, controls, after) = observed(self._encoding, steps)
        x = reward_inputs(encoding, seen, controls, after)
        (means, slopes) = self._gp.with_slopes(x)
        second = self._gp.curvatures(x)
        width = (x.shape[1] - controls.shape[1]) // 2
        (s0, s1, s2), (c0, c1, c2) = (
            np.split(d, [width, -width], 1) for d in (slopes[:, 0], second)
        )
        return (
            means[:, 0],
            np.hstack([encoding.slopes(seen, s0), s1, encoding.slopes(after, s2)]),
            np.hstack([encoding.curvatures(seen, s0, c0), c1, encoding.curvatures(after, s2, c2)]),
        )

    def _each_action(self, steps: Array) -> Array:
        assert self._normaliser.table is not None
        varied = np.repeat(steps[:, None], len(self._normaliser.table), 1)
        d = self._encoding.size
        varied[..., d:-d] = self._normaliser.table
        return self._without_gp(varied.reshape(-1, steps.shape[1])).reshape(len(steps), -1)
