import json

import numpy as np
import pytest
from support import events, table

from kgp_rl.reports import tables
from kgp_rl.runs.config import run_config
from kgp_rl.runs.folder import RunFolder, write_json


@pytest.fixture
def fake(tmp_path):
    """Writes a run whose regret is `rate` in every episode."""

    def write(name, agent, seed, rate, episodes=4, status="finished", **options):
        folder = RunFolder(tmp_path / "sweep" / name)
        folder.path.mkdir(parents=True)
        values = {"env": {"id": "Task-v0"}, "agent": {"name": agent}, "beta": {"name": "scaled"}}
        folder.write_config(
            run_config({**values, "seed": seed, "episodes": episodes, **options}), ""
        )
        write_json(folder.summary, {"status": status, "error": "the motor is too hot"})
        rows = [f"{i},5,{1 - rate},{rate},{rate * (i + 1)}\n" for i in range(episodes)]
        folder.episodes.write_text(
            "episode,steps,return,regret,cumulative_regret\n" + "".join(rows)
        )

    return write


def test_numbers_verdicts_and_files(fake, command, tmp_path):
    rates = np.array([0.1, 0.2, 0.15, 0.3, 0.25])
    for agent, shift in (("kovi", 0), ("kovi0", 0.01), ("random", 2)):
        for seed, rate in enumerate(rates):
            fake(f"{agent}-{seed}", agent, seed, rate + shift)
    fake("crashed", "kovi", 5, 9.0, status="failed")
    fake("going", "kovi", 6, 9.0, status="running")
    fake("longer", "kovi", 7, 9.0, episodes=8)
    fake("the-twin", "kovi", 0, 9.0)
    output = command("sweep", "--out", "out", program="kgp-rl-report")

    first = table(tmp_path / "out/summary.csv")[0]
    error = rates.std(ddof=1) / 5**0.5
    assert (first.pop("group"), first.pop("runs")) == ("episodes=4 agent=kovi", "5")
    assert list(map(float, first.values())) == pytest.approx(
        [4, 0.8, 4 * error, 0.2, error, 0.8, error]
    )
    verdicts = [row["verdict"] for row in table(tmp_path / "out/differences.csv")]
    assert verdicts == ["within noise", "first is better", "first is better"]
    for expected in (
        "0.80 ± 0.14",
        "for 3 comparison",
        "crashed: it failed",
        "going: it is unfinished",
    ):
        assert expected in output
    assert "not compared: sweep/longer" in output
    assert "twin: it repeats" in output
    assert r"0.80 $\pm$ 0.14" in (tmp_path / "out/summary.tex").read_text()
    assert "| 0.80 ± 0.14 |" in (tmp_path / "out/summary.md").read_text()
    assert (tmp_path / "out/curves.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "out/curves.png").read_bytes().startswith(b"\x89PNG")
    board = events(min((tmp_path / "out/tensorboard").iterdir()))
    assert board.Scalars("cumulative_regret/upper")[-1].value == pytest.approx(0.8 + 4 * error)


def test_runs_from_before_an_option_existed_group_with_later_ones(run, command, tmp_path):
    for seed in range(3):
        folder = run("env=gridworld", "episodes=2", f"seed={seed}", name=f"sweep/{seed}")
    stored = json.loads((folder / "config.json").read_text())
    config = stored["config"]
    del config["agent"]["probe"], config["agent"]["epsilon"], config["kernel"]["degree"]
    del config["beta"]["scale"], config["env"]["min_value"], config["data"]
    (folder / "config.json").write_text(json.dumps(stored))
    command("sweep", program="kgp-rl-report")
    assert [row["runs"] for row in table(tmp_path / "report/summary.csv")] == ["3"]


def test_users_text_stays_text(fake, command, tmp_path):
    for seed, text in enumerate(("=1+1", r"$\nope{ a|b <i>&../x")):
        fake(str(seed), "kovi", seed, 0.1, data=text)
    assert "too few runs" in command("sweep", program="kgp-rl-report")
    assert table(tmp_path / "report/summary.csv")[0]["group"] == "data==1+1"
    assert len(list((tmp_path / "report/tensorboard").iterdir())) == 2
    assert tables.markdown_text("a|b <i> *x* kovi_proj") == r"a\|b &lt;i&gt; \*x\* kovi_proj"
    assert r"\$\textbackslash{}nope\{ a" in (tmp_path / "report/summary.tex").read_text()


def test_nothing_to_report(fake, command):
    assert "not a folder" in command("sweep", program="kgp-rl-report", status=1)
    fake("going", "kovi", 0, 1.0, status="interrupted")
    assert "no finished run" in command("sweep", program="kgp-rl-report", status=1)
