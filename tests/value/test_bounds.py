"""The estimated range of the values, the reward scale, the step penalty and the optimism margin."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from support import Corridor, agent_for, tensor

from kgp_rl import load_agent, train
from kgp_rl.core.task import DeclaredBounds
from kgp_rl.value.batch import Batch
from kgp_rl.value.bounds import RewardSummary, ValueBounds

HORIZON = 10


def bounds(rewards, exits=(), **options):
    """Of episodes of HORIZON steps, which terminate at the rows in `exits`."""
    empty, alive = torch.zeros(len(rewards), 0), torch.ones(len(rewards))
    alive[list(exits)] = 0
    data = Batch(empty, tensor(rewards), empty, alive, empty, empty)
    return ValueBounds(DeclaredBounds(), RewardSummary(data, HORIZON), 1, **options)


def test_by_hand():
    ongoing = bounds([-3.0, -1, -1, -2])
    assert (ongoing.floor(4), ongoing.ceiling(4), ongoing.seen.scale) == (-12, -4, 0.75)
    terminating = bounds([-3.0, -1, 5], exits=[2])
    assert (terminating.floor(4), terminating.ceiling(4), terminating.seen.scale) == (-12, 5, 3)
    assert bounds([1.0, 2], discount=0.5).ceiling(3) == 2 + 1 + 0.5


@given(
    rewards=st.lists(st.integers(-50, 50), min_size=2, max_size=30).filter(np.ptp),
    shift=st.floats(-1e4, 1e4),
    discount=st.sampled_from([1.0, 0.9]),
)
def test_without_terminations_the_range_moves_with_the_rewards(rewards, shift, discount):
    plain, moved = (bounds(np.add(rewards, c), discount=discount) for c in (0.0, shift))
    gain = shift * sum(discount**h for h in range(7))
    assert moved.ceiling(7) == pytest.approx(plain.ceiling(7) + gain, abs=1e-6)
    assert moved.floor(7) == pytest.approx(plain.floor(7) + gain, abs=1e-6)
    assert moved.seen.scale == pytest.approx(plain.seen.scale)


@given(rewards=st.lists(st.floats(-9, 9), min_size=3, max_size=3), ends=st.booleans())
def test_the_range_holds_the_returns_of_the_rewards_seen(rewards, ends):
    estimate = bounds(rewards, exits=[2] * ends)
    assert estimate.floor(3) - 1e-9 <= sum(rewards) <= estimate.ceiling(3) + 1e-9


@pytest.mark.parametrize(("level", "scale"), [(-5.0, 5), (0.0, 1), (5.0, 5)])
def test_rewards_that_are_all_alike_put_the_ceiling_one_scale_higher(level, scale):
    assert bounds([level] * 20).ceiling(4) == 4 * (level + scale)


def test_the_step_penalty_is_continuous_in_the_step_reward():
    penalties = [bounds([r, r, 100], exits=[2]).step_penalty(0.005) for r in (-1e-9, 0.0, 1e-9)]
    assert penalties == pytest.approx([0.5] * 3)
    assert [bounds([r, r, 100], exits=[2]).step_penalty(0.005) for r in (-1.0, 1.0)] == [0, 0]


def test_the_scale_moves_with_the_share_of_episodes_that_terminate():
    rewards = 100 + np.random.default_rng(0).uniform(-1.3, 1.3, 200 * HORIZON)
    ends = range(HORIZON - 1, len(rewards), HORIZON)
    none, one, every = (bounds(rewards, ends[:count]).seen.scale for count in (0, 1, 200))
    assert none / 2 < one < 2 * none
    assert (none, every) == pytest.approx((1.3, 100), rel=0.05)


def margins(env, episodes, horizon=None):
    agent, found = agent_for(env, horizon), []
    for _ in range(episodes):
        train(agent, env, 1)
        found.append(agent.learner.planner.bounds.margin)
    return np.array(found)


@pytest.mark.parametrize("space", [None, spaces.Box(0, 99, (), np.float64)])
def test_the_margin_ends_where_nothing_is_hidden(space):
    env = Corridor(space, np.float64 if space else int, cells=99)
    found = margins(env, 40, 8)
    assert found[:12].all()
    assert not found[20:].any()


def test_the_margin_ends_with_the_reward_found():
    found = margins(Corridor(), 12, 20)
    assert found[:3].all()
    assert not found[-1]


@pytest.mark.parametrize("name", ["Pendulum-v1", "CartPole-v1", "kgp_rl/GridWorld-v0"])
def test_no_margin_where_the_best_reward_takes_skill(name):
    env = gymnasium.make(name)
    if name == "Pendulum-v1":  # as long as every step costs, a termination is worth looking for
        env = gymnasium.wrappers.TransformReward(env, lambda reward: reward + 20)
    assert not margins(env, 6).any()


def test_where_every_step_costs_much_the_ceiling_is_that_of_a_termination():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda r: r - 5)
    optimistic, plain = agent_for(env, 30), agent_for(env, 30, probe=False)
    for agent in (optimistic, plain):
        train(agent, env, 2)
    assert optimistic.learner.planner.bounds.ceiling(30) == 0
    assert plain.learner.planner.bounds.ceiling(30) == 30 * plain.data.rewards.max() < 0


def test_a_regulator_whose_best_step_is_nearly_free_gets_no_margin():
    assert not margins(gymnasium.make("kgp_rl/Heater-v0"), 5)[2:].any()


def test_an_agent_saved_with_a_margin_goes_on_as_it_would(tmp_path):
    agent = agent_for(env := Corridor(), 20)
    train(agent, env, 3)
    agent.save(tmp_path / "agent.pt")
    loaded = load_agent(tmp_path / "agent.pt")
    assert loaded.learner.planner.bounds.margin == agent.learner.planner.bounds.margin > 0
    assert np.array_equal(train(loaded, env, 6).returns, train(agent, env, 6).returns)
