import copy
import logging
from itertools import product

import gpytorch
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import AGENTS, agent_for, agent_taking_any, feed, kernel, tensor

from kgp_rl import InputError, load_agent, load_policy, make_agent, train
from kgp_rl.storage.versions import FORMAT_VERSION

LINE, THREE = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


def steps(actor, env, start, stop, state, observe=True):
    actions = []
    for step in range(start, stop):
        actions.append(actor.act(state, step))
        after, reward, *_ = env.step(actions[-1])
        if observe:
            actor.observe(state, actions[-1], reward, after, step=step)
        state = after
    return actions, state


@pytest.mark.parametrize(
    ("name", "pooled"), [*product([*AGENTS, "auto"], [True, False]), ("gp_mpc", None)]
)
def test_contract(name, pooled, tmp_path):
    """Every agent follows its seed, survives a save in mid-episode, and gives a loadable policy."""
    env, horizon = gymnasium.make("Pendulum-v1"), 9
    options = {"agent": name, "pooled": pooled, "repeat": 2, "network": {"width": 16}}
    options = {"agent": name, "repeat": 2} if name == "gp_mpc" else options
    agents = [agent_taking_any(env, horizon, seed=seed, **options) for seed in (1, 1, 2)]
    returns = [train(agent, env, 8).returns.tolist() for agent in agents]
    assert returns[0] == returns[1] != returns[2]

    agent = agents[0]
    _, state = steps(agent, env, 0, 3, env.reset(seed=5)[0])
    agent.save(tmp_path / "agent.pt")
    loaded, twin = load_agent(tmp_path / "agent.pt"), copy.deepcopy(env)
    assert steps(loaded, twin, 3, horizon, state)[0] == steps(agent, env, 3, horizon, state)[0]
    assert train(loaded, env, 2).returns.tolist() == train(agent, env, 2).returns.tolist()

    policy = agent.policy()
    policy.save(tmp_path / "policy.pt")
    for path in tmp_path.iterdir():
        assert torch.load(path, weights_only=True)["format_version"] == FORMAT_VERSION
    copies = (policy, copy.deepcopy(policy).to("cpu"), load_policy(tmp_path / "policy.pt"))
    played = [steps(p, env, 0, horizon, env.reset(seed=0)[0], observe=False)[0] for p in copies]
    assert played[0] == played[1] == played[2]
    assert all(env.action_space.contains(action) for action in played[0])
    assert played[0][0:8:2] == played[0][1:8:2]


@pytest.mark.parametrize("options", [{}, {"max_points": 20}, {"agent": "ucbvi"}, {"agent": "novi"}])
def test_the_policy_holds_the_plan_that_it_was_made_from(options):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    agent, states = agent_for(env, **options), tensor(env.unwrapped.states)
    feed(agent, env, 6)
    policy, learner = agent.policy(pessimistic=True), agent.learner
    plan = learner.planner.for_deployment(pessimistic=True).plan(learner.batch(), 6)
    q, _, std = plan.predict(states, 4)
    assert plan.stages[4].beta < 0
    assert torch.allclose(policy(states, 4), q)
    assert policy.uncertainty(states[0].numpy(), 4) == pytest.approx(std[0, q[0].argmax()].item())
    assert policy.uncertainty(np.zeros(2)) < policy.uncertainty(np.ones(2))


def test_steps_must_come_in_order():
    agent = make_agent(LINE, THREE, 200)
    for actor in (agent, agent.policy()):
        actor.act([0.0], 0), actor.act([0.0], 1), actor.act([0.0], 0)
        for step in (2, -1, 200, 1.0):
            with pytest.raises(InputError, match="step"):
                actor.act([0.0], step)
    agent.observe([0.0], 1, 0.0, [0.1], step=0, terminated=True)
    with pytest.raises(InputError, match="out of order"):
        agent.observe([0.1], 1, 0.0, [0.2], step=1)


def test_a_refused_step_changes_nothing():
    agent = make_agent(LINE, THREE, 5)
    for field, bad in (
        ("reward", np.nan),
        ("action", 3),
        ("next_observation", [1, 2]),
        ("observation", "a"),
    ):
        given = {"observation": [0], "action": 0, "reward": 1, "next_observation": [0], field: bad}
        with pytest.raises(InputError, match=f"^{field}"):
            agent.observe(**given, step=0)
    assert agent.episodes == agent.data.size == 0


def test_only_held_actions_are_merged(caplog):
    env = gymnasium.make("MountainCar-v0")
    agent = agent_for(env, 202)
    feed(agent, gymnasium.make("MountainCar-v0", max_episode_steps=202), 1, hold=4)
    agent.plan()
    assert (agent.repeat, agent.learner.planner.data.rewards.tolist()) == (4, [-4.0] * 50)
    with caplog.at_level(logging.INFO, "kgp_rl"):
        state = env.reset(seed=0)[0]
        for step in range(6):
            agent.observe(state, (agent.act(state, step) + step) % 3, -1, state, step=step)
    agent.plan()
    assert (agent.repeat, agent.learner.planner.data.size, len(agent.learner.plan.stages)) == (
        1,
        208,
        200,
    )


def test_warm_start_and_plan_every():
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    planned = set()
    agent = agent_for(env, warm_start=5, plan_every=3, beta=lambda c: planned.add(c.episode) or 0.1)
    train(agent, env, 12)
    assert planned == {0, 5, 8, 11}


