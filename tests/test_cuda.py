import copy

import gymnasium
import pytest
import torch
from support import AGENTS, agent_for, feed, kernel, summary, tensor

from kgp_rl import RKHSProjection, StageGP, load_agent, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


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
        agent = agent_for(env, device=device, learn_hyperparameters=False, **options)
        feed(agent, env, 5)
        q.append(agent.policy().to(device)(tensor(env.unwrapped.states)).cpu())
    assert torch.allclose(*q, atol=1e-2)
    train(agent, env, 2)
    agent.save(tmp_path / "agent.pt")
    assert load_agent(tmp_path / "agent.pt").episodes == 7


@pytest.mark.parametrize("words", ["env=inertial_well", "experiment=theory"])
def test_command(run, words):
    assert summary(run(words, "device=cuda", "episodes=4", "pictures=true"))["episodes"] == 4
