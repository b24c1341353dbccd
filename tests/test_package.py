import ast
import graphlib
import re
import subprocess
import sys
import sysconfig
import tomllib

import pytest
from support import ROOT

import kgp_rl

MAY_IMPORT = {
    "errors": "",
    "utils": "",
    "core": "utils",
    "storage": "utils core",
    "data": "utils core",
    "logs": "utils core data",
    "gp": "utils core",
    "projection": "utils core gp",
    "value": "utils core storage gp projection model",
    "model": "utils core storage logs data gp",
    "control": "utils core storage data gp model projection value",
    "agents": "utils core storage logs data gp value model control",
    "envs": "utils core",
    "evaluation": "utils core gp projection value agents envs",
    "runs": "utils core storage logs data model agents envs evaluation",
    "reports": "utils core storage agents runs",
    "cli": "utils core storage logs gp value model agents runs reports",
}
UPWARD = {"storage/migrations/planner.py": "model control"}
"""An old planner gets its design and its trust from today's algorithm."""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_one_way():
    for path in (ROOT / "kgp_rl").rglob("*.py"):
        room = path.relative_to(ROOT / "kgp_rl").parts[0].removesuffix(".py")
        if room.startswith("__"):
            continue
        upward = UPWARD.get(path.relative_to(ROOT / "kgp_rl").as_posix(), "")
        allowed = f"errors {room} {MAY_IMPORT[room]} {upward}".split()
        for package, inner, *_ in (f"{name}.".split(".") for name in imports(path)):
            assert package != "kgp_rl" or inner in allowed, f"{path} imports {inner}"
            assert package not in ("hydra", "omegaconf") or room == "cli", path


def test_no_modules_import_each_other_in_a_circle():
    """Imports within functions count too."""
    paths = (ROOT / "kgp_rl").rglob("*.py")
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in paths}
    graph = {
        module: {m for name in imports(path) for m in (name, name.rpartition(".")[0])} & {*modules}
        for module, path in modules.items()
    }
    assert "kgp_rl.agents.policy" in graph["kgp_rl.agents.agent"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_agent_and_the_policy_know_no_algorithm():
    for name in ("agent", "trainer", "policy"):
        used = [n for n in imports(ROOT / f"kgp_rl/agents/{name}.py") if n.startswith("kgp_rl")]
        assert {n.split(".")[1] for n in used} <= {
            "errors",
            "utils",
            "core",
            "storage",
            "logs",
            "data",
            "agents",
        }


def test_importing_changes_no_global_state():
    script = """
import logging, sys, warnings, gpytorch, gymnasium, numpy, scipy.optimize, torch
def state():
    settings = gpytorch.settings
    return (
        torch.get_default_dtype(), torch.get_num_threads(), torch.get_rng_state().tolist(),
        numpy.random.get_state()[1].tolist(), list(warnings.filters), list(logging.root.handlers),
        settings.max_cholesky_size.value(), settings.fast_computations.solves.on(), list(sys.path),
    )
before = state()
import kgp_rl
with_hydra = {"run_experiment", "register_configs"}
globals().update({name: getattr(kgp_rl, name) for name in set(kgp_rl.__all__) - with_hydra})
env = gymnasium.make("CartPole-v1")
train(make_agent(env.observation_space, env.action_space, 50, agent="novi"), env, 2)
assert not {"hydra", "cvxpy", "botorch", "matplotlib"} & set(sys.modules)
from kgp_rl import *
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert sorted(kgp_rl._HOMES) == sorted(kgp_rl.__all__)


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version
    assert kgp_rl.__version__ == version


def test_the_default_agent_learns_without_the_slow_import_of_sympy():
    script = """
import sys, gymnasium
from kgp_rl import make_agent, train
env = gymnasium.make("CartPole-v1")
train(make_agent(env.observation_space, env.action_space, 50), env, 2)
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_reports_do_without_the_slow_import_of_torch():
    script = "import sys, kgp_rl.reports.report; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installs_and_runs_outside_the_checkout(source, tmp_path):
    def call(*words):
        return subprocess.run(
            words, cwd=tmp_path, check=True, capture_output=True, text=True
        ).stdout

    pip, options = (
        (sys.executable, "-m", "pip"),
        ("--no-deps", "--no-build-isolation", "--no-index"),
    )
    if source == "wheel":
        call(*pip, "wheel", *options, "-w", "dist", ROOT)
        (requirement,) = (tmp_path / "dist").iterdir()
    else:
        git = ("git", "--git-dir", tmp_path / "origin", "--work-tree", ROOT)
        call("git", "init", "--bare", "origin")
        call(*git, "add", "-A")
        call(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All")
        requirement = f"git+{(tmp_path / 'origin').as_uri()}"

    # The new environment borrows the dependencies, but not the link to the checkout.
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python, (packages,) = tmp_path / "env/bin/python", tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", "--ignore-installed", *options, requirement)
    assert call(python, "-c", "import kgp_rl; print(kgp_rl.__file__)").startswith(str(packages))
    program = (tmp_path / "env/bin/kgp-rl",) if source == "wheel" else (python, "-m", "kgp_rl")
    assert "cumulative regret" in call(*program, "experiment=paper_gridworld", "episodes=2")
