"""The GP of the plant against GPyTorch, autograd and dense solves."""

import gpytorch
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import dense_posterior, tensor

from kgp_rl import StageGP
from kgp_rl.dynamics import likelihood, regression
from kgp_rl.dynamics.memory import diverse
from kgp_rl.dynamics.sensors import fit_filter
from kgp_rl.gp.kernels.covariance import covariance

SEEDS = st.integers(0, 2**16)


def fitted(x, y, points=200):
    hyper = regression.tune(x, y, regression.spread_of(x), None, robust=True)
    return regression.condition(hyper, x, y, points)


def plant(x):
    return np.column_stack([np.sin(x[:, 0] / 50) + 1e3 * x[:, 1], 7 - 2e4 * x[:, 1], 0 * x[:, 0]])


def inputs(rng, count):
    return rng.normal([300, 0], [60, 1e-3], (count, 2))


@given(SEEDS, st.integers(1, 4))
def test_the_likelihood_and_its_gradient_are_gpytorchs(seed, size):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(25, size)), rng.normal(size=25)
    logs = likelihood.default_logs(size) + rng.normal(0, 0.5, 2 * size + 2)

    def plain(at):
        gp = StageGP(likelihood.make_kernel(at), likelihood.noise_variance(at))
        covar = gp.covar_module(tensor(x)).to_dense() + gp.likelihood.noise * torch.eye(25)
        normal = gpytorch.distributions.MultivariateNormal(tensor(0 * y), covar)
        return -normal.log_prob(tensor(y)).item() - 12.5 * np.log(2 * np.pi)

    loss, gradient = likelihood.loss_and_gradient(logs, x, y)
    move = 1e-5 * rng.normal(size=len(logs))
    assert loss == pytest.approx(plain(logs), rel=1e-7)
    change = (plain(logs + move) - plain(logs - move)) / 2
    assert gradient @ move == pytest.approx(change, abs=1e-9 * abs(loss), rel=1e-4)
    kernel = likelihood.make_kernel(logs)
    direct = covariance(kernel, centred=True)
    assert torch.allclose(direct.matrix(tensor(x), tensor(x)), kernel(tensor(x)).to_dense())
    assert torch.allclose(direct.diagonal(tensor(x)), kernel(tensor(x), diag=True))


def test_the_fast_mean_and_std_are_the_exact_posteriors(monkeypatch):
    monkeypatch.setattr(regression.constants, "INDUCING_NOVELTY", 1e-7)
    rng = np.random.default_rng(0)
    x, queries = inputs(rng, 40), inputs(rng, 9)
    y = plant(x)[:, :1] + rng.normal(0, 0.1, (40, 1))
    model = fitted(x, y)
    hyper, (fit,) = model.hyper, model.hyper.fits
    kernel = likelihood.make_kernel(fit.logs)
    mean, std = dense_posterior(
        lambda a, b: kernel(tensor(a), tensor(b)).to_dense().numpy(),
        (x - hyper.centre) / hyper.scale,
        (y[:, 0] - fit.centre) / fit.scale,
        (queries - hyper.centre) / hyper.scale,
        likelihood.noise_variance(fit.logs),
    )
    assert np.allclose(model(queries)[:, 0], fit.centre + fit.scale * mean, atol=1e-4)
    assert np.allclose(model.relative_std(queries, [0])[:, 0], std, atol=1e-4)


def test_derivatives_match_differences_in_the_plants_units():
    rng = np.random.default_rng(1)
    x, at = inputs(rng, 80), inputs(rng, 5)
    model, single = fitted(x, plant(x)), fitted(x, plant(x)[:, :1])
    means, slopes = model.with_slopes(at)
    assert np.allclose(means, plant(at), atol=0.02)
    for i, step in enumerate([0.3, 5e-6]):
        move = step * np.eye(2)[i]
        assert np.allclose(
            slopes[..., i], (model(at + move) - model(at - move)) / 2 / step, 1e-3, 1e-7
        )
    move = np.array([0.5, 0])
    bend = (single(at + move) + single(at - move) - 2 * single(at))[:, 0] / 0.25
    assert np.allclose(single.bends(at)[:, 0], bend, atol=1e-7)


@pytest.mark.parametrize("count", [60, 600])
def test_jumps_do_not_bend_the_fit(count):
    rng = np.random.default_rng(2)
    x, queries = inputs(rng, count), inputs(rng, 50)
    y = plant(x)
    y[::20] += rng.choice([-1, 1], (count // 20, 3)) * [5, 100, 30]
    model = fitted(x, y)
    assert [output.jumps for output in model.outputs] == [count // 20] * 3
    assert (np.median(np.abs(model(queries) - plant(queries)), 0) < [0.01, 0.01, 1e-9]).all()


@given(SEEDS, st.integers(1, 300))
def test_the_memory_is_bounded_and_keeps_a_rare_visit(seed, size):
    x = np.random.default_rng(seed).normal(size=(size, 3)).round()
    x[0] = 50
    rows = diverse(x, 20)
    assert len(set(rows)) == len(rows) == min(size, 20)
    assert 0 in rows


def test_sensor_noise_is_told_from_process_noise():
    rng = np.random.default_rng(0)
    process, sensor = rng.normal(size=5000), np.diff(rng.normal(size=5001))
    misses = np.column_stack([process, process + sensor, 0 * process])
    gains = fit_filter(misses, np.ones(4999, bool))[0]
    assert gains == pytest.approx([1, (5**0.5 - 1) / 2, 1], abs=0.05)
