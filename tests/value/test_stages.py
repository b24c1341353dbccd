"""`agent.stage`, and the unit in which BoTorch reads a stage's model."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TransformReward
from support import ROOT, agent_for, from_command_line, tensor

from kgp_rl import InputError, train


def trained(words, episodes=6):
    agent, env = from_command_line(words)
    train(agent, env, episodes)
    return agent, env


def pairs(env):
    states = tensor(env.unwrapped.states)
    count = env.action_space.n
    return states.repeat_interleave(count, 0), torch.arange(count).repeat(len(states))


@pytest.mark.parametrize(
    "words",
    ["", "agent=kovi", "agent=ucbvi", "agent.max_points=10", "experiment=paper_gridworld"],
)
@pytest.mark.parametrize("step", [0, 9])
def test_q_is_the_models_mean_plus_beta_stds(words, step):
    agent, env = trained(f"env=gridworld {words}")
    stage = agent.stage(step)
    states, actions = pairs(env)
    mean, std = stage.model.mean_std(torch.cat([states, actions[:, None]], 1))
    assert torch.allclose(stage.q(states, actions), mean + stage.beta * std, atol=1e-6)


def test_kovis_value_is_its_clipped_best_q():
    agent, env = trained("env=gridworld agent=kovi experiment=textbook")
    stage = agent.stage(8)
    best = stage.q(*pairs(env)).view(25, 4).amax(1)
    assert torch.allclose(stage.value(env.unwrapped.states), best.clamp(0, 2))
    assert stage.radius is None and stage.norm is None


def test_the_norm_is_that_of_the_value_and_stays_in_the_ball():
    agent, env = trained("experiment=paper_gridworld")
    states = env.unwrapped.states
    gram = np.exp(-np.square(states[:, None] - states).sum(2) / (2 * 0.35**2))
    stages = [agent.stage(step) for step in range(10)]
    for stage in stages:
        values = stage.value(states).numpy()
        assert stage.norm == pytest.approx((values @ np.linalg.solve(gram, values)) ** 0.5, 1e-4)
        assert stage.norm <= stage.radius + 1e-6 and stage.radius == 4
    statistics = agent.learner.statistics()
    assert statistics["ball_binds"] == np.mean([stage.norm > 3.996 for stage in stages]) > 0
    assert (statistics["radius"], statistics["ridge"]) == (4, 0.01)
    assert statistics["lengthscale"] == pytest.approx(0.35)


@pytest.mark.parametrize(
    "words",
    [
        "",
        "agent=novi",
        "agent=ucbvi",
        "agent.max_points=10",
        "agent.reward=separate agent.exploration=sample",
        "experiment=paper_gridworld",
    ],
)
def test_a_stage_neither_follows_its_agent_nor_changes_it(words):
    agent, env = trained(f"env=gridworld {words}", 3)
    undisturbed, _ = trained(f"env=gridworld {words}", 6)
    stage = agent.stage(2)
    states, actions = pairs(env)
    before = stage.q(states, actions), stage.value(states)
    train(agent, env, 3)
    assert torch.equal(before[0], stage.q(states, actions))
    assert torch.equal(before[1], stage.value(states))
    assert not torch.equal(before[0], agent.stage(2).q(states, actions))
    assert np.array_equal(agent.data.rows, undisturbed.data.rows)


def test_bad_input_to_a_stage():
    env = gymnasium.make("Pendulum-v1")
    stage = agent_for(env).stage(0)
    states = torch.zeros(2, 3)
    assert stage.q(states, [-2.0, 2.0]).shape == stage.value(states).shape == (2,)
    for arguments, message in [
        ((states[:, :2], [0, 0]), r"shape \(n, 3\)"),
        ((states / 0, [0, 0]), "finite"),
        ((states, [0]), "2 states and 1 actions"),
        ((states, [0, 0.5]), "not one of the agent's actions"),
    ]:
        with pytest.raises(InputError, match=message):
            stage.q(*arguments)
    with pytest.raises(InputError, match="200"):
        agent_for(env).stage(200)
    with pytest.raises(InputError, match="no stages"):
        agent_for(env, agent="gp_mpc").stage(0)


def check_botorchs_units():
    posteriors = []
    for options in {}, {"max_points": 20}:
        for unit in 1, 1000:
            plain = gymnasium.make("kgp_rl/KernelMDP-v0")
            env = TransformReward(plain, lambda reward, unit=unit: unit * reward)
            agent = agent_for(env, 5, **options)
            train(agent, env, 20)
            model = agent.stage_model(0)
            x = model.train_inputs[0]
            noisy = model.posterior(x, observation_noise=True)
            z = (model.train_targets - noisy.mean[:, 0]) / noisy.variance[:, 0].sqrt()
            assert 0.5 < z.square().mean().sqrt() < 1.3

            # One observation with the posterior's own variance halves that variance.
            before = model.posterior(x[:1])
            for y in before.mean + unit, (before.mean + unit)[None]:
                after = model.condition_on_observations(x[:1], y, noise=before.variance)
                assert torch.allclose(after.posterior(x[:1]).variance, before.variance / 2)
            imagined = model.condition_on_observations(x[:1], before.mean + 100 * unit)
            assert imagined.posterior(x[:1]).variance < before.variance
            posteriors.append(noisy.variance.sqrt() / unit)
        assert torch.allclose(*posteriors[-2:], rtol=1e-4)


def test_botorch_reads_a_stage_in_the_unit_of_the_rewards():
    """In a process of its own, because importing BoTorch changes GPyTorch's settings."""
    script = "import test_stages; test_stages.check_botorchs_units()"
    paths = f"import sys; sys.path += [{str(ROOT / 'tests')!r}, {str(ROOT / 'tests/value')!r}];"
    subprocess.run([sys.executable, "-c", paths + script], check=True)


def test_the_variance_factor_is_the_most_likely_one_and_follows_the_model():
    agent, _ = trained("env=kernel_mdp")
    model = agent.stage_model(0)
    x = model.train_inputs[0]
    for ridge in model.likelihood.noise.item(), 2.0:
        model.likelihood.noise = tensor(ridge)
        y = model.train_targets - model.mean_module(x)
        gram = model.covar_module(x).to_dense() + ridge * torch.eye(len(x)).double()
        squares = model.usual_variance + y @ torch.linalg.solve(gram, y)
        assert model.variance_factor() == pytest.approx(squares.item() / (len(x) + 1))
