import numpy as np
import pytest

from kgp_rl.reports import statistics


def test_slopes_by_hand():
    episodes = np.arange(1, 101)
    assert statistics.regret_slope(3.0 * episodes + 7) == pytest.approx(3)
    assert statistics.growth_exponent(5 * np.sqrt(episodes)) == pytest.approx(0.5)


@pytest.mark.parametrize("size", [3, 10])
def test_intervals_keep_their_level_with_few_runs(size, monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 1000)
    pairs = np.random.default_rng(0).normal(size=(400, 2, size)) * [[1], [2]]
    margins = np.array([statistics.difference_margin(a, b, 0.05) for a, b in pairs])
    differences = pairs[:, 0].mean(1) - pairs[:, 1].mean(1)
    assert (np.abs(differences) > margins).mean() < 0.07
    assert (np.abs(differences + 12) > margins).mean() > 0.7
