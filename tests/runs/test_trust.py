"""A run uses its own modules and files, closes its rig, and says when something is off."""

import os
import resource
import shutil
import signal
import sys
from contextlib import chdir
from pathlib import Path

import gymnasium
import psutil
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import ROOT, Line, agent_for, events, summary, table
from tensorboard.plugins.hparams import api_pb2, metadata

from kgp_rl import InputError, make_agent, train
from kgp_rl.cli.words import readable
from kgp_rl.runs.folder import RunFolder
from kgp_rl.storage.atomic import replacing
from kgp_rl.utils import memory

PLANT = ("env=gym", "env.id=support:Plant-v0", "agent=kovi")
QUIET = ("progress=false", "pictures=false")


def test_a_module_of_the_same_name_does_not_replace_the_runs_own(run, command, tmp_path):
    (tmp_path / "goal.py").write_text("def aim(s, a, n): return -n[:, 0].abs()")
    (other := tmp_path / "other").mkdir()
    (other / "goal.py").write_text("raise RuntimeError('the wrong module')")
    folder = run(*PLANT, "env.objective=goal:aim", "episodes=1", "hydra.job.chdir=true")
    with chdir(other):
        for words, program in (
            ([f"resume={folder}", "episodes=2"], "kgp-rl"),
            ([folder], "kgp-rl-eval"),
        ):
            del sys.modules["goal"]
            assert "is used" not in command(*words, program=program)
        (tmp_path / "goal.py").replace(other / "goal.py")
        del sys.modules["goal"]
        assert "other/goal.py is used" in command(folder, program="kgp-rl-eval")
        del sys.modules["goal"]


@pytest.mark.parametrize("name", ["données.csv", "log (1).csv", "Anna's log #2.csv"])
def test_a_log_of_any_name_is_read_and_then_guarded(run, command, name):
    shutil.copy(run(*PLANT, "episodes=2", name="old") / "transitions.csv", name)
    copy = run(*PLANT, f"data={name}", "episodes=1", name="essai é (2)") / "data.csv"
    resume = (f"resume={copy.parent}", "episodes=2")
    copy.write_text(copy.read_text().replace(",-0.", ",-1.", 1))
    assert "data.csv has changed" in command(*resume, status=1)
    copy.unlink()
    command(*resume)
    assert copy.read_bytes() == Path(name).read_bytes()
    copy.unlink()
    with open(name, "a") as original:
        original.write("\n")
    assert "data.csv is missing" in command(*resume, status=1)


def test_text_that_cannot_be_read_gets_a_way_to_quote_it(command):
    assert "quotes within quotes" in command("log.actions=[Débit]", status=1)


def status(folder):
    content = events(folder).PluginTagToContent("hparams")[metadata.SESSION_END_INFO_TAG]
    return metadata.parse_session_end_info_plugin_data(content).status


@pytest.mark.parametrize("fault", ["SIGTERM", "SIGHUP", "raise"])
def test_a_stopped_run_closes_its_rig_and_does_not_pass_for_finished(
    run, command, monkeypatch, fault
):
    folder, before = run(*PLANT, "episodes=1"), signal.signal(signal.SIGHUP, signal.SIG_DFL)
    assert status(folder) == api_pb2.STATUS_SUCCESS
    assert "before the run was extended" not in command(folder, program="kgp-rl-eval")
    monkeypatch.setenv("PLANT_FAULT", f"{fault}:11")
    monkeypatch.setenv("PLANT_CLOSED", "closed")
    exit_status = 1 if fault == "raise" else 128 + getattr(signal, fault)
    command("resume=run", "episodes=4", status=exit_status)
    assert signal.signal(signal.SIGHUP, before) == signal.SIG_DFL
    assert os.path.exists("closed") and status(folder) == api_pb2.STATUS_FAILURE
    assert summary(folder)["status"] == ("failed" if fault == "raise" else "interrupted")
    monkeypatch.delenv("PLANT_FAULT")
    assert "before the run was extended" in command(folder, program="kgp-rl-eval")


def test_a_refused_option_closes_the_rig(command, monkeypatch):
    monkeypatch.setenv("PLANT_CLOSED", "closed")
    command(*PLANT, "agent.ridge=0", status=1)
    assert os.path.exists("closed")


@pytest.mark.parametrize("how", ["resume", "requeue"])
def test_a_broken_sweep_goes_on(command, monkeypatch, tmp_path, how):
    words = ("-m", *PLANT, *QUIET, "seed=0,1", "episodes=2")
    command(*words, "hydra.sweep.dir=whole")
    monkeypatch.setenv("PLANT_FAULT", "SIGTERM:11")
    command(*words, "hydra.sweep.dir=sweep", status=143)
    monkeypatch.delenv("PLANT_FAULT")
    command(*(["resume=sweep"] if how == "resume" else [*words, "hydra.sweep.dir=sweep"]))
    for name in ("0/transitions.csv", "1/transitions.csv"):
        assert table(tmp_path / "sweep" / name) == table(tmp_path / "whole" / name)
    command("resume=sweep", "episodes=3")
    assert summary(tmp_path / "sweep/1")["episodes"] == 3
    other = (*words, "hydra.sweep.dir=sweep", "+env.kwargs.fixed_start=true")
    assert "already holds a run" in command(*other, status=1)


