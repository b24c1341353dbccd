import copy
from functools import partial

import gpytorch
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import STATIONARY, dense_posterior, gram, kernel, tensor

from kgp_rl import InputError, StageGP
from kgp_rl.gp.posterior import ExactPosterior
from kgp_rl.gp.stage_gp import InducingGP


def smooth(x):
    return np.sin(3 * x).sum(1)


def assert_exact(gp, k, x, y, queries, ridge, prior=0.0):
    mean, std = dense_posterior(k, x, y - prior, queries, ridge)
    normal = gp(tensor(queries))
    for got_mean, got_std in (gp.mean_std(tensor(queries)), (normal.mean, normal.stddev)):
        assert np.abs(got_mean.detach().numpy() - mean - prior).max() < 1e-6
        assert np.abs(got_std.detach().numpy() - std).max() < 1e-6


def fitted(name="matern32", size=12, ridge=0.05):
    x = np.random.default_rng(0).uniform(-1, 1, (size, 2))
    gp = StageGP(kernel(name, 0.7), ridge)
    gp.append(x, smooth(x))
    return gp, x


@given(
    st.sampled_from(STATIONARY),
    st.sampled_from([1e-6, 3e-4, 1.0]),
    st.lists(st.integers(0, 15), max_size=4),
    st.integers(0, 99),
)
def test_grown_factor_matches_a_dense_solve(name, ridge, batches, seed):
    rng = np.random.default_rng(seed)
    pool = rng.uniform(-1, 1, (12, 2))
    gp, x = StageGP(kernel(name, 0.6), ridge, prior_mean=2.0), pool[:0]
    for size in batches:
        new = pool[rng.integers(12, size=size)]
        gp.append(tensor(new), torch.zeros(size))
        x = np.vstack([x, new])
    gp.set_targets(tensor(smooth(x)))
    k = partial(gram, name, length=0.6)
    assert_exact(gp, k, x, smooth(x), np.vstack([pool, pool + 0.1]), ridge, prior=2.0)
    gain = np.linalg.slogdet(np.eye(len(x)) + k(x, x) / ridge)[1] / 2
    assert gp.information_gain().item() == pytest.approx(gain, abs=1e-6)


@pytest.mark.parametrize("name", ["rbf", "matern12"])
def test_exact_at_two_thousand_points(name):
    x = np.random.default_rng(1).uniform(-1, 1, (2000, 2))
    gp = StageGP(kernel(name, 0.5), 1e-6)
    for part in np.split(x, 4):
        gp.append(part, smooth(part))
    queries = np.vstack([x[:5], x[:20] + 0.01])
    assert_exact(gp, partial(gram, name, length=0.5), x, smooth(x), queries, 1e-6)


def test_composite_kernel():
    scaled = gpytorch.kernels.ScaleKernel(kernel("rbf", [0.5, 2.0], ard_num_dims=2)).double()
    scaled.outputscale = tensor(3.0)
    gp = StageGP(scaled + kernel("matern12", active_dims=[0]) * kernel("matern52"), 1e-4)
    x = np.random.default_rng(0).uniform(-1, 1, (40, 2))
    gp.append(x, smooth(x))

    def k(a, b):
        product = gram("matern12", a[:, :1], b[:, :1]) * gram("matern52", a, b)
        return 3 * gram("rbf", a, b, np.array([0.5, 2.0])) + product

    assert isinstance(gp, gpytorch.models.ExactGP)
    assert_exact(gp, k, x, smooth(x), x + 0.05, 1e-4)


def test_factor_is_grown_and_survives_new_targets(monkeypatch):
    gp, x = fitted()
    sizes, extend = [], ExactPosterior.extend
    monkeypatch.setattr(ExactPosterior, "extend", lambda f, x: sizes.append(len(x)) or extend(f, x))
    gp.append(x[:3], np.zeros(3))
    gp.set_targets(np.ones(15))
    gp.train().eval()(x)
    assert sizes == [3]


