"""The NumPy path that acts, and its refresh, against the GPyTorch model of the same stage."""

import gymnasium
import numpy as np
import pytest
import torch
from support import agent_for, feed, tensor

from kgp_rl.value.surrogates.base import pair_with_actions


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("kgp_rl/InertialWell-v0", {}),
        ("kgp_rl/InertialWell-v0", {"agent": "kovi", "kernel": "polynomial"}),
        ("kgp_rl/InertialWell-v0", {"pooled": False, "kernel": "matern52"}),
        ("kgp_rl/InertialWell-v0", {"max_points": 20, "refresh": False}),
        ("kgp_rl/GridWorld-v0", {"reward": "separate", "refresh": False}),
        ("kgp_rl/DoubleWell-v0", {"reward": "known", "agent": "kovi"}),
        ("Pendulum-v1", {"action_grid": 3}),  # random actions lie off the grid
        ("CliffWalking-v1", {}),
        ("CliffWalking-v1", {"agent": "kovi"}),
    ],
)
def test_scores_are_the_stage_model_plus_the_bonus(name, options):
    env = gymnasium.make(name)
    if options.get("reward") == "known":
        options = {**options, "reward_fn": env.unwrapped.expected_reward}
    agent = agent_for(env, 12, **options)
    feed(agent, env, 5)
    agent.plan()
    rows = feed(agent, env, 4, seed=1)
    for step, observation, *_ in rows[-12::3]:
        state = np.array(observation, float).reshape(-1)
        scores, _ = agent.learner.scores(state, step)
        inputs = pair_with_actions(tensor(state[None]), agent.learner.setup.grid)[0]
        mean, std = agent.stage_model(step).mean_std(inputs)
        bands = 2 if options.get("reward") == "separate" else 1
        expected = mean + bands * agent.learner.plan.stages[step].beta * std
        assert torch.allclose(tensor(scores), expected, atol=1e-7)


def test_refresh_stops_the_agent_from_repeating_a_mistake():
    env, falls = gymnasium.make("CliffWalking-v1"), {}
    for refresh in (True, False):
        agent = agent_for(env, 50, refresh=refresh, probe=False)
        for action in (0, 2, 3):
            agent.observe(36, action, -1, 36, step=0)
        falls[refresh] = 0
        for step in range(10):
            action = agent.act(36, step)
            agent.observe(36, action, -100 if action == 1 else -1, 36, step=step)
            falls[refresh] += action == 1
    assert falls == {True: 1, False: 10}
