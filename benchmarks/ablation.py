"""What each part of the default contributes: one switched off at a time."""

from common import (
    CLIFF,
    CORRIDOR,
    arguments,
    gym,
    mean,
    over,
    regret,
    result,
    row,
)

SWITCHES = (
    "",
    "agent.pooled=false",
    "agent.prior_mean=zero",
    "agent.refresh=false",
    "agent.action_sharing=0",
    "agent.learn_hyperparameters=false",
    "agent.repeat=1",
    "agent.probe=false",
)


def late_return(overrides, seeds, digits):
    return mean([run.returns[-5:].mean() for run in over(seeds, result, overrides)], digits)


def switches(seeds):
    row("change", "grid world", "CliffWalking", "corridor", "MountainCar", "Acrobot")
    for switch in SWITCHES:
        tasks = ("env=gridworld", f"{CLIFF} episodes=40")
        cells = [mean(over(seeds, regret, f"{task} {switch}")) for task in tasks]
        cells.append(late_return(f"{CORRIDOR} episodes=30 {switch}", seeds, 2))
        for name in ("MountainCar-v0", "Acrobot-v1"):
            cells.append(late_return(f"{gym(name)} episodes=10 {switch}", seeds, 0))
        row(switch or "none", *cells)


def impatience(seeds):
    task = f"{gym('MountainCarContinuous-v0')} episodes=15"
    for switch in ("", "agent.impatience=0"):
        runs = over(seeds, result, f"{task} {switch}")
        row(
            switch or "none",
            *(mean([getattr(r, x)[-5:].mean() for r in runs]) for x in ("returns", "steps")),
        )


if __name__ == "__main__":
    arguments(__doc__, (switches, impatience), seeds=4)
