import copy

import gpytorch.kernels as gk
import numpy as np
import pytest
import torch
from support import STATIONARY, kernel, tensor

from kgp_rl import DeltaKernel, FeatureKernel, NeuralTangentKernel
from kgp_rl.errors import InputError
from kgp_rl.gp.kernels.config import ACTIVATIONS, KERNELS, KernelConfig
from kgp_rl.gp.kernels.copies import as_float64
from kgp_rl.gp.kernels.covariance import covariance, first_derivatives_only
from kgp_rl.gp.kernels.factory import action_kernel, state_kernel
from kgp_rl.gp.kernels.pivots import pick_pivots, thin
from kgp_rl.value.network import TwoLayerNetwork

MIXED = torch.tensor([False, True, False])
CASES = {
    **{
        name: lambda name=name: state_kernel(
            KernelConfig(name), MIXED, tensor([1, 0, 2]), tensor([2, 1, 3])
        )
        for name in KERNELS
    },
    **{f"ntk_{name}": lambda name=name: NeuralTangentKernel(name) for name in ACTIVATIONS},
    **{f"plain_{name}": lambda name=name: kernel(name, 0.7) for name in STATIONARY},
    "ard": lambda: kernel("matern52", [0.5, 1, 2], ard_num_dims=3),
    "scaled_part": lambda: gk.ScaleKernel(kernel("rbf", active_dims=(0, 2))),
    "scaled_sum": lambda: gk.ScaleKernel(kernel("rbf", active_dims=[1]) + gk.LinearKernel()),
    "product": lambda: kernel("matern32") * gk.PeriodicKernel(active_dims=[0]),
    "features": lambda: FeatureKernel(torch.nn.Linear(3, 2), kernel("rbf")),
    "sharing": lambda: DeltaKernel(0.5),
    "actions": lambda: action_kernel(tensor([[0, 0, 0], [1, 2, 3]]), False, 0.5, 0.5),
}


@pytest.mark.parametrize("case", CASES)
def test_contract(case):
    """The fast forms agree with GPyTorch's own call, in batches too, and the kernel is a kernel."""
    k = CASES[case]().double()
    x = torch.randn(2, 7, 3).double()
    x[..., 1] = torch.randint(2, (2, 7)) + 1
    fast, dense = covariance(k), k(x, x[:, :4]).to_dense()
    assert isinstance(k, gk.Kernel)
    assert dense.dtype == torch.float64
    assert torch.allclose(fast.matrix(x, x[:, :4]), dense, atol=1e-7)
    square = fast.matrix(x[0], x[0]).detach()
    assert torch.allclose(fast.diagonal(x[0]), square.diagonal())
    assert torch.allclose(k(x[0], diag=True), square.diagonal(), atol=1e-7)
    assert np.allclose(fast.row(x[0].numpy().T, x[0, 2].numpy()), square[2])
    assert torch.linalg.eigvalsh(square).min() > -1e-10
    assert torch.equal(copy.deepcopy(k)(x).to_dense(), k(x).to_dense())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_ntk_is_the_limit_of_the_empirical_one(activation):
    z = torch.nn.functional.normalize(torch.randn(6, 3).double())
    network = TwoLayerNetwork(3, 400_000, activation)
    features = network.features(z, network.initial)
    closed = NeuralTangentKernel(activation)(z).to_dense()
    assert (features @ features.T - closed).abs().max() < 0.03 * closed.max()


def test_ntk_has_a_finite_gradient_at_duplicates():
    x = tensor([[1, 2], [1, 2], [-1, -2]]).requires_grad_()
    NeuralTangentKernel("relu2")(x).to_dense().sum().backward()
    assert x.grad.isfinite().all()


def test_categories_are_not_numbers():
    k = CASES["matern32"]()
    near, far = k(tensor([[0, 0, 0]]), tensor([[0, 1, 0], [0, 9, 0]])).to_dense()[0]
    assert near == far == 0


def test_pivots_explain_every_candidate():
    x, fast = torch.rand(300, 2).double(), covariance(kernel("matern32", 0.4).requires_grad_(False))
    picked = pick_pivots(fast, x[:0], x, novelty=0.01, limit=600)
    cross = fast.matrix(picked, x)
    explained = (cross * torch.linalg.solve(fast.matrix(picked, picked), cross)).sum(0)
    assert len(picked) < 150
    assert explained.min() >= 0.99
    assert len(pick_pivots(fast, x[:0], x, novelty=0.01, limit=7)) == 7


def test_thinning_does_not_lock_onto_a_period():
    rows = thin(torch.arange(1000), 100)
    assert len(rows.unique()) == 100
    assert len((rows % 10).unique()) == 10


class OwnBatch(gk.RBFKernel):
    batch_shape = property(lambda self: torch.Size([2]))


@pytest.mark.parametrize("make", [OwnBatch, lambda: gk.RBFKernel(batch_shape=torch.Size([2]))])
def test_a_batch_is_refused_at_any_depth(make):
    for batched in (make(), gk.LinearKernel() + gk.ScaleKernel(gk.RBFKernel() * make())):
        assert batched.batch_shape == (2,)
        with pytest.raises(InputError, match="unbatched"):
            as_float64(batched)


def test_keeping_only_first_derivatives_leaves_the_value_and_the_gradient():
    k, x = kernel("matern32", [0.5, 1, 2], ard_num_dims=3), torch.randn(9, 3).double()
    x[1], weights = x[0], torch.randn(9, 9).double()
    with first_derivatives_only():
        fast = covariance(k).matrix(x, x)
    plain = k(x).to_dense()
    gradients = (torch.autograd.grad(one, k.raw_lengthscale, weights)[0] for one in (fast, plain))
    assert torch.allclose(fast, plain)
    assert torch.allclose(*gradients)
