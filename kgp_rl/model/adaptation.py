"""Following a change in what the actions do: their gain, and their dead time.

The GP stays as it was fitted. In the place of each control u, which is a normalised action, it is
given the *effective* one, which would have had the same effect on the plant of its data:

    effective[t] = pivot + the sum over shifts k of weights[k] x (u[t - k] - pivot)

The pivot is the control's mean in the data. The weights start as (1, 0, ...). Those of twice the
gain are (2, 0, ...), and those of two more steps of dead time (0, 0, 1, ...). They are an array
(shifts, actions), and `response_trial.py` estimates them.

`control/export/c/adaptation.c` has the same in C. Change the two together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.plant import Plant

LONGEST_SHIFT = 4
"""The most steps of new dead time that are followed."""
WEIGHT_DRIFT = 0.03
"""The variance that a surprising step adds to a gain, and to the share of a response that has
moved by each shift."""
NOTABLE = 0.25
"""Feedback copes with a response that is off by under this share. It cannot work with one that
has fallen to under this share, as that of a dead actuator or of a sensor that has come off."""


def differs(weights: Array | None) -> bool:
    """Whether the response is notably another than the model's."""
    return weights is not None and bool(np.abs(weights[0] - 1).max() > NOTABLE)


def has_lost_effect(weights: Array | None) -> bool:
    return weights is not None and bool(weights.sum(0).min() < NOTABLE)


class Adapter:
    """Between controls and effective ones. Without `delays` it follows only the gains.

    Rows of controls are the latest first.
    """

    def __init__(self, plant: Plant, *, delays: bool) -> None:
        window = plant.window
        self.plant = plant
        self.shifts = LONGEST_SHIFT + 1 if delays else 1
        self.lags = window.history + self.shifts
        """How many controls act on a step: its own, and the earlier ones."""
        self.columns = np.vstack([window.width + np.arange(window.controls), window.past_actions])
        """(history + 1, actions): where the model's input has each control, or its action."""
        self.units = np.ones(self.columns.shape)
        """Those columns are `origins` + `units` x the controls."""
        self.units[1:] = window.decoding.diagonal()
        self.origins = np.zeros(self.columns.shape)
        self.origins[1:] = window.decoding[-1]
        self.pivot = plant.mean_control

        unshifted = np.eye(self.shifts)[0]
        self.unchanged = np.outer(unshifted, np.ones(window.controls))
        """The weights of the plant that the model was fitted to."""
        ways = np.vstack([unshifted, np.eye(self.shifts) - unshifted])
        self.drift = np.kron(WEIGHT_DRIFT * ways.T @ ways, np.eye(window.controls))
        """What a surprising step adds to the covariance of the flattened weights."""

    def controls_in(self, x: Array) -> Array:
        """(lags, actions): those of the model's input x. The oldest stands for all before it."""
        known = (x[self.columns] - self.origins) / np.where(self.units > 0, self.units, 1)
        return known[np.minimum(np.arange(self.lags), len(known) - 1)]

    def effective(self, weights: Array, controls: Array) -> Array:
        """For each of the `controls` that is followed by enough earlier ones."""
        return self.pivot + (self._shifted(controls) * weights).sum(1)

    def inputs(self, weights: Array, x: Array, controls: Array) -> Array:
        """The model's input x with the effective controls. `controls` has `lags` rows."""
        x = x.copy()
        x[self.columns] = self.origins + self.units * self.effective(weights, controls)
        return x

    def effects(self, slopes: Array, controls: Array) -> Array:
        """(outputs, weights): the Jacobian of a change, from the one in the model's input."""
        in_effective = slopes[:, self.columns] * self.units
        effects = (in_effective[:, :, None] * self._shifted(controls)).sum(1)
        return effects.reshape(len(slopes), -1)

    def steady_effects(self, slopes: Array, controls: Array) -> Array:
        """The `effects`, if the controls had stood at their mean."""
        return self.effects(slopes, np.tile(controls.mean(0), (self.lags, 1)))

    def _shifted(self, controls: Array) -> Array:
        """(rows, shifts, actions), from the pivot."""
        rows = np.arange(len(controls) - self.shifts + 1)
        return (controls - self.pivot)[rows[:, None] + np.arange(self.shifts)]


class Adaptation(NamedTuple):
    """What a plan needs to follow the changed response."""

    adapter: Adapter
    weights: Array
    past: Array
    """The controls before the plan, the latest first."""

    @property
    def delays(self) -> Indices:
        """Each action's new dead time: the shift with the largest weight."""
        return self.weights.argmax(0)

    def effective(self, planned: Array) -> Array:
        """(history + depth, actions), in the order of time, as the `planned` controls are."""
        return self.adapter.effective(self.weights, np.vstack([planned[::-1], self.past]))[::-1]

    def pulled_back(self, slopes: Array) -> Array:
        """From slopes (n, depth, actions) in a plan's effective controls to those in its own."""
        weights = self.weights
        result = slopes * weights[0]
        for shift in range(1, len(weights)):
            result[:, :-shift] += slopes[:, shift:] * weights[shift]
        return result

    def plant(self) -> "RescaledPlant":
        """The plant with these gains. Its input has no room for a new dead time."""
        adapter = self.adapter
        plant = adapter.plant
        gains = self.weights.sum(0)
        scale = np.ones(plant.sample.shape[1])
        scale[adapter.columns] = gains
        shift = np.zeros(len(scale))
        shift[adapter.columns] = (1 - gains) * (adapter.origins + adapter.units * adapter.pivot)
        return RescaledPlant(**vars(plant), scale=scale, shift=shift)


@dataclass
class RescaledPlant(Plant):
    """A plant whose GP is given scale x + shift."""

    scale: Array
    shift: Array

    def predict(self, x: Array) -> Array:
        return super().predict(self.scale * x + self.shift)

    def predict_with_slopes(self, x: Array) -> tuple[Array, Array]:
        changes, slopes = super().predict_with_slopes(self.scale * x + self.shift)
        return changes, slopes * self.scale

    def std(self, x: Array, outputs: Sequence[int] | None = None) -> Array:
        return super().std(self.scale * x + self.shift, outputs)
