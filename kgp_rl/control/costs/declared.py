"""A `Tracking` and the penalty on moves, as weighted norms of residuals."""

import numpy as np

from kgp_rl.control.costs.base import Cost, Quadratic, observed
from kgp_rl.control.costs.constants import TIP
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.angles import short_way
from kgp_rl.model.couplings import loops
from kgp_rl.model.plant import Plant


class DeclaredCost(Cost):
    """The reward is -sum_k weights_k e_k^2, with |e_k| for the errors of an absolute norm, less
    the `prices` of the actions.

    The residuals e = [observation, control, next observation] @ matrix + offsets are the tracking
    errors, followed by each action's move if moves have a penalty.
    """

    def __init__(self, task: Task, plant: Plant) -> None:
        assert task.tracking
        window = plant.window
        encoding = window.state_encoding
        super().__init__(encoding)
        tracking = task.tracking
        count = len(tracking.sensors)
        m = task.actions.size

        # Each of these three matrices picks its part out of a row.
        identity = np.eye(2 * window.width + m)
        before, control, after = np.split(identity, [window.width, -window.width], 1)
        self._matrix = after[:, tracking.sensors]
        if tracking.setpoints:
            self._matrix = self._matrix - before[:, tracking.setpoints]
        self._offsets = -np.array(tracking.targets or [0.0] * count)
        weights = np.array(tracking.weights)
        if task.move_penalty:
            moves = control @ window.decoding[:-1] - before[:, window.past_actions[0]]
            self._matrix = np.hstack([self._matrix, moves])
            self._offsets = np.r_[self._offsets, window.decoding[-1]]
            weights = np.r_[weights, np.full(m, task.move_penalty)]

        period_of = dict(zip(encoding.dials.tolist(), encoding.periods.tolist(), strict=True))
        self._on_dials = [k for k, sensor in enumerate(tracking.sensors) if sensor in period_of]
        self._periods = np.array([period_of[tracking.sensors[k]] for k in self._on_dials])
        if tracking.setpoints:
            pairs = [[tracking.sensors[k], tracking.setpoints[k]] for k in self._on_dials]
            self.dial_setpoints = encoding.owners[np.array(pairs, int)].tolist()

        self._absolute = (np.arange(len(weights)) < count) & (tracking.norm == "absolute")
        self.prices_moves = bool(task.move_penalty)
        self.exact = not self._absolute.any()
        self.balance = self._balance(weights, tracking.sensors, plant)
        """A factor on each tracked sensor's cost, and then on each action's."""
        self.weights = weights * self.balance[: len(weights)]
        self.prices = np.array(tracking.prices or np.zeros(m)) * self.balance[count:]
        self.tips = np.ones(len(self.weights))
        """Within so much of 0, an absolute error is treated as a parabola."""
        spreads = plant.sample.std(0)[tracking.sensors]
        noise = plant.regression.noise_stds[window.encoding.owners][tracking.sensors]
        self.tips[:count] = np.maximum(TIP * spreads, noise).clip(1e-12)

        # The column of a step that each number of an observed row is made from.
        d = encoding.size
        sources = np.r_[encoding.owners, d + np.arange(m), d + m + encoding.owners]
        self.inputs = np.union1d(sources[self._matrix.any(1)], d + np.flatnonzero(self.prices))
        self._bill = np.r_[np.zeros(d), window.decoding[:-1] @ self.prices, np.zeros(d)]
        """What the actions cost is a step times this, plus `_idle_bill`."""
        self._idle_bill = window.decoding[-1] @ self.prices
        self.prices_actions = bool(self.prices.any())
        self._slopes = (np.eye(2 * d + m)[sources].T @ self._matrix)[self.inputs]
        """(inputs, residuals). They hold everywhere if there are no angles."""
        self._weighted_slopes = 2 * self.weights * self._slopes
        self._has_angles = len(encoding.sines) > 0

    def rewards(self, steps: Array) -> Array:
        return self._rewards_of(self._residuals(steps)) - steps.dot(self._bill) - self._idle_bill

    def quadratic(self, steps: Array) -> Quadratic:
        model = self._of_residuals(steps)
        if not self.prices_actions:
            return model
        values = model.values - steps.dot(self._bill) - self._idle_bill
        return Quadratic(values, model.slopes - self._bill[self.inputs], model.curvatures)

    def _of_residuals(self, steps: Array) -> Quadratic:
        """Gauss-Newton. An absolute error e gets the parabola that touches it at e and at -e."""
        residuals = self._residuals(steps)
        if self.exact and not self._has_angles:  # a fast path: every step has the same curvature
            return Quadratic(
                values=-np.square(residuals).dot(self.weights),
                slopes=-residuals.dot(self._weighted_slopes.T),
                curvatures=self._weighted_slopes.dot(self._slopes.T)[None],
            )
        slopes = self._slopes_with_angles(steps) if self._has_angles else self._slopes
        bends = np.where(self._absolute, 1 / np.maximum(np.abs(residuals), self.tips), 2.0)
        weighted = slopes * (self.weights * bends)[:, None]
        return Quadratic(
            values=self._rewards_of(residuals),
            slopes=-(weighted @ residuals[..., None])[..., 0],
            curvatures=weighted @ slopes.mT,
        )

    def _balance(self, weights: Array, sensors: list[int], plant: Plant) -> Array:
        """The factors that make each loop's cost as large as the largest loop's.

        Loops that do not affect each other have the same best plans whatever their weights. But the
        solver's tolerances and its penalty on limits suit only one size of cost.
        """
        encoding = plant.window.encoding
        of_sources = loops(plant)
        owners = of_sources[np.r_[encoding.owners[sensors], encoding.size : len(of_sources)]]
        x = plant.sample
        observations = x[:, : plant.window.width]
        sizes = np.abs(self._residuals_of(np.hstack([x, observations])))
        costs = np.where(self._absolute, sizes, sizes**2).mean(0) * weights
        by_loop = np.bincount(owners[: len(costs)], costs, len(of_sources))[owners]
        return np.divide(by_loop.max(), by_loop, np.ones(len(owners)), where=by_loop > 0)

    def _rewards_of(self, residuals: Array) -> Array:
        sizes = np.abs(residuals)
        return -np.where(self._absolute, sizes, sizes**2) @ self.weights

    def _residuals(self, steps: Array) -> Array:
        rows = np.hstack(observed(self._encoding, steps)) if self._has_angles else steps
        return self._residuals_of(rows)

    def _residuals_of(self, rows: Array) -> Array:
        residuals = rows @ self._matrix + self._offsets
        if self._on_dials:
            residuals[:, self._on_dials] = short_way(residuals[:, self._on_dials], self._periods)
        return residuals

    def _slopes_with_angles(self, steps: Array) -> Array:
        """(n, inputs, residuals), by the chain rule through the sines and cosines."""
        before, _, after = observed(self._encoding, steps)
        in_row = np.tile(self._matrix.T, (len(steps), 1, 1))
        in_before, in_control, in_after = np.split(in_row, [before.shape[1], -after.shape[1]], 2)
        in_state = self._encoding.slopes(before, in_before)
        in_next_state = self._encoding.slopes(after, in_after)
        return np.concatenate([in_state, in_control, in_next_state], 2)[..., self.inputs].mT
