"""The action to hold when there is no feedback to rely on.

It is the one under which, by the model, the plant comes to rest within its limits, and as near to
its set-points as those allow. The action that was last sent may be full power, in mid-move.

`export/c/safe_state.c` has the same in C. Change the two together.
"""

import numpy as np

from kgp_rl.control.problem import Problem
from kgp_rl.control.solvers.constants import SQP_ITERATIONS
from kgp_rl.core.arrays import Array
from kgp_rl.core.tracking import Tracking
from kgp_rl.model.adaptation import Adaptation
from kgp_rl.model.disturbance_filter import Belief
from kgp_rl.model.prior import IGNORED

PRIORITY = 100.0
"""Each aim weighs at least so many times less than the one before, so that it only decides what
those leave open: to be at rest and within range, to keep the limits, to be at the set-points, and
to take a short step."""


class SafeState:
    """A least-squares problem in the outputs, in units of their spread, and the controls."""

    def __init__(self, problem: Problem, tracking: Tracking | None) -> None:
        self._problem = problem
        window = problem.plant.window
        spread = problem.scales.spread[window.predicted]
        self.spread = np.where(spread < IGNORED, spread, 1.0)
        self.home = None if window.disturbances else problem.scales.samples[0, window.predicted]
        """The best place to stay, unless that depends on exogenous columns."""
        self._tracking = tracking
        is_aimed = np.ones(len(spread), bool)
        if tracking:
            owners = window.encoding.owners[tracking.sensors]
            is_aimed = np.bincount(owners, tracking.weights, len(spread)) > 0
        self.limit_weight = 1 / PRIORITY
        self.aim_weights = is_aimed / PRIORITY**3
        """Of each output's distance from its set-point or, without a Tracking, from its start."""
        self.damping = 1 / PRIORITY**4

    def control(self, belief: Belief, control_range: Array, adaptation: Adaptation | None) -> Array:
        """By Gauss-Newton steps from `home` or else the `belief`, and the mean control."""
        problem = self._problem
        plant = adaptation.plant() if adaptation else problem.plant
        outputs = (
            plant.window.encoding.state(belief.observation) if self.home is None else self.home
        )
        targets = self._targets(belief.observation, outputs)
        size = len(outputs)
        control = plant.mean_control
        identity = np.eye(size + len(control))
        # A limit or a bound that is passed once is taken to bind from then on.
        binding = np.False_
        is_bound = np.zeros(len(control), bool)
        bounds = control
        for _ in range(SQP_ITERATIONS):
            x = self._inputs_at_rest(belief.observation, outputs, control)
            changes, slopes = plant.predict_with_slopes(x[None])
            rows = [self._steady_slopes(x, slopes[0]) / plant.units[:, None]]
            residuals = [(changes[0] + belief.disturbance) / plant.units]

            bounds = np.where(is_bound, bounds, control.clip(*control_range))
            is_bound = is_bound | (bounds != control)
            rows.append(is_bound[:, None] * identity[size:])
            residuals.append(is_bound * (control - bounds))

            if problem.limits:
                margins, normals = problem.limits.with_slopes(problem.encoding.state(x[None]))
                backoffs = problem.limits.backoffs(normals, plant.regression.noise_stds)
                slacks = (margins - backoffs)[0]
                binding = binding | (slacks < 0)
                roots = binding * self.limit_weight**0.5
                rows.append(roots[:, None] * (normals[0] * self.spread) @ identity[:size])
                residuals.append(roots * slacks)

            roots = self.aim_weights**0.5
            rows.append(roots[:, None] * identity[:size])
            residuals.append(roots * (outputs - targets) / self.spread)

            jacobian = np.vstack(rows)
            normal = jacobian.T @ jacobian + self.damping * identity
            step = np.linalg.solve(normal, -np.concatenate(residuals) @ jacobian)
            outputs = outputs + self.spread * step[:size]
            control = control + step[size:]
        return np.where(np.isfinite(control), control, plant.mean_control).clip(*control_range)

    def _targets(self, observation: Array, outputs: Array) -> Array:
        """An angle has no set-point of its own, and keeps its start."""
        tracking = self._tracking
        encoding = self._problem.plant.window.encoding
        targets = outputs.copy()
        if tracking:
            wanted = observation[tracking.setpoints] if tracking.setpoints else tracking.targets
            for output, value in zip(encoding.owners[tracking.sensors], wanted, strict=True):
                if output < len(encoding.plain):
                    targets[output] = value
        return targets

    def _inputs_at_rest(self, observation: Array, outputs: Array, control: Array) -> Array:
        window = self._problem.plant.window
        exogenous = observation[window.sensors : window.observed]
        seen = np.concatenate([window.encoding.observation(outputs), exogenous])
        return np.concatenate([window.at_rest(seen, control), control])

    def _steady_slopes(self, x: Array, slopes: Array) -> Array:
        """From slopes in the input to those in outputs and controls that stand still."""
        window = self._problem.plant.window
        in_sensors = slopes[:, window.observations[:, : window.sensors]].sum(1)
        in_outputs = window.encoding.slopes(x[None, : window.sensors], in_sensors[None])[0]
        in_past = slopes[:, window.past_actions].sum(1) * window.decoding.diagonal()
        return np.hstack([in_outputs * self.spread, in_past + slopes[:, window.width :]])
