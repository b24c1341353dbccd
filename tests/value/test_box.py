"""KOVI-Proj over a whole box of actions."""

import copy
import pickle

import gpytorch
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import agent_for

from kgp_rl import InputError, load_agent, load_policy, make_agent, train
from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.model import posterior
from kgp_rl.model.trend import fit_trend
from kgp_rl.projection.span import AnchorSpan
from kgp_rl.runs.loop import play_policy
from kgp_rl.value.box.anchors import RelativeSpan
from kgp_rl.value.box.kernel import _matern52
from kgp_rl.value.box.search import Effort, Search
from kgp_rl.value.box.step import MODEL_POINTS, next_state_of, reward_of, tune_next_state

HORIZON = 12
STATES = torch.linspace(-1, 1, 9, dtype=torch.float64)[:, None]


class Scalar(gymnasium.Env):
    """x' = 0.9 x + sum(u) + noise, at a cost of x'^2 + |u|^2. Rewards are in `unit`s."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, noise=0.0, actions=1, unit=1.0):
        self.action_space = spaces.Box(-2, 2, (actions,), np.float64)
        self.noise = noise
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2, 1)
        return self.x.copy(), {}

    def step(self, action):
        self.x = 0.9 * self.x + action.sum() + self.np_random.normal(0, self.noise)
        return self.x.copy(), -self.unit * (self.x @ self.x + action @ action), False, False, {}


def riccati(noise):
    """The optimal first gain, and the optimal cost as p x^2 + q."""
    p = q = 0.0
    for _ in range(HORIZON):
        gain = 0.9 * (1 + p) / (2 + p)
        q += (1 + p) * noise**2
        p = 0.9 * gain
    return gain, p, q


def trained(env, episodes=14, seed=0, **options):
    agent = agent_for(env, HORIZON, seed=seed, **options)
    train(agent, env, episodes)
    agent.plan()
    return agent


@pytest.fixture(scope="module")
def agent():
    return trained(Scalar(0.05))


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_the_policy_and_the_values_are_those_of_the_riccati_equation(noise):
    agent = trained(Scalar(noise), 25, beta=0)
    gain, p, q = riccati(noise)
    policy = agent.policy()
    actions = np.array([policy.act(state.numpy(), 0) for state in STATES])
    # A miss m costs (2 + p) m^2 more than the optimum.
    assert np.square(actions + gain * STATES.numpy()).mean() * (2 + p) < 0.01 * p + 0.02 * q
    # With noise, most of this cost is q, which a plan on the mean next state alone would miss.
    expected = p * STATES[:, 0] ** 2 + q
    assert torch.allclose(-agent.stage(0).value(STATES), expected, rtol=0.2, atol=0.05)


class Gamble(Scalar):
    """The action has no effect on the mean next state, and it pays 1 - (u - 1)^2.

    But with u > 0, the state jumps by 3 either way in u / 4 of the steps, and that costs 9 a step
    later. So the best action is 0, where a plan on the mean next state would take 1.
    """

    def step(self, action):
        reward = 1 - (action[0] - 1) ** 2 - self.x @ self.x
        jumps = self.np_random.random() < action[0] / 4
        self.x = self.np_random.normal(jumps * self.np_random.choice([-3.0, 3.0]), 0.5, 1)
        return self.x.copy(), reward, False, False, {}


def test_a_rare_loss_that_the_mean_next_state_hides_counts_in_full():
    env = Gamble()
    rng = np.random.default_rng(0)
    agent = agent_for(env, HORIZON, max_points=800, beta=0)
    for episode in range(66):
        state, _ = env.reset(seed=episode)
        for step in range(HORIZON):
            action = rng.uniform(-2, 2, 1)
            after, reward, *_ = env.step(action)
            last = step == HORIZON - 1
            agent.observe(state, action, reward, after, step=step, terminated=False, truncated=last)
            state = after
    agent.plan()
    safe, risky = agent.stage(0).model.mean_std(torch.tensor([[0.0, -0.5], [0.0, 1.5]]))[0]
    assert (risky - safe).item() == pytest.approx(2 - 9 * 1.5 / 4, abs=0.8)
    assert agent.policy().act(np.zeros(1), 0) < 0.4


def test_it_beats_the_pi_of_a_plant_with_three_actions():
    env = gymnasium.make("kgp_rl/Zones-v0")
    agent = agent_for(env)
    train(agent, env, 6)
    assert play_policy(agent.policy(), env, 4, 0)["return"].mean() > -22  # the PI has -31


def test_a_regulator_with_a_long_horizon_stops_repeating_its_actions():
    env = gymnasium.make("kgp_rl/Heater-v0", max_episode_steps=200)
    agent = agent_for(env)
    train(agent, env, 3)
    assert (agent.data.actions[:4] == agent.data.actions[0]).all()
    assert agent.design.repeat == agent.policy().design.repeat == 1
    errors = np.diff(agent.data.states[-100:], axis=1)
    assert np.abs(errors).mean() < 0.1


def test_a_frozen_policy_drops_the_repeat_while_its_agent_still_searches():
    env = gymnasium.make("kgp_rl/Heater-v0", max_episode_steps=200)
    agent = agent_for(env, max_reward=100)
    train(agent, env, 2)
    policy = agent.policy()
    assert (agent.repeat, policy.repeat, policy.design.repeat) == (4, 1, 1)
    assert play_policy(policy, env, 2, 0)["return"].mean() > -150  # -800 with the repeat


def test_the_unit_of_the_rewards_changes_nothing():
    plain, scaled = (trained(Scalar(0.05, unit=unit), 11) for unit in (1.0, 1024.0))
    assert "whole box" in str(plain.design)
    assert np.allclose(plain.data.actions, scaled.data.actions, atol=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_tip_of_a_kink_also_on_a_face_of_the_box(seed):
    rng = np.random.default_rng(seed)
    size = seed + 1
    low = torch.tensor(rng.uniform(-50, 0, size))
    high = low + torch.tensor(rng.uniform(0.1, 100, size))
    tips = low + (high - low) * torch.tensor(rng.uniform(-0.2, 1.2, (20, size)))
    search = Search.draw(low, high, Effort.for_policy(size), rng)
    middle = (low + high).expand(20, -1) / 2
    found = search(lambda tried: -((tried - tips[:, None]) / (high - low)).abs().sum(2), middle)
    misses = ((found - tips.clamp(low, high)) / (high - low)).abs()
    assert misses.median() < 1e-3
    assert misses.max() < 0.05


def test_torch_reads_the_plants_gp_and_the_trend_as_numpy_does():
    env = gymnasium.make("kgp_rl/Reactor-v0")
    agent = agent_for(env, action_grid=5)
    train(agent, env, 4)
    agent.plan()
    data = agent.learner.batch()
    steps = torch.cat([data.inputs, data.next_states], 1)
    progress = (data.states[:, 1] - 325).abs() - (data.next_states[:, 1] - 325).abs()
    data = data._replace(rewards=progress - 1e-3 * data.actions[:, 0] ** 2)
    trend = fit_trend(steps.numpy(), data.rewards.numpy(), 2)
    hyper = tune_next_state(data, None)
    next_state = next_state_of(hyper, data, agent.learner.task.observations)

    x = data.inputs.numpy()
    regression = posterior.condition(
        hyper, x, (data.next_states - data.states).numpy(), MODEL_POINTS
    )
    assert len(next_state.weights)
    assert np.allclose(next_state(data.inputs), x[:, :2] + regression(x))
    assert np.allclose(reward_of(trend, data)(steps), trend(steps.numpy()))


def test_the_quick_matern_is_gpytorchs():
    a, b = torch.tensor(np.random.default_rng(0).normal(size=(2, 30, 4)))
    b[0] = a[0]
    plain = gpytorch.kernels.MaternKernel(2.5).double().initialize(lengthscale=5**0.5)
    assert torch.allclose(_matern52(a, b), plain(a, b).to_dense(), atol=1e-7)


@pytest.mark.parametrize("radius", [0.5, 100.0])
def test_the_relative_span_solves_the_weighted_projection(radius):
    def matrix(a, b):
        return (1 + a**2) * (-torch.cdist(a, b)).exp() * (1 + b**2).T

    kernel = Covariance(matrix, lambda x: (1 + x[:, 0] ** 2) ** 2)
    values = 3 * (5 * STATES[:, 0]).sin()
    box = {"radius": radius, "lower": -2.0, "upper": 1.0}
    relative = RelativeSpan(kernel, STATES, "auto").project(values, **box)
    plain = AnchorSpan(kernel, STATES).project(values, weights=1 / kernel.diagonal(STATES), **box)
    assert torch.allclose(relative(STATES / 2), plain(STATES / 2), atol=1e-7)
    assert torch.allclose(relative.values, plain.values, atol=1e-7)


def test_a_stage_is_an_exact_gp_on_the_real_transitions(agent):
    stage = agent.stage(2)
    gp = agent.stage_model(2)
    data = agent.learner.batch()
    assert torch.equal(gp.train_inputs[0], data.inputs)
    assert torch.allclose(gp.train_targets, data.rewards + agent.stage(3).value(data.next_states))

    x = torch.cat([STATES, 0.3 - STATES], 1)
    mean, std = gp.mean_std(x)
    q = stage.q(STATES, x[:, 1:])
    assert (q <= mean + stage.beta * std + 1e-7).all()  # Q has a cap
    assert torch.isclose(q, mean + stage.beta * std, atol=1e-6).sum() > 4
    assert torch.allclose(gp(x).variance, std**2)
    assert torch.allclose(gp.covar_module(x, diag=True), gp.covar_module(x).to_dense().diagonal())
    assert torch.allclose(copy.deepcopy(gp).mean_std(x)[0], mean)


def test_a_stage_model_has_gradients_and_botorch_maximises_it(agent):
    pytest.importorskip("botorch")
    from botorch.acquisition import PosteriorMean
    from botorch.optim import optimize_acqf

    gp = agent.stage_model(0)
    x = torch.tensor([[0.5, 0.2]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(gp.mean_std, x, eps=1e-4, atol=1e-4)
    gp.mean_std(x)[1].sum().backward()
    assert gp.covar_module.base_kernel.base_kernel.logs.grad.abs().sum() > 0

    bounds = torch.tensor([[1.0, -2.0], [1.0, 2.0]], dtype=torch.float64)
    best, _ = optimize_acqf(PosteriorMean(gp), bounds, 1, 2, 16, fixed_features={0: 1.0})
    assert best[0, 1].item() == pytest.approx(-riccati(0)[0], abs=0.1)
    assert 0.003 < gp.posterior(best).variance.sqrt().item() < 0.3  # in the rewards' units


def test_a_small_ball_binds_and_the_clip_needs_none():
    stage = trained(Scalar(0.05), projection={"radius": 0.005}).stage(0)
    assert stage.norm == pytest.approx(0.005)
    clipped = trained(Scalar(0.05), value_step="clip", beta=0).stage(0)
    _, p, q = riccati(0.05)
    assert torch.allclose(-clipped.value(STATES), p * STATES[:, 0] ** 2 + q, atol=0.1)


def test_a_saved_agent_goes_on_as_it_would_have(tmp_path):
    env = Scalar(0.05)
    agent = trained(env, 11)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert torch.equal(loaded.stage(0).value(STATES), agent.stage(0).value(STATES))
    agent.policy()  # freezing one leaves the agent as it is
    for one in agent, loaded:
        train(one, env, 4)
    assert np.array_equal(loaded.data.rows, agent.data.rows)


def test_a_policy_saves_and_gives_q_of_any_action_with_gradients(agent, tmp_path):
    agent.policy().save(tmp_path / "policy.pt")
    policy = load_policy(tmp_path / "policy.pt")
    assert "whole box" in str(policy.design)
    best = torch.tensor(np.array([policy.act(state.numpy(), 0) for state in STATES]))
    assert np.array_equal(best[1], agent.policy().act(STATES[1].numpy(), 0))
    assert (policy.q(STATES, best) >= policy(STATES).amax(1)).all()
    assert torch.allclose(policy.q(STATES, 0 * best + 2), policy(STATES)[:, 2])

    assert torch.allclose(torch.export.export(policy, (-STATES,)).module()(STATES), policy(STATES))
    other = trained(Scalar(), 3, seed=1).policy()
    other.load_state_dict(policy.state_dict())
    for form in other.float(), pickle.loads(pickle.dumps(policy)):
        assert torch.equal(form(STATES), policy(STATES))

    too_large = (best + 0.5).requires_grad_()
    policy.q(STATES, too_large).sum().backward()
    assert (too_large.grad < 0).all()
    assert (agent.policy(pessimistic=True).q(STATES, best) < policy.q(STATES, best)).all()
    assert policy.uncertainty(np.zeros(1)) < 0.4 < 0.9 < policy.uncertainty(np.full(1, 50.0))
    with pytest.raises(InputError, match="Pair them"):
        policy.q(STATES, best[1:])


def test_a_policy_on_a_grid_gives_q_of_its_own_actions():
    policy = trained(Scalar(), 3, action_grid=5).policy()
    assert torch.equal(policy.q(STATES, torch.ones(9), 1), policy(STATES, 1)[:, 3])
    with pytest.raises(InputError, match="not one of"):
        policy.q(STATES, torch.full((9,), 0.3))


def test_an_exported_policy_acts_as_it_does(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    env = gymnasium.make("kgp_rl/Reactor-v0")
    agent = agent_for(env)
    train(agent, env, 4)
    policy = agent.policy()
    assert "whole box" in str(policy.design)
    policy.export(tmp_path / "policy.onnx")
    states = agent.data.states[::20].astype(np.float32)
    (actions,) = runtime.InferenceSession(tmp_path / "policy.onnx").run(
        None, {"observation": states}
    )
    assert np.allclose(actions, [policy.act(state, 0) for state in states], rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ridge": 0.1}, "agent.ridge is set"),
        ({"kernel": "rbf"}, "its kernel is chosen"),
        ({"pooled": False}, "agent.pooled is set"),
        ({"action_grid": 3}, ""),
        ({"agent": "kovi"}, ""),
    ],
)
def test_the_papers_regression_keeps_to_the_grid_and_says_why(options, cause):
    agent = trained(Scalar(), 11, **options)
    assert set(agent.data.actions.ravel()) <= {-2, 0, 2}
    assert cause in str(agent.design)
    assert cause in str(agent.policy().design)


@pytest.mark.parametrize(
    "options",
    [
        {"beta": 3.0},
        {"lookahead": 2},
        {"discount": 0.5},
        {"repeat": 2},
        {"max_points": 1},
        {"buffer": 1},
        {"buffer": 20},
        {"action_sharing": 0.0},
        {"warm_start": 13},
        {"plan_every": 3},
        {"move_penalty": 0.1},
        {"value_step": "ridge"},
        {"value_step": lambda values, stage: values / 2},
        {"projection": {"radius": 0.005, "optimistic": True}},
    ],
)
@pytest.mark.filterwarnings("ignore::kgp_rl.errors.OptimismWarning")
def test_any_other_option_takes_effect_over_the_box(agent, options):
    changed = trained(Scalar(0.05), 14 * options.get("repeat", 1), **options)
    assert "whole box" in str(changed.design)
    states = STATES.expand(-1, changed.view.task.observations.size)
    assert not torch.equal(changed.stage(0).value(states), agent.stage(0).value(STATES))


@pytest.mark.parametrize("seed", [0, 106])  # in the second, the optimism margin lapses at first
def test_the_way_to_a_goal_is_searched_as_on_the_grid(seed):
    env = gymnasium.make("MountainCarContinuous-v0")
    default, on_grid = agent_for(env, seed=seed), agent_for(env, seed=seed, action_grid=3)
    returns = train(default, env, 4).returns
    assert returns[-1] > 80
    assert np.array_equal(returns, train(on_grid, env, 4).returns)
    assert "while it searches" in str(default.design)


def test_a_box_may_have_more_dimensions_than_a_grid_could():
    env = Scalar(actions=8)
    agent = trained(env)
    assert play_policy(agent.policy(), env, 4, 0)["return"].mean() > -1  # -6 without any action


def run_steps(agent, env, count):
    state, _ = env.reset(seed=0)
    for step in range(count):
        action = agent.act(state, step)
        after, reward, *_ = env.step(action)
        agent.observe(state, action, reward, after, step=step, terminated=False, truncated=False)
        state = after


def test_a_task_without_an_end_moves_to_the_box_too():
    env = Scalar(0.1)
    agent = make_agent(env.observation_space, env.action_space, None, lookahead=10)
    run_steps(agent, env, 220)
    assert "whole box" in str(agent.design)
    assert agent.data.rewards[-40:].mean() > -0.04  # the noise costs 0.015 at least


def test_a_long_episode_brings_new_plans():
    env = Scalar(0.1)
    agent = agent_for(env, 500, repeat=1, max_points=50, probe=False)
    train(agent, gymnasium.wrappers.TimeLimit(env, 110), 1)
    run_steps(agent, env, 250)
    assert "whole box" in str(agent.design)
    assert agent.learner.planner.data.size == 110 + 200


@pytest.mark.parametrize(("max_reward", "phrase"), [(0.0, "whole box"), (50.0, "it searches")])
def test_a_declared_reward_far_above_the_best_seen_is_searched_for(max_reward, phrase):
    assert phrase in str(trained(Scalar(0.05), 10, max_reward=max_reward).design)


def test_the_maps_for_pictures_show_the_greedy_actions(agent):
    values, actions, stds = agent.learner.maps(STATES.numpy())
    assert np.allclose(values, agent.stage(0).value(STATES))
    assert np.allclose(actions, -riccati(0)[0] * STATES.numpy(), atol=0.1)
    assert np.allclose(stds, agent.stage_model(0).mean_std(np.c_[STATES, actions])[1].detach())
