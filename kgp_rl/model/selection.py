"""Fitting a plant: the candidates, the choice among them by held-out free runs, and calibration."""

from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import refinement
from kgp_rl.model.fitter import Fitter, averaged
from kgp_rl.model.held_out import Folds, Residuals, calibrated_band, scores
from kgp_rl.model.linearisation import jacobians
from kgp_rl.model.plant import Plant, Recipe
from kgp_rl.model.prior import spread_of
from kgp_rl.model.regression import Regression
from kgp_rl.model.responses import modes_of
from kgp_rl.model.stability import LONG_RUN

HANDICAP = 1.07
"""The held-out errors of a short log are noisy. So a candidate must win by this factor for each
refinement, twice more if it is half nonlinear, and four times more if wholly."""
SHORT_RUN = 10
"""The steps after any long delay over which candidates are compared, if the plant seems unstable.
Feedback keeps such a plant in its log, so long runs favour a model that is too stable. If it only
seems so, as it can in a loop without dither, a refinement wins within these steps too."""
MOST_WIDENING = 10.0
"""The largest factor on the one-step std. Larger errors are outliers, which no width describes."""
LEAST_SPREAD = 0.01
"""An input that has hardly moved counts as having this std, which keeps its slope's std finite."""


def fit_plant(fitter: Fitter, length: int) -> Plant:
    """Tune the candidates, choose among them and calibrate, on held-out runs of that `length`."""
    folds = fitter.folds(length)
    return _final_plant(fitter, folds, _choose(fitter, folds))


def fit_without_choice(fitter: Fitter, length: int, before: Plant | None) -> Plant:
    """Fit only the whole GP, from `before`. That suits a measured state, and costs far less."""
    hyper = fitter.tune(before.recipe.parts[-1].priors, fresh=False) if before else fitter.tune()
    folds = fitter.folds(length)
    return _final_plant(fitter, folds, fitter.held_out(Recipe([hyper]), folds))


def refit_plant(fitter: Fitter, before: Plant) -> Plant:
    """Fit new data, with the hyperparameters, the choice and the calibration of `before`."""
    return _calibrated(fitter.plant(before.recipe), before.band)


def without_input_selection(fitter: Fitter, plant: Plant) -> Plant:
    """The same GP, with no input ruled out. Its std shows what the data leave open.

    A controller's action follows from the state, so the likelihood can credit either with the
    other's effect. It then drops one of them, and the std stays small. Actions are scaled by their
    range, so one that has used little of it needs a steeper slope to take that credit.
    """
    hyper = plant.recipe.parts[-1]
    members = hyper.inputs.members
    variances = hyper.inputs(fitter.x).var(0) @ members / members.sum(0)
    spreads = np.sqrt(variances).clip(LEAST_SPREAD, 1)
    least_slopes = hyper.inputs.default_prior().slopes - np.log(spreads)
    fits = [
        replace(fit, prior=replace(fit.prior, slopes=np.maximum(fit.prior.slopes, least_slopes)))
        for fit in hyper.fits
    ]
    return _calibrated(fitter.plant(Recipe([replace(hyper, fits=fits)])), plant.band)


def _choose(fitter: Fitter, folds: Folds) -> list[Plant]:
    """The held-out plants of the best candidate, one for each block.

    The candidates are the linear GP, the whole one and their average, each after each refinement.
    The best one is then tried with exact integrators, which is simpler.
    """
    linear_hyper = fitter.tune_linear()
    most = len(refinement.REFINEMENTS)
    whole_hyper = fitter.tune_smooth(linear_hyper)
    linear_plants = [fitter.refinements(linear_hyper, rows, most) for rows in folds.others]
    whole_plants = [fitter.refinements(whole_hyper, rows, most) for rows in folds.others]
    candidates = []
    handicaps = []
    for k in range(most + 1):
        linear = [plants[k] for plants in linear_plants]
        whole = [plants[k] for plants in whole_plants]
        average = [averaged(pair) for pair in zip(linear, whole, strict=True)]
        candidates += [linear, average, whole]
        handicaps += [HANDICAP**k, HANDICAP ** (k + 2), HANDICAP ** (k + 4)]
    shows_poles = len(fitter.steps) >= LONG_RUN  # those of a shorter log are too rough to act on
    if shows_poles and modes_of(candidates[0][0], fitter.steps).is_unstable:
        folds = fitter.folds(min(folds.length, fitter.window.longest_delay + SHORT_RUN))
    curves = [folds.curve(plants) for plants in candidates]
    best = int((scores(curves) * handicaps).argmin())
    recipe = _with_integrators(fitter, candidates[best][0]) if shows_poles else None
    if recipe:
        integrating = fitter.held_out(recipe, folds)
        errors = scores([curves[best], folds.curve(integrating)])
        if errors[1] < HANDICAP * errors[0]:
            return integrating
    return candidates[best]


def _with_integrators(fitter: Fitter, plant: Plant) -> Recipe | None:
    """The plant's recipe without the levels of the sensors that seem to integrate, if any do.

    A fit leaves an integrator a slight leak or growth, which decides a long free run.
    """
    if plant.physics:
        return None
    window = plant.window
    transition, _ = jacobians(plant, plant.sample)
    poles, shapes = np.linalg.eig(transition)
    plain = window.encoding.plain
    is_slow = (np.abs(poles - 1) < 1 / LONG_RUN) & shapes[: len(plain)].any(0)
    measured = len(plain) + np.arange(window.disturbances)
    is_slow &= ~shapes[measured].any(0)  # a disturbance stays as it is, and is no integrator
    if not is_slow.any():
        return None
    sizes = np.abs(shapes[: len(plain), is_slow]) / spread_of(fitter.x[:, plain])[:, None]
    levels = np.isin(np.arange(len(plant.recipe.parts[0].priors[0].slopes)), plain[sizes.argmax(0)])
    parts = [hyper.without(np.tile(levels, (len(hyper.fits), 1))) for hyper in plant.recipe.parts]
    return replace(plant.recipe, parts=parts)


def _final_plant(fitter: Fitter, folds: Folds, held_out: list[Plant]) -> Plant:
    """The recipe of the `held_out` plants on all rows, calibrated by their errors."""
    plant = fitter.plant(held_out[0].recipe)
    one_step = Residuals.of(folds, held_out, 1)
    free = Residuals.of(folds, held_out, folds.length)
    return _calibrated(plant, calibrated_band(plant, one_step, free))


def _calibrated(plant: Plant, band: Array) -> Plant:
    """The plant with that band. Its one-step std is widened too, so every std is calibrated."""
    widenings = band[0, plant.window.encoding.columns[0]].clip(1, MOST_WIDENING).tolist()
    pairs = zip(plant.regression.outputs, widenings, strict=True)
    outputs = [replace(output, widening=widening) for output, widening in pairs]
    return replace(plant, regression=Regression(plant.regression.hyper, outputs), band=band)
