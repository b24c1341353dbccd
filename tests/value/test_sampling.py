"""Sampled paths have the moments of the exact posterior, and explore."""

import gymnasium
import numpy as np
import pytest
import torch
from gpytorch import kernels
from support import Lag, agent_for, feed, tensor

from kgp_rl import InputError, load_agent, train
from kgp_rl.gp.kernels.config import ACTIVATIONS, KERNELS, KernelConfig
from kgp_rl.gp.kernels.covariance import covariance
from kgp_rl.gp.kernels.factory import action_kernel, state_action_kernel, state_kernel
from kgp_rl.gp.kernels.features import random_features
from kgp_rl.model.sampled import sample
from kgp_rl.value.paths import Paths, RefreshedPaths
from kgp_rl.value.surrogates.base import pair_with_actions


def assert_moments(draws, covariance, tolerance):
    """`draws` (count, n) are centred. Errors are relative to each pair's stds."""
    stds = covariance.diagonal() ** 0.5
    assert (np.abs(draws.mean(0)) < tolerance * stds).all()
    assert (
        np.abs(draws.T @ draws / len(draws) - covariance) < tolerance * np.outer(stds, stds)
    ).all()


@pytest.mark.parametrize(
    "config",
    [*map(KernelConfig, KERNELS), *(KernelConfig("ntk", activation=a) for a in ACTIVATIONS[1:])],
    ids=str,
)
def test_features_have_the_covariance_of_their_kernel(config):
    x = tensor([[0.1, 0.5, 1, 0, 1], [0.1, 0.5, 1, 1, 1], [0.4, 0.2, 1, 0, 1], [0.1, 0.5, 2, 0, 0]])
    states = state_kernel(config, torch.tensor([0, 0, 1]) > 0, 0 * x[0, :3], 0 * x[0, :3] + 0.7)
    actions = action_kernel(x[:, 3:], config.name != "rbf", 0.5, 0.5)
    kernel, rng = (
        state_action_kernel(states, actions, 3, 2).requires_grad_(False),
        np.random.default_rng(0),
    )
    draws = torch.cat([random_features(kernel, x, rng)(x) for _ in range(150)], 1).T.numpy()
    assert_moments(
        draws,
        covariance(kernel).matrix(x, x).numpy(),
        0.25 if config.activation == "relu3" else 0.1,
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Pendulum-v1", {}),
        ("Pendulum-v1", {"max_points": 15}),
        ("CliffWalking-v1", {}),
        ("kgp_rl/GridWorld-v0", {"pooled": False, "projection": {"anchors": "grid"}}),
    ],
)
def test_paths_have_the_posteriors_moments_also_after_a_refresh(name, options):
    env = gymnasium.make(name)
    agent = agent_for(env, 8, ridge=0.2, **options)
    feed(agent, env, 4)
    agent.plan()
    planner = agent.learner.planner
    stage = agent.learner.plan.stages[1]
    grid = agent.learner.setup.grid
    states = tensor(agent.data.states[[1, 2]]) + 0.1 * (name != "CliffWalking-v1")
    inputs, model = pair_with_actions(states, grid).flatten(0, 1), agent.stage_model(1)
    paths = [Paths(stage.surrogate, planner.kernels, grid, [seed], 20) for seed in range(150)]
    draws = torch.cat([own(states, stage.weights).flatten(1) for own in paths]).numpy()
    assert_moments(draws, model(inputs).covariance_matrix.detach().numpy(), 0.12)
    if not options:
        readers = [RefreshedPaths(own, 0.2) for own in paths]
        for reader in readers:
            reader.add(states[0].numpy(), grid[0].numpy())
        draws = np.concatenate([reader.at(states[0].numpy()) for reader in readers])
        after = model.get_fantasy_model(inputs[:1], tensor([0.0]))(inputs[: len(grid)])
        assert_moments(draws, after.covariance_matrix.detach().numpy(), 0.12)


@pytest.mark.parametrize("episodes", [2, 12])
def test_a_networks_paths_have_the_std_of_its_bonus(episodes):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    agent = agent_for(env, agent="novi", network={"width": 8})
    feed(agent, env, episodes)
    agent.plan()
    learner, states = agent.learner, tensor([[0.2, 0.3]])
    stage = learner.plan.stages[0]
    paths = Paths(stage.surrogate, learner.planner.kernels, learner.setup.grid, [0], 2000)
    std = learner.plan.predict(states, 0)[2]
    assert torch.allclose(paths(states, stage.weights).std(0), std, rtol=0.06)


def test_a_sampled_model_has_the_moments_of_the_plants_model():
    env = gymnasium.make("kgp_rl/Reactor-v0")
    agent = agent_for(env, 15, agent="gp_mpc")
    feed(agent, env, 1)
    agent.plan()
    dynamics, rng = agent.learner.model.dynamics.regression, np.random.default_rng(0)
    x = np.array([[0.9, 320, 290], [0.8, 335, 310]])
    normalised = np.column_stack([x[:, :2], (x[:, 2] - 300) / 15])
    draws = np.array([sample(dynamics, rng)(normalised) for _ in range(1500)]) + x[:, :2]
    joint = agent.dynamics_model()(x)
    for j in range(2):
        centred = draws[..., j] - joint.mean[:, j].numpy()
        assert_moments(centred, joint[:, j].covariance_matrix.numpy(), 0.15)
    one = sample(dynamics, rng)
    steps = np.diag([1e-4, 1e-2, 1e-3])
    slopes = (one(normalised[0] + steps) - one(normalised[0] - steps)) / (
        2 * steps.sum(1, keepdims=True)
    )
    assert np.allclose(one.with_slopes(normalised)[1][0].T, slopes, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("name", ["kovi_proj", "kovi", "novi", "ucbvi", "gp_mpc"])
def test_sampling_learns_and_survives_a_save_within_an_episode(name, tmp_path):
    if name == "gp_mpc":
        env = Lag(0.3)
        agent = agent_for(env, 15, agent=name, exploration="sample")
        assert train(agent, env, 3).returns[-1] > -2
    else:
        env = gymnasium.make("kgp_rl/KernelMDP-v0")
        agent = agent_for(env, 5, agent=name, exploration="sample")
        assert train(agent, env, 60).regrets[-10:].mean() < 0.25
    ucb = agent_for(env, agent.horizon, agent=name, exploration="ucb")
    train(ucb, env, 3)
    assert not np.array_equal(ucb.data.rows, agent.data.rows[: ucb.data.size])

    state, _ = env.reset(seed=0)
    after, reward, *_ = env.step(action := agent.act(state, 0))
    agent.observe(state, action, reward, after, step=0)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert loaded.act(after, 1) == agent.act(after, 1)
    assert train(loaded, env, 2).returns.tolist() == train(agent, env, 2).returns.tolist()


def test_a_kernel_without_features_is_refused_at_once():
    with pytest.raises(InputError, match="RQKernel"):
        agent_for(Lag(0.3), 5, kernel=kernels.RQKernel(), exploration="sample")
