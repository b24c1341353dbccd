import pytest
import torch

from kgp_rl.gp.kernels.config import ACTIVATIONS
from kgp_rl.value.network import TangentGram, TwoLayerNetwork, fit_network


def on_sphere(count):
    return torch.nn.functional.normalize(torch.randn(count, 3).double())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_starts_at_zero_and_features_are_gradients(activation):
    network, z = TwoLayerNetwork(3, 8, activation, 2.0, 3.0), on_sphere(5)
    weights = network.initial + 0.1 * torch.randn(8, 3)
    jacobian = torch.autograd.functional.jacobian(lambda w: network(z, w), weights)
    assert network(z, network.initial).abs().max() < 1e-12
    assert not list(network.parameters())
    assert torch.allclose(network.features(z, weights), jacobian.flatten(1))


def test_primal_and_dual_forms_agree_with_the_plain_inverse():
    rows, queries = torch.randn(12, 8).double(), torch.randn(4, 8).double()
    gram = TangentGram(0.3, rows[:0])
    for end in range(3, 13, 3):
        gram.extend(rows[end - 3 : end])
        matrix = 0.3 * torch.eye(8).double() + rows[:end].T @ rows[:end]
        assert len(gram.lower) == min(end, 8)
        assert torch.allclose(gram.solve(queries[0]), matrix.inverse() @ queries[0])
        assert torch.allclose(
            gram.quadratic(queries), (queries @ matrix.inverse() * queries).sum(1)
        )
        assert gram.information_gain() == pytest.approx((matrix / 0.3).logdet().item() / 2)


@pytest.mark.parametrize("activation", ["sine", "relu2", "quadratic"])
def test_fit_is_a_stationary_point_of_the_penalised_loss(activation):
    network, z, targets = (
        TwoLayerNetwork(3, 32, activation),
        on_sphere(20),
        torch.randn(20).double(),
    )

    def slope(weights):
        weights = weights.clone().requires_grad_()
        loss = (targets - network(z, weights)).square().sum()
        (loss + 0.5 * (weights - network.initial).square().sum()).backward()
        return weights.grad.norm()

    gram = TangentGram(0.5, network.features(z, network.initial))
    assert slope(fit_network(network, z, targets, network.initial, gram)) < 0.03 * slope(
        network.initial
    )
