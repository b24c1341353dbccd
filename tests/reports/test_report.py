import json
import shutil

import numpy as np
import pytest
from scipy import stats
from support import ROOT, events, table

from kgp_rl.reports import curves, tables
from kgp_rl.reports.groups import find_groups
from kgp_rl.runs.config import run_config
from kgp_rl.runs.folder import RunFolder, StoredRun, write_json


@pytest.fixture
def fake(tmp_path):
    """Writes a run whose regret is `rate` in every episode."""

    def write(name, agent, seed, rate, episodes=4, status="finished", returns=None, **options):
        folder = RunFolder(tmp_path / "sweep" / name)
        folder.path.mkdir(parents=True)
        values = {"env": {"id": "Task-v0"}, "agent": {"name": agent}, "beta": {"name": "scaled"}}
        config = run_config({**values, "seed": seed, "episodes": episodes, **options})
        folder.write_config(StoredRun(config, started_in=""))
        write_json(folder.summary, {"status": status, "error": "the motor is too hot"})
        rows = [f"{i},5,{1 - rate},{rate},{rate * (i + 1)}\n" for i in range(episodes)]
        header = "episode,steps,return,regret,cumulative_regret\n"
        if returns:
            rows = [
                f"{i},{10 + seed},{x},{2 * x if i % 2 else ''}\n" for i, x in enumerate(returns)
            ]
            header = "episode,steps,return,eval_return\n"
        folder.episodes.write_text(header + "".join(rows))

    return write


def test_numbers_verdicts_and_files(fake, command, tmp_path):
    rates = np.array([0.1, 0.2, 0.15, 0.3, 0.25])
    for agent, shift in (("kovi", 0), ("kovi0", 0.01), ("random", 2)):
        for seed, rate in enumerate(rates):
            fake(f"{agent}-{seed}", agent, seed + 10 * (agent == "kovi0"), rate + shift)
    fake("crashed", "kovi", 5, 9.0, status="failed")
    fake("going", "kovi", 6, 9.0, status="running")
    fake("longer", "kovi", 7, 9.0, episodes=8)
    fake("the-repeat", "kovi", 0, 9.0)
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
    assert "repeat: it repeats" in output
    assert r"0.80 $\pm$ 0.14" in (tmp_path / "out/summary.tex").read_text()
    assert "| 0.80 ± 0.14 |" in (tmp_path / "out/summary.md").read_text()
    assert (tmp_path / "out/curves.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "out/curves.png").read_bytes().startswith(b"\x89PNG")
    board = events(min((tmp_path / "out/tensorboard").iterdir()))
    assert board.Scalars("cumulative_regret/upper")[-1].value == pytest.approx(0.8 + 4 * error)


@pytest.mark.parametrize(
    ("flags", "metric", "difference", "verdict"),
    [
        ("", "mean_return", -21.5, "second is better"),
        ("--last 2", "last_2_return", 6.5, "first is better"),
        ("--eval", "mean_eval_return", 10, "first is better"),
        ("--eval --last 1", "last_1_eval_return", 16, "first is better"),
        ("--threshold 3 --last 2 --steps", "steps_to_threshold", -11, "first is better"),
        ("--threshold 6 --eval", "steps_to_threshold", -22, "first is better"),
    ],
)
def test_the_user_chooses_the_question(fake, command, tmp_path, flags, metric, difference, verdict):
    for seed in range(3):
        fake(f"a{seed}", "kovi", seed, 0, returns=[-100, 3, 6, 9])
        fake(f"b{seed}", "random", seed, 0, returns=[1, 1, 1, 1])
    output = command("sweep", *flags.split(), program="kgp-rl-report")
    (row,) = table(tmp_path / "report/differences.csv")
    assert (row["metric"], float(row["difference"]), row["verdict"]) == (
        metric,
        difference,
        verdict,
    )
    assert ("3 of 3 runs of agent=random never" in output) == ("threshold" in flags)
    assert "only 4 episodes" in command("sweep", "--last", "5", program="kgp-rl-report", status=1)


@pytest.mark.parametrize(
    ("other_seeds", "paired"),
    [(range(8), 8), (range(7, -1, -1), 8), (range(1, 8), 7), (range(5, 13), 0), (range(8, 16), 0)],
)
def test_runs_that_share_seeds_are_compared_in_pairs(fake, command, tmp_path, other_seeds, paired):
    rng = np.random.default_rng(0)
    first = rng.uniform(1, 2, 16)
    second = first + rng.normal(0.05, 0.01, 16)
    for agent, seeds, rates in ("kovi", range(8), first), ("kovi0", other_seeds, second):
        for number, seed in enumerate(seeds):
            fake(f"{agent}-{number:02}", agent, seed, rates[seed], episodes=1)
    command("sweep", program="kgp-rl-report")
    (row,) = table(tmp_path / "report/differences.csv")
    test = stats.ttest_ind(first[:8], second[other_seeds], equal_var=False)
    if paired:
        test = stats.ttest_rel(first[other_seeds], second[other_seeds])
    assert [float(row["lower"]), float(row["upper"])] == pytest.approx(test.confidence_interval())
    assert int(row["paired_seeds"]) == paired
    assert row["verdict"] == ("first is better" if paired else "within noise")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            [
                {"kernel": {"name": "rbf"}},
                {"kernel": {"name": "ntk"}},
                {"kernel": {"_target_": "K"}},
            ],
            ["kernel=rbf", "kernel=ntk", "kernel=K"],
        ),
        (
            [{"kernel": {"_target_": "K"}}, {"kernel": {"_target_": "K", "nu": 2}}],
            ["agent=kovi", "kernel.nu=2"],
        ),
        (
            [{"beta": {"name": "log"}}, {"beta": {"scale": 2}}, {"beta": {"scale": 3}}],
            ["beta=log", "beta=scaled beta.scale=2", "beta=scaled beta.scale=3"],
        ),
        (
            [{"env": {"id": "A", "kwargs": {"size": 4}}}, {"env": {"id": "B", "horizon": 9}}],
            ["env.id=A", "env.id=B env.horizon=9"],
        ),
    ],
)
def test_a_label_says_what_sets_its_group_apart(fake, tmp_path, options, expected):
    for number, own in enumerate(options):
        fake(str(number), "kovi", 0, 1.0, **own)
    assert [group.label for group in find_groups([tmp_path])[0]] == expected