@pytest.mark.parametrize(
    ("change", "name", "length", "ridge"),
    [
        (lambda gp: setattr(gp.covar_module, "lengthscale", tensor(0.3)), "matern32", 0.3, 0.05),
        (lambda gp: gp.covar_module.raw_lengthscale.data.zero_(), "matern32", np.log(2), 0.05),
        (lambda gp: setattr(gp.likelihood, "noise", tensor(0.5)), "matern32", 0.7, 0.5),
        (lambda gp: setattr(gp.covar_module, "nu", 2.5), "matern52", 0.7, 0.05),
        (lambda gp: setattr(gp, "covar_module", kernel("rbf", 0.7)), "rbf", 0.7, 0.05),
        (lambda gp: gp.load_state_dict(fitted(ridge=2.0)[0].state_dict()), "matern32", 0.7, 2.0),
    ],
)
def test_never_stale(change, name, length, ridge):
    gp, x = fitted()
    gp.mean_std(x)
    change(gp)
    assert_exact(gp, partial(gram, name, length=length), x, smooth(x), x + 0.1, ridge)


def test_gradients_in_inputs_targets_and_hyperparameters():
    gp, x = fitted()
    queries, targets = tensor(x[:3] + 0.1).requires_grad_(), tensor(smooth(x)).requires_grad_()

    def outputs(queries, targets, *parameters):
        gp.set_targets(targets)
        return *gp.mean_std(queries), gp(queries).covariance_matrix, gp.information_gain()

    assert torch.autograd.gradcheck(outputs, (queries, targets, *gp.parameters()))


def test_batched_queries():
    gp, _ = fitted()
    queries = torch.randn(4, 3, 2).double()
    assert torch.allclose(gp(queries).covariance_matrix[2], gp(queries[2]).covariance_matrix)
    assert torch.allclose(gp.mean_std(queries)[1], gp(queries).stddev)


def test_marginal_likelihood_is_exact_above_800_points():
    gp, x = fitted(size=820, ridge=3e-4)
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp.train())
    covariance = gram("matern32", x, x, 0.7) + 3e-4 * np.eye(820)
    fit = smooth(x) @ np.linalg.solve(covariance, smooth(x))
    expected = -(fit + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2 / 820
    assert mll(gp(*gp.train_inputs), gp.train_targets).item() == pytest.approx(expected, abs=1e-7)


def test_copies_are_independent():
    gp, x = fitted()
    before = gp.mean_std(x)[0]
    copied = copy.deepcopy(gp).to("cpu")
    fantasy = gp.get_fantasy_model(x[:1], tensor([9.0]))
    assert torch.equal(copied.mean_std(x)[0], before)
    copied.covar_module.lengthscale = tensor(0.1)
    k = partial(gram, "matern32", length=0.7)
    assert_exact(fantasy, k, np.vstack([x, x[:1]]), np.append(smooth(x), 9.0), x, 0.05)
    assert torch.equal(gp.mean_std(x)[0], before)


def test_inducing_points_match_the_textbook_formula():
    x = np.random.default_rng(0).uniform(-1, 1, (60, 2))
    gp, k = InducingGP(kernel("matern32"), 0.1, 0.0, tensor(x[:9])), partial(gram, "matern32")
    gp.append(x[:20], smooth(x[:20]))
    gp.append(x[20:], smooth(x[20:]))

    def nystrom(a, b):
        return k(a, x[:9]) @ np.linalg.solve(k(x[:9], x[:9]), k(x[:9], b))

    mean, std = dense_posterior(nystrom, x, smooth(x), x + 0.1, 0.1)
    unexplained = 1 - np.diag(nystrom(x + 0.1, x + 0.1))
    got = gp.mean_std(x + 0.1)
    assert np.allclose(got[0].detach(), mean)
    assert np.allclose(got[1].detach() ** 2, std**2 + unexplained)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[0, np.nan]], [1], "NaN"),
        ([[0, 0]], [np.inf], "NaN"),
        ([[0, 0, 0]], [1], "shape"),
        ([[0, 0]], [[1]], "shape"),
        (np.zeros((10**6, 2)), np.zeros(10**6), "GB of memory"),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(x, y, message):
    gp, seen = fitted()
    before = gp.mean_std(seen)[0]
    with pytest.raises(InputError, match=message):
        gp.append(x, y)
    assert torch.equal(gp.mean_std(seen)[0], before)


@pytest.mark.parametrize("ridge", [0, -1, float("nan")])
def test_bad_ridge(ridge):
    with pytest.raises(InputError, match="ridge"):
        StageGP(kernel("rbf"), ridge)
