"""The papers' tables, every agent on every built-in task, and checks of the theory."""

from common import arguments, build, mean, more, over, regret, result, row

# isort: split
import numpy as np

from kgp_rl.evaluation.audit import Audit
from kgp_rl.evaluation.regret import Scorer
from kgp_rl.reports.statistics import growth_exponent, regret_slope
from kgp_rl.runs.loop import Stopwatch, play
from kgp_rl.value.config import AGENTS


def tables(seeds):
    for experiment in ("paper_double_well", "paper_gridworld"):
        for agent in ("kovi_proj", "kovi0", "lsvi_eps", "random"):
            runs = over(seeds, result, f"experiment={experiment} agent={agent}")
            slopes = [regret_slope(run.regrets.cumsum()) for run in runs]
            returns = mean([run.returns.mean() for run in runs], 3)
            row(
                experiment,
                agent,
                mean([run.cumulative_regret for run in runs]),
                mean(slopes, 2),
                returns,
            )


def projection(seeds):
    row("settings", "kovi_proj", "optimistic", "kovi0")
    grid = "experiment=paper_gridworld"
    for settings in (grid, f"{grid} beta.scale=0.2", f"{grid} beta.scale=2", "env=gridworld"):
        variants = ("", "agent.projection.optimistic=true", "agent=kovi0")
        row(settings, *(mean(over(seeds, regret, f"{settings} {variant}")) for variant in variants))


def agents(seeds):
    tasks = ("env=gridworld", "env=inertial_well episodes=25", "env=kernel_mdp")
    row("agent", "env=double_well", *tasks, "double-well seconds")
    for agent in AGENTS:
        runs = over(seeds, result, f"agent={agent}")
        cells = [mean(over(seeds[:4], regret, f"{task} agent={agent}")) for task in tasks]
        seconds = f"{np.mean([run.agent_seconds for run in runs]):.0f}"
        row(agent, mean([run.cumulative_regret for run in runs]), *cells, seconds)


def regret_and_growth(overrides, seed):
    regrets = result(overrides, seed).regrets
    return regrets.sum(), growth_exponent(regrets.cumsum())


def growth(seeds):
    for agent in ("kovi_proj", "kovi"):
        runs = over(seeds[:6], regret_and_growth, f"env=kernel_mdp episodes=2000 agent={agent}")
        regrets, slopes = zip(*runs, strict=True)
        row(agent, mean(regrets), mean(slopes, 2), f"{max(slopes):.2f}")


def always_covered(overrides, seed):
    """Whether the band held at every episode, stage, state and action, on the MDP of this seed."""
    agent, env, episodes = build(
        f"experiment=theory episodes=30 env.kwargs.seed={seed} {overrides}", seed
    )
    audit = Audit(agent, Scorer(env, agent.horizon).oracle)
    rounds = (play(agent, env, episode, Stopwatch()) for episode in range(episodes))
    return all(audit.measure(rows)["coverage"] == 1 for rows in rounds)


def coverage(seeds):
    for overrides in ("", "agent.ridge=0.01", "beta.printed=true agent.ridge=0.01"):
        covered = over(more(seeds, 4), always_covered, overrides)
        row(overrides or "corrected", f"{sum(covered)} of {len(covered)}")


if __name__ == "__main__":
    arguments(__doc__, (tables, projection, agents, growth, coverage))