def test_the_theorys_figure_has_the_panels_that_the_runs_have(run, command, tmp_path):
    run("env=kernel_mdp", "episodes=2", "agent=kovi", name="sweep/0")
    run("env=kernel_mdp", "episodes=2", "diagnostics=true", name="sweep/1")
    groups, _ = find_groups([tmp_path / "sweep"])
    for members, panels in (groups[:1], 3), (groups, len(curves.THEORY)):
        assert len(curves.figure_of(members, curves.THEORY, against_steps=False).axes) == panels
    command("sweep", program="kgp-rl-report")
    assert (tmp_path / "report/theory.png").exists()
    command(run("agent=random", "episodes=2"), program="kgp-rl-report")
    assert not (tmp_path / "report/theory.png").exists()


def test_a_bad_first_episode_does_not_squash_the_plot(fake, tmp_path):
    for seed in range(2):
        fake(str(seed), "kovi", seed, 0, episodes=6, returns=[-1e4, 1, 2, 3, 4, 5])
    plot = curves.figure_of(find_groups([tmp_path])[0], curves.COLUMNS, against_steps=True).axes[0]
    assert plot.get_ylim() == pytest.approx((-1, 5.4))
    assert "go down to -1e+04" in plot.get_title("left")
    assert plot.lines[0].get_xdata()[[0, -1]].tolist() == [11, 60]


def test_scores_over_tasks_do_not_depend_on_their_units(fake, command, tmp_path):
    for task, unit, rates in (("A-v0", 1, (1, 2, 5)), ("B-v0", 1000, (3, 1, 5))):
        for agent, rate in zip(("kovi", "novi", "random"), rates, strict=True):
            for seed in range(3):
                own = unit * (rate + 0.1 * (seed - 1))
                fake(f"{task}{agent}{seed}", agent, seed, own, env={"id": task})
    assert "Over all tasks" in command("sweep", program="kgp-rl-report")
    rows = table(tmp_path / "report/aggregate.csv")
    assert [row["setting"] for row in rows] == ["agent=novi", "agent=kovi", "agent=random"]
    assert [float(row["score"]) for row in rows] == pytest.approx([0.875, 0.75, 0])
    assert float(rows[0]["upper"]) - 0.875 == pytest.approx(2.776 * 0.025 / 6**0.5, 1e-3)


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


def test_linked_runs_are_read_once_and_a_dead_link_is_named(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    shutil.copytree(ROOT / "tests/stored/4/ucbvi", tmp_path / "scratch/run")
    links = {"sweep": "scratch", "same": "scratch/run", "loop": "runs", "gone": "unmounted"}
    for name, target in links.items():
        (runs / name).symlink_to(tmp_path / target)
    (group,), (note,) = find_groups([runs])
    assert list(group.runs.values()) == [runs / "same"]
    assert note.startswith(f"Left out {runs / 'gone'}: it is a link")
