"""`gp_mpc` as its users meet it. benchmarks/control.py measures how well it learns."""

import copy

import gpytorch
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces, wrappers
from support import Lag, agent_for, feed, tensor

from kgp_rl import InputError, load_agent, load_policy, make_agent, train
from kgp_rl.control import constants
from kgp_rl.control.solvers import newton
from kgp_rl.errors import PlanningWarning
from kgp_rl.runs.loop import interact

LINE = spaces.Box(-1, 1, (1,))


def mpc(env, horizon=None, **options):
    return agent_for(env, horizon, agent="gp_mpc", **options)


def mean_return(env, act, episodes=3):
    horizon = env.spec.max_episode_steps
    return np.mean([sum(s[3] for s in interact(env, act, horizon, e)) for e in range(episodes)])


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("name", ["Heater", "Zones", "FourTanks", "Reactor", "Linear"])
def test_the_policy_matches_the_plants_own_controller(name, given):
    env = gymnasium.make(f"kgp_rl/{name}-v0")
    agent = mpc(env, objective=env.unwrapped.objective if given else None)
    train(agent, env, 5)
    ratio = mean_return(env, agent.policy().act) / mean_return(env, env.unwrapped.controller())
    assert ratio < (1.05 if given else 1.25)


@pytest.mark.parametrize(
    ("name", "episodes", "least"),
    [("Pendulum-v1", 2, -300), ("CartPole-v1", 3, 475), ("kgp_rl/SwingUp-v0", 8, 26)],
)
def test_learns_in_a_handful_of_episodes(name, episodes, least):
    env = gymnasium.make(name)
    assert np.median(train(mpc(env), env, episodes + 3).returns[episodes:]) > least


def test_eight_actions_need_no_grid():
    env = gymnasium.make("kgp_rl/Linear-v0", states=8, actions=8)
    agent = mpc(env)
    train(agent, env, 3)
    assert mean_return(env, agent.policy().act) > 1.1 * mean_return(env, env.unwrapped.controller())


def test_units_do_not_matter():
    env, box = gymnasium.make("kgp_rl/Zones-v0"), spaces.Box(-np.inf, np.inf, (3,), np.float64)
    scaled = wrappers.TransformObservation(env, lambda o: o * [1e5, 1e-5, 1] + [-3e7, 0, 1e4], box)
    scaled = wrappers.TransformReward(scaled, lambda r: 1e-6 * r + 1e-3)
    agent = mpc(scaled, 40)
    returns = (train(agent, scaled, 6).returns - 40e-3) * 1e6
    assert returns[-3:].mean() > mean_return(env, env.unwrapped.controller(), 10)


def test_a_slow_plant_gets_a_longer_time_step_and_a_fast_one_does_not():
    for rate, slow in ((0.004, True), (0.4, False)):
        env = wrappers.TimeLimit(Lag(rate), 500)
        agent = mpc(env, 500)
        train(agent, env, 3)
        policy = agent.policy()
        assert (agent.repeat > 3) == (policy.repeat > 3) == slow
        assert abs(list(interact(env, policy.act, 500, 0))[-1][3]) < 0.02


def test_an_objective_replaces_the_reward_and_is_passed_again_on_loading(tmp_path):
    def aim_low(states, actions, next_states):
        assert states.dtype == actions.dtype == torch.float64
        return -(next_states[:, 0] + 0.5).abs()

    env = Lag(0.3)
    agent = mpc(env, 30, objective=aim_low)
    assert train(agent, env, 3).returns[-1] < -20  # the record keeps the plant's own reward
    agent.save(tmp_path / "agent.pt")
    agent.policy().save(tmp_path / "policy.pt")
    for load, name in ((load_agent, "agent.pt"), (load_policy, "policy.pt")):
        with pytest.raises(InputError, match="objective="):
            load(tmp_path / name)
        last = list(interact(env, load(tmp_path / name, objective=aim_low).act, 30, 0))[-1]
        assert last[4] == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([3, 2], start=[-1, 0]),
        spaces.Box(-2, 2, (), int),
        spaces.Box(np.float32([-0.7, 0.1]), np.float32([0.9, 0.1])),
    ],
)
def test_any_action_space(space):
    env = wrappers.TransformAction(Lag(0.1), lambda a: np.ravel(a)[:1], space)
    agent = mpc(env, 40)
    train(agent, env, 3)
    steps = list(interact(env, agent.policy().act, 40, 0))
    assert all(space.contains(step[2]) for step in steps)
    assert np.mean([step[3] for step in steps[-10:]]) > -0.08


