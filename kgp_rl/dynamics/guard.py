"""How far an action may leave that of the controller which the user already has."""

import warnings

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.spaces import Actions
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.reward import reward_inputs
from kgp_rl.dynamics.simulator import Simulator
from kgp_rl.errors import LogWarning


class Guard:
    """While `probing`, a move whose effect is unknown is allowed if it is small, to learn it."""

    def __init__(self, simulator: Simulator, probing: bool, sensors: int) -> None:
        assert simulator.model.cautious
        self._sim, self._cautious = simulator, simulator.model.cautious
        self._model, chart = simulator.model, self._cautious.window.chart
        self._measured = np.r_[chart.plain, chart.sines] < sensors
        """The outputs that are not history."""
        self._noise = self._cautious.regression.noise_stds / self._cautious.units
        self._probe = probing * max(constants.PROBE, self._noise[self._measured].max())

    def share(self, state: Array, reference: Array, wanted: Array) -> float:
        """How much of the way from the code `reference` to `wanted` the model can vouch for."""
        shares = np.array([0.0, 1.0] if self._sim.codes.discrete else constants.SHARES)
        codes = reference + shares[:, None] * (wanted - reference)
        states = np.tile(state, (len(codes), 1))
        x = np.hstack([self._model.chart.observation(states), codes])
        std = self._cautious.relative_std(x)
        doubt, effect = self._effects(x, x[:1].repeat(len(x), 0))
        allowed = doubt <= constants.DOUBT * effect + self._probe
        allowed &= (std <= constants.KNOWN + self._noise).all(1)
        after = states + self._sim.change(states, codes)
        if reward := self._model.reward:
            parts = self._sim.observed(np.hstack([states, codes, after])[:1])
            allowed &= reward.has_seen(reward_inputs(self._model.chart, *parts)[0])
        allowed[0] = True
        if self._sim.limits:
            spread = self._cautious.usual_changes * np.hypot(std, self._noise)
            band = constants.TIGHTENING * self._cautious.in_states(spread)
            margins = self._sim.limits.tightened(after, band)
            # If the reference too would break a limit, the best that is known comes first.
            allowed &= margins >= min(0, margins[allowed].max())
        return float(shares[allowed].max(initial=0))

    def warn_if_unidentified(self, actions: Actions, proven: bool) -> None:
        """Name the actions whose effect the data do not show in most of the states visited."""
        (seen, codes, _), unknown = self._sim.observed(self._model.samples), []
        if (table := self._sim.codes.table) is not None:
            moves = {"one action in ten at random": table[np.arange(len(codes)) % len(table)]}
        else:
            inward = constants.EXCITATION * np.where(codes > 0, -1, 1)
            sizes = constants.EXCITATION * (actions.high - actions.low) / 2
            moves = {
                f"random steps of +-{size:.3g} added to action_{name}": codes + inward * own
                for name, size, own in zip(actions.names, sizes, np.eye(actions.size), strict=True)
            }
        for excitation, moved in moves.items():
            doubt, effect = self._effects(np.hstack([seen, moved]), np.hstack([seen, codes]))
            if not proven or np.sum(doubt > constants.DOUBT * effect) > np.sum(effect > 0) / 2:
                unknown.append(excitation)
        if unknown:
            warnings.warn(
                "The log cannot identify the plant: it is too short or noisy, or its actions "
                "follow from its readings. The policy will mostly keep to the logged controller. "
                f"To improve on it, log a few episodes with {' and '.join(unknown)}.",
                LogWarning,
                2,
            )

    def _effects(self, x: Array, against: Array) -> tuple[Array, Array]:
        """The doubt about what a move changes, and its size, as shares of the usual changes."""
        planned, cautious = (
            (plant.predict(x) - plant.predict(against)) / self._cautious.units
            for plant in (self._model.dynamics, self._cautious)
        )
        std = self._cautious.relative_std(x, against=against)
        doubt = np.hypot(std, planned - cautious)[:, self._measured]
        return np.linalg.norm(doubt, axis=1), np.linalg.norm(planned[:, self._measured], axis=1)
