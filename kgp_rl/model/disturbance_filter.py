"""The estimate of a running plant: its history, its disturbance, and its response to actions."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model import constants
from kgp_rl.model.adaptation import Adaptation, Adapter
from kgp_rl.model.plant import Plant
from kgp_rl.model.response_trial import EVIDENCE, Step, Trial, is_surprising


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
    gaps: Array | None = None
    """If any reading is missing: for how many steps each column of the observation has been."""
    noise_factor: Array | float = 1.0
    """The recent innovations' variance over the model's, if that is over 1."""
    controls: Array | None = None
    """The past ones, the latest first. They reach further back than the history does."""
    weights: Array | None = None
    """Those of `adaptation.py`, once the response to the actions has been found to differ."""
    trial: Trial | None = None
    """The test for a further change, if one is running."""

    @property
    def unexplained(self) -> Array:
        """The size of the last innovation, less what a new load or a new response explains."""
        return self.trial.unexplained if self.trial else np.abs(self.innovation)


class Predicted(NamedTuple):
    """One step, as the model expects it."""

    change: Array
    """Of the outputs, without the disturbance."""
    x: Array
    """(1, inputs): the model's input, with the effective controls."""
    controls: Array | None
    """Those that act on the step, the latest first, if the filter adapts."""


class DisturbanceFilter:
    """A Kalman filter for the unmeasured disturbance, with the drift that the model has learned.

    The data may have shown no drift at all. So innovations that stay on one side are also taken
    for a change of the disturbance, which gives a plan its integral action.

    With an `adapter` it also follows a change in the gains and the dead times of the actions.

    `applied` and `control` are normalised actions.
    """

    def __init__(
        self, plant: Plant, adapter: Adapter | None = None, *, is_unstable: bool = False
    ) -> None:
        self.is_unstable = is_unstable
        self.adapter = adapter
        self._plant = plant
        self._window = plant.window
        self._drift = plant.regression.drift_stds**2
        self._noise = plant.regression.noise_stds**2 + 1e-300
        self._has_moved = plant.usual_changes > 0
        self._all_read = np.ones(len(self._drift), bool)

    def start(self, observation: Array, actions_known: bool = False) -> Belief:
        """The first belief, from an observation with its history.

        A history in which nothing has moved is a guess. The plant is then taken to have been at
        rest, under the actions that would hold it there, unless those are known.
        """
        window = self._window
        readings = observation[window.readings].reshape(-1, window.sensors)
        is_guess = window.history and (readings == readings[0]).all()
        if is_guess and not (window.discrete or actions_known):
            observation = self._with_steady_actions(observation)
        return self._first_belief(observation)

    def at_rest(self, measured: Array, applied: Array, weights: Array | None = None) -> Belief:
        """The first belief about a plant that rests at `measured` under `applied`.

        Any change that the model predicts there is taken to be cancelled by the disturbance.
        `weights` are those of an earlier belief.
        """
        belief = self._first_belief(self._window.at_rest(measured, applied))
        if self.adapter:
            belief.controls = np.tile(applied, (self.adapter.lags - 1, 1))
            belief.weights = weights
        change = np.nan_to_num(self.predicted(belief, applied).change)
        belief.variance = belief.variance + change**2
        if not self.is_unstable:  # such a plant is just as likely to be falling
            belief.disturbance = -change
        return belief

    def predicted(self, belief: Belief, applied: Array) -> Predicted:
        x, controls = self._inputs(belief, applied)
        return Predicted(self._plant.predict(x)[0], x, controls)

    def adaptation(self, belief: Belief) -> Adaptation | None:
        """None if the response is the model's."""
        if not self.adapter or belief.weights is None or belief.controls is None:
            return None
        return Adaptation(self.adapter, belief.weights, belief.controls)

    def expected(self, belief: Belief, predicted: Predicted) -> Array:
        """The next observation, in which the measured disturbances stay as they are."""
        window = self._window
        state = window.encoding.state(belief.observation) + predicted.change + belief.disturbance
        unchanged = belief.observation[window.sensors : window.observed]
        return np.concatenate([window.encoding.observation(state), unchanged])

    def step_std(self, belief: Belief, control: Array) -> Array:
        """The std of each output's next change, with the noise."""
        return self._plant.noisy_std(self._inputs(belief, control)[0])[0]

    def update(
        self, belief: Belief, applied: Array, measured: Array, *, predicted: Predicted, std: Array
    ) -> Belief:
        """The belief after `applied` has led to `measured`, in which NaN is a missing reading.

        `predicted` and `std` are the results of `predicted` and `step_std` for that step.
        """
        window = self._window
        observation = window.after(belief.observation, applied, measured)
        missing = np.isnan(measured)
        if belief.gaps is None and not missing.any():
            innovation = self._innovation(belief, observation, predicted)
            return self._corrected(belief, observation, innovation, std, None, predicted)

        # The steps since each column was last read.
        spans = np.ones(window.observed) if belief.gaps is None else belief.gaps + 1
        self._fill_gaps(observation, self.expected(belief, predicted), spans)
        innovation = self._innovation(belief, observation, predicted)
        innovation /= spans[window.encoding.columns].max(0)
        gaps = np.where(missing, spans, 0.0)
        innovation[self._unread(gaps)] = 0.0
        open_gaps = gaps if gaps.any() else None
        return self._corrected(belief, observation, innovation, std, open_gaps, predicted)

    def _inputs(self, belief: Belief, control: Array) -> tuple[Array, Array | None]:
        """The `x` and the `controls` of `Predicted`."""
        x = np.concatenate([belief.observation, control])
        if not self.adapter:
            return x[None], None
        if belief.controls is None:
            controls = self.adapter.controls_in(x)
        else:
            controls = np.concatenate([control[None], belief.controls])
        if belief.weights is not None:
            x = self.adapter.inputs(belief.weights, x, controls)
        return x[None], controls

    def _first_belief(self, observation: Array) -> Belief:
        variance = constants.INITIAL_WALK_STEPS * self._drift
        zeros = np.zeros(len(variance))
        return Belief(observation, zeros, variance, zeros, zeros)

    def _fill_gaps(self, observation: Array, expected: Array, spans: Array) -> None:
        """In place: put the `expected` value where a reading is missing.

        When a reading returns, its error is spread evenly over the history of its gap.
        """
        window = self._window
        latest = observation[: window.observed]
        np.copyto(latest, expected, where=np.isnan(latest))
        lags = np.arange(1, window.history + 1)
        shares = np.maximum(1 - lags[:, None] / spans, 0)
        observation[window.observations[1:]] += shares * window.encoding.apart(latest, expected)

    def _unread(self, gaps: Array) -> Mask:
        """Whether each output lacks a reading."""
        return gaps[self._window.encoding.columns].max(0) > 0

    def _innovation(self, belief: Belief, observation: Array, predicted: Predicted) -> Array:
        """It is 0 for an output that never changed in the data, or whose model is undefined."""
        encoding = self._window.encoding
        change = encoding.difference(
            encoding.state(observation), encoding.state(belief.observation)
        )
        innovation = change - predicted.change - belief.disturbance
        innovation[~(np.isfinite(innovation) & self._has_moved)] = 0.0
        return innovation

    def _corrected(
        self,
        belief: Belief,
        observation: Array,
        innovation: Array,
        std: Array,
        gaps: Array | None,
        predicted: Predicted,
    ) -> Belief:
        """The Kalman filter's step, for a prediction with that `std`."""
        noise = std**2 + 1e-300
        innovation_variance = belief.variance + noise
        read = self._all_read if gaps is None else ~self._unread(gaps)

        # This mean is over about 10 steps. Each is cut to 2 stds, so that no outlier can tip it.
        # A process must end without an offset, so there the model's own std hides no bias.
        own = self._noise if self.adapter else noise
        sizes = _within(innovation / np.sqrt(belief.variance + own), 2)
        bias = belief.bias + 0.1 * read * (sizes - belief.bias)
        lasting = read & (np.abs(bias) > constants.BIAS_THRESHOLD)
        variance = np.maximum(belief.variance, lasting * constants.NEW_DISTURBANCE * noise)
        gain = read * variance / (variance + noise)
        # One large innovation is cut as an outlier. A second one in a row counts in full.
        outlying = constants.OUTLIER_Z * np.sqrt(innovation_variance)
        largest = np.maximum(outlying, np.abs(belief.innovation))
        taken = gain * largest / np.maximum(np.abs(innovation), largest)

        # This is a mean like the bias, of the squares. It follows a sensor that has got noisier.
        squares = np.minimum(innovation**2 / innovation_variance, 4 * belief.noise_factor)
        noise_factor = belief.noise_factor + 0.1 * read * (squares - belief.noise_factor)
        after = Belief(
            observation=observation,
            disturbance=belief.disturbance + taken * innovation,
            variance=(1 - gain) * variance + self._drift,
            bias=bias,
            innovation=innovation,
            gaps=gaps,
            noise_factor=np.maximum(noise_factor, 1),
            controls=None if predicted.controls is None else predicted.controls[:-1],
            weights=belief.weights,
        )
        variance = belief.noise_factor * innovation_variance
        if self.adapter and (belief.trial or is_surprising(innovation, variance).any()):
            step = Step(innovation, variance, read, taken)
            self._test_response(after, belief.trial, predicted, step)
        return after

    def _test_response(
        self, belief: Belief, trial: Trial | None, predicted: Predicted, step: Step
    ) -> None:
        """Take the `trial`, or a new one, through the `step`. Its result goes into `belief`."""
        adapter = self.adapter
        assert adapter and predicted.controls is not None
        slopes = np.nan_to_num(self._plant.predict_with_slopes(predicted.x)[1][0])
        trial = trial or Trial.begin(adapter.steady_effects(slopes, predicted.controls))
        trial = trial.after(step, adapter.effects(slopes, predicted.controls), adapter.drift)
        belief.trial = trial if trial.evidence > -EVIDENCE else None
        if trial.evidence > EVIDENCE:
            change = trial.accept()
            weights = adapter.unchanged if belief.weights is None else belief.weights
            belief.weights = weights + change.reshape(weights.shape)
            belief.disturbance = belief.disturbance - trial.absorbed.dot(change)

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
