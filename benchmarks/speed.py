"""Whole runs, beside the paper's recipe, earlier releases and the plain routes.

Times are the processor's. Leave the machine idle all the same.
"""

from common import CLIFF, arguments, build, gym, row

# isort: split
import time
from functools import partial
from unittest import mock

import numpy as np
import paper_recipe
from releases import RELEASES, ROOT, medians, on_one_core, process, source_of

from kgp_rl import train
from kgp_rl.gp.kernels import covariance
from kgp_rl.projection import direct
from kgp_rl.value import regressions
from kgp_rl.value.setup import Setup
from kgp_rl.value.surrogates.base import Surrogate
from kgp_rl.value.surrogates.kernel import KernelSurrogate

PAPER = "experiment=paper_double_well"
REACHER = f"{gym('Reacher-v5')} env.reference_return=0 agent=gp_mpc episodes=15 pictures=false"
FAST_PATHS = {
    "kernels without GPyTorch's call": ("env=double_well", covariance, "_direct", lambda _: None),
    "all stages in one batch": (PAPER, regressions, "MAX_BATCHED", -1),
    "acting in NumPy": (PAPER, KernelSurrogate, "lookup", Surrogate.lookup),
    "the table": (f"{CLIFF} episodes=20", Setup, "surrogate", "kernel"),
    "the direct projection": (f"{PAPER} episodes=5", direct, "solve", lambda *_: None),
}
"""For each a run, and the patch that makes it take the plain route."""


def beside(commit, commands):
    """For today's code and for that commit's: the medians over `kgp-rl` with each of these."""
    with source_of(None), source_of(commit) as old:
        pairs = [
            on_one_core(partial(processor_run, command.split()), (ROOT, old))
            for command in commands
        ]
    return [medians(runs) for runs in zip(*pairs, strict=True)]


def processor_run(words, source):
    return process(*words, source=source, processor_time=True)


def aims(seeds):
    start = time.process_time()
    paper_recipe.run(seed=0, episodes=100)
    recipe = time.process_time() - start
    runs = [process(PAPER, "pictures=false", processor_time=True) for _ in range(5)]
    ours = np.median([run.summaries[0]["agent_seconds"] for run in runs])
    row("paper_double_well, against its recipe", f"{ours:.2f} s", f"1/{recipe / ours:.0f}")
    now, then = beside(RELEASES[-1], [""] * 5)
    ratio = now["seconds"] / then["seconds"]
    row(f"a bare kgp-rl, against {RELEASES[-1]}", f"{now['seconds']:.2f} s", f"{ratio:.2f}")
    for more in ("", "agent.history=0"):
        sides = beside("407764f", [f"{REACHER} {more} seed={seed}" for seed in seeds])
        now, then = (side["agent_seconds"] for side in sides)
        row(f"gp_mpc on Reacher {more}, against 407764f", f"{now:.2f} s", f"{now / then:.2f}")


def least_seconds(overrides):
    return min(train(*build(overrides, 0)).agent_seconds for _ in range(2))


def fast_paths(seeds):
    row("fast path", "run", "time without it, over that with it")
    for name, (overrides, *patch) in FAST_PATHS.items():
        fast = least_seconds(overrides)
        with mock.patch.object(*patch):
            row(name, overrides, f"{least_seconds(overrides) / fast:.1f}")


if __name__ == "__main__":
    arguments(__doc__, (aims, fast_paths), seeds=5)
