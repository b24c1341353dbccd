"""The source of an earlier commit, and `kgp-rl` timed beside it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]


@contextmanager
def source_of(commit):
    """A folder from which that commit's package can be imported. None is the working tree."""
    if commit is None:
        yield ROOT
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", commit, "kgp_rl", "conf"], cwd=ROOT, stdout=subprocess.PIPE
        )
        if archive.returncode:
            sys.exit(f"Commit {commit} is not in this clone. Fetch the whole history.")
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        yield Path(folder)


def process(*words, source=ROOT):
    """The seconds, the peak gigabytes and the summaries of one `kgp-rl` process."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "kgp_rl", *words, "progress=false"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(source)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        summaries = [json.loads(path.read_text()) for path in Path(folder).rglob("summary.json")]
        return seconds, usage.ru_maxrss / 1e6, summaries


def side_by_side(words, commits, repeats):
    """For each commit, the median seconds, gigabytes, `agent_seconds` and regret of `kgp-rl WORDS`.

    The two take turns, so that a change in the machine's speed falls on both.
    """
    with source_of(commits[0]) as first, source_of(commits[1]) as second:
        runs = [[process(*words, source=one) for one in (first, second)] for _ in range(repeats)]
    figures = [
        [
            [*usage, summary["agent_seconds"], summary["cumulative_regret"]]
            for *usage, (summary,) in pair
        ]
        for pair in runs
    ]
    names = ("seconds", "gigabytes", "agent_seconds", "regret")
    return [dict(zip(names, own, strict=True)) for own in np.median(figures, 0).tolist()]