@pytest.mark.parametrize("flag", ["--config-dir", "--config-path"])
def test_a_sweep_goes_on_with_the_users_own_config(command, tmp_path, flag):
    shutil.copytree(ROOT / "conf", own := tmp_path / "own")
    groups = "config, override env: gridworld, override agent: random, _self_"
    (own / "study.yaml").write_text(f"defaults: [{groups}]\npictures: false\nepisodes: 1")
    command("-m", f"{flag}={own}", "--config-name=study", "seed=0,1", "hydra.sweep.dir=sweep")
    first = table(tmp_path / "sweep/1/transitions.csv")
    shutil.rmtree(tmp_path / "sweep/1")
    command("resume=sweep")
    assert table(tmp_path / "sweep/1/transitions.csv") == first


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("data", r"\\plant\exports\log.csv"),
        ("data", r"C:\logs\(old)\log.csv"),
        ("+env.kwargs.model", r"\\plant\c$\rig.fmu"),
        ("hydra.run.dir", "2026_01"),
        ("++hydra.sweep.dir", "1.10"),
        ("log.time", "007"),
    ],
)
def test_a_name_reaches_hydra_as_it_was_typed(key, text):
    parse = OverridesParser.create().parse_override
    assert parse(readable(f"{key}={text}", sweep=False)).value() == text
    both = parse(readable(f"{key}=a,{text}", sweep=True))
    assert [getattr(one, "text", one) for one in both.sweep_iterator()] == ["a", text]


@pytest.mark.parametrize(
    "word", ["data=null", "hydra.run.dir=runs/${seed}", r"data=a\ b", "seed=1"]
)
def test_hydras_own_spellings_stay(word):
    assert readable(word, sweep=False) == word


def test_two_saves_to_one_path_do_not_mix(tmp_path):
    with replacing(tmp_path / "file") as first:
        first.write(b"first")
        with replacing(tmp_path / "file") as second:
            second.write(b"the second")
        first.write(b" of two")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"first of two"]


def test_a_lock_says_what_to_delete(tmp_path):
    folder = RunFolder(tmp_path)
    with folder.locked(), pytest.raises(InputError, match=r"delete .*\.lock"), folder.locked():
        pass


def test_the_oracle_keeps_to_the_shortest_time_limit():
    for env in (
        wrappers.TimeLimit(FrozenLakeEnv(), 10),
        wrappers.TimeLimit(gymnasium.make("FrozenLake-v1", max_episode_steps=10), 50),
    ):
        result = train(agent_for(env, 100, agent="random"), env, 1)
        assert result.optimal_value == pytest.approx(0.0414, abs=1e-4)


def test_render_modes_and_vector_environments():
    for name in [name for name in gymnasium.registry if name.startswith("kgp_rl/")]:
        assert gymnasium.make(name, render_mode=None).render_mode is None
        with pytest.raises(InputError, match="cannot be rendered") as refusal:
            gymnasium.make(name, render_mode="rgb_array")
        assert refusal.errisinstance(TypeError), "Stable-Baselines3's make_vec_env relies on it"
    with pytest.raises(InputError, match="vector environment"):
        train(agent_for(gymnasium.make("CartPole-v1")), gymnasium.make_vec("CartPole-v1", 2), 1)


@pytest.mark.parametrize("name", ["kovi_proj", "kovi"])
def test_the_refresh_stays_small_in_a_long_episode(name):
    agent, sizes = agent_for(Line(), 1500, agent=name, repeat=1, max_points=50, lookahead=8), []
    train(agent, wrappers.TimeLimit(Line(), 20), 1)
    state, _ = (env := Line()).reset()
    for step in range(1500):
        after, reward, *_ = env.step(action := agent.act(state, step))
        agent.observe(state, action, reward, state := after, step=step)
        sizes.append(agent.learner._actor._shared._fresh)
    assert max(sizes) < 200 and agent.data.rewards[-100:].mean() > -0.05


def test_a_vast_table_holds_only_what_was_visited_or_is_refused(monkeypatch):
    agent = make_agent(
        spaces.Discrete(10**9), spaces.Discrete(256), 1000, projection={"max_anchors": 20}
    )
    for state in range(3000):
        agent.observe(state, state % 256, 1.0, state + 1, step=state % 1000)
    monkeypatch.setattr(memory, "free_memory", lambda: 10**8)
    with pytest.raises(InputError, match="1,000 stages and 3,000 pairs"):
        agent.plan()
    monkeypatch.undo()
    agent.plan()
    assert sum(stage.weights.numel() for stage in agent.learner.plan.stages) == 1000 * 3001


def test_free_memory_heeds_limits_and_control_groups(monkeypatch, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, before[1]))
    try:
        assert memory.free_memory() == pytest.approx(1e8, rel=0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)

    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "cgroup")
    for line, folder, names in (
        ("0::/job/step", "job", ("max", "current")),
        ("4:memory:/job", "memory", ("limit_in_bytes", "usage_in_bytes")),
    ):
        (tmp_path / "cgroup").write_text(f"{line}\n1:cpu:/\n")
        (tmp_path / folder).mkdir()
        for name, text in zip((*names, "stat"), ("900", "500", "inactive_file 20"), strict=True):
            (tmp_path / folder / f"memory.{name}").write_text(text)
        assert memory.free_memory() == 420
