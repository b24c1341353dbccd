"""What each rule of the planner's search earned: one switched off at a time.

It measures COMMIT, the last that had them all. A cell is the change of the mean return, as a share
of its size, with its standard error over paired seeds. A task that never reaches a rule is not run.
Name tasks to measure only those, and keep the stored rows of the others.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import json
import multiprocessing
import pkgutil
import sys
import warnings

import gymnasium
import numpy as np
from releases import ROOT, source_of

COMMIT, SEEDS = "145b326", range(100, 104)
TASKS = {
    "Pendulum": ("Pendulum-v1", 3, None),
    "SwingUp": ("kgp_rl/SwingUp-v0", 5, None),
    "CartPole": ("CartPole-v1", 4, 100),
    "DoublePole": ("InvertedDoublePendulum-v5", 10, 40),
    "Reacher": ("Reacher-v5", 5, None),
    "Reactor": ("kgp_rl/Reactor-v0", 3, None),
    "FourTanks": ("kgp_rl/FourTanks-v0", 3, None),
    "Heater": ("kgp_rl/Heater-v0", 5, None),
    "Linear": ("kgp_rl/Linear-v0", 2, None),
}
"""Each with its episodes and its horizon. The score is the mean return after the first episode."""
USUAL, ENDING = " ".join(TASKS), "CartPole DoublePole Reactor"
LEARNED = "Pendulum SwingUp Reacher Reactor FourTanks Heater"
RULES = {
    "none": (USUAL, {}),
    "the tail's weight": (USUAL, {"constants:TAIL": 0}),
    "an LQR after a settled plan": (
        USUAL,
        {"newton:repeated_cost": lambda costs, moves, *_: 0 * moves[..., : moves.shape[1]]},
    ),
    "the barrier on actions": (USUAL, {"constants:BARRIER": 0.0}),
    "random changes": (USUAL, {"constants:RANDOM_TRIALS": 0}),
    "restarts": (USUAL, {"constants:RESTART_AGE": 10**9}),
    "a plan from rest": (
        USUAL,
        {
            "search:Search._from_rest": lambda self, plans, which, state, left: self._from_random(
                plans, np.array([which]), state, left, np.random.default_rng(left)
            )
        },
    ),
    "a new plan after a surprise": (USUAL, {"constants:SURPRISE": np.inf}),
    "a refit when a spread doubles": (USUAL, {"constants:RESCALE_GROWTH": np.inf}),
    "the secant's curvature": (LEARNED, {"expansion:Expansion._secant": lambda *_: 0.0}),
    "one term in place of several": (LEARNED, {"reward:single_term": lambda x, y, usual: usual}),
    "moving unseen kinks away": (LEARNED, {"trend:_without_unseen_kinks": lambda terms, x: terms}),
    "a power of the reward for each plan": ("SwingUp", {"constants:POWERS": (1.0,) * 4}),
    "survival beyond the plan": (ENDING, {"constants:SURVIVAL": 0}),
    "risk away from limits": (ENDING, {"constants:MAX_BASE_RISK": 0.0}),
    "rival limits": (ENDING, {"endings:Endings._contested": []}),
    "a GP for other endings": (ENDING, {"endings:_smooth": lambda *_: None}),
    "a longer first search after endings": (ENDING, {"constants:RISKY_FIRST_ITERATIONS": 12}),
    "each discrete action first": ("CartPole", {"constants:FIRST_ACTIONS": 0}),
}


def score(changes, task, seed):
    from kgp_rl import make_agent, train

    for name, value in RULES[changes][1].items():
        module, _, path = name.partition(":")
        owner, _, attribute = path.rpartition(".")
        setattr(pkgutil.resolve_name(f"kgp_rl.dynamics.{module}:{owner}"), attribute, value)
    name, episodes, horizon = TASKS[task]
    env = gymnasium.make(name, max_episode_steps=horizon)
    spaces = env.observation_space, env.action_space
    agent = make_agent(*spaces, env.spec.max_episode_steps, seed, agent="gp_mpc")
    return float(f"{train(agent, env, episodes).returns[1:].mean():.6g}")


def main():
    import kgp_rl.dynamics.learner

    import kgp_rl.envs  # noqa: F401

    path, wanted = ROOT / "benchmarks/results/rules.jsonl", sys.argv[1:] or TASKS
    scores = {row["without"]: row for row in map(json.loads, path.read_text().splitlines())}
    print("| without |", " | ".join(TASKS), "|")
    for rule, (tasks, _) in RULES.items():
        own, cells = scores.setdefault(rule, {"without": rule, "seeds": list(SEEDS)}), []
        with multiprocessing.get_context("fork").Pool(int(os.environ.get("JOBS", 2))) as pool:
            for task in (task for task in tasks.split() if task in wanted):
                own[task] = pool.starmap(score, [(rule, task, seed) for seed in SEEDS], 1)
        for task in TASKS:
            usual = np.array(scores["none"][task])
            changes = 100 * (own.get(task, usual) - usual) / abs(usual.mean())
            error = changes.std(ddof=1) / len(SEEDS) ** 0.5
            cells.append(
                f"{changes.mean():+.0f} ± {error:.0f}" if changes.any() else "0" * (task in own)
            )
        print("|", rule, "|", " | ".join(cells), "|", flush=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in scores.values()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with source_of(COMMIT) as source:
        sys.path.insert(0, str(source))
        main()
