"""Whether a task's scores over seeds have got worse by more than their noise."""

import numpy as np
from scipy import stats

FAILURES_P = 0.02
"""One-sided. Most tasks have no failed seed, so this raises far fewer false alarms than 2%."""
MEAN_P = 0.005
"""One-sided. It is strict because some sixty scores are tested at once."""
LEAST_LOSS = 0.03
"""A loss of under 3% of the mean is let pass, since some tasks have hardly any noise."""
LEAST_STD = 1e-12
"""Keeps a t-test defined where all seeds score the same."""


def failures(scores, least):
    """How many scores are under `least`, or NaN."""
    return sum(not score >= least for score in scores)


def losses(before, now, least, paired=False):
    """A phrase for each way in which the scores `now` are worse. One under `least` has failed.

    If they are `paired`, each seed has had the same data both times.
    """
    before = np.array(before, float)
    now = np.array(now, float)
    found = []

    failed_now = failures(now, least)
    failed_before = failures(before, least)
    table = [[failed_now, len(now) - failed_now], [failed_before, len(before) - failed_before]]
    if stats.fisher_exact(table, alternative="greater").pvalue < FAILURES_P:
        found.append(
            f"{failed_now} of {len(now)} seeds fail, against {failed_before} of {len(before)}"
        )

    if before.mean() - now.mean() > LEAST_LOSS * abs(before.mean()):
        # Ranks see a loss that one outlying seed would hide from the means, but need many seeds.
        p_values = [
            welch_p(before, now),
            stats.mannwhitneyu(now, before, alternative="less").pvalue,
        ]
        if paired and len(now) == len(before):
            p_values.append(paired_p(before, now))
        if min(p_values) < MEAN_P:
            found.append(f"the mean is {now.mean():.4g}, against {before.mean():.4g}")
    return found


def welch_p(before, now):
    def summary(scores):
        return scores.mean(), max(scores.std(ddof=1), LEAST_STD), len(scores)

    test = stats.ttest_ind_from_stats(
        *summary(now), *summary(before), equal_var=False, alternative="less"
    )
    return test.pvalue


def paired_p(before, now):
    """A t-test on each seed's relative change, which is free of the spread between data sets."""
    changes = (now - before) / np.abs(before)
    standard_error = max(changes.std(ddof=1), LEAST_STD) / np.sqrt(len(changes))
    return stats.t.cdf(changes.mean() / standard_error, len(changes) - 1)
