"""Fitting a plant to given steps, in any of the ways that `selection` chooses among."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import posterior
from kgp_rl.model.held_out import Folds
from kgp_rl.model.physics import Physics, require_finite
from kgp_rl.model.plant import Plant, Recipe
from kgp_rl.model.posterior import Design, Solution
from kgp_rl.model.prior import LAGS_PER_UNIT, OFF, Prior
from kgp_rl.model.refinement import refined
from kgp_rl.model.regression import Hyperparameters, Regression
from kgp_rl.model.series import Steps
from kgp_rl.model.window import Window


class Fitter:
    """Fits candidates to `steps`, on at most so many inducing `points`.

    `x` is the regression's inputs, which end in any physics' guess.
    """

    def __init__(
        self, window: Window, steps: Steps, points: int, physics: Physics | None = None
    ) -> None:
        self.window = window
        self.steps = steps
        self._points = points
        self._physics = physics
        self.x = steps.x
        self._y = steps.y
        if physics:
            guess = require_finite(physics(window, steps.x), window, steps.x)
            self.x = np.hstack([steps.x, guess])
            self._y = steps.y - guess
        self._limits = saturations(window, steps)
        self._designs: dict[int, Design] = {}

    def tune(self, starts: Sequence[Prior] | None = None, fresh: bool = True) -> Hyperparameters:
        inputs = self.window.inputs(self.x)
        robust = ~_is_quantised(self.steps.y)
        return posterior.tune(
            self.x, self._y, inputs, starts, robust=robust, clock=self.steps.clock, fresh=fresh
        )

    def tune_linear(self) -> Hyperparameters:
        usual = Prior.default(self.window.inputs(self.x).members.shape[1])
        return self.tune([replace(usual, smooth=OFF)] * self._y.shape[1])

    def tune_smooth(self, linear: Hyperparameters) -> Hyperparameters:
        """Each average of the RBF starts at the lag that matters most to the `linear` model."""
        inputs = linear.inputs
        outputs = self.plant(Recipe([linear])).regression.outputs
        starts = []
        for fit, output in zip(linear.fits, outputs, strict=True):
            lags = inputs.lags[(np.abs(output.slopes)[:, None] * inputs.members).argmax(0)]
            usual = Prior.default(len(lags))
            starts.append(replace(fit.prior, smooth=usual.smooth, centres=lags / LAGS_PER_UNIT))
        return self.tune(starts)

    def plant(self, recipe: Recipe, rows: Mask | None = None) -> Plant:
        """Fitted to those rows, or to all."""
        parts = [self.refinements(own, rows, recipe.refinements)[-1] for own in recipe.parts]
        return replace(averaged(parts), recipe=recipe)

    def refinements(self, hyper: Hyperparameters, rows: Mask | None, most: int) -> list[Plant]:
        """The GP of those rows, and its first so many refinements."""
        if id(hyper) not in self._designs:
            design = Design(hyper, self.x, self._y, self._points, self.steps.clock)
            self._designs[id(hyper)] = design
        design = self._designs[id(hyper)]
        usual = np.array([fit.scale for fit in hyper.fits])
        rows = np.ones(len(self.x), bool) if rows is None else rows
        if self._physics:
            usual = np.std(self.steps.y, 0, where=~design.jumps)

        def plant_of(solutions: Sequence[Solution]) -> Plant:
            regression = design.regression(solutions)
            return Plant(self.window, regression, self._physics, usual, self._limits)

        plants = refined(plant_of, design.solve(rows), self.steps, rows & ~design.jumps.any(1))
        return list(itertools.islice(plants, most + 1))

    def folds(self, length: int) -> Folds:
        return Folds(self.steps, self.window.history, length)


def averaged(plants: Sequence[Plant]) -> Plant:
    """The mean of their predictions, with the last one's std. Only that one may have an RBF."""
    last = plants[-1]
    outputs = []
    if len(plants) == 1:
        return last
    for own in zip(*(plant.regression.outputs for plant in plants), strict=True):
        slopes = np.mean([o.slopes for o in own], 0)
        level = float(np.mean([o.level for o in own]))
        outputs.append(
            replace(own[-1], weights=own[-1].weights / len(own), slopes=slopes, level=level)
        )
    return replace(last, regression=Regression(last.regression.hyper, outputs))


def _is_quantised(changes: Array) -> Mask:
    """Whether most of a sensor's moves are one tick. A tick is no jump, however rare."""
    sizes = np.where(changes != 0, np.abs(changes), np.inf)
    ticks = (sizes < 1.05 * sizes.min(0)).sum(0)
    return (ticks > 3) & (ticks > np.isfinite(sizes).sum(0) / 2)


def saturations(window: Window, steps: Steps) -> Array:
    """A sensor saturates if it has twice stayed on its extreme, and seldom repeats elsewhere."""
    seen = steps.x
    limits = window.far_limits(steps)
    for j, changes in zip(window.encoding.plain, steps.y.T, strict=False):
        for side, edge in enumerate([seen[:, j].min(), seen[:, j].max()]):
            there = seen[:, j] == edge
            still = changes == 0
            arrivals = (~there[:-1] & (there & still)[1:] & (np.diff(steps.times) == 1)).sum()
            if arrivals >= 2 and still[~there].mean() < 0.2:
                limits[side, j] = edge
    return limits
