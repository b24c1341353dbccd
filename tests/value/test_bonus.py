"""A new bonus is one change: all that forms an optimistic Q follows `backward.bonus`."""

import gymnasium
import numpy as np
import pytest
import torch
from support import agent_taking_any, feed, kernel, tensor

from kgp_rl import plan_values
from kgp_rl.value import backward

pytestmark = pytest.mark.filterwarnings("ignore::kgp_rl.errors.LogWarning")

STATES = tensor([[-0.9], [0.1], [0.7]])
BETA = 0.4


def tripled(states, std):
    """It stands for a beta three times as large. It also reads the states, as a bonus may."""
    return 3 * std + 0 * states[..., :1]


def readings(beta, **options):
    """The plan's Q, the agent's scores after a refresh, and a pessimistic policy's Q."""
    env = gymnasium.make("kgp_rl/DoubleWell-v0")
    agent = agent_taking_any(
        env, 6, beta=beta, learn_hyperparameters=False, prior_mean="floor", **options
    )
    feed(agent, env, 3)
    agent.plan()
    feed(agent, env, 1, seed=1)
    planned, _, _ = agent.learner.plan.predict(STATES, 0)
    acting = [agent.learner.scores(state, 0)[0] for state in STATES.numpy()]
    return np.array([planned, acting, agent.policy(pessimistic=True)(STATES, 0)])


@pytest.mark.parametrize(
    "options",
    [{}, {"pooled": False}, {"agent": "kovi"}, {"agent": "novi"}, {"exploration": "sample"}],
    ids=str,
)
def test_planning_acting_and_the_frozen_policy_use_the_same_bonus(options, monkeypatch):
    expected = readings(3 * BETA, **options)
    monkeypatch.setattr(backward, "bonus", tripled)
    assert np.allclose(readings(BETA, **options), expected)


def test_plan_values_uses_it_too(monkeypatch):
    def first_value(beta):
        values = plan_values(
            states=STATES,
            actions=tensor([0, 1, 0]),
            rewards=tensor([0, 1, 0.5]),
            next_states=STATES.flip(0),
            terminated=torch.zeros(3),
            anchors=STATES,
            horizon=2,
            kernel=kernel("rbf", 0.5).requires_grad_(False),
            ridge=0.1,
            radius=100.0,
            beta=beta,
        )
        return values[0](STATES)

    expected = first_value(3 * BETA)
    monkeypatch.setattr(backward, "bonus", tripled)
    assert torch.allclose(first_value(BETA), expected)
