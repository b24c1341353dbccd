"""Which part of KOVI-Proj's default does the exploring, and what the other parts contribute."""

from common import (
    CLIFF,
    arguments,
    gym,
    mean,
    mean_return,
    over,
    regret,
    row,
)

# isort: split
import numpy as np

WAYS = {
    "UCB": "",
    "sampling": "agent.exploration=sample",
    "epsilon-greedy": "agent=lsvi_eps agent.value_step=project",
    "no bonus": "beta.scale=0",
}
TASKS = {
    "double-well": "env=double_well episodes=30",
    "inertial well": "env=inertial_well episodes=12",
    "grid world": "env=gridworld episodes=60",
    "kernel_mdp": "env=kernel_mdp episodes=60",
    "CliffWalking": f"{CLIFF} episodes=20",
    "FrozenLake": f"{gym('FrozenLake-v1')} episodes=100",
}
SWITCHES = (
    "",
    "agent.pooled=false",
    "agent.refresh=false",
    "agent.action_sharing=0",
    "agent.learn_hyperparameters=false",
    "agent.probe=false",
)


def ways(seeds):
    """The last column is the regret over the first row's mean, averaged over the tasks."""
    row("prior mean", "way", *TASKS, "ratio")
    default = None
    for prior in ("ceiling", "floor"):
        for way, change in WAYS.items():
            words = f"{change} agent.prior_mean={prior}"
            regrets = np.array([over(seeds, regret, f"{task} {words}") for task in TASKS.values()])
            default = regrets.mean(1, keepdims=True) if default is None else default
            ratios = (regrets / default).mean(0)
            row(prior, way, *map(mean, regrets), mean(ratios, 2))


def switches(seeds):
    """One part of the default is switched off at a time."""
    row("change", "grid world", "CliffWalking", "Acrobot")
    for switch in SWITCHES:
        tasks = ("env=gridworld", f"{CLIFF} episodes=40")
        cells = [mean(over(seeds, regret, f"{task} {switch}"), 0) for task in tasks]
        returns = over(seeds, mean_return, f"{gym('Acrobot-v1')} episodes=10 {switch}")
        row(switch or "none", *cells, mean(returns, 0))


if __name__ == "__main__":
    arguments(__doc__, (ways, switches))
