"""Summaries of learning curves, and intervals for the differences between groups of runs."""

import math

import numpy as np
from scipy import stats

from kgp_rl.core.arrays import Array

MIN_RUNS, MOST_SEEDS, POWER = 3, 1000, 0.8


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
    """Half the width of Welch's 1 - alpha interval for mean(a) - mean(b).

    A bootstrap has too few distinct resamples at 3 to 5 seeds: it is too narrow, or far too wide.
    """
    error, freedom = welch_error(
        np.array([a.var(ddof=1), b.var(ddof=1)]), np.array([[len(a), len(b)]])
    )
    return float((stats.t.ppf(1 - alpha / 2, freedom) * error)[0])


def seeds_needed(a: Array, b: Array, alpha: float) -> int | None:
    """The runs for each group that would show a difference like this one 4 times in 5.

    It takes the means and spreads seen for the true ones. It is None beyond `MOST_SEEDS`.
    """
    sizes = np.arange(MIN_RUNS, MOST_SEEDS + 1)
    gap = abs(a.mean() - b.mean())
    error, freedom = welch_error(np.array([a.var(ddof=1), b.var(ddof=1)]), np.c_[sizes, sizes])
    enough = gap > error * (stats.t.ppf(1 - alpha / 2, freedom) + stats.t.ppf(POWER, freedom))
    return int(sizes[enough.argmax()]) if enough.any() else None


def welch_error(variances: Array, sizes: Array) -> tuple[Array, Array]:
    """For each row of `sizes`, the standard error of a sum of means and its degrees of freedom."""
    parts = variances / sizes
    shares = parts / parts.sum(1, keepdims=True) if variances.any() else 0 * parts + 0.5
    return np.sqrt(parts.sum(1)), 1 / (shares**2 / (sizes - 1)).sum(1)
