"""What a model says that a step of each input does, and how sure it is."""

from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.model.free_runs import run
from kgp_rl.model.held_out import Z
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.sampled import sample
from kgp_rl.model.series import Series

STEP_SIZE = 0.1
"""A step is this share of its input's range: clear of jitter, and yet within the data."""
SETTLED = 0.05
"""A response has settled once it stays within this share of its final value."""
LONGEST = 2000
"""The steps of a simulated response. One that has not settled after half of them never does."""
USUAL_SETTLING = 100
"""The steps that stand in for an unknown settling time. The model has so many to come to rest
before a step, and so many are shown of a response that never settles."""
DRAWS = 24
"""The models that are drawn for the band. Each costs one more simulation."""


@dataclass
class Responses:
    """Arrays end in (inputs, sensors), and are per unit of the input. Times are in steps."""

    sizes: Array
    """(inputs,): the size of each step. It is 0 for an input that never moved."""
    curves: Array
    """(steps, inputs, sensors), from the step on."""
    bands: Array
    """Half the width of the curves' 95% band."""
    gains: Array
    """Infinite for a response that runs away."""
    dead_times: Array
    settling_times: Array
    """Infinite for a response that runs away or rings on."""

    @property
    def uncertainties(self) -> Array:
        """The least ratio of `bands` to the response, where that is over half of its peak."""
        sizes = np.abs(self.curves)
        large = sizes > sizes.max(0) / 2
        return np.divide(self.bands, sizes, out=np.full_like(sizes, np.inf), where=large).min(0)


def step_responses(
    plant: Plant, cautious: Plant, normaliser: ActionNormaliser, series: Series
) -> Responses:
    """From the middle of the data. `cautious` is the plant's model without input selection."""
    sensors = plant.window.sensors
    low = np.nanmin(series.values, axis=0)
    high = np.nanmax(series.values, axis=0)
    rest = _operating_point(plant, normaliser, np.nanmean(series.values, axis=0), low, high)
    sizes = STEP_SIZE * (high - low)
    sizes = np.where(rest + sizes > high, -sizes, sizes)[sensors:]
    moves = np.zeros((1 + len(sizes), len(rest)))
    moves[1:, sensors:] = np.diag(sizes)
    units = np.where(sizes != 0, sizes, np.inf)[:, None]

    def curves_of(model: Plant, length: int) -> Array:
        """(length + 1, inputs, sensors): the differences from a run without a step, per unit."""
        paths = np.nan_to_num(_runs(model, normaliser, rest, moves, length))
        return np.pad((paths[:, 1:] - paths[:, :1]) / units, ((1, 0), (0, 0), (0, 0)))

    curves = curves_of(plant, LONGEST)
    peaks = np.abs(curves).max(0) * np.abs(sizes[:, None])
    final, settling_times = _settling(curves, diverged=peaks > 1e3 * (high - low)[:sensors])
    runs_away = np.isnan(final)
    # The peak of a response that runs away is no measure of its start.
    opening = curves[: plant.window.history + 10]
    dead_times = np.where(runs_away, _dead_times(opening), _dead_times(curves))

    shown = np.where(np.isfinite(settling_times), 1.5 * settling_times, USUAL_SETTLING)
    length = int(shown.max(initial=20))
    gains = np.where(runs_away, np.copysign(np.inf, curves[length]), final)
    rng = np.random.default_rng(0)
    draws = [replace(cautious, regression=sample(cautious.regression, rng)) for _ in range(DRAWS)]
    deviations = np.array([curves_of(draw, length) for draw in draws]) - curves_of(cautious, length)
    # The few draws that diverge leave the median as it is. A normal one's is 0.6745 stds. The
    # cautious model stands only for the last of the GPs that the plant averages.
    bands = Z / 0.6745 * np.median(np.abs(deviations), 0) / len(plant.recipe.parts)
    return Responses(sizes, curves[: length + 1], bands, gains, dead_times, settling_times)


def _operating_point(
    plant: Plant, normaliser: ActionNormaliser, mean: Array, low: Array, high: Array
) -> Array:
    """The `mean` row, with the sensors where the model settles if that is within the data."""
    sensors = plant.window.sensors
    encoding = plant.window.encoding
    rest = mean.copy()
    rest[:sensors] = encoding.observation(encoding.state(mean))  # each angle back on its circle
    settled = _runs(plant, normaliser, rest, np.zeros((1, len(rest))), USUAL_SETTLING)[-1, 0]
    if ((settled >= low[:sensors]) & (settled <= high[:sensors])).all():
        rest[:sensors] = settled
    return rest


def _runs(
    plant: Plant, normaliser: ActionNormaliser, rest: Array, moves: Array, length: int
) -> Array:
    """(length, moves, sensors): from the row `rest`, after each of the `moves` is added to it."""
    inputs = []
    for move in moves:
        values = np.vstack([rest, np.tile(rest + move, (length + 1, 1))])
        inputs.append(plant.window.steps(Series.unbroken(values), normaliser).x[1:])
    return run(plant, np.stack(inputs, 1), np.zeros(1))


def _settling(curves: Array, diverged: Mask) -> tuple[Array, Array]:
    """Each response's final value, which is NaN if it runs away, and its settling time.

    It runs away if it has `diverged`, or the means of its last two quarters differ.
    """
    quarters = np.array_split(curves, 4)
    final = quarters[3].mean(0)
    # A response may return to 0, so a quarter of its peak is the least size that counts.
    margin = SETTLED * np.maximum(np.abs(final), np.abs(curves).max(0) / 4)
    runs_away = diverged | (np.abs(final - quarters[2].mean(0)) > margin)
    elapsed = np.arange(1.0, len(curves) + 1)[:, None, None]
    times = np.where(np.abs(curves - final) > margin, elapsed, 0.0).max(0)
    times[(times > LONGEST / 2) | runs_away] = np.inf
    return np.where(runs_away, np.nan, final), times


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
