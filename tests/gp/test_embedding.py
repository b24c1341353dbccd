from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from support import dense_posterior, gram, kernel, tensor

from kgp_rl import ConditionalMeanEmbedding, DeltaKernel


def test_proposition_3_1():
    """Scalar ridge regression on V(s') equals the inner product of the embedding with V."""
    rng = np.random.default_rng(0)
    z, after, queries, centres = (rng.normal(size=(n, 2)) for n in (30, 30, 8, 5))
    alpha, ell = rng.normal(size=5), partial(gram, "rbf")
    embedding = ConditionalMeanEmbedding(kernel("matern32"), 0.1)
    assert embedding.expectation(lambda s: s[:, 0], queries).tolist() == [0] * 8
    embedding.append(z[:10], after[:10])
    embedding.append(z[10:], after[10:])

    scalar, _ = dense_posterior(
        partial(gram, "matern32"), z, ell(after, centres) @ alpha, queries, 0.1
    )
    inner_product = embedding.weights(queries).detach().numpy() @ ell(after, centres) @ alpha
    expectation = embedding.expectation(lambda s: ell(s, centres) @ alpha, queries)
    assert np.allclose(inner_product, scalar)
    assert np.allclose(expectation.detach(), scalar)


def test_the_confidence_bound_by_hand():
    """With 3 visits and a ridge of 1, the std is 1 / 2 and the information gain is log(4) / 2."""
    z = torch.zeros(3, 1)
    embedding = ConditionalMeanEmbedding(DeltaKernel(), 1.0)
    embedding.append(z, z)
    bound = embedding.confidence_bound(z[:1], radius=6, embedding_norm=5, noise=2, delta=0.1)
    assert bound.item() == pytest.approx(6 * (5 + 2 * np.sqrt(np.log(4) + 2 * np.log(10))) / 2)


def covers(seed, samples, ridge, **options):
    """Whether the band holds the worst V of the unit ball at every state and action."""
    env, rng = (
        gymnasium.make("kgp_rl/KernelMDP-v0", seed=seed).unwrapped,
        np.random.default_rng(seed),
    )
    moves = env.moves[0].reshape(48, 16)
    inputs = np.column_stack([env.states.repeat(3, 0), np.tile(range(3), 16)])
    rows = rng.integers(48, size=samples)
    ends = np.array([rng.choice(16, p=moves[row]) for row in rows], int)
    k = kernel("matern32", 0.5, active_dims=[0, 1]) * DeltaKernel(active_dims=[2])
    embedding = ConditionalMeanEmbedding(k, ridge).requires_grad_(False)
    embedding.append(inputs[rows], env.states[ends])
    gap = moves - embedding.weights(inputs).numpy() @ np.eye(16)[ends]
    error = np.sqrt(((gap @ gram("matern32", env.states, env.states, 0.5)) * gap).sum(1))
    band = embedding.confidence_bound(
        inputs, radius=1, embedding_norm=env.embedding_norm, **options
    )
    return (error <= band.numpy()).all()


@pytest.mark.parametrize("samples", [0, 20, 200])
def test_corrected_bound_covers(samples):
    assert np.mean([covers(seed, samples, 0.01, delta=0.1) for seed in range(20)]) >= 0.9


def test_printed_bias_term_fails_below_ridge_one():
    assert covers(0, 0, 0.01, noise=0.0)
    assert not covers(0, 0, 0.01, noise=0.0, printed=True)


def test_noise_must_bound_the_norm_not_one_direction():
    """One input, and 10,000 equally likely next states under a delta kernel."""
    count, z = 10_000, torch.zeros(500, 1)
    ends = np.random.default_rng(0).integers(count, size=len(z))
    embedding = ConditionalMeanEmbedding(DeltaKernel(), 1.0).requires_grad_(False)
    embedding.append(z, tensor(ends))
    estimate = np.bincount(ends, embedding.weights(z[:1])[0], count)
    error = np.linalg.norm(estimate - 1 / count)
    # The optimal sub-Gaussian scale of one coordinate, a Bernoulli variable (Kearns and Saul).
    one_direction = np.sqrt((1 - 2 / count) / (2 * np.log(count - 1)))
    bound = partial(
        embedding.confidence_bound, z[:1], radius=1, embedding_norm=count**-0.5, delta=0.9
    )
    assert bound(noise=one_direction) < error < bound(noise=1.0)
