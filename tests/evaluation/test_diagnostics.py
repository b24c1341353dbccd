import cvxpy as cp
import numpy as np
import pytest
from support import gram, kernel, table, tensor

from kgp_rl import StageGP
from kgp_rl.evaluation import diagnostics
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.projection.span import AnchorSpan


def test_epsilon_b_and_the_smallest_radius_against_cvxpy():
    x = np.linspace(0, 1, 12)[:, None]
    optimal, root = np.sin([[4], [9]] * x.T), np.linalg.cholesky(gram("matern32", x, x, 0.3))
    span = AnchorSpan(covariance(kernel("matern32", 0.3).requires_grad_(False)), tensor(x))
    w = cp.Variable(12)
    gaps = [cp.norm_inf(root @ w - row) for row in optimal]
    epsilon = max(cp.Problem(cp.Minimize(gap), [cp.norm(w) <= 1]).solve() for gap in gaps)
    radius = max(cp.Problem(cp.Minimize(cp.norm(w)), [gap <= 0.02]).solve() for gap in gaps)
    assert diagnostics.epsilon_b(optimal, [1, 1], span.smallest_radius) == pytest.approx(
        epsilon, abs=1e-3
    )
    assert diagnostics.radius_for(optimal, span.smallest_radius, 2.0) == pytest.approx(
        radius, rel=1e-4
    )


def test_the_theory_holds_where_its_assumptions_do(run):
    rows = table(run("experiment=theory", "episodes=15") / "episodes.csv")
    assert {(r["coverage"], r["optimism_failures"], r["epsilon_b"]) for r in rows} == {
        ("1.0", "0.0", "0.0")
    }
    assert float(rows[-1]["radius_for_optimal"]) == pytest.approx(5.379, rel=1e-3)
    # Without data the std is 1, so each of the 5 steps adds twice beta.
    assert float(rows[0]["bonus_bound"]) == pytest.approx(10 * float(rows[0]["beta"]))
    total = sum(float(row["bonus_bound"]) for row in rows)
    assert float(rows[-1]["cumulative_bonus_bound"]) == pytest.approx(total)
    assert float(rows[-1]["cumulative_bonus_bound"]) > float(rows[-1]["cumulative_regret"]) > 0


def test_optimism_follows_from_a_band_that_is_barely_wide_enough(run):
    """The theory's own beta is 140 on values under 5, which could hardly fail. This one is 4."""

    def worst(norm):
        words = (f"beta.embedding_norm={norm}", "beta.noise=0", "agent.projection.radius=8")
        rows = table(run("experiment=theory", "episodes=15", *words, name=norm) / "episodes.csv")
        assert float(rows[0]["beta"]) == 8 * float(norm)
        coverage = min(float(row["coverage"]) for row in rows)
        return coverage, max(float(row["optimism_failures"]) for row in rows)

    assert worst("0.5") == (1, 0)
    assert worst("0.375")[0] < 1


def test_diagnostics_show_where_they_do_not(run):
    words = ("experiment=theory", "episodes=15", "beta.embedding_norm=0", "beta.noise=0.001")
    last = table(run(*words, "agent.projection.radius=2") / "episodes.csv")[-1]
    assert float(last["coverage"]) < 0.7
    assert float(last["optimism_failures"]) > 0.5
    assert float(last["epsilon_b"]) > 0.5


def test_the_stages_information_gains_sum_to_more_than_the_pooled_one():
    def gain(x):
        gp = StageGP(kernel("rbf"), 0.1)
        gp.append(x, np.zeros(len(x)))
        return gp.information_gain()

    x = np.random.default_rng(0).normal(size=(20, 1))
    assert gain(x[:10]) + gain(x[10:]) > gain(x)
