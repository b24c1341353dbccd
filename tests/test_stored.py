"""Files that a release stored open in every later one. Never write those in stored/ again."""

import shutil

import numpy as np
import pytest
from support import ROOT, summary, table

from kgp_rl import load_agent, load_policy

STORED = ROOT / "tests" / "stored"
BETWEEN_THE_BOUNDS = [[0.88, 328, 310.714], [0.88, 332, 291.503], [0.7, 330, 304.691]]
"""States and actions of the stored `auto` policies, each as the commit that wrote it acted."""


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
        assert np.allclose(policy(states, 1), q)
    else:
        expected = np.loadtxt(stored / "actions.txt")
        if stored.name == "auto":
            expected = np.vstack([expected, BETWEEN_THE_BOUNDS])
        actions = [policy.act(row[:2], 0) for row in expected]
        assert np.allclose(actions, expected[:, 2:], rtol=0, atol=0.05)

    folder = shutil.copytree(stored, tmp_path / "run")
    assert "mean return" in command("run", program="kgp-rl-eval")
    assert "mean return" in command("run", program="kgp-rl-report")
    notices = command("resume=run", "episodes=3")
    assert ("learns again" in notices) == (stored.parent.name == "1")
    assert table(folder / "transitions.csv")[: len(rows)] == rows
    assert table(folder / "episodes.csv")[:2] == table(stored / "episodes.csv")
    assert summary(folder)["episodes"] == 3
