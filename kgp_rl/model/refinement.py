"""Refining a posterior's mean on the errors of free runs, by Gauss-Newton steps.

One step ahead, noise in the past readings and any fast motion dominate the fit. A free run shows
the slow errors, which matter to a plan. The one-step posterior serves as the prior.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import constants
from kgp_rl.model.free_runs import Runs, runs_from
from kgp_rl.model.plant import Plant
from kgp_rl.model.posterior import Solution
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps
from kgp_rl.model.subsets import evenly

ITERATIONS, STEP_SIZES = 2, (1.0, 0.3, 0.1)


def refined(
    plant_of: Callable[[Sequence[Solution]], Plant],
    solutions: Sequence[Solution],
    steps: Steps,
    rows: Mask,
) -> Iterator[Plant]:
    """The plant of the `solutions`, and then each further refinement on those rows of `steps`."""
    yield (plant := plant_of(solutions))
    size = sum(len(own.weights) for own in solutions)
    length = constants.REFINEMENT_STEPS
    count = int(constants.REFINEMENT_SIZE / (length * plant.window.sensors * size))
    if len(plant.window.encoding.sines) or count * length < size or not rows.any():
        yield from [plant] * len(constants.REFINEMENTS)  # angles, or too large a model
        return
    descent = _Descent(plant_of, solutions, steps, rows, count)
    for alike in constants.REFINEMENTS:
        for _ in range(ITERATIONS):
            if not descent.improve(alike):
                break
        yield descent.plant


class _Descent:
    """On all outputs' weights at once, with at most `count` runs that overlap by half."""

    def __init__(
        self,
        plant_of: Callable[[Sequence[Solution]], Plant],
        solutions: Sequence[Solution],
        steps: Steps,
        rows: Mask,
        count: int,
    ) -> None:
        self._plant_of = plant_of
        self._solutions = solutions
        self._steps = steps[rows]
        self._first = self._weights = np.concatenate([own.weights for own in solutions])
        self._precision = block_diag(*(own.root @ own.root.T for own in solutions))
        scales = [output.scale for output in plant_of(solutions).regression.outputs]
        self._loads = np.transpose([own.disturbance[rows] for own in solutions]) * scales
        own = np.arange(len(self._steps))
        begun = np.maximum.accumulate(own * ~self._steps.around(own, np.array([-1]))[1][:, 0])
        starts = own[(own - begun) % (constants.REFINEMENT_STEPS // 2) == 0]
        self._starts = starts[evenly(len(starts), count)]
        self.plant, self._runs = self._tried(self._weights)
        self._spread = spread_of(self._steps.x[:, : self.plant.window.sensors])
        # A run that has lost its way, as in an unstable plant, says nothing more.
        near = np.logical_and.accumulate((np.abs(self._runs.errors) < self._spread).all(-1))
        self._counted = self._runs.valid & near

    def improve(self, alike: float) -> bool:
        """One step, in which so many errors count as one. Return whether it was taken."""
        if not len(errors := self._runs.errors[self._counted]):
            return False
        units = np.sqrt(2 * alike * np.square(errors).mean(0)) + 1e-4 * self._spread
        slopes = _sensitivities(self.plant, self._runs)[self._counted] / units[:, None]
        slopes = slopes.reshape(errors.size, -1)
        if not np.abs(slopes).max() < 1e8:
            return False
        pull = self._precision @ (self._weights - self._first)
        curvature = slopes.T @ slopes + self._precision
        curvature.flat[:: len(pull) + 1] *= 1 + 1e-12  # or rounding could make it singular
        move = np.linalg.solve(curvature, -slopes.T @ (errors / units).ravel() - pull)
        for size in STEP_SIZES:
            plant, runs = self._tried(weights := self._weights + size * move)
            if self._cost(weights, runs, units) < self._cost(self._weights, self._runs, units):
                self._weights = weights
                self.plant = plant
                self._runs = runs
                return True
        return False

    def _tried(self, weights: Array) -> tuple[Plant, Runs]:
        cuts = np.cumsum([len(own.weights) for own in self._solutions])[:-1]
        parts = zip(self._solutions, np.split(weights, cuts), strict=True)
        plant = self._plant_of([own._replace(weights=part) for own, part in parts])
        length = constants.REFINEMENT_STEPS
        return plant, runs_from(plant, self._steps, self._starts, length, self._loads)

    def _cost(self, weights: Array, runs: Runs, units: Array) -> float:
        moved = weights - self._first
        errors = runs.errors[self._counted] / units
        return float(np.square(errors).sum() + moved @ self._precision @ moved)


def _sensitivities(plant: Plant, runs: Runs) -> Array:
    """(steps, runs, sensors, weights): the predictions' derivatives in the features' weights."""
    window = plant.window
    regression = plant.regression
    (steps, count, _) = runs.x.shape
    flat = runs.x.reshape(steps * count, -1)
    sensors = window.sensors
    lags = window.history + 1
    with np.errstate(all="ignore"):
        slopes = plant.predict_with_slopes(flat)[1][..., window.readings]
        slopes = (slopes + np.eye(*slopes.shape[1:])).reshape(steps, count, sensors, -1)
        z = regression.hyper.inputs(plant.extended(flat))
        features = [output.scale * output.basis(z) for output in regression.outputs]
        ends = np.cumsum([own.shape[1] for own in features])
        # Time runs backward, as in the run itself.
        trail = np.zeros((count, steps + lags, sensors, ends[-1]))
        for j, (own, end) in enumerate(zip(features, ends, strict=True)):
            own = own.reshape(steps, count, -1)[::-1].swapaxes(0, 1)
            trail[:, :steps, j, end - own.shape[-1] : end] = own
        inside = (runs.predicted > plant.limits[0]) & (runs.predicted < plant.limits[1])
        for t, at in enumerate(range(steps, 0, -1)):
            trail[:, at - 1] += slopes[t] @ trail[:, at : at + lags].reshape(count, -1, ends[-1])
            trail[:, at - 1][~inside[t]] = 0.0
    return trail[:, :steps][:, ::-1].swapaxes(0, 1)
