"""How far the true steady gains may be from the model's.

The GP's prior says that memory fades. So it is sure of a gain also where the log could hide a slow
part of the response, as that of a building's walls. Here the model's one-step errors are regressed,
without any prior, on each signal's lags and on its averages over ever longer times. That corrects
the model's slopes, and says how well the log alone pins them down.
"""

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.constants import OUTLIER_Z
from kgp_rl.model.plant import Plant
from kgp_rl.model.prior import spread_of
from kgp_rl.model.series import Steps

SLOWEST = 20
"""The longest average is over the log's steps divided by this."""
SPACING = 2.5
"""The factor from each average's time constant to the next."""
DRAWS = 400


def gain_bands(plant: Plant, steps: Steps, x: Array, horizon: float) -> Array:
    """(inputs, outputs): half the width of a 95% band around the gains at the model's input x.

    The inputs are the disturbances, and then the actions. Beside an integrator, a gain is the mean
    of the step response over about a `horizon` of steps, which is otherwise infinite.
    """
    window = plant.window
    outputs = window.encoding.size
    z = 1 + 1 / horizon  # where the transfer functions are taken
    features, transfers = _features(plant, steps, z)
    errors = _within_episodes(steps, steps.y - plant.predict(steps.x))
    largest = OUTLIER_Z * errors.std(0)
    errors = errors.clip(-largest, largest)

    precision = features.T @ features + 1e-8 * len(features) * np.eye(features.shape[1])
    weights = np.linalg.solve(precision, features.T @ errors)
    left = errors - features @ weights
    noise = left.T @ left / max(len(left) - features.shape[1], 1)
    of_signals = transfers.T @ np.linalg.solve(precision, transfers)
    normals = np.random.default_rng(0).normal(size=(DRAWS, outputs, len(of_signals)))
    corrections = weights.T @ transfers + _root(noise) @ normals @ _root(of_signals).T

    slopes = _slopes_at(plant, x, z)
    drawn = slopes + np.concatenate([np.zeros((1, *slopes.shape)), corrections])
    in_outputs = window.encoding.slopes(x[None], drawn[None])[0]
    gains = np.linalg.pinv((z - 1) * np.eye(outputs) - in_outputs) @ drawn[..., window.sensors :]
    # A band around the model's own gain must reach both ends of the corrected one's.
    return np.abs(np.quantile(gains[1:], [0.025, 0.975], axis=0) - gains[0]).max(0).T


def _features(plant: Plant, steps: Steps, z: float) -> tuple[Array, Array]:
    """The standardised features (steps, k), and their transfer functions (k, signals) at z.

    They are the lags that the GP reads, and the averages. The signals are the columns of a series.
    """
    window = plant.window
    signals = np.eye(window.observed + window.actions)
    x = np.hstack([steps.x[:, : window.width], window.action(steps.x[:, window.width :])])
    read = np.delete(np.arange(len(signals)), [*window.unread, *window.encoding.dials])
    starts = [[column, 0] for column in read.tolist()] + window.delays

    # Each kind of feature may take a sixth of the rows.
    affordable = max(len(steps) // (6 * len(starts)), 1)
    slowest = max(len(steps) / SLOWEST, SPACING)
    count = min(int(np.log(slowest) / np.log(SPACING)), affordable)
    features = []
    transfers = []
    for column, start in starts:
        lags = window.lags_of(column)[start:][: min(window.memory + 1, affordable)]
        features.append(x[:, lags])
        gains = list(z ** -np.arange(len(lags), dtype=float))
        for time in np.geomspace(slowest, SPACING, count):
            features.append(steps.averages(x[:, lags[:1]], time))
            gains.append(1 / (time - (time - 1) / z))
        transfers.append(np.outer(gains, signals[column]) * z**-start)
    table = np.hstack(features)
    spread = spread_of(table)
    return _within_episodes(steps, table) / spread, np.vstack(transfers) / spread[:, None]


def _slopes_at(plant: Plant, x: Array, z: float) -> Array:
    """(outputs, signals): the slopes in each signal, summed over its lags k with weights z^-k."""
    window = plant.window
    slopes = np.nan_to_num(plant.predict_with_slopes(x[None])[1][0])
    half_ranges = window.decoding.diagonal()
    slopes[:, window.width :] /= np.where(half_ranges > 0, half_ranges, np.inf)
    weights = z ** -np.arange(window.history + 1.0)
    columns = range(window.observed + window.actions)
    return np.transpose([slopes[:, window.lags_of(column)] @ weights for column in columns])


def _within_episodes(steps: Steps, columns: Array) -> Array:
    """Less their mean in each episode, which may have a load of its own."""
    firsts = np.flatnonzero(steps.clock.firsts())
    lengths = np.diff(firsts, append=len(steps))
    return columns - (np.add.reduceat(columns, firsts) / lengths[:, None]).repeat(lengths, 0)


def _root(covariance: Array) -> Array:
    """R with R R' = `covariance`, which may be singular and have any units."""
    units = np.sqrt(covariance.diagonal().clip(1e-300))
    sizes, directions = np.linalg.eigh(covariance / units / units[:, None])
    return units[:, None] * directions * np.sqrt(sizes.clip(0))
