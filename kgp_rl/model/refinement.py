"""Refining a posterior's mean on the errors of free runs, by Gauss-Newton steps.

One step ahead, noise in the past readings and any fast motion dominate the fit. A free run shows
the slow errors, which matter to a plan. The one-step posterior serves as the prior.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from kgp_rl.core.arrays import Array, Indices, Mask, stretch_starts
from kgp_rl.model.free_runs import Runs, runs_from
from kgp_rl.model.plant import Plant
from kgp_rl.model.posterior import FeatureTable, Solution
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
"""The Gauss-Newton steps in each refinement. Each costs one Jacobian, and is kept only if it
lowers the cost."""


def refined(
    plant: Plant,
    table: FeatureTable,
    solutions: Sequence[Solution],
    steps: Steps,
    rows: Mask,
    count: int,
) -> list[Plant]:
    """The `plant` of the table's `solutions`, and `count` refinements on those rows of `steps`.

    A model with angles stays as it is, and so does one with more weights than the runs have steps.
    """
    rows = rows & ~table.outliers.any(1)
    size = sum(len(solution.weights) for solution in solutions)
    most_runs = int(MOST_NUMBERS / (RUN_LENGTH * plant.window.sensors * size))
    has_angles = len(plant.window.encoding.sines) > 0
    if not count or has_angles or most_runs * RUN_LENGTH < size or not rows.any():
        return [plant] * (count + 1)
    scales = [output.scale for output in plant.regression.outputs]
    disturbances = np.transpose([solution.disturbance[rows] for solution in solutions]) * scales
    steps = steps[rows]
    starts = _starts(steps, most_runs)
    edges = np.cumsum([len(solution.weights) for solution in solutions])[:-1]

    def tried(weights: Array) -> _Trial:
        pairs = zip(solutions, np.split(weights, edges), strict=True)
        regression = table.regression([own._replace(weights=part) for own, part in pairs])
        moved = replace(plant, regression=regression)
        return _Trial(weights, moved, runs_from(moved, steps, starts, RUN_LENGTH, disturbances))

    spread = spread_of(steps.x[:, : plant.window.sensors])
    return [plant, *islice(_descend(tried, solutions, spread), count)]


class _Trial(NamedTuple):
    """All outputs' weights, one output after the other, with their plant and its free runs."""

    weights: Array
    plant: Plant
    runs: Runs


def _descend(
    tried: Callable[[Array], _Trial], solutions: Sequence[Solution], spread: Array
) -> Iterator[Plant]:
    """The plant after each of the REFINEMENTS. `spread` has each sensor's std.

    They minimise |errors / units|^2 + (w - w0)' H (w - w0) over all outputs' weights w at once.
    w0 and H are the mean and the precision of the one-step posterior.
    """
    mean = np.concatenate([solution.weights for solution in solutions])
    precision = block_diag(*(solution.root @ solution.root.T for solution in solutions))
    best = tried(mean)
    # A run counts until its error reaches a sensor's std, as it soon does in an unstable plant.
    near = (np.abs(best.runs.errors) < spread).all(-1)
    counted = best.runs.valid & np.logical_and.accumulate(near)

    def cost(trial: _Trial, units: Array) -> float:
        moved = trial.weights - mean
        errors = trial.runs.errors[counted] / units
        return float(np.square(errors).sum() + moved @ precision @ moved)

    for alike in REFINEMENTS:
        for _ in range(ITERATIONS if counted.any() else 0):
            errors = best.runs.errors[counted]
            units = np.sqrt(2 * alike * np.square(errors).mean(0)) + 1e-4 * spread
            jacobian = _sensitivities(best.plant, best.runs)[counted] / units[:, None]
            jacobian = jacobian.reshape(errors.size, -1)
            if not np.abs(jacobian).max() < 1e8:  # it has blown up, or holds a NaN
                break
            gradient = jacobian.T @ (errors / units).ravel() + precision @ (best.weights - mean)
            hessian = jacobian.T @ jacobian + precision
            hessian.flat[:: len(hessian) + 1] *= 1 + 1e-12  # or rounding could make it singular
            trial = tried(best.weights - np.linalg.solve(hessian, gradient))
            if not cost(trial, units) < cost(best, units):
                break
            best = trial
        yield best.plant


def _starts(steps: Steps, most: int) -> Indices:
    """The rows at which at most so many runs start. In an unbroken stretch they overlap by half."""
    rows = np.arange(len(steps))
    _, has_predecessor = steps.around(rows, np.array([-1]))
    starts = rows[(rows - stretch_starts(has_predecessor[:, 0])) % (RUN_LENGTH // 2) == 0]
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
        slopes += np.eye(*slopes.shape[1:])
        # A Gauss-Newton step is checked by its cost, so single precision will do for its slopes.
        in_past = slopes.astype(np.float32).reshape(steps, count, window.sensors, -1)
        z = regression.hyper.inputs(plant.extended(x))
        features = [output.scale * output.basis(z) for output in regression.outputs]
        edges = np.cumsum([0] + [part.shape[1] for part in features])
        # Time runs backward along the second axis, as in `free_runs.run`.
        derivatives = np.zeros((count, steps + lags, window.sensors, edges[-1]), np.float32)
        for j, part in enumerate(features):
            backward = part.reshape(steps, count, -1)[::-1].swapaxes(0, 1)
            derivatives[:, :steps, j, edges[j] : edges[j + 1]] = backward
        inside = (runs.predicted > plant.limits[0]) & (runs.predicted < plant.limits[1])
        for t in range(steps):
            latest = steps - t
            past = derivatives[:, latest : latest + lags].reshape(count, -1, edges[-1])
            derivatives[:, latest - 1] += in_past[t] @ past
            derivatives[:, latest - 1][~inside[t]] = 0.0
    return derivatives[:, :steps][:, ::-1].swapaxes(0, 1)
