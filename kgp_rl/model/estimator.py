"""What is believed about a plant as it runs: its observation with the history, and its load."""

from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import constants
from kgp_rl.model.plant import Plant


@dataclass
class Belief:
    """Apart from the first, each array has one entry for each output."""

    observation: Array
    """With its history, which is what filters the sensors' noise."""
    load: Array
    """What adds to each change, beyond the model."""
    variance: Array
    """Of the load."""
    bias: Array
    """The mean of the latest misses, in stds."""
    miss: Array
    """The last one."""
    guessed: int
    """The steps of the history that lie before the episode. Till they pass, a large miss shows
    only that the plant was not at rest."""


class Estimator:
    """A Kalman filter for the load, whose drift is the one that the model has learned.

    The data may have shown no drift at all. So misses that stay on one side are also taken for a
    new load, which gives a plan its integral action.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant, self._drift = plant, plant.regression.drift_stds**2

    def start(self, observation: Array, actions_known: bool = False) -> Belief:
        """From an observation with its history.

        A history in which nothing has moved is a guess. The plant is then taken to have been at
        rest, under the actions that would hold it there, unless those are known.
        """
        window, nothing = self._plant.window, np.zeros(len(self._drift))
        readings = observation[window.readings].reshape(-1, window.sensors)
        guessed = window.history * (readings == readings[0]).all().item()
        if guessed and not (window.discrete or actions_known):
            observation = self._held(observation)
        variance = constants.HEAD_START * self._drift
        return Belief(observation, nothing, variance, nothing, nothing, guessed)

    def update(
        self, belief: Belief, applied: Array, measured: Array, std: Array | None = None
    ) -> Belief:
        """After the action with the code `applied` has led to the observation `measured`.

        `std` is `step_std` at the belief, if the caller has it.
        """
        plant, window, before = self._plant, self._plant.window, belief.observation
        acted, seen = applied.dot(window.decoding[:-1]) + window.decoding[-1], window.observed
        observation = np.concatenate([measured, before[:seen], acted, before[seen:]])[
            : window.width
        ]
        x, chart = np.concatenate([before, applied])[None], window.chart
        change = chart.difference(chart.state(measured), chart.state(before))
        miss = change - plant.predict(x)[0] - belief.load
        miss[~(np.isfinite(miss) & (plant.usual_changes > 0))] = 0.0
        noise = (self.step_std(before, applied) if std is None else std) ** 2 + 1e-300
        std = np.sqrt(belief.variance + noise)
        if belief.guessed and (np.abs(miss) > constants.OUTLIER_Z * std).any():
            return replace(belief, observation=observation, guessed=belief.guessed - 1)
        bias = 0.9 * belief.bias + 0.1 * np.minimum(np.maximum(miss / std, -2), 2)
        lasting = np.abs(bias) > constants.LASTING
        variance = np.maximum(belief.variance, lasting * constants.NEW_LOAD * noise)
        gain = variance / (variance + noise)
        # One large miss is a jump, and only a second one is believed.
        most = np.maximum(constants.OUTLIER_Z * std, np.abs(belief.miss))
        load = belief.load + gain * np.minimum(np.maximum(miss, -most), most)
        if plant.sensor_filter is not None:
            believed, largest = plant.sensor_filter
            doubted = (1 - believed) * miss * (np.abs(miss) <= largest)
            observation[:seen] = chart.observation(chart.state(measured) - doubted)
        return Belief(
            observation, load, gain * noise + self._drift, bias, miss, max(belief.guessed - 1, 0)
        )

    def step_std(self, observation: Array, code: Array) -> Array:
        """Of each output's next change, with the noise."""
        return self._plant.noisy_std(np.concatenate([observation, code])[None])[0]

    def _held(self, observation: Array) -> Array:
        """With the past actions that would move the sensors least, by Gauss-Newton steps."""
        plant, window = self._plant, self._plant.window
        size, past = window.decoding.shape[1], window.past_actions.ravel()
        x, code = np.append(observation, np.zeros(size)), np.zeros(size)
        x[past] = np.tile(window.decoding[-1], window.history)
        moves = np.eye(len(x), size, -window.width)  # of x, for a change of the code at every lag
        moves[past] = np.tile(window.decoding[:-1], (window.history, 1))
        for _ in range(3):
            changes, slopes = plant.predict_with_slopes((x + moves @ code)[None])
            pulls = np.nan_to_num(slopes[0] @ moves / plant.units[:, None])
            code -= np.linalg.lstsq(pulls, np.nan_to_num(changes[0] / plant.units), 0.01)[0]
            code = code.clip(-1, 1)
        return (x + moves @ code)[: window.width]
