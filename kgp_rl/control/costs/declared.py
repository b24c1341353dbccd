"""A `Tracking` and the penalty on moves, as weighted norms of residuals."""

import numpy as np

from kgp_rl.control.costs import constants
from kgp_rl.control.costs.base import Cost, observed
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.plant import Plant


class DeclaredCost(Cost):
    """The residuals are [observation, code, next observation] @ matrix + offsets."""

    def __init__(self, task: Task, plant: Plant) -> None:
        super().__init__(encoding := plant.window.state_encoding)
        assert task.tracking
        tracking = task.tracking
        window = plant.window
        count = len(task.tracking.sensors)
        controls = task.actions.size
        before, control, after = np.split(
            np.eye(2 * window.width + controls), [window.width, -window.width], 1
        )
        errors = after[:, tracking.sensors]
        if tracking.setpoints:
            errors = errors - before[:, tracking.setpoints]
        self._matrix = errors
        self._offsets = -np.array(tracking.targets or [0.0] * count)
        self._weights = np.array(tracking.weights)
        if task.move_penalty:
            moves = control @ window.decoding[:-1] - before[:, window.past_actions[0]]
            self._matrix = np.hstack([errors, moves])
            self._offsets = np.r_[self._offsets, window.decoding[-1]]
            self._weights = np.r_[self._weights, np.full(controls, task.move_penalty)]
        self._absolute = (np.arange(len(self._weights)) < count) & (tracking.norm == "absolute")
        self.tips = np.ones(len(self._weights))
        """Within so much of 0, an absolute error is taken for a parabola."""
        spreads = plant.sample.std(0)[tracking.sensors]
        noise = plant.regression.noise_stds[window.encoding.owners][tracking.sensors]
        self.tips[:count] = np.maximum(constants.TIP * spreads, noise).clip(1e-12)
        owners = np.r_[
            encoding.owners,
            encoding.size + np.arange(controls),
            encoding.size + controls + encoding.owners,
        ]
        self.inputs = np.unique(owners[self._matrix.any(1)])
        self._slopes = (np.eye(owners.max() + 1)[owners].T @ self._matrix)[self.inputs]
        self.exact = not self._absolute.any()
        self._doubled = 2 * self._weights * self._slopes

    def rewards(self, steps: Array) -> Array:
        sizes = np.abs(self._residuals(steps))
        return -np.where(self._absolute, sizes, sizes**2) @ self._weights

    def quadratic(self, steps: Array, powers: Array | float = 1.0) -> tuple[Array, Array, Array]:
        """For an absolute error e, that of the parabola which touches it at e and at -e."""
        residuals = self._residuals(steps)
        slopes = self._residual_slopes(steps)
        if self.exact and slopes is self._slopes:
            curvature = self._doubled.dot(slopes.T)[None]
            return (
                -np.square(residuals).dot(self._weights),
                -residuals.dot(self._doubled.T),
                curvature,
            )
        sizes = np.abs(residuals)
        factors = self._weights * np.where(self._absolute, 1 / np.maximum(sizes, self.tips), 2.0)
        weighted = slopes * factors[:, None]
        rewards = -np.where(self._absolute, sizes, sizes**2) @ self._weights
        return rewards, -(weighted @ residuals[..., None])[..., 0], weighted @ slopes.mT

    def _residuals(self, steps: Array) -> Array:
        rows = np.hstack(observed(self._encoding, steps)) if len(self._encoding.sines) else steps
        return rows @ self._matrix + self._offsets

    def _residual_slopes(self, steps: Array) -> Array:
        """(k, residuals), with a first axis for the steps if there are angles."""
        if not len(self._encoding.sines):
            return self._slopes
        before, _, after = observed(self._encoding, steps)
        whole = np.tile(self._matrix.T, (len(steps), 1, 1))
        first, control, second = np.split(whole, [before.shape[1], -after.shape[1]], 2)
        parts = self._encoding.slopes(before, first), control, self._encoding.slopes(after, second)
        return np.concatenate(parts, 2)[..., self.inputs].mT
