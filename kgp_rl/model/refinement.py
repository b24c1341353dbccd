"""Refining a posterior's mean on the errors of free runs, by Gauss-Newton steps.

One step ahead, noise in the past readings and any fast motion dominate the fit. A free run shows
the slow errors, which matter to a plan. The one-step posterior serves as the prior.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.free_runs import Runs, runs_from
from kgp_rl.model.plant import Plant
from kgp_rl.model.posterior import Solution
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps
from kgp_rl.model.subsets import evenly

REFINEMENTS = (10.0, 1.0)
"""For each refinement, how many errors count as one. Successive errors of a run are alike, so the
first refinement gives them little weight."""
RUN_LENGTH = 60
"""The steps of each free run: three times the usual longest history."""
MOST_NUMBERS = 6e6
"""The most numbers in the Jacobian of the runs' errors, which bounds the time and the memory."""
ITERATIONS = 2
"""The Gauss-Newton steps in each refinement. Each costs one Jacobian."""
STEP_SIZES = (1.0, 0.3, 0.1)
"""The shares of a step that are tried, until one lowers the cost."""

PlantOf = Callable[[Sequence[Solution]], Plant]


def refined(
    plant_of: PlantOf, solutions: Sequence[Solution], steps: Steps, rows: Mask, count: int
) -> list[Plant]:
    """The plant of the `solutions`, and then `count` refinements of it on those rows of `steps`.

    A model with angles stays as it is, and so does one with more weights than the runs have steps.
    """
    plant = plant_of(solutions)
    weights = sum(len(solution.weights) for solution in solutions)
    most_runs = int(MOST_NUMBERS / (RUN_LENGTH * plant.window.sensors * weights))
    has_angles = len(plant.window.encoding.sines) > 0
    if not count or has_angles or most_runs * RUN_LENGTH < weights or not rows.any():
        return [plant] * (count + 1)
    scales = [output.scale for output in plant.regression.outputs]
    disturbances = np.transpose([solution.disturbance[rows] for solution in solutions]) * scales
    descent = _Descent(plant_of, solutions, steps[rows], disturbances, most_runs)
    plants = [plant]
    for alike in REFINEMENTS[:count]:
        for _ in range(ITERATIONS):
            if not descent.improve(alike):
                break
        plants.append(descent.best.plant)
    return plants


class _Trial(NamedTuple):
    """All outputs' weights, one output after the other, with their plant and its free runs."""

    weights: Array
    plant: Plant
    runs: Runs


class _Descent:
    """Minimises |errors / units|^2 + (w - w0)' H (w - w0) over all outputs' weights w at once.

    w0 and H are the mean and the precision of the one-step posterior.
    """

    def __init__(
        self,
        plant_of: PlantOf,
        solutions: Sequence[Solution],
        steps: Steps,
        disturbances: Array,
        most_runs: int,
    ) -> None:
        self._plant_of = plant_of
        self._solutions = solutions
        self._steps = steps
        self._disturbances = disturbances
        self._starts = _starts(steps, most_runs)
        self._mean = np.concatenate([solution.weights for solution in solutions])
        self._precision = block_diag(*(solution.root @ solution.root.T for solution in solutions))
        self.best = self._tried(self._mean)
        self._spread = spread_of(steps.x[:, : self.best.plant.window.sensors])
        # A run counts until its error reaches a sensor's std, as it soon does in an unstable plant.
        near = (np.abs(self.best.runs.errors) < self._spread).all(-1)
        self._counted = self.best.runs.valid & np.logical_and.accumulate(near)

    def improve(self, alike: float) -> bool:
        """Try one step, in which `alike` errors count as one. Return whether it was taken."""
        best = self.best
        errors = best.runs.errors[self._counted]
        if not len(errors):
            return False
        units = np.sqrt(2 * alike * np.square(errors).mean(0)) + 1e-4 * self._spread
        jacobian = _sensitivities(best.plant, best.runs)[self._counted] / units[:, None]
        jacobian = jacobian.reshape(errors.size, -1)
        if not np.abs(jacobian).max() < 1e8:  # it has blown up, or holds a NaN
            return False
        prior_gradient = self._precision @ (best.weights - self._mean)
        hessian = jacobian.T @ jacobian + self._precision
        hessian.flat[:: len(hessian) + 1] *= 1 + 1e-12  # or rounding could make it singular
        move = np.linalg.solve(hessian, -jacobian.T @ (errors / units).ravel() - prior_gradient)
        cost = self._cost(best, units)
        for size in STEP_SIZES:
            trial = self._tried(best.weights + size * move)
            if self._cost(trial, units) < cost:
                self.best = trial
                return True
        return False

    def _tried(self, weights: Array) -> _Trial:
        ends = np.cumsum([len(solution.weights) for solution in self._solutions])
        pairs = zip(self._solutions, np.split(weights, ends[:-1]), strict=True)
        plant = self._plant_of([solution._replace(weights=part) for solution, part in pairs])
        runs = runs_from(plant, self._steps, self._starts, RUN_LENGTH, self._disturbances)
        return _Trial(weights, plant, runs)

    def _cost(self, trial: _Trial, units: Array) -> float:
        moved = trial.weights - self._mean
        errors = trial.runs.errors[self._counted] / units
        return float(np.square(errors).sum() + moved @ self._precision @ moved)


def _starts(steps: Steps, most: int) -> Indices:
    """The rows at which at most so many runs start. In an unbroken stretch they overlap by half."""
    rows = np.arange(len(steps))
    _, has_predecessor = steps.around(rows, np.array([-1]))
    stretch_starts = np.maximum.accumulate(np.where(has_predecessor[:, 0], 0, rows))
    starts = rows[(rows - stretch_starts) % (RUN_LENGTH // 2) == 0]
    return starts[evenly(len(starts), most)]


def _sensitivities(plant: Plant, runs: Runs) -> Array:
    """(steps, runs, sensors, weights): the predictions' derivatives in the features' weights.

    A prediction's derivative is its features, plus its slopes in the past readings times their own
    derivatives. It is 0 where the sensor saturates.
    """
    window = plant.window
    regression = plant.regression
    steps, count, _ = runs.x.shape
    x = runs.x.reshape(steps * count, -1)
    lags = window.history + 1
    with np.errstate(all="ignore"):
        slopes = plant.predict_with_slopes(x)[1][..., window.readings]
        slopes = (slopes + np.eye(*slopes.shape[1:])).reshape(steps, count, window.sensors, -1)
        z = regression.hyper.inputs(plant.extended(x))
        features = [output.scale * output.basis(z) for output in regression.outputs]
        edges = np.cumsum([0] + [part.shape[1] for part in features])
        # Time runs backward along the second axis, as in `free_runs.run`.
        derivatives = np.zeros((count, steps + lags, window.sensors, edges[-1]))
        for j, part in enumerate(features):
            backward = part.reshape(steps, count, -1)[::-1].swapaxes(0, 1)
            derivatives[:, :steps, j, edges[j] : edges[j + 1]] = backward
        inside = (runs.predicted > plant.limits[0]) & (runs.predicted < plant.limits[1])
        for t in range(steps):
            latest = steps - t
            past = derivatives[:, latest : latest + lags].reshape(count, -1, edges[-1])
            derivatives[:, latest - 1] += slopes[t] @ past
            derivatives[:, latest - 1][~inside[t]] = 0.0
    return derivatives[:, :steps][:, ::-1].swapaxes(0, 1)
