"""Whatever its format, a file reaches the rest of the package in today's."""

import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from support import ROOT, agent_for, table
from torch import nn

from kgp_rl import load_agent, load_policy, train
from kgp_rl.storage import files
from kgp_rl.storage.versions import FORMAT_VERSION, upgraded

STORED = ROOT / "tests" / "stored"
RUNS = sorted(STORED.glob("*/*"))


def test_each_step_from_the_files_format_on_is_applied_once_and_in_order():
    steps = {v: lambda c, v=v: c | {"applied": [*c["applied"], v]} for v in (4, 1, 2)}
    for version, applied in (1, [1, 2, 4]), (2, [2, 4]), (3, [4]), (FORMAT_VERSION, []):
        content = upgraded({"format_version": version, "applied": []}, steps)
        assert content == {"format_version": FORMAT_VERSION, "applied": applied}


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    folder = tmp_path_factory.mktemp("today")
    env = gymnasium.make("CartPole-v1", max_episode_steps=5)
    agent = agent_for(env)
    train(agent, env, 1)
    agent.save(folder / "agent.pt")
    agent.policy().save(folder / "policy.pt")
    return {kind: torch.load(folder / f"{kind}.pt") for kind in ("agent", "policy")}


@pytest.mark.parametrize("run", RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_file_is_read_with_all_of_todays_entries(run, today):
    agent = files.read(run / "agent.pt", "agent")
    assert agent.keys() >= today["agent"].keys()
    assert agent["screen"].keys() == today["agent"]["screen"].keys()
    policy = files.read(run / "policy.pt", "policy")
    assert policy.keys() == today["policy"].keys()
    assert policy["origin"].keys() == today["policy"]["origin"].keys()


def test_a_table_of_format_2_is_read_from_a_state_dict():
    path = STORED / "2/ucbvi/policy.pt"
    outer = nn.Sequential(load_policy(path))
    states = torch.from_numpy(np.loadtxt(path.with_name("q.txt"))[:, :2])
    expected = outer(states)
    old = {k: v.clone() for k, v in outer.state_dict().items()}
    del old["0._extra_state"]
    for number, head in enumerate(torch.load(path)["saved"]["heads"]):
        del old[f"0.controller.heads.{number}.places"]
        old[f"0.controller.heads.{number}.weights"] = head["weights"]
        outer[0].controller.heads[number].weights.fill_(7.0)
    assert not torch.equal(outer(states), expected)
    outer.load_state_dict(old)
    assert torch.equal(outer(states), expected)


def set_format(folder, version, *without):
    stored = json.loads((folder / "config.json").read_text()) | {"format_version": version}
    for key in ("log_from_checkpoint", *without):
        del stored[key]
    (folder / "config.json").write_text(json.dumps(stored))


def test_a_run_of_format_4_keeps_its_log_as_it_was_read_then(command, run, tmp_path):
    rows = [f"{t},{40 + t % 7},45,{t},\N{DEGREE SIGN}" for t in range(30)]
    (tmp_path / "log.csv").write_text("\n".join(["t,T,set,u,unit", *rows]), "cp1252")
    names = "log.time=t", "log.observations=[T,set]", "log.actions=u", "log.encoding=cp1252"
    aim = "env.objective=kgp_rl.envs.process:Heater.objective"
    folder = run("env=heater", "env.horizon=5", "episodes=1", "data=log.csv", aim, *names)
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"cp1252"', "null"))
    set_format(folder, 4)
    for episodes in (2, 3):  # the first resume writes config.json in today's format
        assert "learns again" not in command("resume=run", f"episodes={episodes}")
    assert load_agent(folder / "agent.pt", objective=lambda s, a, n: n[:, 0]).data.logged == 29


def test_a_run_of_format_2_keeps_a_log_that_is_now_refused(run, command):
    earlier = run("env=heater", "agent=random", "episodes=1", name="earlier")
    shutil.copy(earlier / "transitions.csv", "a.csv")
    folder = run("env=heater", "agent=random", "data=a.csv", "episodes=0")
    set_format(folder, 2, "data_sha256")
    (folder / "agent.pt").unlink()
    log = folder / "data.csv"
    log.write_text(log.read_text().replace(",100.0,", ",120.0,"))
    with pytest.warns(UserWarning, match="120 is outside"):
        command("resume=run", "episodes=1")
    logged = [float(row["action_0"]) for row in table(log)]
    actions = load_agent(folder / "agent.pt").data.actions[: len(logged), 0]
    assert np.array_equal(actions, logged) and max(logged) == 120
