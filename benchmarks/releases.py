"""The source of an earlier commit, and `kgp-rl` timed beside it."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
RELEASES = ("2b252f4", "407764f", "1d92af1")
"""Learning is compared with each, so that small losses cannot add up. The last is timed too."""
ON_PROCESSOR_CLOCK = (
    "import runpy, time; time.perf_counter = time.process_time; "
    "runpy.run_module('kgp_rl', run_name='__main__', alter_sys=True)"
)
"""Runs `kgp-rl` with its stopwatch on the processor's clock, which other work hardly disturbs."""


@contextmanager
def source_of(commit):
    """A folder from which that commit's package can be imported. None is the working tree."""
    if commit is None:
        yield compiled(ROOT)
        return
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", commit, "kgp_rl", "conf"], cwd=ROOT, stdout=subprocess.PIPE
        )
        if archive.returncode:
            sys.exit(f"Commit {commit} is not in this clone. Fetch the whole history.")
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        yield compiled(Path(folder))


def compiled(source):
    """As pip leaves it. Otherwise, where Python stores no bytecode, each run would compile it."""
    compileall.compile_dir(source / "kgp_rl", quiet=1)
    return source


class Process(NamedTuple):
    seconds: float
    gigabytes: float
    summaries: list[dict]


def process(*words, source=ROOT, processor_time=False):
    """The seconds, the peak gigabytes and the summaries of one `kgp-rl` process.

    With `processor_time`, its seconds and each summary's `agent_seconds` are processor seconds.
    """
    program = ["-c", ON_PROCESSOR_CLOCK] if processor_time else ["-m", "kgp_rl"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *program, *words, "progress=false"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(source)},
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = usage.ru_utime + usage.ru_stime if processor_time else time.perf_counter() - start
        if status:
            errors.seek(0)
            raise RuntimeError(f"kgp-rl {' '.join(words)} has failed:\n{errors.read()}")
        summaries = [json.loads(path.read_text()) for path in Path(folder).rglob("summary.json")]
        return Process(seconds, usage.ru_maxrss / 1e6, summaries)


def side_by_side(words, commits, repeats, processor_time=False):
    """For each commit, the median seconds, gigabytes, `agent_seconds` and regret of `kgp-rl WORDS`.

    The two take turns, so that a change in the machine's speed falls on both.
    """
    with source_of(commits[0]) as first, source_of(commits[1]) as second:
        pairs = [
            [process(*words, source=one, processor_time=processor_time) for one in (first, second)]
            for _ in range(repeats)
        ]
    return [medians(runs) for runs in zip(*pairs, strict=True)]


def on_one_core(start, sides):
    """`start(side)` for all sides at once, with the processes that it starts on one core of Linux.

    A virtual machine's speed can change by a third within seconds. Processes that share a core
    meet the same changes, so the ratio of their processor times is steady.
    """
    core = {min(os.sched_getaffinity(0))}
    with ThreadPoolExecutor(len(sides), "", os.sched_setaffinity, (0, core)) as pool:
        return list(pool.map(start, sides))


def medians(runs):
    return {
        "seconds": median(run.seconds for run in runs),
        "gigabytes": median(run.gigabytes for run in runs),
        "agent_seconds": median(run.summaries[0]["agent_seconds"] for run in runs),
        "regret": median(run.summaries[0]["cumulative_regret"] for run in runs),
    }
