"""A loaded agent plans nothing again, and goes on as an unbroken one does."""

import gpytorch
import numpy as np
import pytest
import torch
from support import from_command_line, tensor

from kgp_rl import load_agent, train
from kgp_rl.value.planner import Planner
from kgp_rl.value.surrogates.base import pair_with_actions

WELL = "env=inertial_well env.horizon=12"
CASES = {
    "exact": WELL,
    "inducing": f"{WELL} agent.max_points=30",
    "table": "env=gym env.id=CliffWalking-v1 env.horizon=12",
    "batched": "experiment=paper_gridworld",
    "per stage": f"{WELL} agent.pooled=false",
    "clipped": f"{WELL} agent=kovi agent.max_points=30",
    "network": f"{WELL} agent=novi agent.network.width=8",
    "separate": f"{WELL} agent.reward=separate",
    "buffer": f"{WELL} agent.buffer=40 agent.plan_every=2 agent.repeat=2",
    "reference": "experiment=reference env.horizon=3",
}


@pytest.mark.parametrize("case", CASES)
def test_goes_on_exactly_without_planning_the_past(case, tmp_path, monkeypatch):
    agent, env = from_command_line(CASES[case])
    train(agent, env, 6)
    agent.save(tmp_path / "agent.pt")
    own = {"reward_fn": env.unwrapped.expected_reward} if agent.recipe["reward_fn"] else {}
    with monkeypatch.context() as patch:
        patch.delattr(Planner, "plan")
        loaded = load_agent(tmp_path / "agent.pt", **own)
        assert loaded.learner.statistics() == agent.learner.statistics()
    for one in (agent, loaded):
        train(one, env, 5)
    assert np.array_equal(loaded.data.rows, agent.data.rows)
    assert loaded.learner.statistics() == agent.learner.statistics()
    states = agent.data.states[:5]
    assert torch.equal(loaded.policy()(states), agent.policy()(states))


@pytest.mark.parametrize("case", ["exact", "inducing", "table", "batched", "per stage"])
def test_the_surrogates_are_gpytorch_models_that_agree_with_the_fast_reads(case):
    agent, env = from_command_line(f"{CASES[case]} agent.reward=learned")
    train(agent, env, 6)
    stage, states = agent.learner.plan.stages[-1], tensor(agent.data.states[:7])
    gp = stage.surrogate
    assert isinstance(gp, gpytorch.models.ExactGP)
    with torch.inference_mode():
        weights = gp.fit(stage.value._replace(offset=0.0, coefficients=None), 0.0, 0)
        mean, std = gp.predict(gp.query(states), weights)
        posterior = gp(pair_with_actions(states, agent.learner.setup.grid))
        assert torch.allclose(posterior.mean, mean, atol=1e-8)
        assert torch.allclose(posterior.stddev, std, atol=1e-8)
