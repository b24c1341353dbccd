"""The estimate of a running plant: its observation with the history, and its disturbance."""

from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import constants
from kgp_rl.model.plant import Plant


@dataclass
class Belief:
    """The filter's state. `disturbance` and the next three have one entry for each output."""

    observation: Array
    """The latest observation with its history, through which the model filters sensor noise."""
    disturbance: Array
    """The estimate of what adds to each change, beyond the model's prediction."""
    variance: Array
    """The variance of that estimate."""
    bias: Array
    """The running mean of the innovations, in stds."""
    innovation: Array
    """The latest change, less the predicted one and the disturbance estimate."""
    guessed: int
    """The steps of the history that lie before the episode. Until they have passed, a large
    innovation shows only that the plant was not at rest."""
    gaps: Array | None = None
    """If any reading is missing: for how many steps each column of the observation has been."""


class DisturbanceFilter:
    """A Kalman filter for the unmeasured disturbance, with the drift that the model has learned.

    The data may have shown no drift at all. So innovations that stay on one side are also taken
    for a change of the disturbance, which gives a plan its integral action.

    `applied` and `control` are normalised actions.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._window = plant.window
        self._drift = plant.regression.drift_stds**2

    def start(self, observation: Array, actions_known: bool = False) -> Belief:
        """The first belief, from an observation with its history.

        A history in which nothing has moved is a guess. The plant is then taken to have been at
        rest, under the actions that would hold it there, unless those are known.
        """
        window = self._window
        readings = observation[window.readings].reshape(-1, window.sensors)
        guessed = window.history if (readings == readings[0]).all() else 0
        if guessed and not (window.discrete or actions_known):
            observation = self._with_steady_actions(observation)
        return self._first_belief(observation, np.zeros(len(self._drift)), guessed)

    def at_rest(self, measured: Array, applied: Array) -> Belief:
        """The first belief about a plant that rests at `measured` under `applied`.

        Any change that the model predicts there is taken to be cancelled by the disturbance.
        """
        window = self._window
        past_step = np.r_[measured, np.append(applied, 1) @ window.decoding]
        observation = np.r_[measured, np.tile(past_step, window.history)]
        change = self._plant.predict(np.r_[observation, applied][None])[0]
        return self._first_belief(observation, -np.nan_to_num(change), window.history)

    def predicted(self, belief: Belief, applied: Array) -> Array:
        """The outputs' changes under `applied`, without the disturbance."""
        return self._plant.predict(np.concatenate([belief.observation, applied])[None])[0]

    def expected(self, belief: Belief, predicted: Array) -> Array:
        """The next observation, in which the measured disturbances stay as they are."""
        window = self._window
        state = window.encoding.state(belief.observation) + predicted + belief.disturbance
        unchanged = belief.observation[window.sensors : window.observed]
        return np.concatenate([window.encoding.observation(state), unchanged])

    def step_std(self, observation: Array, control: Array) -> Array:
        """The std of each output's next change, with the noise."""
        return self._plant.noisy_std(np.concatenate([observation, control])[None])[0]

    def update(
        self, belief: Belief, applied: Array, measured: Array, *, predicted: Array, std: Array
    ) -> Belief:
        """The belief after `applied` has led to `measured`, in which NaN is a missing reading.

        `predicted` and `std` are the results of `predicted` and `step_std` for that step.
        """
        window = self._window
        before = belief.observation
        seen = window.observed
        latest_first = [measured, before[:seen], window.action(applied), before[seen:]]
        observation = np.concatenate(latest_first)[: window.width]
        missing = np.isnan(measured)
        if belief.gaps is None and not missing.any():
            innovation = self._innovation(belief, observation, predicted)
            return self._corrected(belief, observation, innovation, std, None)

        # The steps since each column was last read.
        spans = np.ones(seen) if belief.gaps is None else belief.gaps + 1
        self._fill_gaps(observation, self.expected(belief, predicted), spans)
        innovation = self._innovation(belief, observation, predicted)
        innovation /= spans[window.encoding.columns].max(0)
        gaps = np.where(missing, spans, 0.0)
        innovation[self._unread(gaps)] = 0.0
        return self._corrected(belief, observation, innovation, std, gaps if gaps.any() else None)

    def _first_belief(self, observation: Array, disturbance: Array, guessed: int) -> Belief:
        variance = constants.INITIAL_WALK_STEPS * self._drift + disturbance**2
        zeros = np.zeros(len(variance))
        return Belief(observation, disturbance, variance, zeros, zeros, guessed)

    def _fill_gaps(self, observation: Array, expected: Array, spans: Array) -> None:
        """In place: put the `expected` value where a reading is missing.

        When a reading returns, its error is spread evenly over the history of its gap.
        """
        window = self._window
        latest = observation[: window.observed]
        np.copyto(latest, expected, where=np.isnan(latest))
        lags = np.arange(1, window.history + 1)
        shares = np.maximum(1 - lags[:, None] / spans, 0)
        observation[window.observations[1:]] += shares * (latest - expected)

    def _unread(self, gaps: Array) -> Mask:
        """Whether each output lacks a reading."""
        return gaps[self._window.encoding.columns].max(0) > 0

    def _innovation(self, belief: Belief, observation: Array, predicted: Array) -> Array:
        """It is 0 for an output that never changed in the data, or whose model is undefined."""
        encoding = self._window.encoding
        change = encoding.difference(
            encoding.state(observation), encoding.state(belief.observation)
        )
        innovation = change - predicted - belief.disturbance
        innovation[~(np.isfinite(innovation) & (self._plant.usual_changes > 0))] = 0.0
        return innovation

    def _corrected(
        self, belief: Belief, observation: Array, innovation: Array, std: Array, gaps: Array | None
    ) -> Belief:
        """The Kalman filter's step, for a prediction with that `std`."""
        noise = std**2 + 1e-300
        innovation_std = np.sqrt(belief.variance + noise)
        outlying = constants.OUTLIER_Z * innovation_std
        guessed = max(belief.guessed - 1, 0)
        if belief.guessed and (np.abs(innovation) > outlying).any():
            return replace(belief, observation=observation, guessed=guessed, gaps=gaps)

        # This mean is over about 10 steps. Each is cut to 2 stds, so that no outlier can tip it.
        bias = 0.9 * belief.bias + 0.1 * _within(innovation / innovation_std, 2)
        lasting = np.abs(bias) > constants.BIAS_THRESHOLD
        least_variance = np.where(lasting, constants.NEW_DISTURBANCE * noise, 0.0)
        variance = np.maximum(belief.variance, least_variance)
        gain = variance / (variance + noise)
        # One large innovation is cut as an outlier. A second one in a row counts in full.
        largest = np.maximum(outlying, np.abs(belief.innovation))
        disturbance = belief.disturbance + gain * _within(innovation, largest)
        variance = gain * noise
        if gaps is not None:
            unread = self._unread(gaps)
            bias = np.where(unread, belief.bias, bias)
            variance = np.where(unread, belief.variance, variance)
        variance += self._drift
        return Belief(observation, disturbance, variance, bias, innovation, guessed, gaps)

    def _with_steady_actions(self, observation: Array) -> Array:
        """The observation with the constant past action that would move the sensors least.

        That action is found by three damped Gauss-Newton steps from the middle of its range.
        """
        plant = self._plant
        window = self._window
        size = window.actions
        past = window.past_actions.ravel()
        x = np.append(observation, np.zeros(size))
        x[past] = np.tile(window.decoding[-1], window.history)
        # The change of x, if the control changes now and at every lag.
        moves = np.eye(len(x), size, -window.width)
        moves[past] = np.tile(window.decoding[:-1], (window.history, 1))
        control = np.zeros(size)
        for _ in range(3):
            changes, slopes = plant.predict_with_slopes((x + moves @ control)[None])
            residuals = np.nan_to_num(changes[0] / plant.units)
            jacobian = np.nan_to_num(slopes[0] @ moves / plant.units[:, None])
            normal = jacobian.T @ jacobian
            normal += (1e-4 * normal.trace() + 1e-300) * np.eye(size)
            control = (control - np.linalg.solve(normal, residuals @ jacobian)).clip(-1, 1)
        return (x + moves @ control)[: window.width]


def _within(values: Array, size: Array | float) -> Array:
    """`values` cut to [-size, size]. On a few numbers this is faster than `np.clip`."""
    return np.minimum(np.maximum(values, -size), size)
