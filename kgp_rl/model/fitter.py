"""Fitting a plant to given steps, in any of the ways that `selection` chooses among."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import posterior
from kgp_rl.model.held_out import Folds
from kgp_rl.model.outliers import is_quantised
from kgp_rl.model.physics import Physics, require_finite
from kgp_rl.model.plant import Plant, Recipe
from kgp_rl.model.posterior import FeatureTable
from kgp_rl.model.prior import LAGS_PER_UNIT, OFF, Prior
from kgp_rl.model.refinement import refined
from kgp_rl.model.regression import Hyperparameters, Regression
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window


class Fitter:
    """Fits candidate models to `steps`, on at most so many inducing `points`.

    `x` is the regression's inputs, which end in the changes by `physics` if there is one.
    """

    def __init__(
        self,
        window: Window,
        steps: Steps,
        points: int,
        physics: Physics | None = None,
        *,
        brief: bool = False,
    ) -> None:
        """`brief` is as in `posterior.tune`."""
        self.brief = brief
        self.window = window
        self.steps = steps
        self._points = points
        self._physics = physics
        self.x = window.extended(steps.x)
        self._y = steps.y
        if physics:
            guess = require_finite(physics(window, steps.x), window, steps.x)
            self.x = np.hstack([self.x, guess])
            self._y = steps.y - guess
        self._limits = saturations(window, steps)
        self._tables: dict[int, FeatureTable] = {}

    def tune(self, starts: Sequence[Prior] | None = None, fresh: bool = True) -> Hyperparameters:
        """Fit the hyperparameters. `starts` and `fresh` are as in `posterior.tune`."""
        inputs = self.window.inputs(self.x)
        robust = ~is_quantised(self.steps.y)
        return posterior.tune(
            self.x,
            self._y,
            inputs,
            starts,
            robust=robust,
            clock=self.steps.clock,
            fresh=fresh,
            brief=self.brief,
        )

    def tune_linear(self) -> Hyperparameters:
        """Fit the hyperparameters of a GP without the RBF."""
        start = replace(self.window.inputs(self.x).default_prior(), smooth=OFF)
        return self.tune([start] * self._y.shape[1])

    def tune_smooth(self, linear: Hyperparameters) -> Hyperparameters:
        """Fit those of the whole GP, from those of the `linear` one.

        The RBF's average of each signal starts at the lag that matters most to the linear GP.
        """
        inputs = linear.inputs
        smooth = inputs.default_prior().smooth
        outputs = self.plant(Recipe([linear])).regression.outputs
        starts = []
        for prior, output in zip(linear.priors, outputs, strict=True):
            lags = inputs.lags[(np.abs(output.slopes)[:, None] * inputs.members).argmax(0)]
            starts.append(replace(prior, smooth=smooth, centres=lags / LAGS_PER_UNIT))
        return self.tune(starts)

    def plant(self, recipe: Recipe, rows: Mask | None = None) -> Plant:
        """The uncalibrated plant of a `recipe`, fitted to those rows or to all."""
        if rows is None:
            rows = np.ones(len(self.x), bool)
        return averaged(
            [self.refinements(hyper, rows, recipe.refinements)[-1] for hyper in recipe.parts]
        )

    def refinements(self, hyper: Hyperparameters, rows: Mask, count: int) -> list[Plant]:
        """The GP of those rows, and then its first `count` refinements."""
        table = self._table(hyper)
        if self._physics:
            usual_changes = np.std(self.steps.y, 0, where=~table.outliers)
        else:
            usual_changes = np.array([fit.scale for fit in hyper.fits])
        solutions = table.solve(rows)
        plant = Plant(
            self.window,
            table.regression(solutions),
            self._physics,
            usual_changes,
            self._limits,
            Recipe([hyper]),
            band=np.ones((1, self.window.sensors)),
        )
        plants = refined(plant, table, solutions, self.steps, rows, count)
        return [replace(plant, recipe=Recipe([hyper], k)) for k, plant in enumerate(plants)]

    def folds(self, length: int) -> Folds:
        return Folds(self.steps, self.window.history, length)

    def held_out(self, recipe: Recipe, folds: Folds) -> list[Plant]:
        """For each block of the `folds`, the plant that is fitted to the others."""
        return [self.plant(recipe, rows) for rows in folds.others]

    def _table(self, hyper: Hyperparameters) -> FeatureTable:
        """Each is made once. It keeps its `hyper` alive, so that no other gets the same id."""
        if id(hyper) not in self._tables:
            self._tables[id(hyper)] = FeatureTable(
                hyper, self.x, self._y, self._points, self.steps.clock
            )
        return self._tables[id(hyper)]


def averaged(plants: Sequence[Plant]) -> Plant:
    """The mean of their predictions, with the last one's std. Only that one may have an RBF."""
    last = plants[-1]
    if len(plants) == 1:
        return last
    outputs = []
    for j, output in enumerate(last.regression.outputs):
        parts = [plant.regression.outputs[j] for plant in plants]
        slopes = np.mean([part.slopes for part in parts], 0)
        level = float(np.mean([part.level for part in parts]))
        weights = output.weights / len(plants)
        outputs.append(replace(output, weights=weights, slopes=slopes, level=level))
    recipe = replace(last.recipe, parts=[plant.regression.hyper for plant in plants])
    return replace(last, regression=Regression(last.regression.hyper, outputs), recipe=recipe)


def saturations(window: Window, steps: Steps) -> Array:
    """`Plant.limits`. A sensor saturates at an extreme if it has twice come there and stayed.

    That shows nothing if it also repeats in a fifth of its other steps, as a coarse sensor does.
    """
    limits = window.far_limits(steps)
    consecutive = np.diff(steps.times) == 1
    for output, sensor in enumerate(window.encoding.plain):
        readings = steps.x[:, sensor]
        stays = steps.y[:, output] == 0
        for side, extreme in enumerate([readings.min(), readings.max()]):
            there = readings == extreme
            arrivals = ~there[:-1] & (there & stays)[1:] & consecutive
            if arrivals.sum() >= 2 and stays[~there].mean() < 0.2:
                limits[side, sensor] = extreme
    return limits
