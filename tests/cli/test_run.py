import json
import os
import subprocess
import sys

import numpy as np
import pytest
from support import AGENTS, ROOT, events, snapshot, summary, table
from tensorboard.plugins.hparams import metadata

from kgp_rl import load_policy
from kgp_rl.projection import direct
from kgp_rl.projection.layer import Layers
from kgp_rl.storage.versions import FORMAT_VERSION

PLANT = ("env=gym", "env.id=support:Plant-v0")


def test_the_run_folder(command, tmp_path):
    output = command("episodes=6", "seed=3")
    (folder,) = (tmp_path / "runs").iterdir()
    episodes, steps, facts = (
        table(folder / "episodes.csv"),
        table(folder / "transitions.csv"),
        summary(folder),
    )
    assert list(episodes[0])[:5] == ["episode", "steps", "return", "regret", "cumulative_regret"]
    assert (
        ",".join(steps[0]) == "episode,step,obs_0,action_0,reward,next_obs_0,terminated,truncated"
    )
    assert facts["env_steps"] == len(steps) == sum(int(row["steps"]) for row in episodes)
    assert facts["cumulative_regret"] == pytest.approx(
        sum(float(row["regret"]) for row in episodes)
    )
    assert facts["format_version"] == FORMAT_VERSION
    assert (facts["episodes"], facts["regret_kind"]) == (6, "oracle")
    assert 0 < facts["agent_seconds"] < facts["total_seconds"]
    assert f"cumulative regret: {facts['cumulative_regret']:.2f}" in output
    assert f"--logdir runs/{folder.name}" in output
    assert "6/6" in output

    board = events(folder)
    curve = [event.value for event in board.Scalars("regret/cumulative")]
    assert curve == pytest.approx([float(row["cumulative_regret"]) for row in episodes])
    assert len(board.Tags()["scalars"]) == 14
    assert min(board.Tags()["scalars"] + board.Tags()["images"]) == "at_a_glance/cumulative_regret"
    assert len(board.Tags()["images"]) == 4
    start = board.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    shown = metadata.parse_session_start_info_plugin_data(start).hparams
    assert (shown["seed"].number_value, shown["agent"].string_value) == (3, "kovi_proj")

    command("episodes=6", "seed=3", "pictures=false")
    (other,) = set((tmp_path / "runs").iterdir()) - {folder}
    for name in ("episodes.csv", "transitions.csv"):
        assert (other / name).read_bytes() == (folder / name).read_bytes()


OPTIONS = [
    f"{path.parent.name}={path.stem}"
    for path in sorted((ROOT / "conf").glob("*/*.yaml"))
    if path.stem not in ("custom", "gym", "reference")
]
WITH_ORACLE = "double_well", "inertial_well", "gridworld", "kernel_mdp", "kernel_mdp_staged"


@pytest.mark.filterwarnings("ignore::kgp_rl.errors.TrivialTaskWarning")
@pytest.mark.parametrize("option", OPTIONS)
def test_every_config_runs(run, option):
    extra = ["agent.projection.radius=2"] if option == "beta=cme" else []
    has_oracle = option.removeprefix("env=") in WITH_ORACLE
    extra += ["env.reference_return=1e3"] if option.startswith("env") and not has_oracle else []
    extra += [] if option.startswith(("env", "experiment")) else ["env=gridworld"]
    folder = run(option, "episodes=2", "pictures=true", *extra)
    assert summary(folder)["status"] == "finished"

    group, name = option.split("=")
    stored = json.loads((folder / "config.json").read_text())["config"]
    if group in ("agent", "beta", "kernel", "value_kernel"):
        assert stored[group]["name"] == (None if name == "default" else name)
    episodes, steps = table(folder / "episodes.csv"), table(folder / "transitions.csv")
    for row in episodes:
        rewards = [float(step["reward"]) for step in steps if step["episode"] == row["episode"]]
        assert float(row["return"]) == pytest.approx(sum(rewards))
        assert float(row["regret"]) >= -1e-9
    if name != "random" and not stored["agent"].get("warm_start"):
        assert float(episodes[1]["information_gain"]) > float(episodes[0]["information_gain"] or 0)
    assert load_policy(folder / "policy.pt").horizon >= max(int(r["steps"]) for r in episodes)


@pytest.mark.parametrize("experiment", ["paper_gridworld", "textbook"])
@pytest.mark.parametrize("agent", AGENTS)
def test_presets_take_any_agent_and_drop_the_recipe(run, experiment, agent):
    folder = run(f"experiment={experiment}", f"agent={agent}", "env=gridworld", "episodes=3")
    stored = json.loads((folder / "config.json").read_text())
    left_out = {key.removeprefix("agent."): value for key, value in stored["left_out"].items()}
    options = stored["config"]["agent"] | left_out
    assert (options["name"], options["prior_mean"]) == (agent, "zero")
    recipe = (
        "pooled",
        "probe",
        "refresh",
        "lookahead",
        "impatience",
        "action_sharing",
        "learn_hyperparameters",
    )
    assert not any(options[key] for key in recipe)


