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
from kgp_rl.model.responses import modes_of
from kgp_rl.model.series import Series, Steps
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
    spreads: Array
    """What the errors are to be compared with: the readings' std or, if that is less, how far the
    readings move within a run."""
    measured: Array
    """(rows, sensors), for plots."""
    runs: list[PlottedRun]

    def figures(self) -> dict[str, Any]:
        return {"method": self.method} | {key: getattr(self, key).tolist() for key in FIGURES}


def on_blocks(plant: Plant, normaliser: ActionNormaliser, experiment: Experiment) -> Validation:
    """Each block of the plant's own data is predicted from the others, and so is its band."""
    fitter = experiment.fitter(plant, normaliser)
    length = _meaningful_length(plant, fitter.steps, experiment) or experiment.length
    folds = fitter.folds(length)
    plants = fitter.held_out(plant.recipe, folds)
    one_step = Residuals.of(folds, plants, 1)
    free = Residuals.of(folds, plants, length)
    bands = [
        calibrated_band(own, one_step.where(one_step.blocks != k), free.where(free.blocks != k))
        for k, own in enumerate(plants)
    ]
    window, steps = best_linear(plant.window, experiment.series, normaliser, length)
    where = f"{len(plants)} held-out blocks of {len(fitter.steps):,} steps"
    return _of_short_runs(folds, plants, bands, held_out_linear(window, steps, length), where)


def on_series(
    plant: Plant, normaliser: ActionNormaliser, experiment: Experiment, series: Series, known: int
) -> Validation:
    """One free run through each unbroken stretch of other data or, if it would run away, many."""
    own_steps = experiment.fitter(plant, normaliser).steps
    length = _meaningful_length(plant, own_steps, experiment)
    window, steps = best_linear(
        plant.window, experiment.series, normaliser, length or experiment.length
    )
    linear = fit_linear(window, steps)
    measured = series.values[:, : window.sensors]
    thinned = series.thinned(window.sensors, MOST_SINGLE_STEPS)
    if length:
        ours, its = (_after(known, one, normaliser, thinned) for one in (plant, linear))
        folds = Folds(ours, 0, length)
        count = len(folds.blocks)
        of_linear = Folds(its, 0, length), [linear] * count
        return _of_short_runs(
            folds, [plant] * count, [plant.band] * count, of_linear, "another log"
        )

    simulated = simulate(plant, normaliser, series, known)
    scored = simulated.predicted & ~np.isnan(measured).any(1)
    if not scored.any():
        raise _no_readings(known)
    apart = window.encoding.apart
    errors = apart(simulated.mean, measured)[scored]
    linear_errors = apart(simulate(linear, normaliser, series, known).mean, measured)[scored]
    edges = np.flatnonzero(np.diff(simulated.predicted, prepend=False, append=False))
    return Validation(
        method=f"a free run of {scored.sum():,} steps through another log, "
        f"after {known} known rows",
        one_step=_one_step_error(plant, normaliser, thinned, known),
        linear_one_step=_one_step_error(linear, normaliser, thinned, known),
        free_run=_rms(errors),
        linear_free_run=_rms(linear_errors),
        coverage=(np.abs(errors) <= Z * simulated.std[scored]).mean(0),
        spreads=np.nanstd(measured, axis=0),
        measured=measured,
        runs=[
            PlottedRun(start, simulated.mean[start:stop], simulated.std[start:stop])
            for start, stop in edges.reshape(-1, 2).tolist()
        ],
    )


def _meaningful_length(plant: Plant, steps: Steps, experiment: Experiment) -> int | None:
    """That of free runs, if longer ones must part from the log however good the model is."""
    modes = modes_of(plant, steps)
    if modes.is_unstable:
        return min(modes.span, experiment.length)
    return experiment.length if modes.integrates else None


def _of_short_runs(
    folds: Folds,
    plants: list[Plant],
    bands: list[Array],
    linear: tuple[Folds, list[Plant]],
    where: str,
) -> Validation:
    """Each block of the `folds` has its plant and its band."""
    steps = folds.steps
    encoding = plants[0].window.encoding
    free = Residuals.of(folds, plants, folds.length)
    inside = [free.where(free.blocks == k).inside(band) for k, band in enumerate(bands)]
    plotted = []
    for plant, band, block in zip(plants, bands, folds.blocks, strict=True):
        plotted += _plotted_runs(plant, band, folds, block)
    measured = encoding.moved(steps.x, steps.y)
    moves = [
        encoding.apart(runs.measured, runs.x[0, :, : encoding.observed])[runs.valid]
        for runs in folds.runs(plants, folds.length)
    ]
    spreads = measured.std(0)
    if not modes_of(plants[0], steps).is_unstable:
        spreads = np.minimum(spreads, _rms(np.vstack(moves)))
    linear_folds, linear_plants = linear
    return Validation(
        method=f"free runs of up to {free.ahead.max()} steps, in {where}",
        one_step=_rms_of_runs(folds.runs(plants, 1)),
        linear_one_step=_rms_of_runs(linear_folds.runs(linear_plants, 1)),
        free_run=_rms(free.errors),
        linear_free_run=_rms_of_runs(linear_folds.runs(linear_plants, folds.length)),
        coverage=np.concatenate(inside).mean(0),
        spreads=spreads,
        measured=measured,
        runs=plotted,
    )


def _after(known: int, plant: Plant, normaliser: ActionNormaliser, series: Series) -> Steps:
    """The steps that follow the `known` rows of each stretch."""
    steps = plant.window.steps(series, normaliser)
    if not (steps.times >= known - 1).any():
        raise _no_readings(known)
    return steps[steps.times >= known - 1]


def _no_readings(known: int) -> InputError:
    return InputError(f"The log has no readings after its {known} known rows, so no error.")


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
