"""What torch, GPyTorch and BoTorch expect of a model."""

import copy
import pickle
import unittest
from functools import partial

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels
from gpytorch.test.base_kernel_test_case import BaseKernelTestCase
from support import STATIONARY, gram, kernel, tensor
from torch import func, nn
from torch.autograd import forward_ad, functional

from kgp_rl import (
    ConditionalMeanEmbedding,
    DeltaKernel,
    FeatureKernel,
    InputError,
    NeuralTangentKernel,
    RKHSProjection,
    StageGP,
)

X, Q = torch.rand(17, 2, generator=torch.Generator().manual_seed(1)).double().split([12, 5])
Y = torch.sin(4 * X[:, 0])


def fitted(own):
    gp = StageGP(own, 0.01)
    gp.append(X, Y)
    return gp


def dense_mean(own, at):
    noisy = own(X).to_dense() + 0.01 * torch.eye(12).double()
    return own(at, X).to_dense() @ torch.linalg.solve(noisy, Y)


def deep(layer):
    return FeatureKernel(nn.Sequential(nn.Linear(2, 6), layer, nn.Tanh()), kernels.RBFKernel())


def feature(**options):
    base = kernels.RBFKernel(batch_shape=options.get("batch_shape", torch.Size()))
    return FeatureKernel(nn.Tanh(), base, **options)


@pytest.mark.parametrize("make", [DeltaKernel, NeuralTangentKernel, feature])
def test_gpytorchs_own_suite(make):
    bases = BaseKernelTestCase, unittest.TestCase
    case = type("Case", bases, {"create_kernel_no_ard": staticmethod(make)})
    result = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
    assert result.testsRun > 10 and not result.errors + result.failures


@pytest.mark.parametrize("layer", [partial(nn.Dropout, 0.3), partial(nn.BatchNorm1d, 6)])
def test_only_the_prior_for_training_depends_on_the_mode(layer):
    gp = StageGP(deep(layer()), 0.01).train()
    gp.append(X, Y)
    early, prior = gp.mean_std(Q)[0], gp(X)
    assert torch.allclose(prior.covariance_matrix.diag(), torch.ones(12).double())
    assert gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp)(prior, Y).isfinite()
    first = gp.covar_module.extractor[0].weight
    results = gp.mean_std(Q)[0], dense_mean(gp.eval().covar_module, Q)
    assert torch.allclose(*results)
    assert torch.allclose(*(torch.autograd.grad(x.sum(), first)[0] for x in results), atol=1e-6)
    early.sum().backward()

    project = RKHSProjection(deep(layer()), X[:6], 2.0)
    v = project(Y[:6])
    assert project.training and torch.allclose(v(X[:6]), v.values, atol=1e-6)
    assert torch.allclose(v(Q), project.eval()(Y[:6])(Q))


@pytest.mark.parametrize(
    "make", [partial(kernels.RFFKernel, 20), lambda: FeatureKernel(nn.LazyLinear(3), kernel("rbf"))]
)
def test_lazy_weights_are_drawn_once(make):
    gp = fitted(make())
    assert torch.allclose(gp.mean_std(Q)[0], dense_mean(gp.covar_module, Q))
    project = RKHSProjection(make(), X[:5], 2.0)
    v = project(Y[:5])
    assert torch.allclose(v(Q), v.coefficients @ project.kernel(X[:5], Q).to_dense())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.GridInterpolationKernel(kernel("rbf"), 8, 2), "GridInterpolationKernel"),
        (
            lambda: kernels.ScaleKernel(
                kernels.InducingPointKernel(
                    kernel("rbf"), Q, gpytorch.likelihoods.GaussianLikelihood()
                )
            ),
            "InducingPointKernel",
        ),
        (kernels.RBFKernelGrad, "several outputs"),
    ],
)
def test_what_is_not_an_exact_scalar_kernel_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        fitted(make())


