"""What is believed about a plant as it runs: its observation with the history, and its load."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import constants
from kgp_rl.model.plant import Plant


@dataclass
class Belief:
    """Apart from the first, each array has one entry for each output."""

    observation: Array
    """With its history, which is what filters the sensors' noise."""
    disturbance: Array
    """What adds to each change, beyond the model."""
    variance: Array
    """Of the load."""
    bias: Array
    """The mean of the latest misses, in stds."""
    innovation: Array
    """The last one."""
    guessed: int
    """The steps of the history that lie before the episode. Till they pass, a large miss shows
    only that the plant was not at rest."""
    gaps: Array | None = None
    """If any reading is missing: for how many steps each column of the observation has been."""


class DisturbanceFilter:
    """A Kalman filter for the load, whose drift is the one that the model has learned.

    The data may have shown no drift at all. So misses that stay on one side are also taken for a
    new load, which gives a plan its integral action.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._drift = plant.regression.drift_stds**2

    def start(self, observation: Array, actions_known: bool = False) -> Belief:
        """From an observation with its history.

        A history in which nothing has moved is a guess. The plant is then taken to have been at
        rest, under the actions that would hold it there, unless those are known.
        """
        window = self._plant.window
        nothing = np.zeros(len(self._drift))
        readings = observation[window.readings].reshape(-1, window.sensors)
        guessed = window.history * (readings == readings[0]).all().item()
        if guessed and not (window.discrete or actions_known):
            observation = self._held(observation)
        variance = constants.HEAD_START * self._drift
        return Belief(observation, nothing, variance, nothing, nothing, guessed)

    def at_rest(self, measured: Array, applied: Array) -> Belief:
        """Under an action that is known. What the model would have it do is taken for a load."""
        plant = self._plant
        window = self._plant.window
        nothing = np.zeros(len(self._drift))
        block = np.r_[measured, np.append(applied, 1) @ window.decoding]
        observation = np.r_[measured, np.tile(block, window.history)]
        load = -np.nan_to_num(plant.predict(np.r_[observation, applied][None])[0])
        variance = constants.HEAD_START * self._drift + load**2
        return Belief(observation, load, variance, nothing, nothing, window.history)

    def predicted(self, belief: Belief, applied: Array) -> Array:
        """The outputs' changes under the code `applied`, without the load."""
        return self._plant.predict(np.concatenate([belief.observation, applied])[None])[0]

    def expected(self, belief: Belief, predicted: Array) -> Array:
        """The next observation. Disturbances are held."""
        window = self._plant.window
        before = belief.observation
        sensors = window.encoding.observation(
            window.encoding.state(before) + predicted + belief.disturbance
        )
        return np.concatenate([sensors, before[window.sensors : window.observed]])

    def update(
        self,
        belief: Belief,
        applied: Array,
        measured: Array,
        std: Array | None = None,
        predicted: Array | None = None,
    ) -> Belief:
        """After the code `applied` has led to `measured`, in which NaN is a missing reading.

        `std` is `step_std` at the belief, if the caller has it, and likewise `predicted`.
        """
        plant = self._plant
        window = self._plant.window
        before = belief.observation
        acted = applied.dot(window.decoding[:-1]) + window.decoding[-1]
        seen = window.observed
        observation = np.concatenate([measured, before[:seen], acted, before[seen:]])[
            : window.width
        ]
        predicted = self.predicted(belief, applied) if predicted is None else predicted
        encoding = window.encoding
        lost = np.isnan(measured)
        read: Any = True
        gaps = None
        spans = np.ones(encoding.size)
        if lost.any() or belief.gaps is not None:
            expected = self.expected(belief, predicted)
            spans = np.ones(seen)
            spans += 0 if belief.gaps is None else belief.gaps
            observation[:seen] = measured = np.where(lost, expected, measured)
            # What a returning reading shows is spread evenly over the steps of its gap.
            shares = np.maximum(1 - np.arange(1, window.history + 1)[:, None] / spans, 0)
            observation[window.starts[1:, None] + np.arange(seen)] += shares * (measured - expected)
            gaps = spans * lost if lost.any() else None
            pairs = encoding.columns
            spans = spans[pairs].max(0)
            read = ~lost[pairs].any(0)
        change = encoding.difference(encoding.state(measured), encoding.state(before))
        miss = (change - predicted - belief.disturbance) / spans
        miss[~(np.isfinite(miss) & (plant.usual_changes > 0) & read)] = 0.0
        noise = (self.step_std(before, applied) if std is None else std) ** 2 + 1e-300
        std = np.sqrt(belief.variance + noise)
        if belief.guessed and (np.abs(miss) > constants.OUTLIER_Z * std).any():
            return replace(belief, observation=observation, guessed=belief.guessed - 1, gaps=gaps)
        bias = 0.9 * belief.bias + 0.1 * np.minimum(np.maximum(miss / std, -2), 2)
        lasting = np.abs(bias) > constants.LASTING
        variance = np.maximum(belief.variance, lasting * constants.NEW_DISTURBANCE * noise)
        gain = variance / (variance + noise)
        # One large miss is a jump, and only a second one is believed.
        most = np.maximum(constants.OUTLIER_Z * std, np.abs(belief.innovation))
        load = belief.disturbance + gain * np.minimum(np.maximum(miss, -most), most)
        variance = gain * noise
        if gaps is not None:
            bias = np.where(read, bias, belief.bias)
            variance = np.where(read, variance, belief.variance)
        guessed = max(belief.guessed - 1, 0)
        return Belief(observation, load, variance + self._drift, bias, miss, guessed, gaps)

    def step_std(self, observation: Array, control: Array) -> Array:
        """Of each output's next change, with the noise."""
        return self._plant.noisy_std(np.concatenate([observation, control])[None])[0]

    def _held(self, observation: Array) -> Array:
        """With the past actions that would move the sensors least, by damped Gauss-Newton steps."""
        plant = self._plant
        window = self._plant.window
        size = window.decoding.shape[1]
        past = window.past_actions.ravel()
        x = np.append(observation, np.zeros(size))
        control = np.zeros(size)
        x[past] = np.tile(window.decoding[-1], window.history)
        moves = np.eye(len(x), size, -window.width)  # of x, for a change of the code at every lag
        moves[past] = np.tile(window.decoding[:-1], (window.history, 1))
        for _ in range(3):
            changes, slopes = plant.predict_with_slopes((x + moves @ control)[None])
            pulls = np.nan_to_num(slopes[0] @ moves / plant.units[:, None])
            normal = pulls.T @ pulls
            normal += (1e-4 * normal.trace() + 1e-300) * np.eye(size)
            control -= np.linalg.solve(normal, np.nan_to_num(changes[0] / plant.units) @ pulls)
            control = control.clip(-1, 1)
        return (x + moves @ control)[: window.width]
