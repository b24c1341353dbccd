"""What the benchmarks share. Import it first: it fixes one thread before NumPy and torch load."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import argparse
import itertools
import json
import multiprocessing
import sys
import warnings
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

import kgp_rl.envs  # noqa: F401
from kgp_rl import train
from kgp_rl.cli.common import instantiate
from kgp_rl.cli.experiment import compose
from kgp_rl.runs.assemble import make_env, new_agent
from kgp_rl.runs.config import run_config
from kgp_rl.runs.loop import Result
from kgp_rl.runs.unused import Typed

RESULTS = Path(__file__).with_name("results")
FIGURES = Path(__file__).resolve().parents[1] / "docs" / "figures"
THRESHOLDS = {"MountainCar-v0": -130, "CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -250}
# For each control task: its overrides, and a threshold on the return.
CONTROL = {
    "Pendulum-v1": ("env=gym env.id=Pendulum-v1", -220),
    "InvertedPendulum-v5": ("env=gym env.id=InvertedPendulum-v5", 950),
    "InvertedDoublePendulum-v5": ("env=gym env.id=InvertedDoublePendulum-v5", 9000),
    "Reacher-v5": ("env=gym env.id=Reacher-v5", -5.5),
    "kgp_rl/SwingUp-v0": ("env=swing_up", 26),
    "CartPole-v1": ("env=gym env.id=CartPole-v1", 475),
    "MountainCar-v0": ("env=gym env.id=MountainCar-v0", -125),
    "Acrobot-v1": ("env=gym env.id=Acrobot-v1", -100),
}
CLIFF = "env=gym env.id=CliffWalking-v1 env.horizon=50"

FIRST_SEED = 2000
"""No setting and no test was chosen on the seeds from here on."""
CONTROL_SEED = FIRST_SEED + 10
"""The same for `auto` on CONTROL and in `engineer.baseline`: those before served its design."""
KEPT = ("returns", "regrets", "agent_seconds")

measured = []
"""Each seed's result of each call of `over`, and each row printed, in the part that is running."""

warnings.simplefilter("ignore")


def arguments(description, functions, seeds=10, first=FIRST_SEED):
    """Run the parts named on the command line, and store what each measured in RESULTS."""
    parts = {function.__name__: function for function in functions}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)} (default: all)")
    parser.add_argument("--seeds", type=int, default=seeds, help=f"how many, from {first} on")
    given = parser.parse_args()
    for name in given.parts or parts:
        print(f"\n{name}", flush=True)
        measured.clear()
        parts[name](range(first, first + given.seeds))
        if measured:
            lines = (json.dumps(plain(record), ensure_ascii=False) + "\n" for record in measured)
            path = RESULTS / f"{Path(sys.argv[0]).stem}.{name}.jsonl"
            path.write_text("".join(lines), encoding="utf-8")


def plain(value):
    """As JSON holds it, with numbers to 5 digits and null for those that are not finite."""
    if isinstance(value, Result):
        value = {name: getattr(value, name) for name in KEPT}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(one) for key, one in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(one) for one in value]
    if isinstance(value, float):
        return float(f"{value:.5g}") if np.isfinite(value) else None
    return value


def gym(name):
    return f"env=gym env.id={name}"


def build(overrides, seed):
    """The agent, the environment and the episodes that `kgp-rl OVERRIDES seed=SEED` would use."""
    options = compose([*overrides.split(), f"seed={seed}"])
    config = run_config(OmegaConf.to_container(options, resolve=True))
    env, horizon = make_env(config.env, seed)
    agent, _ = new_agent(config, env, horizon, instantiate, Typed())
    agent.plan()
    return agent, env, config.episodes


def result(overrides, seed):
    return train(*build(overrides, seed))


def regret(overrides, seed):
    return result(overrides, seed).cumulative_regret


def mean_return(overrides, seed):
    return result(overrides, seed).returns.mean()


def steps_to(threshold, returns, steps):
    """Raw steps until the mean of the last 10 returns first reaches the threshold."""
    reached = np.convolve(returns, np.ones(10), "valid") >= 10 * threshold
    hit = len(returns) >= 10 and reached.any()
    return np.cumsum(steps)[9 + reached.argmax()] if hit else np.inf


def over(seeds, function, *fixed):
    """function(*fixed, seed) for each seed, on JOBS processes."""
    with multiprocessing.get_context("fork").Pool(int(os.environ.get("JOBS", 2))) as pool:
        results = pool.starmap(function, itertools.product(*([x] for x in fixed), seeds), 1)
    measured.append({"run": [function.__name__, *fixed], "seeds": seeds, "results": results})
    return results


def for_control(seeds):
    return range(CONTROL_SEED, CONTROL_SEED + len(seeds))


def mean(values, digits=1):
    values = np.asarray(values, float)
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1) / len(values) ** 0.5:.{digits}f}"


def median(steps):
    return "never" if np.median(steps) == np.inf else f"{np.median(steps):,.0f}"


def row(*cells):
    measured.append({"row": list(map(str, cells))})
    print("|", " | ".join(map(str, cells)), "|", flush=True)
