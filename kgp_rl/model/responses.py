"""What a model says that a step of each input does, and how sure it is."""

from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.free_runs import run
from kgp_rl.model.held_out import Z
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.sampled import sample
from kgp_rl.model.series import Series

LONGEST, UNSETTLED_STEPS, WARM_UP, DRAWS = 2000, 100, 100, 24
SIZE, SETTLED = 0.1, 0.05
"""A step is a tenth of its input's range. A response has settled within 5% of its final value."""


@dataclass
class Responses:
    """Arrays end in (inputs, sensors), and are per unit of the input. Times are in steps."""

    sizes: Array
    """(inputs,): of the steps. An input that never moved gets none."""
    curves: Array
    """(steps, inputs, sensors), from the step on."""
    bands: Array
    """Half the width of the curves' 95% band."""
    gains: Array
    """Infinite for a response that runs away, as is the settling time of one that rings on."""
    dead_times: Array
    settling_times: Array

    @property
    def doubts(self) -> Array:
        """The band's half-width over the response, where that is least from half its peak on."""
        sizes = np.abs(self.curves)
        large = sizes > sizes.max(0) / 2
        return np.divide(self.bands, sizes, out=np.full_like(sizes, np.inf), where=large).min(0)


def step_responses(
    plant: Plant, twin: Plant, normaliser: ActionNormaliser, series: Series
) -> Responses:
    """From the mean of the data. The band comes from draws of the cautious `twin`."""
    sensors = plant.window.sensors
    values = series.values
    rest, low, high = (f(values, axis=0) for f in (np.nanmean, np.nanmin, np.nanmax))
    rest[:sensors] = plant.window.encoding.observation(plant.window.encoding.state(rest))
    settled = _runs(plant, normaliser, rest, np.zeros((1, len(rest))), WARM_UP)[-1, 0]
    if ((settled >= low[:sensors]) & (settled <= high[:sensors])).all():
        rest[:sensors] = settled
    sizes = SIZE * (high - low)
    sizes = np.where(rest + sizes > high, -sizes, sizes)
    moves = np.vstack([0 * sizes, np.diag(sizes)[sensors:]])
    per = np.where(sizes[sensors:] != 0, sizes[sensors:], np.inf)[:, None]

    def curves_of(one: Plant, length: int) -> Array:
        paths = np.nan_to_num(_runs(one, normaliser, rest, moves, length))
        return np.pad((paths[:, 1:] - paths[:, :1]) / per, ((1, 0), (0, 0), (0, 0)))

    curves = curves_of(plant, LONGEST)
    earlier, final = (part.mean(0) for part in np.array_split(curves, 4)[2:])
    reach = np.abs(curves).max(0)
    margin = SETTLED * np.maximum(np.abs(final), reach / 4)  # a response may return to 0
    runaway = np.abs(final - earlier) > margin
    runaway |= reach * np.abs(sizes[sensors:, None]) > 1e3 * (high - low)[:sensors]
    settling = ((np.abs(curves - final) > margin).T * np.arange(1.0, len(curves) + 1)).max(-1).T
    settling[(settling > LONGEST / 2) | runaway] = np.inf
    # The peak of a response that runs away is no measure of its start.
    dead = np.where(runaway, _dead_times(curves[: plant.window.history + 10]), _dead_times(curves))
    length = int(np.where(np.isfinite(settling), 1.5 * settling, UNSETTLED_STEPS).max(initial=20))
    curves = curves[: length + 1]
    rng = np.random.default_rng(0)
    draws = [
        curves_of(replace(twin, regression=sample(twin.regression, rng)), length)
        for _ in range(DRAWS)
    ]
    # From the median, which the few draws that diverge leave as it is.
    bands = Z / 0.6745 * np.median(np.abs(np.array(draws) - curves_of(twin, length)), 0)
    bands /= len(plant.recipe.parts) if plant.recipe else 1  # the twin stands for the last part
    gains = np.where(runaway, np.copysign(np.inf, curves[-1]), final)
    return Responses(sizes[sensors:], curves, bands, gains, dead, settling)


def _runs(
    plant: Plant, normaliser: ActionNormaliser, rest: Array, moves: Array, length: int
) -> Array:
    """(length, moves, sensors): from the row `rest`, after each of the `moves` is added to it."""
    window = plant.window
    inputs = []
    for move in moves:
        values = np.vstack([rest, np.tile(rest + move, (length + 1, 1))])
        inputs.append(window.steps(Series(values, np.ones(len(values), bool)), normaliser).x[1:])
    return run(plant, np.stack(inputs, 1), np.zeros(1))


def _dead_times(curves: Array) -> Array:
    """Where the response leaves 0, on the line through its crossings of 5% and 15% of its peak."""
    shares = np.abs(curves) / np.maximum(np.abs(curves).max(0), 1e-300)
    crossings = []
    for level in 0.05, 0.15:
        after = np.maximum((shares >= level).argmax(0), 1)[None]
        high, low = (np.take_along_axis(shares, at, 0)[0] for at in (after, after - 1))
        crossings.append(after[0] - (high - level) / np.maximum(high - low, 1e-3))
    return np.maximum(1.5 * crossings[0] - 0.5 * crossings[1], 0).round()
