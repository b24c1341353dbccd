"""The manual's examples run, and its references lead somewhere."""

import dataclasses
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, table

from kgp_rl.agents.config import AutoConfig
from kgp_rl.runs.config import RunConfig
from kgp_rl.utils.options import flatten

DOCS = ROOT / "docs"


@pytest.fixture(autouse=True)
def one_thread_in_each_process(monkeypatch):
    """More would spin while they wait for the core of another test."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.mark.parametrize(
    "page",
    [
        "your-environment",
        "deployment",
        "tracking",
        "rig",
        "identification",
        "sweeps",
        "research",
        "torch",
        "your-parts",
        "economic",
        "../README",
        "model-based",
    ],
)
def test_examples_run(page, tmp_path):
    """In a process of its own, because importing BoTorch changes GPyTorch's settings."""
    script = "import torch; torch.manual_seed(0)\n"
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.S):
        if name := re.match(r"(?:#|/\*) file: (\S+)", text):
            (tmp_path / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name[1]).write_text(text)
        elif kind == "python":
            script += text
        elif kind == "sh" and not text.startswith("make"):
            script += "".join(
                f"import subprocess; subprocess.run({_words(line)}, check=True)\n"
                for line in text.replace("\\\n", "").splitlines()
            )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr[-3000:]


def _words(line):
    program, *words = shlex.split(line)
    ours = program.startswith(("kgp-rl", "python"))
    return [str(Path(sys.executable).with_name(program)) if ours else program, *words]


def test_links_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for path, anchor in re.findall(r"(?<!\[0)\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [
                    re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles
                ]


def test_named_functions_and_tests_exist():
    text = "".join(page.read_text() for page in DOCS.glob("*.md"))
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests
    for path, name in re.findall(r"`([\w/]+\.py): (\w+)`", text):
        assert re.search(rf"(def|class) {name}\b", (ROOT / "kgp_rl" / path).read_text())


def test_every_option_is_explained():
    text = (DOCS / "configuration.md").read_text()
    keys = flatten(dataclasses.asdict(RunConfig())) | flatten(dataclasses.asdict(AutoConfig()))
    text += (DOCS / "logs.md").read_text()
    assert [key for key in keys if f"`{key}`" not in text] == ["name"]


def test_the_loop_against_an_opc_ua_server_learns_and_takes_over():
    done = subprocess.run(
        [sys.executable, ROOT / "examples/opc_ua.py"], capture_output=True, text=True, check=True
    )
    assert "reading missing" in done.stdout
    assert float(re.search(r"median error was ([\d.]+)", done.stdout)[1]) < 0.15


def test_the_reference_has_todays_docstrings():
    assert runpy.run_path(DOCS / "reference.py")["page"]() == (DOCS / "reference.md").read_text()


def printed_by(example, folder):
    words = [sys.executable, ROOT / f"examples/{example}.py"]
    text = subprocess.run(words, capture_output=True, text=True, check=True, cwd=folder).stdout
    return {name: float(number) for name, number in re.findall(r"(.+): (\S+)", text)}


def test_the_preset_of_the_researchers_tutorial_learns(run):
    (preset, *_) = re.findall(r"^kgp-rl (experiment=\w+)", (DOCS / "research.md").read_text(), re.M)
    regrets = [float(row["regret"]) for row in table(run(preset) / "episodes.csv")]
    assert sum(regrets[-20:]) < sum(regrets[:20]) / 4


def test_the_researchers_example(tmp_path):
    regrets = printed_by("researcher", tmp_path)
    assert max(regrets["kovi_proj"], regrets["kovi"]) < regrets["random"] / 2


def test_the_engineers_example(tmp_path):
    costs = printed_by("engineer", tmp_path)
    assert costs["policy"] < 0.8 * costs["PI"] and (tmp_path / "column.h").exists()


def test_the_torch_users_example(tmp_path):
    found = printed_by("torch_user", tmp_path)
    assert found["norm"] <= 2 and found["largest value"] <= 1 and found["largest gradient"] > 0
