"""Staying near a baseline or a logged controller, keeping limits, and running without resets."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from support import Lag, Oven, agent_for, feed

from kgp_rl import InputError, load_agent, load_policy, make_agent, train
from kgp_rl.control.safety.logged_controller import fit_logged_controller
from kgp_rl.envs.classical import PI
from kgp_rl.errors import LogWarning
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.runs.loop import episode_seed, interact


def plant(name):
    return gymnasium.make(f"kgp_rl/{name}-v0")


def log(agent, env, controller, starts):
    for start in starts:
        for step, *transition, terminated, cut in interact(env, controller, agent.horizon, start):
            agent.observe(*transition, step=step, terminated=terminated, truncated=cut)


def cost(env, act, horizon=50):
    return -sum(step[3] for seed in (90, 91) for step in interact(env, act, horizon, seed))


def hold_half(states, actions, next_states):
    return -(next_states[:, 0] - 0.5).abs()


def proportional(state, step):
    return 0.3 + 0.5 * (0.5 - state)


@pytest.mark.parametrize("name", ["Heater", "SlowHeater", "Zones", "FourTanks", "Reactor"])
def test_a_pi_or_an_lqr_is_recovered_from_its_log(name):
    env = plant(name)
    agent = agent_for(env, agent="random")
    log(agent, env, env.unwrapped.controller(), range(8))
    data, normaliser = agent.data, ActionNormaliser(agent.task.actions)
    logged_controller = fit_logged_controller(
        data.rows, data.states, normaliser.encode(data.actions), 50
    )
    memory = sent = None
    for _, state, action, *_ in interact(env, env.unwrapped.controller(), agent.horizon, 99):
        control, memory = logged_controller(state, memory, sent)
        sent = normaliser.encode(action)
        assert np.allclose(control.clip(-1, 1), sent, atol=0.01)


def test_random_actions_have_no_controller():
    agent = agent_for(Lag(0.3), 30, agent="random")
    feed(agent, Lag(0.3), 5)
    assert fit_logged_controller(agent.data.rows, agent.data.states, agent.data.actions, 50) is None


@pytest.mark.parametrize("given", [True, False])
def test_from_the_log_of_its_pi_the_reactor_costs_half(given):
    env = plant("Reactor")
    agent = agent_for(env, agent="auto", objective=env.unwrapped.objective if given else None)
    log(agent, env, env.unwrapped.controller(), range(10))
    with warnings.catch_warnings(action="error", category=LogWarning):
        assert cost(env, agent.policy().act) < cost(env, env.unwrapped.controller()) / 2


def test_a_pump_that_only_followed_its_controller_is_in_doubt():
    """The other pump saturates, which shows its effect. This one hardly leaves its rest."""
    env = plant("FourTanks")
    agent = agent_for(env, seed=100, agent="auto", objective=env.unwrapped.objective)
    log(agent, env, env.unwrapped.controller(), [episode_seed(100, k) for k in range(3)])
    with pytest.warns(LogWarning):
        policy = agent.policy()
    assert policy.plan_share == 0
    assert cost(env, policy.act) == pytest.approx(cost(env, env.unwrapped.controller()), 0.02)


def test_a_log_that_cannot_identify_the_plant_keeps_its_controller_and_says_so():
    env = Lag(0.2)
    agent = agent_for(env, 30, agent="auto", objective=hold_half)
    log(agent, env, proportional, range(5))
    with pytest.warns(LogWarning, match=r"cannot identify.*\+-0.2 added to action_0"):
        policy = agent.policy()
    assert cost(env, policy.act, 30) == pytest.approx(cost(env, proportional, 30), 1e-3)
    returns = train(agent, env, 6).returns
    assert returns.min() > -cost(env, proportional, 30)
    assert cost(env, agent.policy().act, 30) < cost(env, proportional, 30) / 2


def test_a_log_of_noise_around_the_set_point_keeps_its_controller():
    env = Lag(0.2, sensor=0.05)
    agent = agent_for(env, 400, agent="auto", objective=hold_half, history=0)
    log(agent, env, lambda state, step: 0.5 + 0.5 * (0.5 - state), range(2))
    with pytest.warns(LogWarning, match="cannot identify"):
        assert agent.policy().act([0.6], 0) == pytest.approx(0.45, abs=1e-3)
    assert agent.act([0.6], 0) == pytest.approx(0.45, abs=1e-3)


def test_kovi_proj_on_a_log_points_to_auto():
    agent = agent_for(Lag(0.2), 30)
    log(agent, Lag(0.2), proportional, range(2))
    with pytest.warns(LogWarning, match="agent=auto"):
        agent.policy(pessimistic=True)


def test_it_starts_as_the_baseline_and_improves_within_the_limits(tmp_path):
    env, steps = plant("Reactor"), []
    pi = env.unwrapped.controller()
    own = {"objective": env.unwrapped.objective, "constraints": lambda s: 329 - s[:, 1]}

    def baseline(state, step):
        steps.append(step)
        return pi(state - [0, -3], step)  # aims at 327

    agent = agent_for(env, agent="auto", baseline=baseline, **own)
    first = train(agent, env, 1).returns[0]
    assert agent.learner.statistics()["handbacks"] == 50
    last = train(agent, env, 4).returns[-1]
    assert steps == list(range(50)) * 5
    assert 328.5 < agent.data.next_states[:, 1].max() < 329
    assert last > first / 2 and agent.learner.statistics()["plan_share"] > 0.8

    agent.save(tmp_path / "agent.pt")
    again = load_agent(tmp_path / "agent.pt", baseline=baseline, **own)
    assert train(again, env, 1).returns == train(agent, env, 1).returns
    agent.policy().save(tmp_path / "policy.pt")
    with pytest.raises(InputError, match="baseline="):
        load_policy(tmp_path / "policy.pt", **own)
    policy, far = (
        load_policy(tmp_path / "policy.pt", baseline=baseline, **own),
        np.array([0.3, 300]),
    )
    assert policy.act(far, 0) == baseline(far, 0)


def test_limits_hold_without_a_baseline():
    env = Lag(0.2, process=0.005)
    agent = agent_for(env, 30, agent="auto", objective=hold_half, constraints=lambda s: 0.3 - s)
    feed(agent, env, 2)
    states = [step[4] for step in interact(env, agent.policy().act, 30, 2)]
    assert 0.24 < np.mean(states[10:]) < np.max(states[10:]) < 0.3


def test_with_nothing_to_follow_the_baseline_keeps_acting():
    env = wrappers.TransformReward(Lag(0.2), lambda reward: 0.0)
    agent = agent_for(env, 60, agent="auto", baseline=lambda state, step: [step % 2])
    train(agent, env, 4)
    assert agent.data.actions.ravel().tolist() == [0, 1] * 120
    assert "the baseline is acting" in agent.learner.explain(agent.learner.statistics())


@pytest.mark.parametrize("noise", [0.0, 0.003])
def test_without_resets_it_learns_and_a_disturbance_leaves_no_offset(noise, tmp_path):
    env = Lag(0.2, process=noise)
    agent = make_agent(env.observation_space, env.action_space, None, agent="auto")
    assert train(agent, wrappers.TimeLimit(env, 300), 1).steps == [300]
    assert abs(agent.data.states[-50:] - 0.5).mean() < 0.01
    agent.policy().save(tmp_path / "policy.pt")
    policy, (state, _), states = load_policy(tmp_path / "policy.pt"), env.reset(seed=0), []
    for step in range(400):
        states.append(state := env.step(policy.act(state, step) - 0.3 * (step > 50))[0])
    assert policy.horizon is None
    assert np.mean(states[53:57]) < 0.46 and abs(np.mean(states[-200:]) - 0.5) < 0.002


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "kovi_proj", "baseline": proportional}, "agent=auto"),
        ({"agent": "kovi_proj", "horizon": None, "pooled": False}, "pooled=true"),
        ({"baseline": 3}, "must be a function"),
        ({"baseline": proportional, "repeat": 2}, "every step"),
        ({"baseline": lambda state, step: np.nan}, "baseline's action.*NaN"),
        ({"baseline": lambda state, step: [1, 2]}, "baseline's action has shape"),
        ({"constraints": lambda s: s[:, 5]}, r"constraints\(states\) failed"),
        ({"constraints": lambda s: s.sum()}, "must return margins"),
    ],
)
def test_bad_input_is_named_before_a_step(options, message):
    options = {"agent": "auto", "horizon": 10} | options
    with pytest.raises(InputError, match=message):
        make_agent(Lag.observation_space, Lag.action_space, **options).act([0.0], 0)


def test_an_absolute_error_within_limits_is_removed_faster_than_by_the_baseline():
    env = plant("FourTanks")
    own, law = env.unwrapped, env.unwrapped.controller()
    agent = agent_for(
        env, agent="auto", objective=own.objective, baseline=law, constraints=own.limits
    )
    train(agent, env, 4)
    ours, its = (
        -sum(step[3] for start in range(3) for step in interact(env, act, 50, start))
        for act in (agent.policy().act, law)
    )
    assert ours < 0.9 * its


@pytest.mark.parametrize("seed", [0, 3])
def test_a_reward_from_a_controllers_habits_keeps_that_controller(seed):
    """The sensor is noisy, so no trend is exact. Plans on these rewards would be far worse."""
    env = plant("Room")
    pi = env.unwrapped.controller()
    agent = agent_for(env, seed=seed, agent="auto", exogenous=[1, 2])
    log(agent, env, pi, range(100 * seed, 100 * seed + 4))
    with pytest.warns(LogWarning, match="needs the objective"):
        policy = agent.policy()
    assert policy.plan_share == 0
    assert cost(env, policy.act, 150) == pytest.approx(cost(env, pi, 150), 0.02)


def test_the_first_departures_from_a_baseline_are_too_small_to_cost():
    """This seed's second episode starts so near the target that a usual probe would cost 75%."""
    env = plant("FourTanks")
    own, law = env.unwrapped, env.unwrapped.controller()
    declared = {"objective": own.objective, "constraints": own.limits, "baseline": law}
    returns = train(agent_for(env, seed=109, agent="auto", **declared), env, 4).returns
    starts = (episode_seed(109, episode) for episode in range(4))
    ratios = returns / [sum(step[3] for step in interact(env, law, 50, x)) for x in starts]
    assert ratios.max() < 1.05 and ratios[-1] < 0.8


def test_a_learning_agent_may_do_what_its_baseline_does():
    """This seed's fourth episode starts far off, and takes a pump beyond all that was tried."""
    env = plant("FourTanks")
    own, law = env.unwrapped, env.unwrapped.controller()
    declared = {"objective": own.objective, "constraints": own.limits, "baseline": law}
    agent = agent_for(env, seed=2010, agent="auto", **declared)
    earned = train(agent, env, 4).returns[-1]
    assert agent.data.actions[150, 1] > 3 * agent.data.actions[:150, 1].max()
    assert earned > 1.05 * sum(step[3] for step in interact(env, law, 50, episode_seed(2010, 3)))


def test_a_pi_is_recovered_from_a_log_in_which_it_often_met_its_rate():
    env = Oven(0, 0.05)
    pi = PI(env.action_space, lambda x: x[:1] - x[1], np.array([25.0]), 4.0, 10, (3.0,))
    agent = agent_for(env, 200, agent="random")
    log(agent, env, pi, range(2))
    data = agent.data
    logged = fit_logged_controller(data.rows, data.states, data.actions / 50 - 1, 50, np.r_[0.06])
    assert 50 * logged.gains[1:3, 0] / logged.scale == pytest.approx([4, -4], rel=0.1)
