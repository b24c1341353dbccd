"""A cost that is known only by its values: the user's function, or the learned reward."""

from collections.abc import Callable

import numpy as np

from kgp_rl.control.costs.base import Cost, Quadratic, observed
from kgp_rl.control.costs.expansion import Expansion
from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.control.model import Model
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.prior import IGNORED

Objective = Callable[[Array, Array, Array], Array]
"""From observations, actions and next observations to rewards."""

LEAST_EFFECT = 0.05
"""The reward's GP depends on a state if that state's spread moves it by this share of its own."""

POWER = 0.3
"""Plans climb this power of a reward that saturates, which still has a slope far from its peak."""


class ProbedCost(Cost):
    """Its derivatives are finite differences, except those of a learned reward's GP.

    A reward r that saturates is expanded as its logarithm, and `shaped` is r^POWER / POWER.
    """

    def __init__(
        self, model: Model, normaliser: ActionNormaliser, objective: Objective | None
    ) -> None:
        super().__init__(model.encoding)
        self._learned = model.reward
        self._gp = model.reward.rest if model.reward else None
        self._objective = objective
        self._normaliser = normaliser
        self._scales = model.scales
        self._saturating = model.saturating

        of_states = np.where(model.scales.spread < IGNORED, model.scales.spread, 0)
        of_controls = np.full(normaliser.size, 0.0 if normaliser.discrete else 0.5)
        self._spread = np.r_[of_states, of_controls, of_states]
        """Of each column of a step. The differences leave out those with 0."""
        self._expansion = Expansion(self._without_gp, model.scales.samples, self._spread)

        self._to_control_slopes: Array | None = None
        """From the reward of each discrete action to a gradient in the control, if they differ."""
        table = normaliser.table
        if table is not None and np.ptp(self._each_action(model.scales.samples), axis=1).any():
            self._to_control_slopes = np.linalg.pinv(table - table.mean(0)).T
        self._uses_all_inputs = self._gp is not None or self._to_control_slopes is not None
        self.inputs = self._expansion.inputs
        if self._uses_all_inputs:
            self.inputs = np.arange(len(self._spread))

    def rewards(self, steps: Array) -> Array:
        if self._learned:
            return self._learned(self._reward_inputs(steps))
        assert self._objective
        before, controls, after = observed(self._encoding, steps)
        values = self._objective(before, self._normaliser.decode(controls), after)
        # A predicted state may lie where the objective is not defined. That is no place to go.
        scales = self._scales
        worst = 0.0 if self._saturating else scales.best_reward - 100 * (scales.reward_spread or 1)
        return np.where(np.isfinite(values), values, worst)

    def shaped(self, rewards: Array) -> Array:
        return self._to_power(rewards) / POWER if self._saturating else rewards

    def quadratic(self, steps: Array) -> Quadratic:
        model = self._expansion(steps)
        if self._uses_all_inputs:
            model = self._in_all_inputs(model, steps)
        if not self._saturating:
            return model
        # The derivatives of r^p / p are r^p times those of log r, less a convex term.
        rewards = np.exp(np.minimum(model.values, 700))
        factors = self._to_power(rewards)[:, None]
        return Quadratic(rewards, factors * model.slopes, factors[..., None] * model.curvatures)

    def forgone(self, steps: Array) -> Array | float:
        if self._learned and self._learned.forgone:
            return self._learned.forgone(self._reward_inputs(steps))
        return 0.0

    def states_read(self) -> Mask:
        """(d,): the states that the reward depends on, before or after a step."""
        read = np.zeros(len(self._spread), bool)
        read[self._expansion.inputs] = True
        if self._gp:
            _, slopes, _ = self._gp_part(self._scales.samples)
            effects = np.abs(slopes).mean(0) * self._spread
            read |= effects > LEAST_EFFECT * self._scales.reward_spread
        d = self._encoding.size
        return read[:d] | read[-d:]

    def _to_power(self, rewards: Array) -> Array:
        """The best reward stays as it is."""
        best = self._scales.best_reward
        return best * (np.maximum(rewards, 0) / best) ** POWER

    def _reward_inputs(self, steps: Array) -> Array:
        return reward_inputs(self._encoding.paired, *observed(self._encoding.paired, steps))

    def _without_gp(self, steps: Array) -> Array:
        """The part that is differenced: of the reward or, if that saturates, of its logarithm."""
        if self._learned:
            return self._learned.without_gp(self._reward_inputs(steps))
        values = self.rewards(steps)
        return np.log(np.maximum(values, 1e-300)) if self._saturating else values

    def _in_all_inputs(self, differenced: Quadratic, steps: Array) -> Quadratic:
        """Add what the differences leave out: the effect of discrete actions, and the GP."""
        own = self._expansion.inputs
        size = len(self.inputs)
        values = differenced.values
        slopes = np.zeros((len(steps), size))
        slopes[:, own] = differenced.slopes
        curvatures = np.zeros((len(steps), size, size))
        curvatures[:, own[:, None], own] = differenced.curvatures
        if self._to_control_slopes is not None:
            d = self._encoding.size
            slopes[:, d:-d] += self._each_action(steps) @ self._to_control_slopes
        if self._gp:
            means, gradient, diagonal = self._gp_part(steps)
            values = values + means
            slopes += gradient
            curvatures[:, self.inputs, self.inputs] += np.maximum(-diagonal, 0)
        return Quadratic(values, slopes, curvatures)

    def _gp_part(self, steps: Array) -> tuple[Array, Array, Array]:
        """The mean of the learned reward's GP, its gradient, and the diagonal of its Hessian."""
        assert self._gp
        encoding = self._encoding.paired
        before, controls, after = observed(encoding, steps)
        x = reward_inputs(encoding, before, controls, after)
        means, slopes = self._gp.with_slopes(x)
        width = (x.shape[1] - controls.shape[1]) // 2
        slope_before, slope_control, slope_after = np.split(slopes[:, 0], [width, -width], 1)
        bend_before, bend_control, bend_after = np.split(self._gp.curvatures(x), [width, -width], 1)
        gradient = [
            encoding.slopes(before, slope_before),
            slope_control,
            encoding.slopes(after, slope_after),
        ]
        diagonal = [
            encoding.curvatures(before, slope_before, bend_before),
            bend_control,
            encoding.curvatures(after, slope_after, bend_after),
        ]
        return means[:, 0], np.hstack(gradient), np.hstack(diagonal)

    def _each_action(self, steps: Array) -> Array:
        """(n, actions): `_without_gp`, with each discrete action in the place of a step's own."""
        assert self._normaliser.table is not None
        varied = np.repeat(steps[:, None], len(self._normaliser.table), 1)
        d = self._encoding.size
        varied[..., d:-d] = self._normaliser.table
        return self._without_gp(varied.reshape(-1, steps.shape[1])).reshape(len(steps), -1)
