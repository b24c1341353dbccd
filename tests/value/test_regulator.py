"""The linear regulator whose return shapes the prior mean over a box of actions."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.linalg import solve_discrete_are
from support import agent_for

from kgp_rl import train
from kgp_rl.runs.loop import play_policy
from kgp_rl.value.box import regulator

A = np.array([[1, 0.1, 0], [0, 1, 0.1], [0, 0, 1.0]])
B = np.array([[0], [0], [0.3]])


class Chain(gymnasium.Env):
    """Three integrators, of which the reward sees only the last in line. Its target is 2."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = spaces.Box(-3, 3, (1,), np.float64)

    def __init__(self, cost):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform([1, -0.3, -0.3], [3, 0.3, 0.3])
        return self.x.copy(), {}

    def step(self, action):
        cost = self.cost(self.x[0] - 2, action[0])
        self.x = A @ self.x + B @ action
        return self.x.copy(), -cost, False, False, {}


def outcomes_after(env, episodes, horizon=60):
    agent = agent_for(env, horizon)
    train(agent, env, episodes)
    agent.plan()
    return agent, agent.learner.plan.surrogate.reader.outcomes


def test_on_a_linear_quadratic_plant_it_is_the_lqr_and_pays_its_cost(monkeypatch):
    monkeypatch.setattr(regulator, "ACTION_PRICE", 1e-12)
    monkeypatch.setattr(regulator, "PATH_STEPS", 80)
    monkeypatch.setattr(regulator, "PATH_SAMPLES", 400)
    _, outcomes = outcomes_after(Chain(lambda error, u: error**2 + 0.01 * u**2), 3)
    p = solve_discrete_are(A, B, np.diag([1.0, 0, 0]), [[0.01]])
    gain = np.linalg.solve(0.01 + B.T @ p @ B, B.T @ p @ A)
    errors = np.random.default_rng(0).normal(size=(20, 3))
    states = torch.tensor(errors + np.array([2, 0, 0]))
    assert np.allclose(outcomes.rest_state, [2, 0, 0], atol=0.01)
    assert np.allclose(outcomes.regulator(states), -errors @ gain.T, rtol=0.01, atol=0.02)
    assert np.allclose(-80 * outcomes.mean_reward(states), (errors @ p * errors).sum(1), rtol=0.02)


def test_it_rests_at_the_tip_of_a_kink_and_the_policy_reaches_that():
    env = Chain(lambda error, u: abs(error))
    agent, outcomes = outcomes_after(env, 10)
    assert np.allclose(outcomes.rest_state, [2, 0, 0], atol=0.01)
    coasting = torch.tensor([[2.0, 0.0, 0.0], [2.0, 0.0, 1.0]], dtype=torch.float64)
    assert outcomes.mean_reward(coasting).diff() < -0.003  # the reward is the same at both
    assert play_policy(agent.policy(), env, 6, 0)["return"].mean() > -8  # -50 without any action


def test_it_leaves_no_offset_at_any_set_point():
    _, outcomes = outcomes_after(gymnasium.make("kgp_rl/Heater-v0"), 5)
    on_target = torch.tensor([[45.0, 45.0], [55.0, 55.0], [65.0, 65.0]], dtype=torch.float64)
    after = outcomes.next_state(torch.cat([on_target, outcomes.regulator(on_target)], 1))
    assert torch.allclose(after, on_target, atol=0.02)


@pytest.mark.parametrize(
    "cost", [lambda error, u: error**2 - u**2, lambda error, u: np.sin(40 * error)]
)
def test_there_is_none_without_a_convex_cost(cost):
    agent, outcomes = outcomes_after(Chain(cost), 6, horizon=20)
    assert outcomes.regulator is None
    assert Chain.action_space.contains(agent.policy().act(np.zeros(3), 0))
