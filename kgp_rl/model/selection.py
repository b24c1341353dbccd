"""Fitting a plant: the candidates, and the choice among them by held-out free runs."""

import itertools
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import constants
from kgp_rl.model.fitter import Fitter, averaged
from kgp_rl.model.held_out import Folds, Misses, calibrated_band, scores
from kgp_rl.model.plant import Plant, Recipe
from kgp_rl.model.prior import Prior
from kgp_rl.model.regression import Regression


def fit_plant(fitter: Fitter, length: int) -> Plant:
    """Tune the candidates, choose among them and calibrate, on held-out runs of that `length`."""
    return _finished(fitter, length, *_choose(fitter, fitter.folds(length)))


def fit_without_choice(fitter: Fitter, length: int, before: Plant | None) -> Plant:
    """Only the whole GP, tuned from `before`. It suits a measured state, and costs far less."""
    starts = [fit.prior for fit in before.regression.hyper.fits] if before else None
    recipe = Recipe([fitter.tune(starts, fresh=not before)])
    held_out = [fitter.plant(recipe, rows) for rows in fitter.folds(length).others]
    return _finished(fitter, length, recipe, held_out)


def _finished(fitter: Fitter, length: int, recipe: Recipe, held_out: list[Plant]) -> Plant:
    plant = fitter.plant(recipe)
    folds = fitter.folds(length)
    band = calibrated_band(plant, Misses.of(folds, held_out, 1), Misses.of(folds, held_out))
    return calibrated(plant, band)


def refit_plant(fitter: Fitter, before: Plant) -> Plant:
    """New data, with the hyperparameters, the choice and the calibration of `before`."""
    assert before.recipe
    return calibrated(fitter.plant(before.recipe), before.band)


def without_input_selection(fitter: Fitter, plant: Plant) -> Plant:
    """The same GP, with no input ruled out.

    A controller's action follows from the state, so the likelihood can credit either with the
    other's effect. It then drops one of them, and its std shows no doubt. Actions are scaled by
    their range, so one that has used little of it needs a steeper slope to take that credit.
    """
    hyper = plant.regression.hyper
    members = hyper.inputs.members
    z = hyper.inputs(fitter.x)
    spreads = np.sqrt(z.var(0) @ members / members.sum(0)).clip(constants.LEAST_SPREAD, 1)
    usual = Prior.default(len(spreads)).slopes - np.log(spreads)
    priors = [replace(fit.prior, slopes=np.maximum(fit.prior.slopes, usual)) for fit in hyper.fits]
    fits = [replace(fit, prior=prior) for fit, prior in zip(hyper.fits, priors, strict=True)]
    twin = fitter.plant(Recipe([replace(hyper, fits=fits)]))
    return calibrated(replace(twin, recipe=None), plant.band)


def calibrated(plant: Plant, band: Array | None) -> Plant:
    """Its one-step std is widened too, so that all who read a std get the calibrated one."""
    if band is None:
        return plant
    encoding = plant.window.encoding
    widenings = (
        band[0, np.r_[encoding.plain, encoding.sines]].clip(1, constants.MAX_WIDENING).tolist()
    )
    outputs = [
        replace(o, widening=w) for o, w in zip(plant.regression.outputs, widenings, strict=True)
    ]
    return replace(plant, regression=Regression(plant.regression.hyper, outputs), band=band)


def _choose(fitter: Fitter, folds: Folds) -> tuple[Recipe, list[Plant]]:
    """Among the linear GP, the whole one, and their average. Also the winner's held-out plants."""
    hypers = [linear := fitter.tune_linear(), fitter.tune_smooth(linear)]
    most = len(constants.REFINEMENTS)
    mixes = {(0,): 0, (0, 1): 2, (1,): 4}
    plants = [[fitter.refinements(own, rows, most) for own in hypers] for rows in folds.others]
    options = []
    handicaps = []
    for (mix, handicap), k in itertools.product(mixes.items(), range(most + 1)):
        held_out = [averaged([fold[i][k] for i in mix]) for fold in plants]
        options.append((Recipe([hypers[i] for i in mix], k), held_out))
        handicaps.append(constants.HANDICAP ** (handicap + k))
    return options[(scores([folds.curve(own) for _, own in options]) * handicaps).argmin()]
