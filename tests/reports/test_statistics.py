import numpy as np
import pytest
from scipy import stats

from kgp_rl.reports import statistics


def test_slopes_by_hand():
    episodes = np.arange(1, 101)
    assert statistics.regret_slope(3.0 * episodes + 7) == pytest.approx(3)
    assert statistics.growth_exponent(5 * np.sqrt(episodes)) == pytest.approx(0.5)


DRAWS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape) - 1,
    "a seed in five fails": lambda rng, shape: (
        rng.normal(size=shape) + 5 * (rng.random(shape) < 0.2) - 1
    ),
}


@pytest.mark.parametrize("size", [3, 5, 10])
@pytest.mark.parametrize("kind", DRAWS)
def test_intervals_keep_their_level_with_few_runs(size, kind):
    pairs = DRAWS[kind](np.random.default_rng(0), (1000, 2, size)) * [[1], [2]]
    margins = np.array([statistics.margin_of_sum(pair, 0.05) for pair in pairs])
    differences = pairs[:, 0].mean(1) - pairs[:, 1].mean(1)
    assert (np.abs(differences) <= margins).mean() > (0.93 if kind == "normal" else 0.91)


def test_three_seeds_give_an_interval_of_use_and_the_seeds_that_would_settle_it():
    a, b = (
        mean + error * 3**0.5 * np.array([-1, 0, 1]) for mean, error in ((-161, 10), (-207, 13))
    )
    interval = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert statistics.margin_of_sum([a, b], 0.05) == pytest.approx(interval.high - 46)
    assert 46 < interval.high - 46 < 48

    needed = statistics.seeds_needed([a, -b], 0.05)
    draws = np.random.default_rng(0).normal(size=(2, 2000, needed))
    shown = stats.ttest_ind(
        46 + a.std(ddof=1) * draws[0], b.std(ddof=1) * draws[1], axis=1, equal_var=False
    )
    assert needed == 5 and 0.78 < (shown.pvalue < 0.05).mean() < 0.92
    assert statistics.seeds_needed([a, -a], 0.05) is None
