"""Files that a release stored open in every later one. Never write those in stored/ again."""

import shutil

import gymnasium
import numpy as np
import pytest
import torch
from support import ROOT, summary, table

from kgp_rl import load_agent, load_model, load_policy, train
from kgp_rl.model.free_runs import growth
from kgp_rl.runs.loop import play_policy
from kgp_rl.storage.migrations.plant import plant_of_format_5
from kgp_rl.storage.schemas import pack, unpack

STORED = ROOT / "tests" / "stored"
BETWEEN_THE_BOUNDS = [[0.88, 328, 310.714], [0.88, 332, 291.503], [0.7, 330, 304.691]]
"""States and actions of the `auto` policies before format 5, as their own commits acted."""


def stored_cap(policy, states):
    """The Q recorded in 6/box had a falling cap, which no release has. Its slope is in the file."""
    tensors = policy.controller.saved.get("tensors", {})
    if "cap_slope" not in tensors.get("fits", {}):
        return torch.tensor(torch.inf)
    reader = policy.controller._greedy(1).reader
    query = reader.query(torch.tensor(states), tensors["grid"].expand(len(states), -1, -1))
    fits = tensors["fits"]
    return query.rewards + fits["ceiling"][0] - fits["cap_slope"][0] * query.shortfalls


@pytest.mark.parametrize(
    "stored", sorted(STORED.glob("*/*")), ids=lambda p: f"{p.parent.name}-{p.name}"
)
def test_a_stored_run_opens_whole(stored, command, tmp_path):
    rows = table(stored / "transitions.csv")
    agent = load_agent(stored / "agent.pt")
    assert np.array_equal(agent.data.rows, [list(map(float, row.values())) for row in rows])

    policy = load_policy(stored / "policy.pt")
    if (stored / "q.txt").exists():
        expected = np.loadtxt(stored / "q.txt")
        states, q = np.hsplit(expected, [policy.task.observations.size])
        assert np.allclose(policy(states, 1).minimum(stored_cap(policy, states)), q)
    else:
        expected = np.loadtxt(stored / "actions.txt")
        if stored.name == "auto" and stored.parent.name < "5":
            expected = np.vstack([expected, BETWEEN_THE_BOUNDS])
        actions = [policy.act(row[:2], 0) for row in expected]
        assert np.allclose(actions, expected[:, 2:], rtol=0, atol=0.05)

    folder = shutil.copytree(stored, tmp_path / "run")
    assert "mean return" in command("run", program="kgp-rl-eval")
    assert "mean return" in command("run", program="kgp-rl-report")
    notices = command("resume=run", "episodes=3")
    without_state = stored.parent.name == "1" or stored == STORED / "2" / "ucbvi"
    assert ("learns again" in notices) == without_state
    assert table(folder / "transitions.csv")[: len(rows)] == rows
    assert table(folder / "episodes.csv")[:2] == table(stored / "episodes.csv")
    assert summary(folder)["episodes"] == 3


def test_a_stored_model_simulates_and_validates_as_it_did():
    stored = STORED / "5" / "auto"
    model, expected = load_model(stored / "model.pt"), np.loadtxt(stored / "simulated.txt")
    assert np.allclose(np.hstack(model.simulate(stored / "transitions.csv", known=2)), expected)
    assert model.validate().free_run["obs_1"] < 0.1


def test_a_planner_of_format_4_with_a_history_predicts_and_controls_as_it_did():
    stored, env = ROOT / "tests/pinned/format_4", gymnasium.make("kgp_rl/SlowHeater-v0")
    policy, table = load_policy(stored / "slow_heater.pt"), np.loadtxt(stored / "slow_heater.txt")
    plant, (x, expected) = policy.controller.model.dynamics, np.hsplit(table, [-2])
    assert np.allclose(np.c_[plant.predict(x)[:, 0], plant.std(x)[:, 0]], expected, 1e-4)
    as_released = -109.3  # what 407764f got from it
    assert play_policy(policy, env, 6, 0)["return"].mean() == pytest.approx(as_released, rel=0.01)


def test_plans_of_format_4_that_ended_in_kovi_projs_value_go_on_with_one():
    stored = ROOT / "tests/pinned/format_4"
    env = gymnasium.make("Pendulum-v1", max_episode_steps=100)
    policy = load_policy(stored / "guided_policy.pt")
    assert policy.design.terminal_value == "learned"
    as_released = np.array([-538, -13, -576, -629, -588, -487])
    assert (play_policy(policy, env, 6, 0)["return"] > as_released - 40).all()
    agent = load_agent(stored / "guided_agent.pt")
    train(agent, env, 1)
    assert agent.data.size == 400 and agent.learner.statistics()["guided"]


def test_a_plant_that_began_in_format_4_gets_a_recipe_and_the_band_of_a_random_walk():
    direct = load_policy(ROOT / "tests/pinned/format_4/slow_heater.pt").controller.model.dynamics
    in_format_5 = pack(direct) | {"band": None, "recipe": None, "sensor_filter": [0.5, 1.0]}
    for plant in direct, unpack(plant_of_format_5(in_format_5)):
        assert np.allclose(growth(plant, np.array([1, 4, 64])).T, [1, 2, 8])
        assert plant.recipe.parts[0].loss() == direct.regression.hyper.loss()
        assert np.array_equal(plant.std(direct.sample), direct.std(direct.sample))


def test_a_planner_of_format_5_with_a_value_still_reaches_its_goal():
    policy = load_policy(ROOT / "tests/pinned/format_5/mountain_car.pt")
    assert play_policy(policy, gymnasium.make("MountainCar-v0"), 3, 0)["return"].max() > -130
