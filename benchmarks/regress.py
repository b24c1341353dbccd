"""Names whatever learns worse or runs slower than in a release. It exits with 1 if anything does.

It uses only the public interface, so `--commit` can measure any release.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import json
import multiprocessing
import sys
import warnings
from typing import NamedTuple

import gymnasium
import numpy as np
import tasks  # noqa: F401
from releases import ROOT, side_by_side, source_of
from verdicts import losses

RECORDS = ROOT / "benchmarks" / "results"
RELEASES = ("2b252f4", "407764f")
"""Learning is compared with each, so that small losses cannot add up. The last is timed too."""
FIRST_SEED = 1000
"""No setting was chosen on these seeds, and no published figure uses them."""
TIMED = {
    "a bare kgp-rl": ((), {"seconds": 1.15, "gigabytes": 1.05}),
    "paper_double_well": (
        ("experiment=paper_double_well", "pictures=false"),
        {"agent_seconds": 1.15, "regret": 1.05},
    ),
}
"""For each job its overrides, and the largest ratios to the release that are put down to noise."""


class Case(NamedTuple):
    """A seed fails if its score is under `least`."""

    agent: str
    task: str
    episodes: int
    seeds: int
    least: float
    score: str = "return"
    """The mean `return`, that of the `late` half or of the `frozen` policy, or `-regret`."""
    horizon: int | None = None
    shift: float = 0.0
    """Is added to every reward, and taken off the returns again."""

    @property
    def name(self):
        task = f"{self.task} {self.shift:+}" if self.shift else self.task
        return f"{self.agent}, {task}, {self.score} in {self.episodes} episodes"


CASES = [
    Case("kovi_proj", "Marsh-v0", 20, 20, -50, "late"),
    Case("kovi_proj", "Plain-v0", 20, 10, -50, "late"),
    Case("kovi_proj", "Slope-v0", 20, 10, -60, "late"),
    Case("kovi_proj", "Maze-v0", 25, 10, -30, "late"),
    Case("kovi_proj", "FuelCar-v0", 12, 10, -195, "late"),
    Case("kovi_proj", "Corridor-v0", 20, 10, 0.3),
    Case("kovi_proj", "LongCorridor-v0", 35, 10, 0.1),
    Case("kovi_proj", "ShuffledSea-v0", 120, 6, 0.1),
    Case("kovi_proj", "BoxSea-v0", 100, 4, 0.1),
    Case("kovi_proj", "RiverSwim-v0", 60, 10, 1),
    Case("kovi_proj", "Band-v0", 15, 8, 33),
    Case("kovi_proj", "Steering-v0", 20, 6, -15, "late"),
    Case("kovi_proj", "kgp_rl/DoubleWell-v0", 25, 10, -8, "-regret"),
    Case("kovi_proj", "kgp_rl/InertialWell-v0", 12, 10, -5, "-regret"),
    Case("kovi_proj", "kgp_rl/GridWorld-v0", 50, 10, -60, "-regret"),
    Case("kovi_proj", "kgp_rl/KernelMDP-v0", 50, 8, -14, "-regret"),
    Case("kovi_proj", "CliffWalking-v1", 20, 10, -1700, "-regret", 50),
    Case("kovi_proj", "FrozenLake-v1", 60, 8, -35, "-regret"),
    Case("kovi_proj", "MountainCar-v0", 10, 10, -160),
    Case("kovi_proj", "NoisyMountainCar-v0", 15, 8, -150, "late"),
    Case("kovi_proj", "MountainCarContinuous-v0", 8, 10, 80, "late"),
    Case("kovi_proj", "Acrobot-v1", 10, 10, -130, "frozen"),
    Case("kovi_proj", "CartPole-v1", 20, 8, 150, "late"),
    Case("kovi_proj", "Pendulum-v1", 20, 10, -450, "late"),
    Case("kovi_proj", "Pendulum-v1", 20, 6, -450, "late", shift=1000),
    Case("kovi_proj", "kgp_rl/Reactor-v0", 10, 8, -150, "frozen"),
    Case("kovi_proj", "kgp_rl/Heater-v0", 10, 20, -200, "frozen"),
    Case("auto", "Marsh-v0", 16, 6, -50, "late"),
    Case("auto", "kgp_rl/DoubleWell-v0", 15, 5, -8, "-regret"),
    Case("auto", "MountainCar-v0", 8, 5, -150, "late"),
    Case("auto", "Pendulum-v1", 4, 6, -350, "late"),
    Case("auto", "CartPole-v1", 8, 5, 400, "late"),
    Case("auto", "kgp_rl/SwingUp-v0", 8, 5, 15, "late"),
    Case("auto", "kgp_rl/Heater-v0", 5, 5, -100, "frozen"),
    Case("auto", "kgp_rl/SlowHeater-v0", 6, 5, -120, "frozen"),
    Case("auto", "kgp_rl/Zones-v0", 5, 5, -30, "frozen"),
    Case("auto", "kgp_rl/FourTanks-v0", 5, 5, -6, "frozen"),
    Case("auto", "kgp_rl/Reactor-v0", 5, 5, -15, "frozen"),
    Case("auto", "kgp_rl/Linear-v0", 5, 5, -400, "frozen"),
]


def score(case, seed):
    from kgp_rl import make_agent, train

    env = gymnasium.make(case.task, max_episode_steps=case.horizon)
    spaces, horizon = (env.observation_space, env.action_space), env.spec.max_episode_steps
    agent = make_agent(*spaces, horizon, seed, agent=case.agent)
    paid = gymnasium.wrappers.TransformReward(env, lambda r: r + case.shift) if case.shift else env
    result = train(agent, paid, case.episodes)
    if case.score == "frozen":
        policy = agent.policy()
        return np.mean([played(policy, env, horizon, start) for start in range(4)])
    if case.score == "-regret":
        return -result.cumulative_regret
    returns = result.returns - case.shift * result.steps
    return returns[case.episodes // 2 if case.score == "late" else 0 :].mean()


def played(policy, env, horizon, seed):
    (observation, _), total = env.reset(seed=seed), 0.0
    for step in range(horizon):
        observation, reward, terminated, truncated, _ = env.step(policy.act(observation, step))
        total += reward
        if terminated or truncated:
            break
    return total


def measure(cases, source):
    """Each case with its scores. Those whose task or agent that source lacks are left out."""
    sys.path.insert(0, str(source))
    import kgp_rl.envs  # noqa: F401
    from kgp_rl import make_agent  # noqa: F401 (loads torch once, before the fork)

    cases = [case for case in cases if (source / f"conf/agent/{case.agent}.yaml").exists()]
    cases = [case for case in cases if case.task in gymnasium.registry]
    with multiprocessing.get_context("fork").Pool(int(os.environ.get("JOBS", 2))) as pool:
        jobs = [
            pool.starmap_async(score, [(case, FIRST_SEED + i) for i in range(case.seeds)], 1)
            for case in cases
        ]
        for case, job in zip(cases, jobs, strict=True):
            yield case, [float(f"{x:.8g}") for x in job.get()]


def record_of(commit):
    return RECORDS / f"regress.{commit}.jsonl"


def stored(commit):
    rows = map(json.loads, record_of(commit).read_text().splitlines())
    return {row["case"]: row["scores"] for row in rows}


def slower(commit, release):
    for name, (words, limits) in TIMED.items():
        now, before = side_by_side(words, (commit, release), 3)
        for key, limit in limits.items():
            ratio = now[key] / before[key]
            print(line := f"{name}: {key} {now[key]:.3g}, {ratio:.2f} of {release}'s", flush=True)
            if ratio > limit:
                yield line


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a part of the cases' names")
    parser.add_argument("--commit", help="measure this commit, and not the working tree")
    parser.add_argument("--against", nargs="+", default=RELEASES, metavar="RELEASE")
    parser.add_argument("--record", action="store_true", help="store the scores of --commit")
    given = parser.parse_args()
    cases = [case for case in CASES if given.only in case.name]
    if not cases or (given.record and not given.commit):
        parser.error("--record needs --commit." if cases else f"No case is named {given.only}.")
    warnings.simplefilter("ignore")
    records = {} if given.record else {release: stored(release) for release in given.against}
    scores, worse = {}, []
    with source_of(given.commit) as source:
        for case, now in measure(cases, source):
            scores[case.name], failed = now, sum(not x >= case.least for x in now)
            print(f"{case.name}: {np.mean(now):.6g}, {failed} of {len(now)} fail", flush=True)
            known = {
                key: record[case.name] for key, record in records.items() if case.name in record
            }
            for release, before in known.items():
                worse += [f"{case.name}: {x} in {release}" for x in losses(before, now, case.least)]
            if records and not known:
                print("    No release has scores for it. Add them with --commit and --record.")
    if given.record:
        kept = stored(given.commit) if given.only and record_of(given.commit).exists() else {}
        lines = (json.dumps({"case": k, "scores": v}) + "\n" for k, v in (kept | scores).items())
        record_of(given.commit).write_text("".join(lines))
        return
    if not given.only:
        worse += slower(given.commit, given.against[-1])
    print("\nWorse:" if worse else "\nNothing is worse.", *worse, sep="\n")
    sys.exit(bool(worse))


if __name__ == "__main__":
    main()