@pytest.mark.parametrize("name", STATIONARY)
def test_hessians_and_transforms_in_the_inputs(name):
    gp = fitted(kernel(name, 0.6))
    weights = np.linalg.solve(gram(name, X, X, 0.6) + 0.01 * np.eye(12), Y.numpy())
    steps, signs = 1e-4 * np.eye(2), np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    corners = [[Q[0].numpy() + signs @ [a, b] for a in steps] for b in steps]
    means = gram(name, np.reshape(corners, (-1, 2)), X, 0.6) @ weights
    right = tensor(means.reshape(2, 2, 4) @ signs.prod(1) / 4e-8)

    def mean(at):
        return gp.mean_std(at[None])[0][0]

    assert torch.allclose(functional.hessian(mean, Q[0]), right, atol=1e-4)
    assert torch.allclose(func.hessian(mean)(Q[0]), right, atol=1e-4)
    assert torch.allclose(func.vmap(mean)(Q), gp.mean_std(Q)[0])
    slopes = func.vmap(func.grad(mean))(Q)
    assert torch.allclose(slopes[0], functional.jacobian(mean, Q[0]))
    with forward_ad.dual_level():
        along = forward_ad.unpack_dual(mean(forward_ad.make_dual(Q[0], tensor([1, 0])))).tangent
    assert torch.allclose(along, slopes[0, 0])
    if name != "matern12":  # at a training point, by differences of the gradient
        step = tensor([1e-7, 0])
        bend = (func.grad(mean)(X[0] + step) - func.grad(mean)(X[0] - step)) / 2e-7
        assert torch.allclose(functional.hessian(mean, X[0])[0], bend, atol=1e-3)


def test_second_derivatives_in_everything_at_once():
    class Predicts(nn.Module):
        def __init__(self):
            super().__init__()
            self.gp = StageGP(kernel("matern52", 0.6), 0.1)

        def forward(self, x, y, at):
            self.gp.set_train_data(x, y, strict=False)
            return torch.cat([*self.gp.mean_std(at + x[0]), self.gp.information_gain()[None]])

    model = Predicts()
    names, values = zip(*model.named_parameters(), strict=True)

    def predict(x, y, at, *parameters):
        return func.functional_call(model, dict(zip(names, parameters, strict=True)), (x, y, at))

    inputs = [x.detach().clone().requires_grad_() for x in (X[:3], Y[:3], Q[:1], *values)]
    assert torch.autograd.gradcheck(predict, inputs)
    assert torch.autograd.gradgradcheck(predict, inputs)
    transformed = func.jacrev(predict, 4)(*inputs)
    assert torch.allclose(transformed, functional.jacobian(predict, tuple(inputs))[4])


def test_the_projection_refuses_what_it_cannot_differentiate():
    project = RKHSProjection(kernel("matern32").requires_grad_(False), X[:5], 0.5)

    def first(values):
        return project(values).values[0]

    gradient = functional.jacobian(first, Y[:5])
    assert gradient[0] > 0
    assert torch.allclose(functional.jacobian(first, Y[:5], create_graph=True), gradient)
    with pytest.raises(InputError, match="first derivatives only"):
        functional.hessian(first, Y[:5])
    with pytest.raises(InputError, match=r"torch\.func"):
        func.grad(first)(Y[:5])


class Both(nn.Module):
    def __init__(self, length):
        super().__init__()
        self.gp, self.project = (
            fitted(kernel("rbf", length)),
            RKHSProjection(deep(nn.Tanh()), Q, 1),
        )
        self.embedding = ConditionalMeanEmbedding(kernel("rbf", length), 0.1)
        self.embedding.append(X, Y)

    def forward(self, at):
        return torch.stack([*self.gp.mean_std(at), self.embedding.weights(at)[:, 0]])


