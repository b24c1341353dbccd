"""Names whatever learns worse or runs slower than in a release. It exits with 1 if anything does.

It uses only the public interface, so `--commit` can measure any release. The cases are in
`regress_cases.py`. Set JOBS to the number of processes that play them, if not 2.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import json
import logging
import multiprocessing
import sys
import time
import traceback
import warnings
from typing import NamedTuple

import numpy as np
from regress_cases import CASES
from releases import RELEASES, ROOT, side_by_side, source_of
from verdicts import failures, losses

RECORDS = ROOT / "benchmarks" / "results"
FIRST_SEED = 1000
"""No setting was chosen on these seeds, and no published figure uses them."""
REPEATS = 3
"""The runs of each timed job: the fewest whose median ignores one that was disturbed."""
TIMED = {
    "a bare kgp-rl": ("", {"seconds": 1.15, "gigabytes": 1.05}),
    "paper_double_well": (
        "experiment=paper_double_well pictures=false",
        {"agent_seconds": 1.15, "regret": 1.05},
    ),
    "gp_mpc with iLQR": (
        "env=gym env.id=Pendulum-v1 env.reference_return=0 agent=gp_mpc episodes=8 pictures=false",
        {"agent_seconds": 1.15},
    ),
    "gp_mpc with SQP": (
        "experiment=crane agent=gp_mpc pictures=false",
        {"agent_seconds": 1.15},
    ),
}
"""For each job its overrides, and the largest ratios to the release that are put down to noise."""


class Outcome(NamedTuple):
    """What one seed of a case has given."""

    scores: list[float]
    seconds: float
    error: str | None = None


def play_seed(case, seed):
    """An error is handed back as text, so that one broken case does not hide the others."""
    start = time.process_time()
    try:
        scores = [float(f"{score:.8g}") for score in case.run(seed)]
    except Exception:
        return Outcome([], time.process_time() - start, traceback.format_exc())
    return Outcome(scores, time.process_time() - start)


def play_cases(cases, commit):
    """Each case with its seeds' outcomes. A `commit` of None is the working tree."""
    with source_of(commit) as source:
        sys.path.insert(0, str(source))
        import kgp_rl.envs  # noqa: F401 (registers them)
        from kgp_rl import make_agent  # noqa: F401 (loads torch once, before the fork)

        with multiprocessing.get_context("fork").Pool(int(os.environ.get("JOBS", 2))) as pool:
            jobs = [
                pool.starmap_async(
                    play_seed, [(case, FIRST_SEED + i) for i in range(case.seeds)], chunksize=1
                )
                for case in cases
            ]
            for case, job in zip(cases, jobs, strict=True):
                yield case, job.get()


def measure(cases, commit):
    """The seeds' scores by name, and a line for each score that an error has kept from us."""
    scores = {}
    unmeasured = []
    for case, outcomes in play_cases(cases, commit):
        if errors := [outcome.error for outcome in outcomes if outcome.error]:
            print(errors[0], file=sys.stderr, flush=True)
            reason = errors[0].strip().splitlines()[-1]
            unmeasured += [f"{name}: NOT MEASURED. {reason}" for name in case.least]
            continue
        seconds = sum(outcome.seconds for outcome in outcomes)
        for index, (name, least) in enumerate(case.least.items()):
            scores[name] = [outcome.scores[index] for outcome in outcomes]
            failed = f"{failures(scores[name], least)} of {case.seeds} fail"
            print(f"{name}: {np.mean(scores[name]):.6g}, {failed} ({seconds:.0f} s)", flush=True)
    return scores, unmeasured


def record_of(commit):
    return RECORDS / f"regress.{commit}.jsonl"


def stored(commit):
    rows = map(json.loads, record_of(commit).read_text().splitlines())
    return {row["case"]: row["scores"] for row in rows}


def record(cases, commit):
    """Store a commit's scores. Those that it has for other cases are kept."""
    scores, unmeasured = measure(cases, commit)
    if record_of(commit).exists():
        scores = stored(commit) | scores
    lines = [json.dumps({"case": name, "scores": own}) + "\n" for name, own in scores.items()]
    record_of(commit).write_text("".join(lines))
    if unmeasured:
        print("\nLeft out:", *unmeasured, sep="\n")


def learns_worse(cases, commit, releases):
    """A line for each score that is worse than a release's, or that could not be measured."""
    records = {release: stored(release) for release in releases}
    scores, unmeasured = measure(cases, commit)
    yield from unmeasured
    for case in cases:
        for name, least in case.least.items():
            known = [release for release in releases if name in records[release]]
            if not known:
                print(f"{name}: no release has scores. Add them with --commit and --record.")
            if name not in scores:
                continue
            for release in known:
                for loss in losses(records[release][name], scores[name], least, case.paired):
                    yield f"{name}: {loss} in {release}"


def runs_slower(jobs, commit, release):
    """A line for each figure of a timed job that is over its limit. Seconds are the processor's."""
    for name in jobs:
        overrides, limits = TIMED[name]
        now, before = side_by_side(
            overrides.split(), (commit, release), REPEATS, processor_time=True
        )
        for key, limit in limits.items():
            ratio = now[key] / before[key]
            line = f"{name}: {key} {now[key]:.3g}, {ratio:.2f} of {release}'s"
            print(line, flush=True)
            if ratio > limit:
                yield line


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART_OF_NAME", help="only the cases that have one of these"
    )
    parser.add_argument(
        "--timings", action="store_true", help="only the timed jobs, among which the parts choose"
    )
    parser.add_argument("--commit", help="measure this commit, and not the working tree")
    parser.add_argument("--against", nargs="+", default=RELEASES, metavar="RELEASE")
    parser.add_argument("--record", action="store_true", help="store the scores of --commit")
    given = parser.parse_args()

    if given.record and (given.timings or not given.commit):
        parser.error("--record needs --commit, and stores no timings.")
    names = list(TIMED) if given.timings else [name for case in CASES for name in case.least]
    for part in given.parts:
        if not is_chosen(names, [part]):
            parser.error(f"Nothing is named {part}. There are:\n" + "\n".join(names))
    return given


def is_chosen(names, parts):
    return not parts or any(part in name for part in parts for name in names)


def main():
    given = arguments()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    cases = [case for case in CASES if is_chosen(case.least, given.parts)]
    if given.record:
        record(cases, given.commit)
        return

    worse = []
    if not given.timings:
        worse += learns_worse(cases, given.commit, given.against)
    if given.timings or not given.parts:
        jobs = [name for name in TIMED if is_chosen([name], given.parts)]
        worse += runs_slower(jobs, given.commit, given.against[-1])
    print("\nWorse:" if worse else "\nNothing is worse.", *worse, sep="\n")
    sys.exit(bool(worse))


if __name__ == "__main__":
    main()
