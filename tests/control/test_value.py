"""The learned value in which plans end."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from support import Lag, agent_for, feed

from kgp_rl import load_agent, load_policy, train
from kgp_rl.control import controller
from kgp_rl.control.controller import Mpc
from kgp_rl.control.summary import has_plateau
from kgp_rl.control.terminal.learning import MACRO_STEPS, learn_value
from kgp_rl.runs.loop import interact, play_policy


def test_it_agrees_with_value_iteration_on_a_grid_of_the_true_plant():
    agent = agent_for(Lag(0.1), 60, agent="gp_mpc", depth=MACRO_STEPS, repeat=1)
    feed(agent, Lag(0.1), 6, hold=10)
    agent.plan()
    problem = Mpc(agent.learner.task, agent.learner.model, 0.0).problem
    value, grid = learn_value(problem, agent.data.next_states, 60), np.linspace(-1, 1, 2001)
    after, plain = 0.9 * grid + 0.1 * np.array([[-1], [0], [1]]), np.zeros(len(grid))
    inside = np.abs(grid) < 0.6
    for steps in range(1, 41):
        plain = (np.interp(after, grid, plain) - np.abs(after - 0.5)).max(0)
        if steps in (1, 10, 40):
            assert value(grid[inside, None], steps) == pytest.approx(
                plain[inside], abs=0.05 * np.abs(plain).max()
            )


@pytest.mark.parametrize("sparse", [False, True])
def test_only_sparse_rewards_make_the_unvisited_worth_more(sparse):
    env = wrappers.TransformReward(Lag(0.1), lambda r: float(r > -0.3) if sparse else r)
    feed(agent := agent_for(env, 60, agent="gp_mpc"), env, 6, hold=10)
    agent.plan()
    task, model, visited = agent.learner.task, agent.learner.model, agent.data.next_states[:5]
    pessimistic, plain, optimistic = (
        learn_value(Mpc(task, model, beta).problem, visited, 60)(visited, 40) for beta in (-1, 0, 1)
    )
    assert (pessimistic < plain).all()
    assert ((optimistic > plain) if sparse else (optimistic == plain)).all()


@pytest.mark.parametrize(
    ("paid", "sparse"),
    [
        (lambda r: r, False),
        (lambda r: min(r + 0.4, 0.0), False),
        (lambda r: min(r + 0.4, 0.0) - 1, True),
        (lambda r: float(r > -0.1), True),
        (lambda r: 0.0, True),
    ],
    ids=["smooth", "a dead band", "a cost everywhere", "a goal", "none"],
)
def test_a_plateau_is_where_one_would_wish_to_earn_more(paid, sparse):
    env = wrappers.TransformReward(Lag(0.3), paid)
    feed(agent := agent_for(env, 30, agent="gp_mpc"), env, 4, hold=3)
    assert has_plateau(agent.data) == sparse


def test_the_car_finds_its_goal_through_the_model_and_is_saved_whole(tmp_path, monkeypatch):
    env = gymnasium.make("MountainCar-v0")
    agent = agent_for(env, agent="auto")
    train(agent, env, 4)
    agent.save(tmp_path / "agent.pt")
    returns = train(agent, env, 2).returns
    assert returns.min() > -200 and agent.learner.statistics()["guided"]
    assert np.array_equal(train(load_agent(tmp_path / "agent.pt"), env, 2).returns, returns)
    (policy := agent.policy()).save(tmp_path / "policy.pt")
    monkeypatch.setattr(controller, "learn_value", None)  # the file has the value
    live, loaded = (
        play_policy(one, env, 6, 0)["return"]
        for one in (policy, load_policy(tmp_path / "policy.pt"))
    )
    assert np.array_equal(live, loaded) and live.mean() > -130
    q = load_policy(tmp_path / "policy.pt")(torch.tensor([[-0.5, 0.0], [0.45, 0.05]]))
    assert q.shape == (2, 3) and q[1].max() > q[0].max()
    assert agent.stage_model(0).information_gain() > 0


@pytest.mark.parametrize("ends", [False, True])
def test_a_plant_that_nothing_moves_or_that_always_ends_gets_finite_actions(ends):
    class Still(Lag):
        def step(self, action):
            return self.x, 0.0, ends, False, {}

    train(agent := agent_for(env := Still(0), 20, agent="gp_mpc"), env, 70 if ends else 5)
    assert (agent.design.terminal_value == "learned") != ends
    assert np.isfinite(agent.data.actions).all()


def test_it_rescues_plans_that_are_too_short():
    env = gymnasium.make("Pendulum-v1")
    guided = train(agent_for(env, agent="gp_mpc", depth=3), env, 9).returns
    unguided = agent_for(env, agent="gp_mpc", depth=3, terminal_value="extrapolated")
    alone = train(unguided, env, 9).returns
    assert guided[5:].mean() > alone[5:].mean() + 200


def test_after_episodes_without_a_reward_a_goal_needs_no_more():
    env = gymnasium.make("MountainCar-v0")
    agent = agent_for(env, agent="auto")
    train(agent, wrappers.TransformReward(env, lambda r: 0.0), 3)
    agent.set_objective(lambda states, actions, after: 1.0 * (after[:, 0] > 0.4))
    assert max(step[4][0] for step in interact(env, agent.policy().act, 200, 7)) > 0.4
