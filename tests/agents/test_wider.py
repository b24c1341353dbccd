"""Discounts, tasks without resets, and a grid for each action."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from scipy.optimize import linprog
from support import Lag, Line, agent_for, feed, played, summary, tensor

from kgp_rl import InputError, load_policy, make_agent, train
from kgp_rl.evaluation.oracle import find_oracle
from kgp_rl.evaluation.regret import Scorer


class Patience(gymnasium.Env):
    """Take 1 now, or go on for three steps to take 2."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(2)
    initial_state_distrib = (1, 0, 0, 0)

    def __init__(self):
        stop = [[(1.0, 0, reward, True)] for reward in (1.0, 0.0, 0.0, 2.0)]
        self.P = [[stop[s], [(1.0, min(s + 1, 3), 0.0, False)]] for s in range(4)]

    def reset(self, **_):
        self.state = 0
        return 0, {}

    def step(self, action):
        _, self.state, reward, ended = self.P[self.state][action][0]
        return self.state, reward, ended, False, {}


@pytest.mark.parametrize("name", ["kovi_proj", "ucbvi", "novi"])
@pytest.mark.parametrize(("discount", "taken", "value"), [(0.7, 1, 1), (0.9, 2, 2 * 0.9**3)])
def test_the_discount_decides_between_now_and_later(name, discount, taken, value, tmp_path):
    env = Patience()
    agent = agent_for(env, 6, agent=name, discount=discount, max_reward=2.0)
    result = train(agent, env, 25)
    assert result.optimal_value == pytest.approx(value)
    assert result.regrets[-1] == pytest.approx(0) and result.returns[-1] == taken
    agent.policy().save(tmp_path / "policy.pt")
    policy = load_policy(tmp_path / "policy.pt")
    assert policy([[0]], 0).max().item() == pytest.approx(value, abs=0.05)
    assert policy.task.discount == discount


@pytest.mark.parametrize("options", [{}, {"max_points": 30}, {"repeat": 2}, {"kernel": "delta"}])
def test_q_is_the_discounted_value_by_every_route(options):
    env = Line()
    agent = agent_for(env, 12, discount=0.8, **options)
    feed(agent, env, 40, hold=options.get("repeat", 1))
    train(agent, env, 10)
    costs = np.array([1.0, 0.8, 0.6, 0.4, 0.2])
    exact = -costs @ 0.8 ** np.arange(5)
    assert agent.policy()(tensor([[-0.8]])).max().item() == pytest.approx(exact, rel=0.08)
    assert max(agent.learner.scores(np.array([-0.8]), 0)[0]) == pytest.approx(exact, rel=0.08)


@pytest.mark.parametrize("name", ["FrozenLake-v1", "kgp_rl/KernelMDP-v0"])
def test_mean_discounted_regret_is_the_gap_of_exact_policy_evaluation(name):
    env = gymnasium.make(name, max_episode_steps=150 if "Lake" in name else 60)
    oracle = find_oracle(env, env.spec.max_episode_steps, 0.8)
    rewards, moves = oracle.dynamics(0)
    count, actions = rewards.shape
    moves = (moves @ np.eye(count)).reshape(count, actions, count).mean(1)
    uniform = np.linalg.solve(np.eye(count) - 0.8 * moves, rewards.mean(1))
    exact = oracle.model.start_weights @ uniform[: len(oracle.model.starts)]
    assert oracle.evaluate(lambda s, t: np.full(actions, 1 / actions)) == pytest.approx(exact, 1e-4)
    regrets = train(agent_for(env, agent="random", discount=0.8), env, 300).regrets
    assert abs(regrets.mean() - oracle.optimal_value + exact) < 3 * regrets.std() / 300**0.5


def test_a_planner_follows_the_discounted_lqr():
    def objective(s, a, n):
        return -(s[:, 0] ** 2) - 0.5 * a[:, 0] ** 2

    for discount in (0.5, 1.0):
        cost = 0.0
        for _ in range(200):
            gain = discount * 0.8 * 0.2 * cost / (0.5 + discount * 0.04 * cost)
            cost = 1 + 0.5 * gain**2 + discount * cost * (0.8 - 0.2 * gain) ** 2
        agent = agent_for(Lag(0.2), 40, agent="gp_mpc", objective=objective, discount=discount)
        feed(agent, Lag(0.2), 1)
        assert agent.policy().act([0.5], 0)[0] == pytest.approx(-0.5 * gain, rel=0.05)


def test_the_best_average_reward_is_that_of_the_linear_programme():
    env = gymnasium.make("kgp_rl/KernelMDP-v0", max_episode_steps=4000)
    model = env.unwrapped.oracle_model()
    rewards, moves = model.step(model.states, 0)
    balance = np.vstack([np.eye(16).repeat(3, 1) - moves.T, np.ones(48)])
    gain = -linprog(-rewards.ravel(), A_eq=balance, b_eq=np.eye(17)[-1]).fun
    spaces = env.observation_space, env.action_space
    result = train(make_agent(*spaces, None, agent="random"), env, 1)
    assert (result.regret_kind, result.optimal_value) == ("average_reward", pytest.approx(gain))
    assert result.cumulative_regret == pytest.approx(4000 * gain - result.returns[0], rel=0.1)
    assert Scorer(gymnasium.make("kgp_rl/KernelMDP-v0", stage_dependent=True), None).kind is None

    learned = train(make_agent(*spaces, None, lookahead=5), wrappers.TimeLimit(env, 1000), 1)
    assert learned.cumulative_regret < 0.25 * result.cumulative_regret / 4


@pytest.mark.parametrize("options", [{}, {"agent": "ucbvi"}, {"discount": 0.9, "agent": "kovi"}])
def test_value_learners_learn_without_resets_and_their_policies_run_on(options, tmp_path):
    env = wrappers.TimeLimit(Line(), 400)
    agent = make_agent(env.observation_space, env.action_space, None, repeat=1, **options)
    train(agent, env, 1)
    assert agent.data.rewards[-50:].mean() > -0.02
    # A table knows nothing of an action that was never tried, so its policy must avoid those.
    agent.policy(pessimistic=options.get("agent") == "ucbvi").save(tmp_path / "policy.pt")
    assert played(load_policy(tmp_path / "policy.pt"), env) == pytest.approx(-3)


def test_from_the_command_line(run):
    folder = run(
        "env=kernel_mdp", "env.endless=true", "env.horizon=50", "episodes=2", "pictures=true"
    )
    assert summary(folder)["regret_kind"] == "average_reward"
    folder = run(
        "env=four_tanks", "agent.action_grid=[5,2]", "agent.discount=0.9", "episodes=1", name="b"
    )
    assert load_policy(folder / "policy.pt")(np.ones((1, 4))).shape == (1, 10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_grid": [3, 3]}, "2 numbers for 1 dimensions"),
        ({"action_grid": [1]}, "at least 2"),
        ({"action_grid": "fine"}, "whole number"),
        ({"discount": 1.5}, "at most 1"),
        ({"discount": 0}, "above 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        agent_for(Lag(0.2), 5, **options)
