"""How many past steps a model keeps: those that its fading memory has not switched off."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import posterior
from kgp_rl.model.constants import INITIAL_WALK_STEPS
from kgp_rl.model.fitter import Fitter
from kgp_rl.model.held_out import ErrorCurve, scores
from kgp_rl.model.likelihood import Sample
from kgp_rl.model.plant import Recipe
from kgp_rl.model.regression import Hyperparameters
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window

POINTS = 100
"""The inducing points in the fits that are compared."""
EXACT = 0.02
"""A model is exact if it leaves under this share of each output's std unexplained. It needs no
history if it also takes under this share of the rows for outliers."""
FAR_WORSE = 3.0
"""A model is far worse than another if it leaves so many times as much of an output unexplained."""


def choose_history(
    longest: Window,
    steps: Steps,
    *,
    price: float,
    length: int,
    gain: float | None,
    brief: bool = False,
) -> int:
    """The past steps that a model of `steps` should keep, up to those of `longest`.

    Each past step must raise a row's log likelihood by `price`. But lags can also stand in for a
    nonlinearity. So, unless a linear model with them is far better than a GP without, they must
    also divide the held-out error of free runs of that `length` by `gain`.

    A `gain` of None skips that test, for a history that is in use: once a controller holds the
    plant still, held-out rows can no longer show its worth.

    A `brief` choice tunes its models on few rows. Those show a large gain at a tenth of the cost.
    """
    most = longest.affordable(steps)
    if not most:
        return 0
    static = _fitter(longest, steps, history=0, skipped=0).tune()
    is_exact = _unexplained(static).max() < EXACT
    outlier_share = 1 - min(len(fit.inliers) for fit in static.fits) / len(static.y)
    if is_exact and outlier_share < EXACT:
        return 0
    full = _fitter(longest, steps, history=most, skipped=most, brief=brief)
    linear = full.tune_linear()
    if is_exact and _unexplained(linear).max() > EXACT:
        return 0  # the outliers are contacts, and not the few steps that show a lag
    smooth = full.tune_smooth(linear)
    losses = _losses(full, smooth, range(most + 1), static)
    history = int(np.argmin(losses + price * np.arange(most + 1)))
    if not (gain and history):
        return history

    # A linear model's free runs are tame, so they can win even where it explains far less.
    linear_is_poor = _is_far_worse(linear, static)
    if _is_far_worse(static, linear) and not linear_is_poor:
        return history
    lagged = _fitter(longest, steps, history=history, skipped=history, brief=brief)
    static_error, linear_error, smooth_error = scores(
        [
            _curve(_fitter(longest, steps, history=0, skipped=history), static, length),
            _curve(lagged, lagged.tune(linear.priors, fresh=False), length),
            _curve(lagged, lagged.tune(smooth.priors, fresh=False), length),
        ]
    )
    lagged_error = smooth_error if linear_is_poor else min(linear_error, smooth_error)
    return history if static_error > gain * lagged_error else 0


def static_errors(window: Window, steps: Steps) -> Array:
    """For each output, the rms error of a GP without lags on the `steps`, outliers included."""
    fitter = _fitter(window, steps, history=0, skipped=0)
    plant = fitter.plant(Recipe([fitter.tune()]))
    return (plant.predict(fitter.steps.x) - fitter.steps.y).std(0)


def _fitter(
    longest: Window, steps: Steps, *, history: int, skipped: int, brief: bool = False
) -> Fitter:
    """For a model with that `history`. The first `skipped` steps of each episode are left out."""
    return Fitter(*longest.shortened(steps[steps.times >= skipped], history), POINTS, brief=brief)


def _curve(fitter: Fitter, hyper: Hyperparameters, length: int) -> ErrorCurve:
    folds = fitter.folds(length)
    return folds.curve(fitter.held_out(Recipe([hyper]), folds))


def _is_far_worse(one: Hyperparameters, other: Hyperparameters) -> bool:
    """Whether `one` is far worse than `other` for any output, and is not exact there."""
    threshold = np.maximum(FAR_WORSE * _unexplained(other), EXACT)
    return bool((_unexplained(one) > threshold).any())


def _unexplained(hyper: Hyperparameters) -> Array:
    """The share of each output's std that is put down to the noise and the disturbance."""
    variances = [
        prior.noise_variance + INITIAL_WALK_STEPS * prior.drift_variance for prior in hyper.priors
    ]
    return np.where([fit.scale > 0 for fit in hyper.fits], np.sqrt(variances), 0.0)


def _losses(
    full: Fitter,
    hyper: Hyperparameters,
    histories: Iterable[int],
    static: Hyperparameters,
) -> Array:
    """A row's negative log likelihood under `hyper`, with the memory cut to each history.

    For a history of 0 it is under `static`, the GP without lags, on the same rows.
    """
    rows = posterior.sample_rows(hyper.inputs, hyper.inputs(full.x), full.brief)
    walk = full.steps.clock.of(rows).walk()
    totals = []
    for history in histories:
        window, steps = full.window.shortened(full.steps, history)
        x = window.extended(steps.x)
        if not history:
            inputs = static.inputs
            fits = [
                replace(fit, inliers=lagged.inliers, scale=fit.scale or lagged.scale)
                for fit, lagged in zip(static.fits, hyper.fits, strict=True)
            ]
        else:
            inputs = window.inputs(x)
            fits = hyper.fits
        z = inputs(x[rows])
        losses = [
            fit.loss(Sample(inputs, z, hyper.y[:, j], walk))
            for j, fit in enumerate(fits)
            if hyper.fits[j].scale
        ]
        totals.append(sum(losses))
    return np.array(totals) / len(rows)
