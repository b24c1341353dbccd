"""The GP of the plant against GPyTorch, autograd and dense solves."""

import gpytorch
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import dense_posterior, tensor

from kgp_rl import DriftKernel, FadingMemoryKernel, InputError, LagAverageKernel, StageGP
from kgp_rl.model import likelihood, posterior
from kgp_rl.model.disturbance import Clock, Whitener, latest_disturbance
from kgp_rl.model.kernels import make_kernel
from kgp_rl.model.prior import Inputs, Prior, spread_of
from kgp_rl.model.subsets import diverse

SEEDS = st.integers(0, 2**16)
LAGS = st.lists(st.integers(1, 4), min_size=1, max_size=3)


def fitted(x, y, points=200):
    hyper = posterior.tune(x, y, Inputs.plain(x.mean(0), spread_of(x)), robust=True)
    return posterior.condition(hyper, x, y, points)


def lagged(lags, rng):
    size, numbers = sum(lags), np.arange(len(lags)).repeat(lags)
    mixing = np.eye(size) + 0.3 * rng.normal(size=(size, size))
    own = np.concatenate([np.arange(count) for count in lags])
    return Inputs(rng.normal(size=size), rng.uniform(1, 2, size), mixing, numbers, own)


def some_clock(rng, count):
    """Three episodes, with holes in their times."""
    episodes = np.sort(rng.integers(3, size=count))
    times = rng.integers(1, 4, count).cumsum()
    return Clock(episodes, times - times[np.searchsorted(episodes, episodes)])


def plant(x):
    return np.column_stack([np.sin(x[:, 0] / 50) + 1e3 * x[:, 1], 7 - 2e4 * x[:, 1], 0 * x[:, 0]])


def inputs(rng, count):
    return rng.normal([300, 0], [60, 1e-3], (count, 2))


@given(SEEDS, LAGS)
def test_the_likelihood_and_its_gradient_are_gpytorchs(seed, lags):
    rng = np.random.default_rng(seed)
    own, clock = lagged(lags, rng), some_clock(rng, 25)
    z, y = rng.normal(size=(25, sum(lags))), rng.normal(size=25)
    logs = Prior.default(len(lags)).vector() + rng.normal(0, 0.5, 6 * len(lags) + 3)
    logs[-1] += 3

    def plain(at):
        prior = Prior.of(at)
        covar = (
            make_kernel(prior, own)(tensor(z)).to_dense()
            + prior.noise_variance * torch.eye(25).double()
        )
        covar += prior.drift_variance * DriftKernel()(tensor(np.transpose(clock))).to_dense()
        normal = gpytorch.distributions.MultivariateNormal(tensor(0 * y), covar)
        return -normal.log_prob(tensor(y)).item() - 12.5 * np.log(2 * np.pi)

    sample = likelihood.Sample(own, z, y, clock.walk())
    loss, gradient = likelihood.loss_and_gradient(Prior.of(logs), sample)
    move = 1e-5 * rng.normal(size=len(logs))
    assert loss == pytest.approx(plain(logs), rel=1e-7)
    change = (plain(logs + move) - plain(logs - move)) / 2
    assert gradient @ move == pytest.approx(change, abs=1e-9 * abs(loss), rel=1e-4)


@pytest.mark.parametrize(
    ("make", "wrong_width"),
    [
        (lambda: FadingMemoryKernel([1, 1]), "add up to 2, not 3"),
        (lambda: LagAverageKernel([2]), "add up to 2, not 3"),
        (DriftKernel, "episode, step"),
    ],
)
def test_the_kernels_work_as_gpytorchs_do(make, wrong_width):
    kernel, x = make(), torch.randint(4, (3, 7, 2)).float()
    matrix = kernel(x).to_dense()
    assert matrix.shape == (3, 7, 7) and matrix.dtype == torch.float32
    assert torch.allclose(kernel(x[1], x[1, :4]).to_dense(), matrix[1, :, :4], atol=1e-6)
    assert torch.allclose(kernel(x, diag=True), matrix.diagonal(0, 1, 2), atol=1e-6)
    assert torch.linalg.eigvalsh(matrix).min() > -1e-4
    with pytest.raises(InputError, match=wrong_width):
        kernel(torch.ones(4, 3)).to_dense()


def test_a_torch_user_can_learn_a_dead_time_with_the_kernels():
    rows = torch.randn(128, dtype=torch.float64).unfold(0, 8, 1).flip(1)
    gp = StageGP(kernel := LagAverageKernel([8]).double(), 0.01)
    gp.set_train_data(rows, targets := (2 * rows[:, 2]).tanh(), strict=False)
    optimiser = torch.optim.Adam(kernel.parameters(), 0.1)
    loss = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp.train())
    for _ in range(60):
        optimiser.zero_grad()
        (-loss(gp(rows), targets)).backward()
        optimiser.step()
    assert 3 * kernel.centres.item() == pytest.approx(2, abs=0.3)


