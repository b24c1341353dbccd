"""Rewards with a constant added, or with a scale that drifts, pose the same task."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import NormalizeReward, TimeLimit, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from support import agent_for

from kgp_rl import train
from kgp_rl.model.trend_scale import UNSETTLED, drifting_scale
from kgp_rl.runs.loop import interact

STEPS = 20
PAYS = {
    "a cone": lambda place: -abs(place - 0.8),
    "a bump": lambda place: np.exp(-6 * (place - 0.8) ** 2),
    "a goal": lambda place: float(abs(place - 0.8) < 0.4),
}


class Slider(gymnasium.Env):
    observation_space = Box(-2, 2, (1,), np.float64)
    action_space = Box(-1, 1, (1,), np.float64)

    def __init__(self, pay):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.9, -0.7)
        return np.array([self.place]), {}

    def step(self, action):
        self.place = float(np.clip(self.place + 0.25 * action[0], -2, 2))
        return np.array([self.place]), self.pay(self.place), False, False, {}


def last_place(paid, seed):
    """Where the frozen policy ends, after it has learned from the wrapped environment."""
    agent = agent_for(paid, STEPS, seed=seed, agent="auto")
    train(agent, paid, 8)
    *_, last = interact(paid.unwrapped, agent.policy().act, STEPS, 77)
    return last[4][0]


@pytest.mark.parametrize("constant", [1, 50])
@pytest.mark.parametrize(("name", "tolerance"), [("a bump", 0.05), ("a goal", 0.4)])
def test_a_constant_added_to_the_rewards_changes_nothing(name, tolerance, constant):
    for seed in range(2):
        paid = TransformReward(Slider(PAYS[name]), lambda reward: reward + constant)
        assert last_place(paid, seed) == pytest.approx(0.8, abs=tolerance)


@pytest.mark.parametrize("name", PAYS)
def test_train_undoes_gymnasiums_normalisation_of_the_rewards(name):
    agents = []
    for env in Slider(PAYS[name]), TimeLimit(NormalizeReward(Slider(PAYS[name])), STEPS):
        agents.append(agent_for(env, STEPS, agent="random"))
        train(agents[-1], env, 10)
    plain, undone = (agent.data.rewards for agent in agents)
    assert undone == pytest.approx(plain, rel=1e-12)
    assert name != "a goal" or set(undone) == {0, 1}


class Hidden(gymnasium.Env):
    """An environment whose wrappers cannot be seen, as they cannot from a user's own loop."""

    def __init__(self, env):
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.reset, self.step = env.reset, env.step


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.DataWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_running_normalisation_of_the_rewards_changes_nothing(seed):
    paid = Hidden(NormalizeReward(Slider(PAYS["a cone"])))
    assert last_place(paid, seed) == pytest.approx(0.8, abs=0.05)


@settings(max_examples=5)
@given(st.integers(0, 2**16))
def test_a_drifting_scale_is_found_and_a_steady_one_is_left_alone(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))
    times = np.arange(200)
    rewards = -np.square(x[:, 2]) - 0.1 * np.square(x[:, 1])
    scale = (times + 1.0) ** rng.uniform(-1, -0.5)
    found = drifting_scale(x, scale * rewards, times, 1, has_drifted=False)
    assert np.isnan(found[:UNSETTLED]).all()
    assert found[UNSETTLED:] == pytest.approx(scale[UNSETTLED:] / scale[-1], rel=0.05)
    noisy = rewards + rng.normal(0, 0.1, 200)
    assert drifting_scale(x, noisy, times, 1, has_drifted=False) is None


@settings(max_examples=5)
@given(st.integers(0, 2**16))
def test_a_drift_that_the_rewards_no_longer_show_rescales_nothing(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 3))
    rewards = np.exp(-np.square(x[:, 2])) + rng.normal(0, 0.1, 200)
    found = drifting_scale(x, rewards, np.arange(200), 1, has_drifted=True)
    assert np.isnan(found[:UNSETTLED]).all()
    assert (found[UNSETTLED:] == 1).all()


def test_a_goal_along_one_trajectory_is_no_drift():
    times = np.arange(60)
    for seed in range(40):
        x = np.random.default_rng(seed).normal(size=(60, 5)).cumsum(0).cumsum(0)
        distances = np.linalg.norm(x[:, 3:] - x[45, 3:], axis=1)
        rewards = np.float64(distances < np.quantile(distances, 0.3))
        assert drifting_scale(x, rewards, times, 2, has_drifted=False) is None
