"""How many past steps a model keeps: those that its fading memory has not switched off."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import constants, posterior
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.held_out import scores
from kgp_rl.model.likelihood import Sample
from kgp_rl.model.plant import Recipe
from kgp_rl.model.regression import Hyperparameters
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window

POINTS = 100
"""Inducing points in the fits that are compared."""


def choose_history(
    longest: Window, steps: Steps, *, price: float, length: int, gain: float | None
) -> int:
    """At most that of `longest`. Each past step must raise a row's log likelihood by its `price`.

    Lags can also stand in for a nonlinearity. So, unless a linear model with them is far better
    than a GP without, they must divide the held-out error of free runs of that `length` by `gain`.
    None is for a history that is in use: once a controller holds the plant still, the rows that are
    held out can no longer show its worth.
    """
    if not (most := longest.affordable(steps)):
        return 0

    def fitter(history: int, whole: int) -> Fitter:
        return Fitter(*longest.shortened(steps[steps.times >= whole], history), POINTS)

    bare = fitter(0, 0).tune()
    jumps = 1 - min(len(fit.trusted) for fit in bare.fits) / len(bare.y)
    exact = _unexplained(bare).max() < constants.EXACT
    if exact and jumps < constants.EXACT:
        return 0
    linear = (full := fitter(most, most)).tune_linear()
    if exact and _unexplained(linear).max() > constants.EXACT:
        return 0  # the jumps are contacts, and not the few steps that show a lag
    hypers = [linear, full.tune_smooth(linear)]
    losses = _losses(full, hypers[1], range(most + 1), bare)
    history = int(np.argmin(losses + price * np.arange(most + 1)))
    beaten = _leaves_far_more(bare, linear)
    beats = _leaves_far_more(linear, bare)
    if not (gain and history) or (beaten and not beats):
        return history
    lagged = fitter(history, history)
    curves = []
    hypers = [lagged.tune([fit.prior for fit in own.fits], fresh=False) for own in hypers]
    for own, hyper in (fitter(0, history), bare), (lagged, hypers[0]), (lagged, hypers[1]):
        folds = own.folds(length)
        curves.append(folds.curve([own.plant(Recipe([hyper]), rows) for rows in folds.others]))
    errors = scores(curves)
    # A linear model's free runs are tame, so they can win even where it explains far less.
    return history if errors[0] > gain * errors[1 + int(beats) :].min() else 0


def long_dead_time(longest: Window, steps: Steps, usual: int) -> int | None:
    """A history beyond the `usual` one, if a linear model is far better with it."""
    if (most := longest.affordable(steps)) <= usual:
        return None
    full = Fitter(*longest.shortened(steps[steps.times >= most], most), POINTS)
    linear = full.tune_linear()
    tried = np.linspace(usual, most, 12).round().astype(int).tolist()
    losses = _losses(full, linear, tried)
    if losses[0] - losses.min() < constants.LONG_GAIN:
        return None
    return tried[(losses < losses.min() + constants.LONG_GAIN / 4).argmax()]


def _leaves_far_more(one: Hyperparameters, other: Hyperparameters) -> bool:
    """Of any output."""
    least = (constants.EVIDENT * _unexplained(other)).clip(constants.EXACT)
    return bool((_unexplained(one) > least).any())


def _unexplained(hyper: Hyperparameters) -> Array:
    """The share of each output's spread that is put down to the noise and the load."""
    priors = [fit.prior for fit in hyper.fits]
    variances = [p.noise_variance + constants.HEAD_START * p.drift_variance for p in priors]
    return np.sqrt(variances) * [fit.scale > 0 for fit in hyper.fits]


def _losses(
    full: Fitter,
    hyper: Hyperparameters,
    histories: Iterable[int],
    bare: Hyperparameters | None = None,
) -> Array:
    """A row's negative log likelihood with the memory cut to each history. At 0 it is `bare`'s."""
    rows = posterior.sample_rows(hyper.inputs, hyper.inputs(full.steps.x))
    moving = [j for j, fit in enumerate(hyper.fits) if fit.scale]
    walk = full.steps.clock.of(rows).walk()
    totals = []
    for history in histories:
        window, steps = full.window.shortened(full.steps, history)
        inputs = window.inputs(steps.x)
        fits = hyper.fits
        if bare and not history:
            pairs = zip(hyper.fits, bare.fits, strict=True)
            inputs = bare.inputs
            fits = [
                replace(own, trusted=fit.trusted, scale=own.scale or fit.scale)
                for fit, own in pairs
            ]
        z = inputs(steps.x[rows])
        totals.append(sum(fits[j].loss(Sample(inputs, z, hyper.y[:, j], walk)) for j in moving))
    return np.array(totals) / len(rows)
