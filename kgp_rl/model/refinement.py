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
    first = weights = np.concatenate([own.weights for own in solutions])
    steps, length, sensors = steps[rows], constants.REFINEMENT_STEPS, plant.window.sensors
    count = int(constants.REFINEMENT_SIZE / (length * sensors * len(first)))
    if len(plant.window.chart.sines) or count * length < len(first) or not len(steps):
        yield from [plant] * len(constants.REFINEMENTS)  # angles, or too large a model
        return
    cuts = np.cumsum([len(own.weights) for own in solutions])[:-1]
    precision = block_diag(*(own.root @ own.root.T for own in solutions))
    loads = np.transpose(
        [s.load[rows] * o.scale for s, o in zip(solutions, plant.regression.outputs, strict=True)]
    )
    unbroken = steps.around(np.arange(len(steps)), np.array([-1]))[1][:, 0]
    begun = np.maximum.accumulate(np.arange(len(steps)) * ~unbroken)
    starts = ((np.arange(len(steps)) - begun) % (length // 2) == 0).nonzero()[0]
    starts = starts[evenly(len(starts), count)]

    def tried(weights: Array) -> tuple[Plant, Runs]:
        parts = zip(solutions, np.split(weights, cuts), strict=True)
        plant = plant_of([own._replace(weights=part) for own, part in parts])
        return plant, runs_from(plant, steps, starts, length, loads)

    runs, spread = runs_from(plant, steps, starts, length, loads), spread_of(steps.x[:, :sensors])
    # A run that has lost its way, as in an unstable plant, says nothing more.
    counted = runs.valid & np.logical_and.accumulate((np.abs(runs.errors) < spread).all(-1))
    for alike in constants.REFINEMENTS:
        for _ in range(ITERATIONS * bool(counted.any())):
            # Each row is in two runs.
            units = np.sqrt(2 * alike * np.square(runs.errors[counted]).mean(0)) + 1e-4 * spread
            errors, pull = (runs.errors[counted] / units).ravel(), precision @ (weights - first)
            slopes = (_sensitivities(plant, runs)[counted] / units[:, None]).reshape(
                len(errors), -1
            )
            if not np.abs(slopes).max() < 1e8:
                break
            curvature = slopes.T @ slopes + precision
            curvature.flat[:: len(first) + 1] *= 1 + 1e-12  # or rounding could make it singular
            move = np.linalg.solve(curvature, -slopes.T @ errors - pull)
            for size in STEP_SIZES:
                moved = weights + size * move
                new = tried(moved)
                cost = np.square(new[1].errors[counted] / units).sum()
                if (
                    cost + (moved - first) @ precision @ (moved - first)
                    < errors @ errors + (weights - first) @ pull
                ):
                    weights, (plant, runs) = moved, new
                    break
            else:
                break
        yield plant


def _sensitivities(plant: Plant, runs: Runs) -> Array:
    """(steps, runs, sensors, weights): the predictions' derivatives in the features' weights."""
    window, regression, (steps, count, _) = plant.window, plant.regression, runs.x.shape
    flat, sensors, lags = runs.x.reshape(steps * count, -1), window.sensors, window.history + 1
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
