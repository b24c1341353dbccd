"""A run is what its label says: its options, its seed, and what a sweep and a report make of it."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from support import events, summary, table
from tensorboard.plugins.hparams import metadata

from kgp_rl import InputError, run_experiment
from kgp_rl.cli.experiment import compose

QUIET = ("episodes=3", "pictures=false", "progress=false")


def stored(folder):
    return json.loads((folder / "config.json").read_text())


def recipe(folder):
    return torch.load(folder / "agent.pt", weights_only=True)["recipe"]


def gains(folder):
    return [row["information_gain"] for row in table(folder / "episodes.csv")]


def labels(command, tmp_path):
    command("s", program="kgp-rl-report")
    return [row["group"] for row in table(tmp_path / "report/summary.csv")]


def test_under_a_preset_each_agent_keeps_its_own_parts(command, tmp_path):
    agents = ["kovi_proj", "kovi", "lsvi_ucb", "ucbvi", "lsvi_eps", "random"]
    words = ("-m", "experiment=paper_gridworld", f"agent={','.join(agents)}", "hydra.sweep.dir=s")
    assert "Left out, as they would have no effect here" in command(*words, *QUIET)
    folders = [tmp_path / f"s/{job}" for job in range(6)]
    kernels = [recipe(folder)["kernel"]["name"] for folder in folders[:4]]
    assert kernels == ["rbf", "rbf", "linear", "delta"]
    assert stored(folders[2])["left_out"]["kernel.name"] == "rbf"
    assert stored(folders[4])["left_out"]["beta"]["name"] == "log"
    assert stored(folders[4])["config"]["beta"]["name"] == "scaled"
    assert labels(command, tmp_path) == [f"agent={name}" for name in agents]

    command("resume=s", "episodes=4")
    assert [summary(folder)["episodes"] for folder in folders] == [4] * 6


@pytest.mark.parametrize(
    ("words", "key"),
    [
        ("agent=novi kernel=rbf", "kernel.name"),
        ("agent=lsvi_eps beta=constant", "beta"),
        ("agent=lsvi_eps experiment=paper_gridworld beta.scale=2", "beta"),
        ("agent=lsvi_ucb experiment=paper_gridworld kernel=matern52", "kernel.name"),
        ("agent=ucbvi kernel=custom kernel._target_=gpytorch.kernels.RBFKernel", "kernel"),
        ("agent=kovi agent.projection={radius:2}", "agent.projection.radius"),
        ("eval_episodes=3", "eval_episodes"),
        ("env.reference_return=5", "env.reference_return"),
        ("-m agent=kovi agent.projection.radius=1,2", "agent.projection.radius"),
        ("-m agent=lsvi_eps beta.scale=1,2 seed=0,1", "beta"),
    ],
)
def test_a_typed_option_without_effect_is_refused_before_any_episode(command, tmp_path, words, key):
    assert f"Leave out {key}. It would have no effect" in command(*words.split(), status=1)
    assert not list(tmp_path.rglob("*.csv"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("agent=kovi,lsvi_eps,novi kernel=rbf beta=log", "agent=kovi;agent=lsvi_eps;agent=novi"),
        ("kernel=rbf,polynomial kernel.degree=3", "kernel=rbf;kernel=polynomial"),
        ("beta=scaled,log,constant", "beta=scaled;beta=log;beta=constant"),
        ("agent.pooled=true,false agent.lookahead=2", "agent.pooled=True;agent.pooled=False"),
        ("kernel=default,rbf", "kernel=default;kernel=rbf"),
    ],
)
def test_a_sweep_shares_its_options_and_is_labelled_by_what_varies(
    command, tmp_path, words, expected
):
    command("-m", "env=kernel_mdp", *words.split(), *QUIET, "hydra.sweep.dir=s")
    assert labels(command, tmp_path) == expected.split(";")


def test_a_report_names_a_refused_job_until_it_has_run(command, tmp_path):
    words = ("-m", "env=kernel_mdp", "beta=scaled,cme", *QUIET, "hydra.sweep.dir=s")
    command(*words, status=1)
    note = command("s", program="kgp-rl-report")
    assert "s/1: env=kernel_mdp beta=cme" in note and "needs a fixed radius" in note
    command(*words, "agent.projection.radius=3", status=1)  # s/0 holds another run by now
    assert [label.split()[-1] for label in labels(command, tmp_path)] == ["beta=scaled", "beta=cme"]


RANDOM_PARTS = """
import random, gpytorch, gymnasium, numpy, torch
from kgp_rl import FeatureKernel
from kgp_rl.envs.kernel_mdp import KernelMDP

torch.manual_seed(5)

def deep():
    return FeatureKernel(torch.nn.LazyLinear(3), gpytorch.kernels.RBFKernel())

def beyond_any_seed():
    kernel = gpytorch.kernels.RBFKernel()
    kernel.lengthscale = numpy.random.default_rng().uniform(0.5, 2)
    return kernel

class Jittery:
    def __call__(self, context):
        return random.random() + numpy.random.rand() + torch.rand(1).item()

