"""Agents and policies under torch's modes, in pickles and in `state_dict`s."""

import copy
import enum
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from gpytorch import kernels
from gymnasium import spaces
from support import Bandit, Lag, Line, agent_for, feed, played, tensor
from torch import nn

from kgp_rl import FeatureKernel, InputError, load_agent, load_policy, make_agent, train

STATES = tensor([[0.3], [-0.7]])


def trained(episodes=4, env=None, **options):
    agent = agent_for(env or Line(), 12, **options)
    train(agent, env or Line(), episodes)
    return agent


def with_dropout():
    return FeatureKernel(nn.Sequential(nn.Linear(1, 8), nn.Dropout(0.5)), kernels.RBFKernel())


@pytest.mark.parametrize("name", ["kovi_proj", "novi", "auto", Bandit])
def test_a_pickled_or_copied_agent_goes_on_as_the_original(name):
    agent = trained(agent=name)
    copies = pickle.loads(pickle.dumps(agent)), copy.deepcopy(agent)
    returns = [train(one, Line(), 2).returns.tolist() for one in (*copies, agent)]
    assert returns[0] == returns[1] == returns[2]


@pytest.mark.parametrize("name", ["kovi_proj", "auto"])
def test_training_works_in_inference_mode(name):
    with torch.inference_mode():
        agent = trained(agent=name)
        policy = agent.policy()
        inside = played(policy, Line())
    assert np.array_equal(agent.data.rows, trained(agent=name).data.rows)
    assert played(policy, Line()) == inside


@pytest.mark.parametrize("make", [with_dropout, partial(kernels.RFFKernel, 30)])
def test_a_policy_keeps_the_kernel_it_was_planned_with(make, tmp_path):
    agent = trained(kernel=make())
    agent.save(tmp_path / "agent.pt")
    (policy := agent.policy()).save(tmp_path / "policy.pt")
    loaded = load_policy(tmp_path / "policy.pt", kernel=make())
    nn.Sequential(loaded).train()
    again = load_agent(tmp_path / "agent.pt", kernel=make()).policy()
    assert torch.equal(loaded(STATES), policy(STATES))
    assert torch.allclose(again(STATES), policy(STATES))


@pytest.mark.parametrize("name", ["kovi_proj", "ucbvi", "novi"])
def test_every_form_of_a_policy_gives_the_same_q(name, tmp_path):
    policy, other = trained(agent=name).policy(), trained(2, agent=name, repeat=2, seed=1).policy()
    expected = policy(STATES)
    nn.Sequential(other).load_state_dict(nn.Sequential(policy).state_dict())
    other.float().save(tmp_path / "policy.pt")
    for form in other, load_policy(tmp_path / "policy.pt"), pickle.loads(pickle.dumps(policy)):
        assert torch.equal(form(STATES), expected) and form.repeat == 1
    assert torch.allclose(torch.export.export(policy, (-STATES,)).module()(STATES), expected)
    assert torch.equal(policy(torch.zeros(1, 1, dtype=torch.int32)), policy([[0.0]]))
    with pytest.raises(InputError, match=r"shape \(n, 1\)"):
        policy(STATES[:, 0])


def test_a_changed_state_dict_reaches_the_file(tmp_path):
    policy = trained().policy()
    state, before = policy.state_dict(), policy(STATES)
    policy.load_state_dict({k: 1.1 * v if v.is_floating_point() else v for k, v in state.items()})
    policy.save(tmp_path / "policy.pt")
    assert not torch.allclose(policy(STATES), before)
    assert torch.equal(load_policy(tmp_path / "policy.pt")(STATES), policy(STATES))
    policy.load_state_dict({k: v for k, v in state.items() if k != "_extra_state"})
    assert torch.equal(policy(STATES), before)


def test_a_planners_policy_and_model_are_in_their_state_dicts():
    first, second = (trained(2, Lag(rate), agent="gp_mpc") for rate in (0.2, -0.2))
    policy, other = first.policy(), second.policy()
    expected = policy.act([0.45], 0)
    assert other.act([0.45], 0) != expected
    other.load_state_dict(policy.state_dict())
    assert other.act([0.45], 0) == pickle.loads(pickle.dumps(policy)).act([0.45], 0) == expected
    with pytest.raises(InputError, match="other spaces"):
        trained().policy().load_state_dict(policy.state_dict())

    model, x = first.dynamics_model(), tensor([[0.1, 0.3]])
    copied = copy.deepcopy(model).float()
    copied.load_state_dict({key: value + 0.1 for key, value in model.state_dict().items()})
    copied.load_state_dict(model.state_dict())
    assert torch.equal(copied.mean_std(x)[0], model.mean_std(x)[0])
    slope = torch.func.jacrev(lambda at: model.mean_std(at)[0])(x)
    assert torch.allclose(slope.flatten(), tensor([0.8, 0.2]), atol=1e-2)


def aim(target):
    return lambda s, a, step: -((s[:, 0] + 0.2 * (a[:, 0] - 1)).clamp(-1, 1) - target).abs()


@pytest.mark.parametrize("options", [{}, {"max_points": 30}, {"kernel": "delta"}])
def test_agent_and_policy_follow_a_new_reward_function(options, tmp_path):
    def there_and_back(s, a, step):
        return aim(-0.4 if step < 6 else -0.8)(s, a, step)

    trained(20, reward_fn=aim(0.4), **options).save(tmp_path / "agent.pt")
    agent = load_agent(tmp_path / "agent.pt", reward_fn=aim(-0.4))
    agent.policy().save(tmp_path / "policy.pt")
    frozen = played(load_policy(tmp_path / "policy.pt"), Line(-0.4))
    assert frozen > -0.5
    if not options:
        assert played(agent, Line(-0.4)) == pytest.approx(-0.2)
        agent = load_agent(tmp_path / "agent.pt", reward_fn=there_and_back)
        feed(agent, Line(), 15)
        policy = agent.policy()
        assert policy([[-0.6]], 2).argmax() == 2 and policy([[-0.6]], 9).argmax() == 0


@pytest.mark.parametrize("name", ["kovi_proj", "auto"])
def test_a_loaded_agent_follows_a_new_objective(name, tmp_path):
    def toward(target):
        return lambda s, a, n: -(n[:, 0] - target).abs()

    trained(15, agent=name, objective=toward(0.4)).save(tmp_path / "agent.pt")
    agent = load_agent(tmp_path / "agent.pt", objective=toward(-0.4))
    assert played(agent.policy(), Line(-0.4)) == pytest.approx(-0.2)


def test_keys_and_dtypes_of_spaces_survive_a_file(tmp_path):
    key = enum.StrEnum("Key", ["speed"]).speed
    box, gear = spaces.Box(0, 1, (1,)), spaces.Discrete(2, dtype=np.int8)
    space = spaces.Dict([(key, box), (np.str_("gear"), gear)])
    make_agent(space, gear, 3).save(tmp_path / "agent.pt")
    task = load_agent(tmp_path / "agent.pt").task
    assert task.observations.space == space and task.actions.space.dtype == np.int8


def test_damage_anywhere_in_a_file_is_named_or_harmless(tmp_path):
    (policy := trained(1).policy()).save(path := tmp_path / "policy.pt")
    whole = path.read_bytes()
    named = 0
    for place in np.random.default_rng(0).integers(len(whole), size=300):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x90]) + whole[place + 1 :])
        try:
            assert torch.equal(load_policy(path)(STATES), policy(STATES))
        except InputError as error:
            assert "is damaged" in str(error)
            named += 1
    assert named > 150