@pytest.mark.parametrize("fault", ["nan", "singular"])
def test_a_planner_that_fails_sends_an_allowed_action_and_warns(fault, monkeypatch):
    def broken(costs, moves, room, ahead):
        if fault == "singular":
            raise np.linalg.LinAlgError
        return (np.nan * part for part in sound(costs, moves, room, ahead))

    env, sound = gymnasium.make("kgp_rl/Heater-v0"), newton.riccati
    agent = mpc(env)
    train(agent, env, 1)
    for actor in (agent, agent.policy()):
        with monkeypatch.context() as patch, pytest.warns(PlanningWarning):
            patch.setattr(newton, "riccati", broken)
            assert env.action_space.contains(actor.act([40.0, 60.0], 0))
        assert actor.act([40.0, 60.0], 1) == pytest.approx(100, abs=2)


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.PlanningWarning")
def test_outlying_observations_and_an_objective_with_holes_never_give_a_nan():
    env = Lag(0.3)
    agent = mpc(env, 20, objective=lambda s, a, n: (n[:, 0] + 1.0001).log() - n[:, 0])
    train(agent, env, 3)
    policy = agent.policy()
    for step, value in enumerate([0.0, -5.0, 1e6, 1e200, -1e300, 0.0]):
        assert env.action_space.contains(policy.act([value], step))


