"""What the linearised model says that a step of each input does, and how sure it is."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.model.gain_band import gain_bands
from kgp_rl.model.held_out import Z
from kgp_rl.model.linearisation import StateSpace, linearised
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import IGNORED, spread_of
from kgp_rl.model.sampled import sample
from kgp_rl.model.series import Steps
from kgp_rl.model.stability import HARMLESS_GROWTH, LONG_RUN

STEP_SIZE = 0.1
"""A step is shown at this share of its input's range: clear of jitter, and yet within the data."""
SETTLED = 0.05
"""A response has settled once it stays within this share of its final value."""
TIME_CONSTANTS = 8
"""Of its slowest mode, over which a response is followed."""
POINTS = 1024
"""The most times at which it is evaluated."""
GROWTH = 4.0
"""An unstable plant is shown and validated while its fastest mode grows by this factor."""
DRAWS = 24
"""The models that are drawn for the band of the curves."""


class Modes(NamedTuple):
    """What the poles of a model say about the times that matter."""

    poles: Array
    """They are complex, and the largest comes first."""
    is_unstable: bool
    integrates: bool
    """Whether a mode that does not ring is slower than the log is long."""
    span: int
    """The steps in which the other modes settle or, if it is unstable, in which it has run away."""


@dataclass
class Responses:
    """Arrays end in (inputs, sensors), and are per unit of the input. Times are in steps."""

    sizes: Array
    """(inputs,): the size of each step. It is 0 for an input that never moved."""
    times: Indices
    curves: Array
    """(times, inputs, sensors), from the step on."""
    bands: Array
    """Half the width of the curves' 95% band."""
    gains: Array
    """Infinite for a response that runs away."""
    gain_bands: Array
    dead_times: Array
    settling_times: Array
    """Infinite for a response that runs away or rings on."""
    modes: Modes

    @property
    def uncertainties(self) -> Array:
        """The least ratio of `bands` to the response, where that is over half of its peak."""
        sizes = np.abs(self.curves)
        large = sizes > sizes.max(0) / 2
        return np.divide(self.bands, sizes, out=np.full_like(sizes, np.inf), where=large).min(0)


def operating_point(plant: Plant, steps: Steps) -> Array:
    """The model's input at rest under the data's mean inputs.

    The sensors are where the model rests if that is within the data, and else at their mean.
    """
    window = plant.window
    encoding = window.encoding
    mean = steps.x.mean(0)
    in_pairs = encoding.in_pairs(steps.x[:, : window.sensors]).mean(0)
    state = encoding.paired.state(in_pairs)

    def at_rest(outputs: Array) -> Array:
        seen = np.r_[encoding.observation(outputs), mean[window.sensors : window.observed]]
        return np.r_[window.at_rest(seen, mean[window.width :]), mean[window.width :]]

    settled = state
    for _ in range(10):  # Newton's method
        x = at_rest(settled)[None]
        changes, slopes = map(np.nan_to_num, plant.predict_with_slopes(x))
        summed = slopes[..., window.observations[:, : window.sensors]].sum(2)
        settled = settled - np.linalg.lstsq(encoding.slopes(x, summed)[0], changes[0], 1e-9)[0]
    readings = steps.x[:, : window.sensors]
    seen = encoding.observation(settled)
    is_within = ((seen >= readings.min(0)) & (seen <= readings.max(0))).all()
    is_at_rest = (np.abs(changes[0]) <= plant.regression.noise_stds).all()
    return at_rest(settled if is_within and is_at_rest else state)


def modes_of(plant: Plant, steps: Steps) -> Modes:
    """At the `operating_point` of those `steps`."""
    poles = np.linalg.eigvals(linearised(plant, operating_point(plant, steps)).a).astype(complex)
    poles = poles[np.argsort(-np.abs(poles))]
    rates = np.log(np.abs(poles).clip(1e-9))
    history = plant.window.history
    if rates[0] > math.log(HARMLESS_GROWTH) / LONG_RUN:
        span = plant.window.longest_delay + math.ceil(math.log(GROWTH) / rates[0]) + 1
        return Modes(poles, True, False, span)
    is_slow = np.abs(poles - 1) < np.maximum(1 / len(steps), 2 * rates)
    slowest = min(-1 / min(rates[~is_slow].max(initial=-1), -1e-9), len(steps))
    return Modes(poles, False, bool(is_slow.any()), history + math.ceil(TIME_CONSTANTS * slowest))


