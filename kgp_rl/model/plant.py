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
    """Its inputs x are as `window` lays them out. Its *outputs* are the predicted states."""

    window: Window
    regression: Regression
    """What `physics` leaves of the outputs' changes. Physics' own are its last inputs."""
    physics: Physics | None
    usual_changes: Array
    """Each output's std, without the jumps."""
    limits: Array
    """(2, sensors): where a sensor saturates, or else far beyond any reading."""
    recipe: Recipe | None = None
    band: Array | None = None
    """(k, sensors): the factor on a free run's `doubt` after 1, 2, 4, ... steps."""

    def predict(self, x: Array) -> Array:
        """The changes (n, outputs), without any load."""
        if self.physics is None:
            return self.regression(x)
        guess = self.physics(self.window, x)
        return guess + self.regression(np.hstack([x, guess]))

    def predict_with_slopes(self, x: Array) -> tuple[Array, Array]:
        """The changes, and their Jacobians (n, outputs, d)."""
        if self.physics is None:
            return self.regression.with_slopes(x)
        guess, own = self.physics.with_slopes(self.window, x, self.regression.hyper.inputs.scale)
        rest, slopes = self.regression.with_slopes(np.hstack([x, guess]))
        return guess + rest, own + slopes[..., : x.shape[1]] + slopes[..., x.shape[1] :] @ own

    def step(self, x: Array) -> Array:
        """The changes (n, states) of the whole state."""
        changes = self.predict(x)
        return changes if self._is_bare else self._with_history(x, changes)

    def step_with_slopes(self, x: Array) -> tuple[Array, Array]:
        changes, slopes = self.predict_with_slopes(x)
        if self._is_bare:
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
        return self.std(x, outputs) / self.units[slice(None) if outputs is None else outputs]

    @property
    def units(self) -> Array:
        """`usual_changes`, to divide by."""
        return np.where(self.usual_changes > 0, self.usual_changes, np.inf)

    @property
    def sample(self) -> Array:
        """Inputs x that are spread over the data."""
        return self.regression.hyper.x[:, : len(self.window.shift) - 1]

    def extended(self, x: Array) -> Array:
        """The regression's inputs."""
        return x if self.physics is None else np.hstack([x, self.physics(self.window, x)])

    def in_states(self, values: Array) -> Array:
        """From (..., outputs) to (..., states), with zeros for what is not predicted."""
        whole = np.zeros((*values.shape[:-1], self.window.state_encoding.size))
        whole[..., self.window.predicted] = values
        return whole

    @property
    def _is_bare(self) -> bool:
        return not (self.window.history or self.window.disturbances)

    def _with_history(self, x: Array, changes: Array) -> Array:
        shift = self.window.shift
        whole = x @ shift[:-1] + shift[-1]
        whole[:, self.window.predicted] = changes
        return whole
