"""Which learner `auto` lets act, and that it says so."""

import logging

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from support import Corridor, Lag, agent_for, events, feed, table

from kgp_rl import InputError, train
from kgp_rl.control.reason import Reason
from kgp_rl.runs.loop import play_policy


def auto(env, horizon=None, **options):
    return agent_for(env, horizon, agent="auto", **options)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("kgp_rl/Heater-v0", {}, Reason.SLOPE),
        ("CartPole-v1", {"max_episode_steps": 60}, Reason.SURVIVAL),
        ("kgp_rl/Linear-v0", {"states": 3, "actions": 6}, Reason.ACTIONS),
        ("kgp_rl/KernelMDP-v0", {"max_episode_steps": 30}, Reason.POOR_MODEL),
        ("kgp_rl/DoubleWell-v0", {}, Reason.SPARSE),
        ("MountainCarContinuous-v0", {"max_episode_steps": 60}, Reason.VALUE),
        ("FrozenLake-v1", {}, Reason.STATES),
    ],
)
def test_the_evidence_decides_and_the_log_says_why(name, options, reason, caplog):
    env = gymnasium.make(name, **options)
    with caplog.at_level(logging.INFO, "kgp_rl"):
        agent = auto(env)
        train(agent, env, 3)
    assert agent.learner.reason == reason
    assert f"learner = {agent.design.learner}: {reason.cause}.".lower() in caplog.text.lower()


@pytest.mark.parametrize("name", ["kgp_rl/DoubleWell-v0", "kgp_rl/GridWorld-v0"])
def test_on_noisy_plants_with_sparse_rewards_it_is_kovi_proj(name):
    env = gymnasium.make(name)
    agents = auto(env), agent_for(env)
    for agent in agents:
        train(agent, env, 6)
    assert np.array_equal(*(agent.data.rows for agent in agents))
    scores = [play_policy(agent.policy(), env, 2, 0)["return"] for agent in agents]
    assert np.array_equal(*scores)


def test_spaces_with_categories_go_to_kovi_proj():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 15, (1,))])
    env = Corridor(space, lambda cell: (cell % 2, [cell]))
    agent = auto(env, 20)
    assert train(agent, env, 40).returns[-5:].mean() > 0.7
    with pytest.raises(InputError, match="categories"):
        agent.dynamics_model()


@pytest.mark.parametrize(
    ("name", "kind"), [("kgp_rl/Zones-v0", "mpc"), ("kgp_rl/DoubleWell-v0", "greedy")]
)
def test_a_policy_from_a_log_alone_follows_the_evidence(name, kind):
    env = gymnasium.make(name)
    agent = auto(env)
    feed(agent, env, 3)
    assert agent.policy(pessimistic=True).controller.kind == kind


def test_kovi_proj_learns_an_objective_too():
    env = wrappers.TransformReward(Lag(0.3, process=0.05), lambda r: 0.0)
    agent = auto(env, 20, objective=lambda s, a, n: 1.0 * (n[:, 0] < -0.8))
    train(agent, env, 10)
    assert agent.learner.reason == Reason.SPARSE
    assert agent.data.next_states[-8:].mean() < -0.8


def test_a_smooth_cost_at_the_last_step_is_not_sparse():
    clocked = wrappers.TimeAwareObservation(wrappers.TimeLimit(Lag(0.3), 12))

    def objective(states, actions, after):
        return -0.01 * actions[:, 0] ** 2 - (after[:, 0] - 0.5) ** 2 * (after[:, 1] > 11.5)

    agent = auto(clocked, 12, objective=objective)
    train(agent, clocked, 4)
    assert agent.learner.reason == Reason.SLOPE
    assert abs(agent.data.next_states[-1, 0] - 0.5) < 0.05


def test_a_run_shows_the_learner_and_scores_an_objective(run, command):
    objective = "env.objective=kgp_rl.envs.process:Heater.objective"
    folder = run(
        "env=heater", "agent=auto", objective, "agent.refit_in_episodes=false", "episodes=3"
    )
    assert [row["mpc"] for row in table(folder / "episodes.csv")] == ["0", "1", "1"]
    texts = [e.tensor_proto.string_val[0] for e in events(folder).Tensors("learner/text_summary")]
    assert texts == [reason.sentence.encode() for reason in (Reason.TOO_FEW_STEPS, Reason.SLOPE)]
    assert "mean return" in command("run", "--episodes", 2, program="kgp-rl-eval")
    assert "module:name" in command("agent=auto", "env.objective=nowhere:f", status=1)