def test_reference_sends_every_projection_through_the_layer(run, monkeypatch):
    words = ("episodes=4", "env.horizon=25", "agent.warm_start=3")
    fast = table(run("experiment=paper_double_well", *words, name="fast") / "episodes.csv")
    calls, solve = [], Layers.solve
    monkeypatch.setattr(Layers, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k))
    monkeypatch.delattr(direct, "solve")
    slow = table(run("experiment=reference", *words) / "episodes.csv")
    assert len(calls) == 25 * 3  # the first plan, the one after the warm start, and the policy's
    numbers = [[list(map(float, row.values())) for row in rows] for rows in (fast, slow)]
    assert np.allclose(*numbers, atol=1e-4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent.rigde=1", "Unknown option agent.rigde"),
        ("+agent.rigde=1", "Did you mean agent.ridge?"),
        ("+rigde=1", "Unknown option rigde"),
        ("+agent.projection.radios=1", "agent.projection.radius?"),
        ("+env.horizn=5", "env.horizon?"),
        ("+kernel.length=5", "kernel.lengthscale?"),
        ("beta=constant +beta.delta=0.1", "Unknown option beta.delta"),
        ("agent=kovy", "kovi_proj"),
        ("agent.name=[1]", "agent.name must be a str"),
        ("agent.ridge=0", "above 0"),
        ("agent.ridge=nan", "finite"),
        ("agent.pooled=maybe", "bool"),
        ("seed=1.5", "whole"),
        ("episodes=0", "data="),
        ("episodes", "episodes cannot be read"),
        ("seed=0,1", "sweep"),
        ("data=missing.csv", "missing.csv"),
        ("beta=custom", "_target_"),
        ("beta=custom beta._target_=no.such.Thing", "no.such.Thing"),
        ("env=gym", "env.id"),
        ("env=gym env.id=Nope-v0", "Nope"),
        ("env=gym env.id=CliffWalking-v1", "env.horizon"),
        ("env=gym env.id=CartPole-v1 env.kwargs.x=1", "+env.kwargs.x"),
        ("env=gym env.id=CartPole-v1 +env.kwargs.x=1", "unexpected keyword"),
        ("env=gym env.id=CartPole-v1 diagnostics=true", "oracle"),
        ("env=gym env.id=CartPole-v1 agent.reward=known", "expected_reward"),
        ("resume=nowhere", "not a run"),
        ("resume=nowhere seed=2", "keeps its options"),
    ],
)
def test_mistakes_get_a_short_message_and_leave_nothing(command, tmp_path, words, message):
    output = command(*words.split(), status=1)
    assert message in output
    assert len(output) < 300
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize(
    ("fault", "field"),
    [("nan", "next_observation"), ("shape", "next_observation"), ("reward", "reward")],
)
def test_a_bad_value_names_episode_step_and_field(command, monkeypatch, tmp_path, fault, field):
    monkeypatch.setenv("PLANT_FAULT", f"{fault}:11")
    assert f"In episode 1, step 2: {field}" in command(*PLANT, "hydra.run.dir=run", status=1)
    assert len(table(tmp_path / "run/transitions.csv")) == 10


def test_a_new_run_never_overwrites_an_old_one(run, command):
    folder = run("episodes=1")
    before = snapshot(folder)
    assert "already holds a run" in command("hydra.run.dir=run", "seed=1", status=1)
    assert snapshot(folder) == before


def test_help_shows_examples_without_torch(tmp_path):
    words = [sys.executable, "-X", "importtime", "-m", "kgp_rl", "--help"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert "kgp-rl env=gym env.id=MountainCar-v0" in done.stdout
    assert "torch" not in done.stderr


def test_results_do_not_depend_on_the_launcher(tmp_path):
    results = []
    for launcher in ("basic", "joblib", "submitit_local"):
        words = ["-m", "seed=0,1", "episodes=3", "pictures=false", f"hydra/launcher={launcher}"]
        subprocess.run(
            [sys.executable, "-m", "kgp_rl", *words],
            cwd=tmp_path,
            check=True,
            env={**os.environ, "OMP_NUM_THREADS": str(1 + len(results))},
        )
        sweep = max((tmp_path / "runs").iterdir())
        results.append([(sweep / f"{job}/episodes.csv").read_bytes() for job in (0, 1)])
    assert results[0] == results[1] == results[2]
    assert results[0][0] != results[0][1]
