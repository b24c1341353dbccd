"""Goals behind a run of costs, where standing still earns the best reward that is known."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import agent_for

from kgp_rl import train


class Ford(gymnasium.Env):
    """Every step costs, and more in a river. The far corner ends the episode, after 20 steps."""

    observation_space, action_space = spaces.Box(0, 12, (2,), np.float64), spaces.Discrete(4)

    def __init__(self, unit=1.0):
        self.unit = unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 1, 2)
        return self.x, {}

    def step(self, action):
        move = np.eye(2)[action % 2] * (1 if action < 2 else -1)
        self.x = self.np_random.normal(self.x + move, 0.1).clip(0, 12)
        cost = 1 + 2 * max(2 - abs(self.x[0] - 6), 0)
        return self.x, -self.unit * cost, bool(self.x.min() > 10), False, {}


@pytest.mark.parametrize(("name", "unit"), [("kovi_proj", 1e-4), ("kovi_proj", 1e4), ("auto", 1)])
def test_it_learns_the_way_in_any_unit_of_reward(name, unit):
    for seed in range(2):
        env = Ford(unit)
        assert np.median(train(agent_for(env, 60, agent=name, seed=seed), env, 20).steps[-5:]) < 35


def test_without_the_optimism_margin_it_stays_on_the_near_bank():
    env = Ford()
    assert train(agent_for(env, 60, probe=False), env, 20).steps[-5:].min() == 60


class BoxSea(gymnasium.Env):
    """Only 12 moves right in a row pay 1, and each costs 0.001. The cells are numbers."""

    observation_space, action_space = spaces.Box(0, 12, (2,), np.float64), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = np.zeros(2)
        return self.cell, {}

    def step(self, action):
        self.cell = (self.cell + np.array([1, 2 * action - 1])).clip(0)
        return self.cell, (self.cell[1] == 12) - 0.001 * action, self.cell[0] == 12, False, {}


def test_a_deep_sea_whose_cells_are_numbers():
    env = BoxSea()
    assert train(agent_for(env, 12), env, 80).returns[-10:].mean() > 0.7


class Bowl(gymnasium.Env):
    """Five dimensions, each of which costs its distance from 0. No episode ends early."""

    observation_space, action_space = spaces.Box(-1, 1, (5,), np.float64), spaces.Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 5)
        return self.x, {}

    def step(self, action):
        self.x = (self.x + 0.25 * np.vstack([np.eye(5), -np.eye(5)])[action]).clip(-1, 1)
        return self.x, -np.abs(self.x).mean(), False, False, {}


def test_a_regulator_in_many_dimensions_does_not_search_for_a_termination():
    env = Bowl()
    assert train(agent_for(env, 30), env, 20).returns[-5:].mean() / 30 > -0.25