def step_responses(plant: Plant, cautious: Plant, steps: Steps) -> Responses:
    """From the middle of the data. `cautious` is the plant's model without input selection."""
    window = plant.window
    x = operating_point(plant, steps)
    modes = modes_of(plant, steps)
    inputs = np.hstack(
        [steps.x[:, window.sensors : window.observed], window.action(steps.x[:, window.width :])]
    )
    sizes = STEP_SIZE * np.where(spread_of(inputs) < IGNORED, np.ptp(inputs, axis=0), 0)

    def system_of(model: Plant) -> StateSpace:
        """With the disturbances first, as in a report."""
        system = linearised(model, x)
        return system._replace(b=np.roll(system.b, window.disturbances, 1) * (sizes > 0))

    system = system_of(plant)
    span = max(modes.span, window.history + 10)
    stride = math.ceil(span / POINTS)
    curves = system.step_responses(span // stride + 1, stride)
    final, runs_away = _final_values(system, curves, modes)
    settling_times = np.where(runs_away, np.inf, stride * _settling(curves, final))
    horizon = min(span, LONG_RUN) if modes.integrates or modes.is_unstable else math.inf
    bands = gain_bands(plant, steps, x, horizon)

    opening = system.step_responses(window.history + 10)
    # A mode that runs away would make any start look late, so it is cancelled.
    opening[1:] -= max(modes.poles[0].real, 1.0) * runs_away * opening[:-1]
    dead_times = _dead_times(opening)

    if modes.is_unstable:
        shown = modes.span + int(dead_times.min(0).max())
    else:
        endless = LONG_RUN + window.history
        shown = int(
            np.where(np.isinf(settling_times), endless, 1.5 * settling_times).max(initial=20)
        )
    stride = math.ceil(shown / POINTS)
    count = shown // stride + 1
    # The cautious model stands only for the last of the GPs that the plant averages.
    of_curves = _bands_of(lambda model: system_of(model).step_responses(count, stride), cautious)
    of_curves /= len(plant.recipe.parts)
    readings = np.abs(system.c[:, : window.encoding.size])
    return Responses(
        sizes=sizes,
        times=stride * np.arange(count),
        curves=system.step_responses(count, stride),
        bands=of_curves,
        gains=np.where(runs_away, np.copysign(np.inf, curves[-1]), final),
        gain_bands=np.maximum(bands @ readings.T, of_curves[-1]),
        dead_times=dead_times,
        settling_times=settling_times,
        modes=modes,
    )


def _bands_of(curves_of: Callable[[Plant], Array], plant: Plant) -> Array:
    """Half the width of the 95% band of those curves, under the `plant`'s posterior."""
    rng = np.random.default_rng(0)
    draws = [replace(plant, regression=sample(plant.regression, rng)) for _ in range(DRAWS)]
    with np.errstate(all="ignore"):
        deviations = np.array([curves_of(draw) for draw in draws]) - curves_of(plant)
    # The few draws that diverge leave the median as it is. A normal one's is 0.6745 stds.
    return Z / 0.6745 * np.median(np.abs(np.nan_to_num(deviations, nan=1e30)), 0)


def _final_values(system: StateSpace, curves: Array, modes: Modes) -> tuple[Array, Mask]:
    """Where each response ends, and whether it runs away instead.

    Beside a mode that does, a fit leaves a trace of it in every sensor. So only a response that
    goes on to grow by a good part of its size counts as running away.
    """
    if not (modes.is_unstable or modes.integrates):
        gains = system.c @ np.linalg.solve(np.eye(len(system.a)) - system.a, system.b)
        return gains.T, np.zeros(gains.T.shape, bool)
    half = len(curves) // 2
    earlier, final = curves[half : half + half // 2].mean(0), curves[half + half // 2 :].mean(0)
    return final, np.abs(final - earlier) > 2 * SETTLED * np.abs(curves).max(0)


def _settling(curves: Array, final: Array) -> Array:
    """The rows after which each curve stays near its `final` value, or infinity if that is late."""
    # A response may return to 0, so a quarter of its peak is the least size that counts.
    margin = SETTLED * np.maximum(np.abs(final), np.abs(curves).max(0) / 4)
    elapsed = np.arange(1.0, len(curves) + 1)[:, None, None]
    times = np.where(np.abs(curves - final) > margin, elapsed, 0.0).max(0)
    return np.where(times > 0.9 * len(curves), np.inf, times)


def _dead_times(curves: Array) -> Array:
    """Where the response leaves 0, on the line through its crossings of 5% and 15% of its peak."""
    shares = np.abs(curves) / np.maximum(np.abs(curves).max(0), 1e-300)
    return np.maximum(1.5 * _crossing(shares, 0.05) - 0.5 * _crossing(shares, 0.15), 0).round()


def _crossing(curves: Array, level: float) -> Array:
    """The time at which each curve first reaches `level`, interpolated between steps."""
    step = np.maximum((curves >= level).argmax(0, keepdims=True), 1)
    after = np.take_along_axis(curves, step, 0)
    before = np.take_along_axis(curves, step - 1, 0)
    return (step - (after - level) / np.maximum(after - before, 1e-3))[0]