gymnasium.register("Drawn-v0", lambda: KernelMDP(numpy.random.randint(99)), max_episode_steps=5)
"""


def test_the_seed_reaches_all_that_is_built_and_a_resumed_run_keeps_it(run, command, tmp_path):
    (tmp_path / "random_parts.py").write_text(RANDOM_PARTS)
    words = [
        *("env=gym", "env.id=random_parts:Drawn-v0", "planned_episodes=4"),
        *("kernel=custom", "kernel._target_=random_parts.deep"),
        *("beta=custom", "beta._target_=random_parts.Jittery"),
    ]
    first, again = (run(*words, "episodes=4", name=name) for name in ("first", "again"))
    other = run(*words, "episodes=4", "seed=1", name="other")
    resumed, replayed = (run(*words, "episodes=2", name=name) for name in ("resumed", "replayed"))
    (replayed / "agent.pt").unlink()
    for folder in resumed, replayed:
        command(f"resume={folder}", "episodes=4")
    for folder in again, resumed, replayed:
        assert table(folder / "episodes.csv") == table(first / "episodes.csv")
    assert summary(other)["optimal_value"] != summary(first)["optimal_value"]

    unseeded = run("kernel=custom", "kernel._target_=random_parts.beyond_any_seed", "episodes=1")
    before = saved_lengthscale(unseeded)
    assert "learns again" not in command(f"resume={unseeded}", "episodes=2")
    assert before == saved_lengthscale(unseeded)


def saved_lengthscale(folder):
    return recipe(folder)["kernel"]["state"]["raw_lengthscale"].item()


def test_hparams_has_numbers_as_numbers(run):
    folder = run("env=kernel_mdp", "episodes=1", "agent.ridge=0.1", "beta.scale=2")
    content = events(folder).PluginTagToContent("hparams")
    shown = metadata.parse_session_start_info_plugin_data(content[metadata.SESSION_START_INFO_TAG])
    numbers = {
        key: x.number_value for key, x in shown.hparams.items() if x.HasField("number_value")
    }
    assert numbers["settings.agent.ridge"] == 0.1 and numbers["settings.beta.scale"] == 2
    assert numbers["settings.env.kwargs.size"] == 4
    assert "settings.kernel.lengthscale" not in shown.hparams  # as text it would spoil the column


LISTENER = """
from hydra.experimental.callback import Callback

class Listener(Callback):
    def on_job_end(self, config, job_return, **_):
        print("returned", job_return.return_value)
"""


@pytest.mark.parametrize("env", ["env=kernel_mdp", "env=gym env.id=CartPole-v1"])
def test_a_job_returns_what_a_sweeper_should_minimise(command, tmp_path, monkeypatch, env):
    (tmp_path / "listener.py").write_text(LISTENER)
    monkeypatch.syspath_prepend(tmp_path)
    words = ("-m", *env.split(), *QUIET, "+hydra.callbacks.own._target_=listener.Listener")
    for _ in "run", "found finished":
        returned = float(command(*words, "hydra.sweep.dir=s").split("returned")[1].split()[0])
        rows = table(tmp_path / "s/0/episodes.csv")
        mean = np.mean([float(row["return"]) for row in rows])
        assert returned == pytest.approx(float(rows[-1]["cumulative_regret"] or -mean))
    assert summary(tmp_path / "s/0")["mean_return"] == pytest.approx(mean)


def test_run_experiment_is_the_command(run, tmp_path):
    words = ["env=gridworld", "agent=kovi0", "experiment=textbook", *QUIET]
    by_command = run(*words)
    generators = torch.get_rng_state(), np.random.get_state()[1], random.getstate()
    results = [run_experiment(words, "a"), run_experiment(compose(words), tmp_path / "b")]
    assert torch.equal(generators[0], torch.get_rng_state()) and generators[2] == random.getstate()
    assert np.array_equal(generators[1], np.random.get_state()[1])
    for result, name in zip(results, "ab", strict=True):
        assert result == summary(tmp_path / name)
        assert table(tmp_path / name / "episodes.csv") == table(by_command / "episodes.csv")
    assert run_experiment(["resume=a", "episodes=4"])["episodes"] == 4

    partial = {"env": {"id": "CartPole-v1"}, "episodes": 1, "pictures": False}
    assert run_experiment(OmegaConf.create(partial))["status"] == "finished"
    assert len(list((tmp_path / "runs").iterdir())) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["agent.rigde=1"], "Unknown option agent.rigde"),
        (["env=nowhere"], "Choose from"),
        (["seed=0,1"], "sweep"),
        (["agent=novi", "kernel=rbf"], "Leave out kernel.name"),
        (["hydra.run.dir=x"], "folder="),
        ({"env": "gridworld"}, "a list such as"),
        (["resume=x"], "Leave out folder"),
    ],
)
def test_run_experiment_refuses_bad_options_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_experiment(options, tmp_path / "run")
    assert not list(tmp_path.iterdir())


OWN_APPLICATION = """
import hydra
from hydra.core.hydra_config import HydraConfig
import kgp_rl

@hydra.main(config_path="conf", config_name="config", version_base="1.3")
def main(config):
    folder = HydraConfig.get().runtime.output_dir
    kgp_rl.run_experiment(config, folder)
    kgp_rl.run_experiment(["env=kernel_mdp", "episodes=1", "pictures=false"], folder + "/inner")

kgp_rl.register_configs()
main()
"""


def test_our_groups_compose_in_an_application_of_the_users_own(run, tmp_path):
    (tmp_path / "conf/kernel").mkdir(parents=True)
    (tmp_path / "conf/config.yaml").write_text("defaults: [kgp_rl, _self_]\nepisodes: 3\n")
    (tmp_path / "conf/kernel/mine.yaml").write_text("defaults: [matern52]\n")
    (tmp_path / "own.py").write_text(OWN_APPLICATION)
    words = ["experiment=paper_gridworld", "pictures=false"]
    sweep = ["-m", "agent=kovi,ucbvi", "kernel=mine", "hydra.sweep.dir=s"]
    subprocess.run([sys.executable, "own.py", *sweep, *words], cwd=tmp_path, check=True)
    assert gains(tmp_path / "s/0") == gains(
        run(*words, "episodes=3", "agent=kovi", "kernel=matern52")
    )
    assert gains(tmp_path / "s/0") != gains(tmp_path / "s/1")
