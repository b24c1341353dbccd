"""The papers' tables, and every value learner on every built-in task."""

from common import arguments, mean, over, regret, result, row

# isort: split
import numpy as np

from kgp_rl.reports.statistics import regret_slope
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


if __name__ == "__main__":
    arguments(__doc__, (tables, projection, agents))
