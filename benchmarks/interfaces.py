"""The time of each interface that users call, beside the last release and beside a peer.

Each job of `interface_jobs.py` has a small input, and one that is ten times larger. No code was
tuned on these. Times are the processor's, and each is the mean of `--seeds` runs.
"""

from common import arguments, row

# isort: split
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import mean

from releases import RELEASES, ROOT, compiled, on_one_core, source_of

SCRIPT = Path(__file__).with_name("interface_jobs.py")
JOBS = "run", "sweep", "identify", "train", "from_log", "act", "posterior", "projection"
PEERS = {"act": "do-mpc", "posterior": "GPyTorch", "projection": "cvxpylayers"}


def timed(job, scale, source):
    with tempfile.TemporaryDirectory() as folder:
        printed = subprocess.check_output(
            [sys.executable, SCRIPT, job, str(scale)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(source)},
        )
    return json.loads(printed.splitlines()[-1])


def means(job, scale, release, repeats):
    """For us, the release and any peer: the seconds by call."""
    sides = [(job, scale, ROOT), (job, scale, release)]
    if job in PEERS:
        sides.append((f"peer_{job}", scale, ROOT))
    turns = [on_one_core(lambda side: timed(*side), sides) for _ in range(repeats)]
    return [
        {call: mean(run[call] for run in runs) for call in runs[0]}
        for runs in zip(*turns, strict=True)
    ]


def readable(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1e3 * seconds:.2g} ms"


def table(seeds):
    """Set ONLY to the names of some jobs, to time just those."""
    row("interface", "small; large", f"over {RELEASES[-1]}", "over the peer")
    compiled(ROOT)
    with source_of(RELEASES[-1]) as release:
        for job in os.environ.get("ONLY", " ".join(JOBS)).split():
            sizes = [means(job, scale, release, len(seeds)) for scale in (1, 10)]
            for call in sizes[0][0]:
                ours = "; ".join(readable(size[0][call]) for size in sizes)
                ratios = [
                    "; ".join(f"{size[0][call] / size[side][call]:.3g}" for size in sizes)
                    for side, others in enumerate(sizes[0])
                    if side and call in others
                ]
                row(call, ours, ratios[0], f"{ratios[1]} of {PEERS[job]}" if ratios[1:] else "")


if __name__ == "__main__":
    arguments(__doc__, (table,), seeds=2)
