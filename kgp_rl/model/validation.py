"""How well a plant's model predicts rows that it was not fitted to, beside a linear model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.errors import InputError
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.free_runs import Runs, band_factors, one_step_stds, runs_from
from kgp_rl.model.held_out import Folds, Residuals, Z, calibrated_band
from kgp_rl.model.linear import best_linear, fit_linear, held_out_linear
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Series
from kgp_rl.model.simulation import simulate

FIGURES = ("one_step", "linear_one_step", "free_run", "linear_free_run", "coverage")
MOST_SINGLE_STEPS = 20_000
"""The one-step errors on another log are from at most so many steps, which bounds the memory."""


@dataclass
class Experiment:
    """What a plant was fitted to, and how."""

    series: Series
    length: int
    """The steps of the held-out free runs."""
    points: int
    """The most inducing points."""

    def fitter(self, plant: Plant, normaliser: ActionNormaliser) -> Fitter:
        steps = plant.window.usable(plant.window.steps(self.series, normaliser))
        return Fitter(plant.window, steps, self.points, plant.physics)


class PlottedRun(NamedTuple):
    start: int
    """The row of `Validation.measured` at which the run starts."""
    means: Array
    """(steps, sensors), as is `stds`."""
    stds: Array


@dataclass
class Validation:
    """Each of `FIGURES` has one entry for each sensor. Errors are rms, in the sensor's unit."""

    method: str
    one_step: Array
    linear_one_step: Array
    free_run: Array
    linear_free_run: Array
    coverage: Array
    """The share of the free run's readings that lie in its 95% band."""
    measured: Array
    """(rows, sensors), for plots."""
    runs: list[PlottedRun]

    def figures(self) -> dict[str, Any]:
        return {"method": self.method} | {key: getattr(self, key).tolist() for key in FIGURES}


def on_blocks(plant: Plant, normaliser: ActionNormaliser, experiment: Experiment) -> Validation:
    """Each block of the plant's own data is predicted from the others, and so is its band."""
    fitter = experiment.fitter(plant, normaliser)
    length = experiment.length
    folds = fitter.folds(length)
    plants = fitter.held_out(plant.recipe, folds)
    one_step = Residuals.of(folds, plants, 1)
    free = Residuals.of(folds, plants, length)
    inside = []
    runs = []
    for k, held_out in enumerate(plants):
        others = one_step.where(one_step.blocks != k)
        band = calibrated_band(held_out, others, free.where(free.blocks != k))
        inside.append(free.where(free.blocks == k).inside(band))
        runs += _plotted_runs(held_out, band, folds, folds.blocks[k])

    window, steps = best_linear(plant.window, experiment.series, normaliser, length)
    linear_folds, linear_plants = held_out_linear(window, steps, length)
    return Validation(
        method=f"free runs of up to {free.ahead.max()} steps, in {len(plants)} held-out blocks of "
        f"{len(fitter.steps):,} steps",
        one_step=_rms(one_step.errors),
        linear_one_step=_rms_of_runs(linear_folds.runs(linear_plants, 1)),
        free_run=_rms(free.errors),
        linear_free_run=_rms_of_runs(linear_folds.runs(linear_plants, length)),
        coverage=np.concatenate(inside).mean(0),
        measured=plant.window.encoding.moved(fitter.steps.x, fitter.steps.y),
        runs=runs,
    )


def on_series(
    plant: Plant, normaliser: ActionNormaliser, experiment: Experiment, series: Series, known: int
) -> Validation:
    """One free run through each unbroken stretch of other data."""
    window, steps = best_linear(plant.window, experiment.series, normaliser, experiment.length)
    linear = fit_linear(window, steps)
    simulated = simulate(plant, normaliser, series, known)
    measured = series.values[:, : window.sensors]
    scored = simulated.predicted & ~np.isnan(measured).any(1)
    if not scored.any():
        raise InputError(f"The log has no readings after its {known} known rows, so no error.")
    apart = window.encoding.apart
    errors = apart(simulated.mean, measured)[scored]
    linear_errors = apart(simulate(linear, normaliser, series, known).mean, measured)[scored]
    thinned = series.thinned(window.sensors, MOST_SINGLE_STEPS)
    edges = np.flatnonzero(np.diff(simulated.predicted, prepend=False, append=False))
    return Validation(
        method=f"a free run of {scored.sum():,} steps through another log, "
        f"after {known} known rows",
        one_step=_one_step_error(plant, normaliser, thinned, known),
        linear_one_step=_one_step_error(linear, normaliser, thinned, known),
        free_run=_rms(errors),
        linear_free_run=_rms(linear_errors),
        coverage=(np.abs(errors) <= Z * simulated.std[scored]).mean(0),
        measured=measured,
        runs=[
            PlottedRun(start, simulated.mean[start:stop], simulated.std[start:stop])
            for start, stop in edges.reshape(-1, 2).tolist()
        ],
    )


def _plotted_runs(plant: Plant, band: Array, folds: Folds, block: Indices) -> list[PlottedRun]:
    """Runs that cover the rows of a `block`, each from where the last one ended."""
    steps = folds.steps[: block[-1] + 1]
    plotted = []
    start = int(block[0])
    while start < len(steps):
        runs = runs_from(plant, steps, np.array([start]), folds.length)
        factors = band_factors(band, np.arange(len(runs.x)) + 1)
        stds = one_step_stds(plant, runs.x)[:, 0] * factors
        plotted.append(PlottedRun(start, runs.predicted[:, 0], stds))
        start += len(runs.x)
    return plotted


def _one_step_error(
    plant: Plant, normaliser: ActionNormaliser, series: Series, known: int
) -> Array:
    """The rms error over the steps that follow the `known` rows of each stretch."""
    steps = plant.window.steps(series, normaliser)
    starts = np.flatnonzero(steps.times >= min(known - 1, steps.times.max()))
    return _rms(runs_from(plant, steps, starts, 1).errors[0])


def _rms_of_runs(blocks: list[Runs]) -> Array:
    return _rms(np.vstack([runs.errors[runs.valid] for runs in blocks]))


def _rms(errors: Array) -> Array:
    return np.sqrt(np.square(errors).mean(0))
