"""Rewards whose scale changes with time, as under a running normalisation.

The same step then pays differently early and late, and no function of the step fits. So

    reward = scale(time) x trend(step)

is fitted by turns. Such a scale changes ever more slowly, so its logarithm is a broken line whose
knots are spaced evenly in the logarithm of time.
"""

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.subsets import evenly
from kgp_rl.model.trend import PROGRESS_GAIN, TREND_ROWS, fit_trend

UNSETTLED = 20
"""Over so many first steps the scale changes too fast to be followed. It takes as many again to
tell that it drifts."""
KNOT_SPACING = 1.4
"""The factor from one knot's time to the next one's."""
SEARCHES = 3
"""The turns, each of which fits the scale and then searches for the trend's terms again."""
STIFFNESS = 0.3
"""A factor of e between two knots costs as much as a residual of this share of all the others."""
STEPS = 10
"""The Gauss-Newton steps in a fit of the scale."""


def drifting_scale(
    x: Array, rewards: Array, times: Indices, states: int, *, has_drifted: bool
) -> Array | None:
    """Each row's scale over the last row's, and NaN for the first rows. None if it does not drift.

    Along one trajectory, time can stand in for the state, so each fit must show the drift anew.
    If it `has_drifted` before, the first rows stay left out, which does no harm if that was false.
    `x` and `states` are as in `fit_trend`.
    """
    is_settled = times >= UNSETTLED
    scale = _settled_scale(x[is_settled], rewards[is_settled], times[is_settled], states)
    if scale is None and not has_drifted:
        return None
    scales = np.full(len(times), np.nan)
    scales[is_settled] = 1.0 if scale is None else scale
    return scales


def _settled_scale(x: Array, rewards: Array, times: Indices, states: int) -> Array | None:
    """None unless it cuts the trend's misfit to PROGRESS_GAIN of what that is without it."""
    paid = rewards[rewards != 0]
    repeats = len(np.unique(paid)) <= len(paid) / 2  # as no rewards do under a changing scale
    if len(times) < UNSETTLED or repeats:
        return None
    rows = evenly(len(times), TREND_ROWS)
    x = x[rows]
    rewards = rewards[rows]
    trend = fit_trend(x, rewards, states)
    if trend.is_exact(x, rewards):
        return None

    logs = np.log(times + 1.0)
    knots = np.linspace(logs[0], logs[-1], int(np.ptp(logs) / np.log(KNOT_SPACING)) + 2)
    basis = np.transpose([np.interp(logs, knots, unit) for unit in np.eye(len(knots))])
    steady_misfit = trend.misfit(x, rewards)
    heights = np.zeros(len(knots))
    for _ in range(SEARCHES):
        heights = _fit_heights(heights, basis[rows], trend.terms(x), rewards)
        rescaled = rewards / np.exp(basis[rows] @ heights)
        trend = fit_trend(x, rescaled, states, trend.terms)
        misfit = trend.misfit(x, rescaled)
        if misfit > steady_misfit / 2:  # the usual case, which ends early
            return None
    return None if misfit > PROGRESS_GAIN * steady_misfit else np.exp(basis @ heights)


def _fit_heights(heights: Array, basis: Array, terms: Array, rewards: Array) -> Array:
    """The scale's logarithm at the knots, from these `heights`. The last is 0.

    Rewards near 0 say nothing of it, so each height is drawn toward the next.
    """
    features = np.column_stack([terms, np.ones(len(terms))])
    differences = np.diff(np.eye(len(heights)), axis=0)
    for _ in range(STEPS):
        rescaled = rewards / np.exp(basis @ heights)
        fitted = features @ np.linalg.lstsq(features, rescaled)[0]
        residuals = rescaled - fitted
        # What the terms' own weights can take up is no part of a step.
        slopes = basis * fitted[:, None]
        slopes -= features @ np.linalg.lstsq(features, slopes)[0]
        prior = STIFFNESS * np.linalg.norm(residuals) * differences
        step = np.linalg.lstsq(
            np.vstack([slopes, prior]), np.r_[residuals, -prior @ heights], 1e-9
        )[0]
        heights = heights + step.clip(-1, 1)
        heights -= heights[-1]
    return heights
