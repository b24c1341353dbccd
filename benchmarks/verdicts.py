"""Whether a task's scores over seeds have got worse by more than their noise."""

import numpy as np
from scipy import stats

FAILURES_P, MEAN_P, LEAST_LOSS = 0.02, 0.005, 0.03
"""One-sided. Most tasks have no failed seed, so that test raises far fewer false alarms than its
level. A loss of under 3% of the mean is let pass, since some tasks have hardly any noise."""


def losses(before, now, least):
    """A phrase for each way in which the scores `now` are worse. One under `least` has failed."""
    before, now, found = np.array(before, float), np.array(now, float), []
    failed = [int((~(scores >= least)).sum()) for scores in (now, before)]
    table = [[count, len(x) - count] for count, x in zip(failed, (now, before), strict=True)]
    if stats.fisher_exact(table, alternative="greater").pvalue < FAILURES_P:
        found.append(f"{failed[0]} of {len(now)} seeds fail, against {failed[1]} of {len(before)}")
    if before.mean() - now.mean() > LEAST_LOSS * abs(before.mean()):
        # Ranks see a loss that one wild seed would hide from the means, but need many seeds.
        samples = [(x.mean(), x.std(ddof=1) or 1e-12, len(x)) for x in (now, before)]
        welch = stats.ttest_ind_from_stats(*samples[0], *samples[1], False, "less")
        if min(welch.pvalue, stats.mannwhitneyu(now, before, alternative="less").pvalue) < MEAN_P:
            found.append(f"the mean is {now.mean():.4g}, against {before.mean():.4g}")
    return found
