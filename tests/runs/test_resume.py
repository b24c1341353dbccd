import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch
from support import AGENTS, ROOT, events, snapshot, summary, table

from kgp_rl import load_agent
from kgp_rl.runs.folder import RunFolder
from kgp_rl.value.planner import Planner

PLANT = ("env=gym", "env.id=support:Plant-v0", "env.reference_return=0")
QUIET = ("progress=false", "pictures=false")


def assert_same_run(folder, unbroken):
    for name in ("episodes.csv", "transitions.csv"):
        assert (folder / name).read_bytes() == (unbroken / name).read_bytes()
    curves = [
        [(e.step, e.value) for e in events(f).Scalars("episode/return")] for f in (folder, unbroken)
    ]
    assert curves[0] == curves[1]
    assert (summary(folder)["status"], summary(folder)["broken_episodes"]) == ("finished", [])
    assert (folder / "policy.pt").exists()


def spawn(tmp_path, *words, fault=":", **options):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "PLANT_FAULT": fault}
    command = [sys.executable, "-m", "kgp_rl", *words, *QUIET]
    return subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.parametrize("agent", AGENTS)
def test_after_an_exception_and_then_extended(run, command, monkeypatch, agent):
    words = [*PLANT, f"agent={agent}", "agent.repeat=3", "planned_episodes=5", "env.horizon=20"]
    if agent != "random":
        words.append("agent.plan_every=2")
    if agent not in ("lsvi_eps", "random"):
        words.append("beta=spectral")
    if agent not in ("ucbvi", "random"):
        words.append("agent.network.width=16" if agent == "novi" else "agent.max_points=12")
    unbroken = run(*words, "episodes=9", name="unbroken")
    monkeypatch.setenv("PLANT_FAULT", "raise:68")
    output = command("hydra.run.dir=run", *words, *QUIET, "episodes=5", status=1)
    assert "the motor is too hot" in output
    assert "kgp-rl resume=" in output
    monkeypatch.delenv("PLANT_FAULT")
    command("resume=run")
    command("resume=run", "episodes=9")
    assert_same_run(unbroken.with_name("run"), unbroken)


@pytest.mark.parametrize("agent", ["gp_mpc", "auto"])
@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_model_based_run_resumes_exactly(run, command, monkeypatch, agent, checkpoint):
    words = (*PLANT, f"agent={agent}", "env.horizon=20")
    unbroken, folder = run(*words, "episodes=5", name="unbroken"), run(*words, "episodes=2")
    monkeypatch.setenv("PLANT_FAULT", "raise:27")
    command("resume=run", "episodes=5", status=1)
    monkeypatch.delenv("PLANT_FAULT")
    if not checkpoint:
        (folder / "agent.pt").unlink()
    command("resume=run")
    assert_same_run(folder, unbroken)


def test_real_processes_killed_at_many_points(run, command, tmp_path):
    words, folder = (*PLANT, "episodes=150"), tmp_path / "run"
    unbroken = run(*words, name="unbroken")
    assert spawn(tmp_path, *words, "hydra.run.dir=run", fault="SIGKILL:1").wait() == -signal.SIGKILL
    assert spawn(tmp_path, "resume=run", fault="SIGKILL:20").wait() == -signal.SIGKILL
    assert len(table(folder / "transitions.csv")) == 19
    # A background job inherits SIGINT as ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    stopped = spawn(tmp_path, "resume=run", fault="SIGINT:13", preexec_fn=heed)
    assert "Interrupted.\nEvery transition so far is saved." in stopped.communicate()[1]
    assert stopped.returncode == 130
    assert summary(folder)["status"] == "interrupted"

    rng, log = np.random.default_rng(0), folder / "transitions.csv"
    for _ in range(6):
        size, process = log.stat().st_size, spawn(tmp_path, "resume=run")
        while log.stat().st_size <= size and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    command("resume=run")
    assert_same_run(folder, unbroken)