def test_only_termination_ends_the_future():
    values = []
    for ending in ("terminated", "truncated"):
        agent = make_agent(
            spaces.Discrete(1), spaces.Discrete(1), 3, ridge=1e-9, beta=0, max_reward=1
        )
        agent.observe(0, 0, 1.0, 0, step=0, **{ending: True})
        agent.plan()
        values.append(agent.stage_model(0)(tensor([[0, 0]])).mean.item())
    assert values == pytest.approx([1, 3])


def test_action_spaces():
    multi = spaces.MultiDiscrete([2, 3], start=[1, -1])
    for space, count in (
        (multi, 6),
        (spaces.Box(-0.3, 0.7, (2,)), 25),
        (spaces.Box(0, 2, (), int), 3),
    ):
        agent = make_agent(LINE, space, 5, **{} if space is multi else {"action_grid": 5})
        actions = [agent.act([0.0], 0) for _ in range(300)]
        assert all(space.contains(action) for action in actions)
        assert len({str(action) for action in actions}) == count


def test_neighbouring_actions_share_data():
    agent = make_agent(LINE, spaces.Box(-1, 1, (1,)), 1, action_grid=9)
    agent.observe([0.0], [-0.9], 1.0, [0.1], step=0)
    agent.plan()
    std = agent.stage_model(0).mean_std(tensor([[0, -1], [0, 0], [0, 1]]))[1]
    assert std[0] < 0.3 < std[1] < std[2]


def test_stage_model_is_an_independent_snapshot():
    env = gymnasium.make("kgp_rl/InertialWell-v0")
    agent, x = agent_for(env), tensor([[-1.0, 0.1, 2.0]])
    train(agent, env, 2)
    model = agent.stage_model(3)
    before = model(x).mean
    agent.stage_model(3).likelihood.noise = tensor(5.0)
    assert isinstance(model, gpytorch.models.ExactGP)
    assert torch.equal(agent.stage_model(3)(x).mean, before)
    train(agent, env, 1)
    assert torch.equal(model(x).mean, before)
    for name in ("novi", "random"):
        with pytest.raises(InputError, match="no GP"):
            agent_for(env, agent=name).stage_model(0)


def test_own_parts_are_passed_again_on_loading(tmp_path):
    env, own = gymnasium.make("kgp_rl/DoubleWell-v0"), {"beta": lambda context: 0.1}
    agent = agent_for(env, kernel=kernel("rbf", 0.3), **own)
    train(agent, env, 2)
    agent.save(tmp_path / "a.pt")
    agent.policy().save(tmp_path / "p.pt")
    with pytest.raises(InputError, match="kernel="):
        load_policy(tmp_path / "p.pt")
    with pytest.raises(InputError, match="beta="):
        load_agent(tmp_path / "a.pt", kernel=kernel("rbf"))
    states = tensor([[-1.0], [0.0]])
    loaded = load_agent(tmp_path / "a.pt", kernel=kernel("rbf"), **own)
    assert torch.equal(
        loaded.policy()(states), load_policy(tmp_path / "p.pt", kernel=kernel("rbf"))(states)
    )


def test_damaged_and_newer_files(tmp_path):
    path = tmp_path / "agent.pt"
    make_agent(LINE, THREE, 5).save(path)
    whole, content = path.read_bytes(), torch.load(path)
    with pytest.raises(InputError, match="not a saved policy"):
        load_policy(path)
    for broken in (b"", whole[:-200], whole.replace(b"kovi_proj", b"kovi_prok")):
        path.write_bytes(broken)
        with pytest.raises(InputError, match="damaged"):
            load_agent(path)
    torch.save({**content, "format_version": 99}, path)
    with pytest.raises(InputError, match="Upgrade"):
        load_agent(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_space": spaces.Box(0, 255, (84, 84, 3), np.uint8)}, "limit is 128"),
        ({"observation_space": spaces.Text(5)}, "not supported"),
        ({"action_space": spaces.Discrete(10**12)}, "limit is 256"),
        ({"action_space": spaces.Box(-1, 1, (17,)), "action_grid": 3}, "limit is 256"),
        ({"action_space": spaces.Box(0, np.inf, (1,))}, "unbounded"),
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**7, "lookahead": None}, "limit is 10,000"),
        ({"rigde": 1}, "Did you mean agent.ridge"),
        ({"projection": {"radius": 0}}, "agent.projection.radius"),
        ({"reward": "known"}, "reward_fn"),
        ({"reward_fn": lambda s, a, h: 1.0, "projection": {"anchors": "grid"}}, "reward_fn"),
        ({"model": "exact", "planned_episodes": 10**6}, "GB of memory"),
        ({"min_value": 2, "max_value": 1}, "min_value"),
        ({"device": "abacus"}, "device=cpu"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(InputError, match=message):
        make_agent(**{"observation_space": LINE, "action_space": THREE, "horizon": 10, **changes})


def test_an_interrupted_plan_loses_nothing():
    def beta(context):
        if interrupting:
            raise KeyboardInterrupt
        return 0.1

    env, interrupting = gymnasium.make("CliffWalking-v1"), False
    hit, spared = (agent_for(env, 9, beta=beta) for _ in range(2))
    for agent in (hit, spared):
        feed(agent, env, 3)
    interrupting = True
    with pytest.raises(KeyboardInterrupt):
        hit.plan()
    interrupting = False
    expected = train(spared, env, 3).regrets.tolist()
    assert train(copy.deepcopy(hit), env, 3).regrets.tolist() == expected