def test_the_fast_mean_and_std_are_the_exact_posteriors(monkeypatch):
    monkeypatch.setattr(posterior, "INDUCING_NOVELTY", 1e-7)
    rng = np.random.default_rng(0)
    x, queries = inputs(rng, 40), inputs(rng, 9)
    y = plant(x)[:, :1] + rng.normal(0, 0.1, (40, 1))
    model = fitted(x, y)
    own, (fit,) = model.hyper.inputs, model.hyper.fits
    kernel = make_kernel(fit.prior, own)
    mean, std = dense_posterior(
        lambda a, b: kernel(tensor(a), tensor(b)).to_dense().numpy(),
        own(x),
        (y[:, 0] - fit.centre) / fit.scale,
        own(queries),
        fit.prior.noise_variance,
    )
    assert np.allclose(model(queries)[:, 0], fit.centre + fit.scale * mean, atol=1e-4)
    assert np.allclose(model.std(queries)[:, 0] / fit.scale, std, atol=1e-4)


def test_with_lags_and_a_disturbance_the_posterior_is_the_dense_one(monkeypatch):
    monkeypatch.setattr(posterior, "INDUCING_NOVELTY", 1e-7)
    rng = np.random.default_rng(0)
    own, clock = lagged([1, 3], rng), some_clock(rng, 60)
    x, queries = rng.normal(size=(60, 4)), rng.normal(size=(9, 4))
    y = np.sin(x[:, 2:]) + rng.normal(0, 0.1, (60, 2)).cumsum(0) + rng.normal(0, 0.1, (60, 2))
    model = posterior.condition(posterior.tune(x, y, own, clock=clock), x, y, 200, clock)
    for j, fit in enumerate(model.hyper.fits):
        joint = make_kernel(fit.prior, own)(tensor(own(np.vstack([x, queries])))).to_dense().numpy()
        disturbance = fit.prior.drift_variance * clock.walk()
        inverse = np.linalg.inv(
            joint[:60, :60] + disturbance + fit.prior.noise_variance * np.eye(60)
        )
        cross, weights = joint[60:, :60], inverse @ (y[:, j] - fit.centre)
        mean = fit.centre + cross @ weights + (disturbance @ weights).mean()
        variance = (joint[60:, 60:] - cross @ inverse @ cross.T).diagonal()
        assert np.allclose(model(queries)[:, j], mean, atol=1e-4)
        assert np.allclose(model.std(queries)[:, j], fit.scale * variance**0.5, atol=1e-4)
    for i, move in enumerate(1e-5 * np.eye(4)):
        slopes = (model(queries + move) - model(queries - move)) / 2e-5
        assert np.allclose(model.with_slopes(queries)[1][..., i], slopes, atol=1e-5)


@given(SEEDS, st.integers(1, 30))
def test_the_banded_solves_of_the_disturbance_are_the_dense_ones(seed, count):
    rng = np.random.default_rng(seed)
    clock = some_clock(rng, count)
    noise, drift = np.exp(rng.normal(size=2))
    residuals = rng.normal(size=count)
    inverse = np.linalg.inv(noise * np.eye(count) + drift * clock.walk())
    whiten = Whitener(clock, noise, drift)
    assert np.allclose(whiten(np.eye(count)).T @ whiten(np.eye(count)), inverse)
    assert np.allclose(whiten.disturbance(residuals), drift * clock.walk() @ inverse @ residuals)
    smoothed = Whitener(Clock(np.zeros(count, int), np.arange(count)), noise, drift).disturbance(
        residuals
    )
    filtered = latest_disturbance(
        residuals[None, :, None], np.ones((1, count), bool), *np.c_[[noise, drift]]
    )
    assert filtered.item() == pytest.approx(smoothed[-1])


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
    assert np.allclose(single.curvatures(at)[:, 0], bend, atol=1e-7)


@pytest.mark.parametrize("count", [60, 600])
def test_outliers_do_not_bend_the_fit(count):
    rng = np.random.default_rng(2)
    x, queries = inputs(rng, count), inputs(rng, 50)
    y = plant(x)
    y[::20] += rng.choice([-1, 1], (count // 20, 3)) * [5, 100, 30]
    model = fitted(x, y)
    assert [output.outliers for output in model.outputs] == [count // 20] * 3
    assert (np.median(np.abs(model(queries) - plant(queries)), 0) < [0.01, 0.01, 1e-9]).all()


@given(SEEDS, st.integers(1, 300))
def test_the_memory_is_bounded_and_keeps_a_rare_visit(seed, size):
    x = np.random.default_rng(seed).normal(size=(size, 3)).round()
    x[0] = 50
    rows = diverse(x, 20)
    assert len(set(rows)) == len(rows) == min(size, 20)
    assert 0 in rows
