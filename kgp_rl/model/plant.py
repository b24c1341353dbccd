"""The model of a plant: a GP for what the sensors do next, with their history carried along."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.physics import Physics
from kgp_rl.model.regression import Hyperparameters, Regression
from kgp_rl.model.window import Window


@dataclass
class Recipe:
    """How a plant is fitted: as the average of these GPs, each refined so often on free runs."""

    parts: list[Hyperparameters]
    refinements: int = 0


@dataclass
class Plant:
    """Predicts how the state changes over one step, from inputs x (n, d) laid out by `window`.

    The *outputs* are the states that the GP predicts: the sensors, with each angle as one number.
    No prediction includes the unmeasured disturbance.
    """

    window: Window
    regression: Regression
    """The GP of what `physics` leaves unexplained. Its inputs end in the changes by `physics`."""
    physics: Physics | None
    usual_changes: Array
    """The std of each output's changes, without the outliers."""
    limits: Array
    """(2, sensors): where a sensor saturates, or else far beyond any reading."""
    recipe: Recipe
    band: Array
    """(k, sensors): the std of a free run after 1, 2, 4, ... steps, over the GP's own one-step std.
    It is one row of ones until the plant is calibrated."""

    def predict(self, x: Array) -> Array:
        """The outputs' changes (n, outputs)."""
        if self.physics is None:
            return self.regression(self.window.extended(x))
        extended = self.extended(x)
        return extended[:, -len(self.usual_changes) :] + self.regression(extended)

    def predict_with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The outputs' changes, and their Jacobians (n, outputs, d)."""
        window = self.window
        extended = window.extended(x)
        if self.physics is None:
            changes, slopes = self.regression.with_slopes(extended)
            return changes, window.through_dials(extended, slopes)
        scale = self.regression.hyper.inputs.scale.copy()
        scale[window.encoding.dials] = window.encoding.periods
        guess, guess_slopes = self.physics.with_slopes(window, x, scale)
        rest, rest_slopes = self.regression.with_slopes(np.hstack([extended, guess]))
        direct, in_guess = np.split(rest_slopes, [extended.shape[1]], -1)
        slopes = guess_slopes + window.through_dials(extended, direct) + in_guess @ guess_slopes
        return guess + rest, slopes

    def step(self, x: Array) -> Array:
        """The changes (n, states) of the whole state, whose history moves on by a step."""
        changes = self.predict(x)
        return changes if self._predicts_whole_state else self._with_history(x, changes)

    def step_with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The changes of the whole state, and their Jacobians (n, states, d)."""
        changes, slopes = self.predict_with_slopes(x)
        if self._predicts_whole_state:
            return changes, slopes
        whole = np.tile(self.window.shift[:-1].T, (len(x), 1, 1))
        whole[:, self.window.predicted] = slopes
        return self._with_history(x, changes), whole

    def std(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """The calibrated std of the changes, without the noise."""
        return self.regression.std(self.extended(x), outputs)

    def noisy_std(self, x: Array) -> Array:
        """`std` with the noise. It is huge where the model is undefined."""
        return np.hypot(np.fmin(self.std(x), 1e30), self.regression.noise_stds)

    def relative_std(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        """`std`, as a share of each output's usual change."""
        units = self.units if outputs is None else self.units[outputs]
        return self.std(x, outputs) / units

    @property
    def units(self) -> Array:
        """`usual_changes` to divide by: infinite for an output that never changes."""
        return np.where(self.usual_changes > 0, self.usual_changes, np.inf)

    @property
    def sample(self) -> Array:
        """Inputs x that are spread over the data."""
        return self.regression.hyper.x[:, : self.window.width + self.window.controls]

    @property
    def mean_control(self) -> Array:
        """The mean of the normalised actions in the data."""
        first = self.window.width
        return self.regression.hyper.inputs.centre[first : first + self.window.controls]

    def extended(self, x: Array) -> Array:
        """The regression's inputs: the window's, and then any changes by `physics`."""
        extended = self.window.extended(x)
        return np.hstack([extended, self.physics(self.window, x)]) if self.physics else extended

    def in_states(self, values: Array) -> Array:
        """From (..., outputs) to (..., states), with zeros for what is not predicted."""
        whole = np.zeros((*values.shape[:-1], self.window.state_encoding.size))
        whole[..., self.window.predicted] = values
        return whole

    @property
    def _predicts_whole_state(self) -> bool:
        return not (self.window.history or self.window.disturbances)

    def _with_history(self, x: Array, changes: Array) -> Array:
        shift = self.window.shift
        whole = x @ shift[:-1] + shift[-1]
        whole[:, self.window.predicted] = changes
        return whole