def test_a_full_disk(run, command, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    words = (*PLANT, "episodes=12", "env.horizon=60")
    process = spawn(tmp_path, *words, "hydra.run.dir=run", preexec_fn=limit_files)
    output = process.communicate()[1]
    assert process.returncode == 1
    assert "kgp-rl resume=" in output
    assert "Traceback" not in output
    command("resume=run")
    assert_same_run(tmp_path / "run", run(*words, name="unbroken"))


def test_files_cut_off_at_any_byte(run, command, tmp_path):
    unbroken, folder = run(*PLANT, "episodes=4", name="unbroken"), tmp_path / "run"
    log, scores = ((unbroken / name).read_bytes() for name in ("transitions.csv", "episodes.csv"))
    for cut in np.linspace(0, len(log), 12).astype(int):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        shutil.copy(unbroken / "config.json", folder)
        (folder / "transitions.csv").write_bytes(log[:cut])
        (folder / "episodes.csv").write_bytes(scores[: cut // 8])
        command("resume=run", *QUIET)
        assert_same_run(folder, unbroken)


@pytest.mark.parametrize("fixed_start", [False, True])
def test_a_rig_keeps_the_broken_episode(command, monkeypatch, tmp_path, fixed_start):
    rig = (*PLANT, "+env.kwargs.repeatable=false", f"+env.kwargs.fixed_start={fixed_start}")
    monkeypatch.setenv("PLANT_FAULT", "raise:12")
    command(*rig, "episodes=3", "hydra.run.dir=run", status=1)
    monkeypatch.delenv("PLANT_FAULT")
    before = table(tmp_path / "run/transitions.csv")
    assert "did not repeat episode 1" in command("resume=run")
    command("resume=run", "episodes=4")
    after = table(tmp_path / "run/transitions.csv")
    assert (after[:11], len(after)) == (before, 4 * 8 + 3)
    assert summary(tmp_path / "run")["broken_episodes"] == [{"episode": 1, "steps": 3}]
    learned_from = load_agent(tmp_path / "run/agent.pt").data.rows[:, 1:]
    assert learned_from.tolist() == [list(map(float, row.values()))[1:] for row in after]


def test_a_run_from_a_log_resumes_without_the_original(run, command, tmp_path):
    shutil.copy(
        run(*PLANT, "episodes=3", "agent=random", name="old") / "transitions.csv", "log.csv"
    )
    unbroken = run(*PLANT, "data=log.csv", "episodes=2", name="unbroken")
    folder = run(*PLANT, "data=log.csv", "episodes=0")
    (tmp_path / "log.csv").unlink()
    command("resume=run", "episodes=2")
    assert_same_run(folder, unbroken)


def test_resuming_starts_from_the_checkpoint_and_keeps_the_pictures(run, command, monkeypatch):
    folder, episodes, plan = run(*PLANT, "episodes=6", "pictures=true"), [], Planner.plan
    monkeypatch.setattr(Planner, "plan", lambda p, data, e: episodes.append(e) or plan(p, data, e))
    assert "learns again" not in command("resume=run", "episodes=8")
    assert set(episodes) == {0, 6, 7, 8}
    tag = events(folder).Tags()["images"][0]
    assert [image.step for image in events(folder).Images(tag)] == [4, 5, 7]


@pytest.mark.parametrize("fault", ["is missing", "is damaged", "does not match"])
def test_without_a_usable_checkpoint_the_record_serves(run, command, fault):
    unbroken, folder = run(*PLANT, "episodes=8", name="unbroken"), run(*PLANT, "episodes=5")
    path = folder / "agent.pt"
    if fault == "is missing":
        path.unlink()
    elif fault == "is damaged":
        path.write_bytes(path.read_bytes()[:-300])
    else:
        shutil.copy(run(*PLANT, "episodes=5", "seed=1", name="other") / "agent.pt", path)
    assert f"agent.pt {fault}" in command("resume=run", "episodes=8")
    assert_same_run(folder, unbroken)


def test_a_newer_checkpoint_is_left_alone(run, command):
    folder = run(*PLANT, "episodes=2")
    torch.save({**torch.load(folder / "agent.pt"), "format_version": 99}, folder / "agent.pt")
    before = snapshot(folder)
    assert "Upgrade" in command("resume=run", "episodes=3", status=1)
    assert snapshot(folder) == before


def test_a_second_process_is_refused(run, tmp_path):
    with RunFolder(run(*PLANT, "episodes=1")).locked():
        assert "in use by another process" in spawn(tmp_path, "resume=run").communicate()[1]


def newer(text):
    return json.dumps({**json.loads(text), "format_version": 99})


def without_line(number):
    return lambda text: "".join(line for i, line in enumerate(text.splitlines(True)) if i != number)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", newer, "format_version 99"),
        ("summary.json", newer, "format_version 99"),
        ("config.json", lambda text: text[:90], "damaged"),
        ("summary.json", lambda text: "[]", "damaged"),
        ("transitions.csv", without_line(5), "line 6"),
        (
            "transitions.csv",
            lambda text: text.replace("\n1,2,", "\n1,2,x"),
            "line 12, column obs_0",
        ),
        ("transitions.csv", lambda text: text[: len(text) // 2], "lacks finished episodes"),
        (
            "transitions.csv",
            lambda text: text.replace("obs_0,action_0", "action_0,obs_0"),
            "header",
        ),
        ("policy.pt", lambda text: "", "damaged"),
        ("episodes.csv", without_line(1), "damaged"),
        ("episodes.csv", lambda text: text.replace("\n1,8,", "\n1,9,"), "disagree about episode 1"),
    ],
)
def test_damage_is_named_and_left_as_it_was(run, command, name, damage, message):
    folder = run(*PLANT, "episodes=2")
    (folder / name).write_text(damage((folder / name).read_text(errors="replace")))
    before = snapshot(folder)
    output = command("resume=run", "episodes=3", status=1)
    assert name in output
    assert message in output
    assert snapshot(folder) == before


def test_a_run_cannot_be_shortened(run, command):
    run(*PLANT, "episodes=2")
    assert "already has 2 episodes" in command("resume=run", "episodes=1", status=1)
