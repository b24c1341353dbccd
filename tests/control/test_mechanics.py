"""End stops and goals."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from support import agent_for, feed

from kgp_rl import train
from kgp_rl.control.costs.goal import fit_goal
from kgp_rl.control.costs.reward import reward_inputs
from kgp_rl.model.angles import find_angles


class Mass(gymnasium.Env):
    """A damped mass under the given force, which a wall stops dead."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), float), Box(-1, 1, (1,), float)

    def __init__(self, force=lambda x: 0.0, wall=np.inf, reward=lambda x: -(x**2), noise=0.0):
        self.force, self.wall, self.reward, self.noise = force, wall, reward, noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-0.3, 0.3), 0.0
        return np.array([self.x, self.v]), {}

    def step(self, action):
        kick = self.noise * self.np_random.standard_normal()
        self.v += 0.1 * (3 * action[0] + self.force(self.x) - 0.5 * self.v + kick)
        self.x += 0.1 * self.v
        if abs(self.x) > self.wall:
            self.x, self.v = np.sign(self.x) * self.wall, 0.0
        return np.array([self.x, self.v]), float(self.reward(self.x)), False, False, {}


def fitted(env, seed=0, hold=12, **options):
    agent = agent_for(env, 100, agent="gp_mpc", repeat=1, history=0, **options)
    feed(agent, env, 5, seed, hold=hold)
    agent.plan()
    return agent, agent.learner.model


def spring(x):
    return -np.sin(2 * x)


def test_contacts_no_longer_bend_the_model_between_the_stops():
    x = np.random.default_rng(0).uniform(-0.7, 0.7, (200, 3))
    true = 0.1 * (3 * x[:, 2] + spring(x[:, 0]) - 0.5 * x[:, 1])
    _, model = fitted(Mass(spring, wall=1.0))
    assert model.stops[:, 0] == pytest.approx([-1, 1], abs=0.05)
    assert np.isinf(model.stops[:, 1]).all()
    assert model.dynamics.limits[:, 0].tolist() == [-1, 1]
    ours, bent = (
        np.abs(own.dynamics.predict(x)[:, 1] - true).max()
        for own in (model, fitted(Mass(spring, wall=1.0), end_stops=False)[1])
    )
    assert ours < 1e-3 < bent / 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "env", [Mass(lambda x: -4 * x**3), Mass(spring, noise=1.0)], ids=["hardening", "noisy"]
)
def test_a_plant_without_stops_gets_none(env, seed):
    assert fitted(env, seed)[1].stops is None


def test_a_goal_at_a_stop_is_still_reached():
    agent, _ = fitted(env := Mass(wall=1.0, reward=lambda x: x))
    train(agent, env, 1)
    assert agent.data.next_states[-50:, 0].min() > 0.9


GOALS = {
    "one sensor": (lambda x: abs(x[:, 0] - 0.3) < 0.1, {0}),
    "a disc": (lambda x: np.hypot(x[:, 1], x[:, 2] + 0.2) < 0.25, {1, 2}),
    "a gap": (lambda x: abs(x[:, 0] - x[:, 2] - 0.3) < 0.1, {0, 2}),
    "an angle where it wraps": (lambda x: x[:, 4] < -0.97, {3, 4}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("inside", "read"), GOALS.values(), ids=GOALS)
def test_the_hill_reads_only_what_the_goal_does_and_peaks_within_it(inside, read, seed):
    x = np.random.default_rng(seed).uniform(-1, 1, (1000, 5))
    x[:, 3:] = np.column_stack([np.sin(np.pi * x[:, 3]), np.cos(np.pi * x[:, 3])])
    hill = fit_goal(x, 2.0 * inside(x), encoding := find_angles(x), 1)

    def height(after):
        return hill(reward_inputs(encoding, x, np.zeros((len(x), 1)), after))

    assert inside(x)[height(x).argsort()[-10:]].all() and 0 < height(x).min() < height(x).max() <= 2
    assert {j for j in range(5) if (height(x + np.eye(5)[j]) != height(x)).any()} == read


def test_rewards_that_no_box_explains_get_no_hill():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1000, 3))
    assert fit_goal(x, 1.0 * (rng.random(1000) < 0.1), find_angles(x), 1) is None


def test_auto_finds_a_narrow_goal_and_stays_there():
    env = Mass(spring, wall=2.0, reward=lambda x: abs(x - 1.3) < 0.05)
    assert train(agent_for(env, 100, agent="auto"), env, 4).returns[-1] > 80


@pytest.mark.parametrize("paid", [lambda x: x, lambda x: np.floor(3 * x)], ids=["ramp", "stairs"])
def test_a_reward_that_rises_from_nothing_is_climbed_to_its_top(paid):
    agent, _ = fitted(env := Mass(wall=1.5, reward=lambda x: max(paid(x), 0.0)))
    train(agent, env, 1)
    assert agent.data.next_states[-50:, 0].min() > 4 / 3