def test_a_time_limit_that_is_reported_as_termination_is_no_termination_of_the_plant():
    class Timed(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, _, cut, info = self.env.step(action)
            return observation, 1 + reward, cut, False, info

    env = Timed(wrappers.TimeLimit(Lag(0.3), 20))
    agent = mpc(env, 20)
    assert train(agent, env, 4).returns[-1] > 18.5
    assert agent.learner.model.terminations is None


@pytest.mark.parametrize(("horizon", "repeat"), [(1, None), (3, 5)])
def test_degenerate_tasks_still_get_allowed_actions(horizon, repeat):
    env = wrappers.TransformObservation(Lag(1.0), np.zeros_like, Lag.observation_space)
    returns = train(mpc(env, horizon, repeat=repeat), env, 25).returns
    assert returns[-5:].mean() > (-0.05 if horizon == 1 else -6)


def test_refits_can_be_kept_between_episodes():
    env = gymnasium.make("kgp_rl/Heater-v0")
    for inside, fits in ((True, 8), (False, 1)):
        agent, models = mpc(env, refit_in_episodes=inside), []
        for step, *transition, _, cut in interact(env, agent.act, 60, 0):
            agent.observe(*transition, step=step, truncated=cut)
            models.append(agent.learner.model)
        assert len(set(map(id, models))) == fits


def test_the_cost_of_a_fit_stops_growing():
    env = gymnasium.make("Acrobot-v1")
    agent = mpc(env, model_points=50)
    feed(agent, env, 6)
    agent.plan()
    assert len(agent.learner.state_dict()["record"]["rows"]) == constants.MEMORY < agent.data.size
    assert max(len(own.weights) for own in agent.learner.model.dynamics.regression.outputs) == 50


def test_beta_scales_the_pull_of_the_unknown():
    def spread(beta):
        env = Lag(0.3)
        agent = mpc(env, 30, beta=beta)
        train(agent, env, 2)
        return agent.data.actions[-20:].std()

    assert spread(1e4) > 10 * spread(0.0)


def test_asking_for_a_policy_or_a_model_changes_nothing():
    env = gymnasium.make("kgp_rl/FourTanks-v0")
    asked = mpc(env)
    feed(asked, env, 1)
    spared = copy.deepcopy(asked)
    policy, _ = asked.policy(pessimistic=True), asked.dynamics_model()
    assert train(asked, env, 1).returns == train(spared, env, 1).returns
    assert policy.uncertainty(asked.data.states[20]) < 0.1 < policy.uncertainty([90, 0, 40, 9])


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1"])
def test_the_torch_model_is_the_planners_in_the_plants_units(name):
    env = gymnasium.make(name)
    agent = mpc(env, 40)
    feed(agent, env, 6)
    agent.plan()
    model, data, own = agent.dynamics_model(), agent.data, agent.learner.model
    x = tensor(np.hstack([data.states, data.actions])[:12]).requires_grad_()
    posterior, (mean, std) = model(x), model.mean_std(x)
    assert isinstance(model, gpytorch.models.GP)
    assert torch.allclose(posterior.mean, mean)
    assert torch.allclose(posterior.variance.sqrt(), std, atol=2e-5)
    assert torch.allclose(mean, tensor(data.next_states[:12]), atol=0.02)
    assert model(x.expand(2, 12, -1), noise=True).sample().shape == (2, *mean.shape)

    inputs = np.hstack([data.states, agent.learner._normaliser.encode(data.actions)])[:12]
    planned = own.encoding.observation(
        own.encoding.state(data.states[:12]) + own.dynamics.step(inputs)
    )
    assert np.allclose(mean.detach(), planned, atol=1e-6)
    (slope,), move = torch.autograd.grad(mean.sum(), x), 1e-3 * torch.eye(x.shape[1])[2]
    change = (model.mean_std(x + move)[0] - model.mean_std(x - move)[0]).sum(1) / 2e-3
    assert torch.allclose(slope[:, 2], change, atol=1e-3)


@pytest.mark.parametrize(("process", "sensor"), [(0.02, 0.0), (0.0, 0.02), (0.02, 0.02)])
def test_the_band_covers_fresh_steps_under_either_noise(process, sensor):
    env = Lag(0.3, process, sensor)
    agent, fresh = mpc(env, 50), mpc(env, 50)
    train(agent, env, 4)
    feed(fresh, env, 10, seed=5)
    x = np.hstack([fresh.data.states, fresh.data.actions])
    mean, std = agent.dynamics_model().mean_std(x, noise=True)
    assert (
        0.9 < ((mean - tensor(fresh.data.next_states)).abs() < 1.96 * std).double().mean() < 0.995
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_space": spaces.Discrete(4)}, "agent=auto"),
        ({"observation_space": spaces.Box(0, 1, (65,))}, "at most 64"),
        ({"kernel": "rbf"}, "Leave out kernel"),
        ({"beta": "cme"}, "another beta"),
        ({"dept": 3}, "Did you mean agent.depth"),
        ({"objective": 3}, "must be a function"),
        ({"objective": lambda s, a, n: n}, "one reward for each row"),
        ({"objective": lambda s, a, n: n[:, 5]}, "failed on tensors"),
    ],
)
def test_refusals(changes, message):
    given = {"observation_space": LINE, "action_space": LINE, "horizon": 9, "agent": "gp_mpc"}
    with pytest.raises(InputError, match=message):
        make_agent(**given | changes)


def test_too_few_steps_and_a_nan_objective_are_named():
    agent = make_agent(LINE, LINE, 9, agent="gp_mpc", objective=lambda s, a, n: n[:, 0].log())
    with pytest.raises(InputError, match="objective gave a NaN"):
        agent.observe([0.5], [0.0], 0.0, [-0.5], step=0)
    assert agent.episodes == agent.data.size == 0
    with pytest.raises(InputError, match="needs 10 steps"):
        agent.dynamics_model()
    with pytest.warns(PlanningWarning, match="acts at random"):
        assert agent.policy().uncertainty([0.0]) == 1
