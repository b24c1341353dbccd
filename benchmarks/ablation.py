"""What each part of the default contributes: one switched off at a time."""

from common import (
    CLIFF,
    CORRIDOR,
    arguments,
    gym,
    mean,
    mean_return,
    more,
    over,
    regret,
    result,
    row,
)

SWITCHES = (
    "",
    "agent.pooled=false",
    "agent.refresh=false",
    "agent.action_sharing=0",
    "agent.learn_hyperparameters=false",
    "agent.repeat=1",
    "agent.probe=false",
)


def switches(seeds):
    row("change", "grid world", "CliffWalking", "corridor", "MountainCar", "Acrobot")
    for switch in SWITCHES:
        tasks = ("env=gridworld", f"{CLIFF} episodes=40")
        cells = [mean(over(seeds, regret, f"{task} {switch}"), 0) for task in tasks]
        cells.append(mean(over(seeds, mean_return, f"{CORRIDOR} episodes=30 {switch}"), 2))
        for name in ("MountainCar-v0", "Acrobot-v1"):
            cells.append(mean(over(seeds, mean_return, f"{gym(name)} episodes=10 {switch}"), 0))
        row(switch or "none", *cells)


def sharing(seeds):
    """The mean return while learning. The effect is small, so this takes three times the seeds."""
    row("task", "the default", "action_sharing=0")
    for task in (
        "env=double_well episodes=15",
        "env=inertial_well episodes=8",
        f"{gym('MountainCar-v0')} episodes=10",
        f"{gym('Acrobot-v1')} episodes=6",
    ):
        changes = (f"{task} {change}" for change in ("", "agent.action_sharing=0"))
        row(task, *(mean(over(more(seeds, 3), mean_return, x), 3) for x in changes))


def impatience(seeds):
    task = f"{gym('MountainCarContinuous-v0')} episodes=15"
    for switch in ("", "agent.impatience=0"):
        runs = over(seeds, result, f"{task} {switch}")
        row(
            switch or "none",
            *(mean([getattr(r, x)[-5:].mean() for r in runs]) for x in ("returns", "steps")),
        )


if __name__ == "__main__":
    arguments(__doc__, (switches, sharing, impatience))
