"""Summaries of learning curves, and intervals for the differences between groups of runs."""

import math

import numpy as np
from scipy import stats

from kgp_rl.core.arrays import Array

RESAMPLES = 20_000
MIN_RUNS = 3


def mean_and_error(values: Array) -> tuple[Array, Array | None]:
    """The mean over the first axis, and its standard error if there is more than one row."""
    error = values.std(0, ddof=1) / math.sqrt(len(values)) if len(values) > 1 else None
    return values.mean(0), error


def regret_slope(cumulative: Array) -> float:
    """The least-squares slope of cumulative regret against the episode, as in [P]'s table 2."""
    return float(np.polyfit(np.arange(len(cumulative)), cumulative, 1)[0])


def growth_exponent(cumulative: Array) -> float:
    """The log-log slope of cumulative regret over its second half; 0 if there is no regret."""
    episodes = np.arange(len(cumulative) // 2, len(cumulative))
    late = cumulative[episodes]
    return float(np.polyfit(np.log1p(episodes), np.log(late), 1)[0]) if late.min() > 0 else 0.0


def difference_margin(a: Array, b: Array, alpha: float) -> float:
    """Half the width of a 1 - alpha interval for mean(a) - mean(b), by the symmetric bootstrap-t.

    The percentile bootstrap is too narrow for the handful of seeds that most sweeps have. This one
    is never narrower than Welch's interval.
    """
    parts = np.array([x.var(ddof=1) / len(x) for x in (a, b)])
    if not parts.sum():
        return 0.0
    rng = np.random.default_rng(0)
    draws = [rng.choice(x - x.mean(), (max(RESAMPLES, int(20 / alpha)), len(x))) for x in (a, b)]
    errors = np.sqrt(sum(x.var(1, ddof=1) / x.shape[1] for x in draws))
    varied = errors > 1e-9 * parts.sum() ** 0.5
    ratios = np.abs(draws[0].mean(1) - draws[1].mean(1))[varied] / errors[varied]
    freedom = parts.sum() ** 2 / (parts**2 / [len(a) - 1, len(b) - 1]).sum()
    quantile = max(np.quantile(ratios, 1 - alpha), stats.t.ppf(1 - alpha / 2, freedom))
    return float(quantile * parts.sum() ** 0.5)
