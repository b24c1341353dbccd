"""Summaries of learning curves, and intervals for the differences between groups of runs."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from kgp_rl.core.arrays import Array, Indices

MIN_RUNS = 3
"""With fewer runs in a group, an interval says too little to be given."""
MOST_SEEDS = 1000
"""The search for the number of seeds that a comparison needs ends here."""
POWER = 0.8
"""The chance with which that many seeds show a real difference: the customary 4 in 5."""


def regret_slope(cumulative: Array) -> float:
    """The least-squares slope of cumulative regret against the episode, as in [P]'s table 2."""
    return float(np.polyfit(np.arange(len(cumulative)), cumulative, 1)[0])


def growth_exponent(cumulative: Array) -> float:
    """The log-log slope of cumulative regret over its second half; 0 if there is no regret."""
    episodes = np.arange(len(cumulative) // 2, len(cumulative))
    late = cumulative[episodes]
    return float(np.polyfit(np.log1p(episodes), np.log(late), 1)[0]) if late.min() > 0 else 0.0


def terms_of_difference(first: dict[int, float], second: dict[int, float]) -> list[Array]:
    """Independent samples whose means add up to first less second, from each seed's result.

    Runs with one seed share their starts and their noise, so they are taken in pairs, and there is
    one sample. If the groups share too few of their seeds for that, there are two.
    """
    shared = [seed for seed in first if seed in second]
    if len(shared) >= max(MIN_RUNS, min(len(first), len(second)) / 2):
        return [np.array([first[seed] - second[seed] for seed in shared])]
    return [np.array([*first.values()]), -np.array([*second.values()])]


def margin_of_sum(samples: Sequence[Array], alpha: float) -> float:
    """Half the width of Welch's 1 - alpha interval for a sum or a difference of the samples' means.

    For one sample it is Student's. A bootstrap has too few distinct resamples at 3 to 5 seeds: it
    is too narrow, or far too wide.
    """
    variances = np.array([x.var(ddof=1) for x in samples])
    error, freedom = welch_error(variances, np.array([[len(x) for x in samples]]))
    return float(stats.t.ppf(1 - alpha / 2, freedom[0]) * error[0])


def seeds_needed(samples: Sequence[Array], alpha: float) -> int | None:
    """The runs for each group that would show a sum of means like this one 4 times in 5.

    It takes the means and spreads seen for the true ones. It is None beyond `MOST_SEEDS`.
    """
    sizes = np.arange(MIN_RUNS, MOST_SEEDS + 1)
    gap = abs(sum(x.mean() for x in samples))
    variances = np.array([x.var(ddof=1) for x in samples])
    error, freedom = welch_error(variances, sizes[:, None].repeat(len(samples), 1))
    enough = gap > error * (stats.t.ppf(1 - alpha / 2, freedom) + stats.t.ppf(POWER, freedom))
    return int(sizes[enough.argmax()]) if enough.any() else None


def welch_error(variances: Array, sizes: Indices) -> tuple[Array, Array]:
    """For each row of `sizes`, the standard error of a sum of means and its degrees of freedom."""
    parts = variances / sizes
    # Without any variance the error is 0, and any degrees of freedom will do.
    shares = parts / parts.sum(1, keepdims=True) if variances.any() else np.full_like(parts, 0.5)
    return np.sqrt(parts.sum(1)), 1 / (shares**2 / (sizes - 1)).sum(1)
