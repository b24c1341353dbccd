"""How well a plant's model predicts rows that it was not fitted to, beside a linear model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.free_runs import band_factors, doubts, runs_from
from kgp_rl.model.held_out import Folds, Misses, Z, calibrated_band
from kgp_rl.model.linear import best_linear, fit_linear
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.series import Series
from kgp_rl.model.simulation import simulate

FIGURES = ("one_step", "linear_one_step", "free_run", "linear_free_run", "coverage")


@dataclass
class Experiment:
    """What a plant was fitted to, and how."""

    series: Series
    length: int
    """Of the held-out free runs."""
    points: int

    def fitter(self, plant: Plant, normaliser: ActionNormaliser) -> Fitter:
        steps = plant.window.trusted(plant.window.steps(self.series, normaliser))
        return Fitter(plant.window, steps, self.points, plant.physics)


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
    runs: list[tuple[int, Array, Array]]
    """The row at which each plotted run starts, and its means and stds."""

    def figures(self) -> dict[str, Any]:
        return {"method": self.method} | {key: getattr(self, key).tolist() for key in FIGURES}


def on_blocks(plant: Plant, normaliser: ActionNormaliser, experiment: Experiment) -> Validation:
    """Each block of the plant's own data is predicted from the others, and so is its band."""
    assert plant.recipe
    fitter = experiment.fitter(plant, normaliser)
    length = experiment.length
    folds = fitter.folds(length)
    steps = fitter.steps
    plants = [fitter.plant(plant.recipe, rows) for rows in folds.others]
    single = Misses.of(folds, plants, 1)
    free = Misses.of(folds, plants)
    inside = []
    runs = []
    for k, (own, block) in enumerate(zip(plants, folds.blocks, strict=True)):
        band = calibrated_band(own, single.where(single.blocks != k), free.where(free.blocks != k))
        inside.append(free.where(free.blocks == k).inside(band))
        at = block[0]
        while at <= block[-1]:
            shown = runs_from(own, steps[: block[-1] + 1], np.array([at]), length)
            factors = band_factors(band, np.arange(len(shown.x)) + 1)
            runs.append((int(at), shown.predicted[:, 0], doubts(own, shown.x)[:, 0] * factors))
            at += len(shown.x)
    window, whole = best_linear(plant.window, experiment.series, normaliser, length)
    others = Folds(whole, window.history, length)
    linear = [fit_linear(window, whole, rows) for rows in others.others]
    errors = [np.vstack([r.errors[r.valid] for r in others.runs(linear, n)]) for n in (1, length)]
    encoding = plant.window.encoding
    return Validation(
        f"free runs of up to {free.ahead.max()} steps, in {len(plants)} held-out blocks of "
        f"{len(steps):,} steps",
        _rms(single.errors),
        _rms(errors[0]),
        _rms(free.errors),
        _rms(errors[1]),
        np.concatenate(inside).mean(0),
        encoding.observation(encoding.state(steps.x) + steps.y),
        runs,
    )


def on_series(
    plant: Plant, normaliser: ActionNormaliser, experiment: Experiment, series: Series, known: int
) -> Validation:
    """One free run through each unbroken stretch of other data."""
    linear = fit_linear(
        *best_linear(plant.window, experiment.series, normaliser, experiment.length)
    )
    ours, theirs = (simulate(one, normaliser, series, known) for one in (plant, linear))
    measured = series.values[:, : plant.window.sensors]
    scored = ours.predicted & ~np.isnan(measured).any(1)
    if not scored.any():
        raise InputError(f"The log has no readings after its {known} known rows, so no error.")
    single = []
    thinned = series.thinned(plant.window.sensors, 20_000)
    for one in plant, linear:
        steps = one.window.steps(thinned, normaliser)
        starts = (steps.times >= min(known - 1, steps.times.max())).nonzero()[0]
        single.append(runs_from(one, steps, starts, 1).errors[0])
    errors = (ours.mean - measured)[scored]
    edges = np.diff(ours.predicted, prepend=False, append=False).nonzero()[0].reshape(-1, 2)
    return Validation(
        f"a free run of {scored.sum():,} steps through another log, after {known} known rows",
        _rms(single[0]),
        _rms(single[1]),
        _rms(errors),
        _rms((theirs.mean - measured)[scored]),
        (np.abs(errors) <= Z * ours.std[scored]).mean(0),
        measured,
        [(a, ours.mean[a:b], ours.std[a:b]) for a, b in edges.tolist()],
    )


def _rms(errors: Array) -> Array:
    return np.sqrt(np.square(errors).mean(0))