def test_copies_casts_and_exports_agree():
    def numbers(model):
        return torch.cat([model(Q), model.project(Y[:5])(Q)[None]])

    model, other = Both(0.4), Both(2.0)
    expected = numbers(model)
    assert not torch.allclose(numbers(other), expected)
    other.load_state_dict(model.state_dict())
    for copied in other, pickle.loads(pickle.dumps(model)), copy.deepcopy(model).half().float():
        assert torch.allclose(numbers(copied), expected, atol=1e-12)
    assert torch.allclose(model(Q.float()), expected[:3], atol=1e-5)
    assert torch.allclose(torch.export.export(model, (X[:5],)).module()(Q), expected[:3])


@pytest.fixture
def pair():
    from botorch.models import SingleTaskGP

    gp = fitted(kernel("matern52", 0.5))
    parts = {"likelihood": gp.likelihood, "covar_module": gp.covar_module}
    parts |= {"mean_module": gpytorch.means.ZeroMean(), "outcome_transform": None}
    return gp, SingleTaskGP(X, Y[:, None], **copy.deepcopy(parts))


def test_botorch_conditions_and_fantasises_as_on_its_own_model(pair):
    from botorch.acquisition import qKnowledgeGradient, qNegIntegratedPosteriorVariance
    from botorch.sampling import SobolQMCNormalSampler

    results = []
    for model in pair:
        sampler, at = SobolQMCNormalSampler(torch.Size([3]), seed=0), Q.clone().requires_grad_()
        noisy = model.posterior(Q, [0], torch.linspace(0.1, 0.5, 5).double()[:, None])
        conditioned = model.condition_on_observations(Q[:2], Y[:2, None]).posterior(X)
        fantasies = model.fantasize(Q[:4].view(2, 2, 2), sampler)
        deeper = fantasies.condition_on_observations(
            X[:1].expand(3, 2, 1, 2), 0 * Y[:6].view(3, 2, 1, 1)
        )
        gain = qKnowledgeGradient(model, 3, sampler)(at[None])
        left = qNegIntegratedPosteriorVariance(model, X)(Q[:, None])
        assert fantasies.batch_shape == (3, 2)
        results.append([noisy.variance, conditioned.mean, conditioned.variance, gain, left])
        results[-1] += [deeper.posterior(Q).mean, *torch.autograd.grad(gain, at)]
    for ours, theirs in zip(*results, strict=True):
        assert ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=1e-5)


def test_botorch_fits_it_and_the_first_releases_calls_still_work(pair):
    from botorch.fit import fit_gpytorch_mll

    gp = pair[0]
    noisy = gp.posterior(Q, observation_noise=True)
    assert torch.allclose(noisy.variance, gp.posterior(Q).variance + 0.01)
    exact = gp.condition_on_observations(Q[:1], tensor([[5.0]]), noise=tensor([[1e-9]]))
    assert exact.posterior(Q[:1]).mean.item() == pytest.approx(5)
    for wrong in ([1], True):
        with pytest.raises(InputError, match="one output"):
            gp.posterior(Q, wrong)
    mll = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp.train())
    before = mll(gp(X), Y).item()
    fit_gpytorch_mll(mll)
    assert mll(gp.train()(X), Y) > before + 0.1


@pytest.mark.parametrize("shape", [(5, 1), (2, 6), (2, 3, 4)])
def test_a_batch_of_queries_reaches_an_extractor_as_rows(shape):
    """With 6 points in a batch, BatchNorm would silently take them for its 6 channels."""
    extractor = torch.nn.Sequential(torch.nn.Linear(2, 6), torch.nn.BatchNorm1d(6))
    extractor(torch.randn(20, 2))
    gp = StageGP(FeatureKernel(extractor, gpytorch.kernels.RBFKernel()), 0.01)
    gp.append(x := torch.rand(20, 2), x.sum(1))
    queries = torch.rand(*shape, 2, dtype=torch.float64)
    batched, (mean, std) = gp(queries), gp.mean_std(queries.flatten(0, -2))
    assert torch.allclose(batched.mean.flatten(), mean)
    assert torch.allclose(batched.stddev.flatten(), std)
    assert torch.allclose(gp.covar_module(queries).to_dense().diagonal(0, -2, -1), tensor(1.0))
