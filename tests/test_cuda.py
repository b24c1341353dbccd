import copy
from contextlib import nullcontext
from functools import partial

import gymnasium
import pytest
import torch
from simulated_gpu import SimulatedGpu
from support import AGENTS, agent_for, agent_taking_any, feed, kernel, played, summary, tensor

from kgp_rl import (
    DeltaKernel,
    NeuralTangentKernel,
    RKHSProjection,
    StageGP,
    load_agent,
    plan_values,
    train,
)


@pytest.fixture(autouse=True)
def gpu():
    """A real one, or else a simulation that catches tensors on two devices."""
    with nullcontext() if torch.cuda.is_available() else SimulatedGpu():
        yield


def test_mixing_devices_is_noticed():
    with pytest.raises(RuntimeError, match="device"):
        torch.nn.Linear(2, 2).to("cuda")(torch.ones(2))


@pytest.mark.parametrize("make", [DeltaKernel, NeuralTangentKernel, partial(kernel, "matern32")])
def test_a_kernel_follows_its_data_to_the_device(make):
    x = torch.randn(6, 2).double().to("cuda")
    gp = StageGP(make(active_dims=(0, 1)).to("cuda"), 0.1)
    gp.append(x, x[:, 0])
    with torch.no_grad():
        v = RKHSProjection(make(), x, 100.0)(gp.mean_std(x)[0], lower=-torch.ones(6))
    columns = dict.fromkeys(("actions", "rewards", "terminated"), 0 * x[:, 0])
    states = dict.fromkeys(("states", "next_states", "anchors"), x)
    own = make().to("cuda")
    first, _ = plan_values(**columns, **states, horizon=2, kernel=own, ridge=0.1, radius=1.0)
    assert v(x).is_cuda and first(x).is_cuda


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": DeltaKernel()},
        {"kernel": "ntk", "projection": {"optimistic": True, "weights": "visits"}},
        {"reward": "separate", "pooled": False, "projection": {"anchors": "grid"}},
        {"agent": "auto"},
    ],
)
def test_other_parts_learn_there(options):
    env = gymnasium.make("kgp_rl/GridWorld-v0")
    agent = agent_for(env, device="cuda", **options)
    assert train(agent, env, 5).steps.sum() == 50
    policy = agent.policy()
    assert played(policy.to("cuda"), env) == played(policy.to("cpu"), env)


def test_a_plan_over_a_box_runs_there(tmp_path):
    env = gymnasium.make("kgp_rl/Heater-v0")
    agent = agent_for(env, 40, device="cuda")
    train(agent, env, 4)
    assert "whole box" in str(agent.design)
    x = tensor([[50.0, 55.0, 40.0]])
    assert agent.stage_model(0).mean_std(x.to("cuda"))[0].is_cuda
    assert agent.stage(0).q(x[:, :2], x[:, 2:]).is_cuda
    policy = agent.policy()
    q = [policy.to(device).q(x[:, :2], x[:, 2:]).cpu() for device in ("cpu", "cuda")]
    assert torch.allclose(*q, atol=1e-2)
    assert 0 <= policy.act([50.0, 55.0], 0) <= 100
    agent.save(tmp_path / "agent.pt")
    assert load_agent(tmp_path / "agent.pt").episodes == 4


def test_models_move_with_their_data():
    x = torch.randn(20, 2).double()
    gp, project = StageGP(kernel("matern32"), 0.1), RKHSProjection(kernel("rbf"), x, 1.0)
    gp.append(x, x[:, 0])
    results = []
    for device in ("cpu", "cuda"):
        at = (x + 0.1).to(device).requires_grad_()
        mean, std = copy.deepcopy(gp).to(device).mean_std(at)
        copy.deepcopy(project).to(device)(mean + std, lower=0.0)(at).sum().backward()
        results.append(at.grad.cpu())
    assert torch.allclose(*results, atol=1e-4)


@pytest.mark.parametrize("options", [*({"agent": a} for a in AGENTS[:-1]), {"max_points": 20}])
def test_agents_plan_as_on_the_cpu(options, tmp_path):
    env, q = gymnasium.make("kgp_rl/GridWorld-v0"), []
    for device in ("cpu", "cuda"):
        agent = agent_taking_any(env, device=device, learn_hyperparameters=False, **options)
        feed(agent, env, 5)
        q.append(agent.policy().to(device)(tensor(env.unwrapped.states)).cpu())
    assert torch.allclose(*q, atol=1e-2)
    train(agent, env, 2)
    agent.save(tmp_path / "agent.pt")
    assert load_agent(tmp_path / "agent.pt").episodes == 7


@pytest.mark.parametrize(
    "words",
    [
        "env=inertial_well",
        "experiment=theory",
        "experiment=paper_double_well",
    ],
)
def test_command(run, words):
    assert summary(run(words, "device=cuda", "episodes=4", "pictures=true"))["episodes"] == 4
