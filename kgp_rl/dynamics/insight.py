"""What the model predicts for an episode, and which inputs it relies on."""

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.core.learner import Insight
from kgp_rl.core.transitions import Columns
from kgp_rl.dynamics.codes import Codes
from kgp_rl.dynamics.model import Model


def look_into(
    model: Model, codes: Codes, rows: Array, columns: Columns, baseline: Array | None
) -> Insight:
    seen, taken = rows[:, columns.state], codes.encode(rows[:, columns.action])
    whole = len(rows) // model.repeat * model.repeat
    held = taken[:whole].reshape(-1, model.repeat, codes.size).mean(1)
    forecasts = [
        _forecast(model, seen[first * model.repeat], held[first : first + model.depth], first)
        for first in range(0, len(held), model.depth)
    ]
    return Insight(baseline, forecasts, _influence(model, codes))


def _forecast(model: Model, observation: Array, codes: Array, first: int) -> tuple[Array, ...]:
    """The steps, means and stds of the observations. The covariance is carried on linearly."""
    chart, dynamics, size = model.chart, model.dynamics, model.chart.size
    scales = np.array(
        [
            fit.scale * o.widening
            for fit, o in zip(dynamics.hyper.fits, dynamics.outputs, strict=True)
        ]
    )
    state, covariance = chart.state(observation), np.zeros((size, size))
    # The model's own error tends to repeat from step to step, so it adds up and does not average.
    drift, means, stds = np.zeros(size), [observation], [0 * observation]
    for code in codes:
        x = np.r_[means[-1], code][None]
        change, slopes = dynamics.with_slopes(x)
        carry = (
            np.eye(size)
            + chart.slopes(x[:, : len(observation)], slopes[..., : len(observation)])[0]
        )
        covariance = carry @ covariance @ carry.T + np.diag(dynamics.noise_stds(widened=True) ** 2)
        drift = np.abs(carry @ drift) + scales * dynamics.relative_std(x, range(size))[0]
        state = np.clip(state + change[0], *model.bounds)
        means.append(chart.observation(state))
        reading = chart.slopes(means[-1][None], np.eye(len(observation))[None])[0]
        stds.append(np.abs(reading) @ np.sqrt(covariance.diagonal() + drift**2))
    return (
        (first + np.arange(len(means), dtype=float)) * model.repeat,
        np.array(means),
        np.array(stds),
    )


def _influence(model: Model, codes: Codes) -> Array:
    """(observations, observations + actions): each input's share in what moves each change."""
    hyper, chart = model.dynamics.hyper, model.chart
    x = hyper.centre + hyper.scale * hyper.x
    effects = np.abs(model.dynamics.with_slopes(x)[1]).mean(0) * x.std(0)
    seen, coded = np.split(effects, [-codes.size], 1)
    effects = np.hstack([seen, coded @ np.eye(codes.actions)[codes.owners]])
    shares = np.empty((seen.shape[1], effects.shape[1]))
    shares[chart.plain] = effects[: len(chart.plain)]
    shares[chart.sines] = shares[chart.cosines] = effects[chart.angles]
    return shares / np.maximum(shares.sum(1, keepdims=True), 1e-300)
