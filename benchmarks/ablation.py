"""What each part of the default contributes: one switched off at a time."""

from common import (
    CLIFF,
    CORRIDOR,
    THRESHOLDS,
    arguments,
    gym,
    mean,
    median,
    over,
    regret,
    result,
    row,
    until_threshold,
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
    "agent.impatience=0",
)


def late_return(overrides, seeds, digits):
    return mean([run.returns[-5:].mean() for run in over(seeds, result, overrides)], digits)


def switches(seeds):
    row(
        "change",
        "grid world",
        "CliffWalking",
        "inertial well",
        "corridor",
        "MountainCar",
        "Acrobot",
    )
    for switch in SWITCHES:
        tasks = ("env=gridworld", f"{CLIFF} episodes=40", "env=inertial_well episodes=25")
        cells = [mean(over(seeds, regret, f"{task} {switch}")) for task in tasks]
        cells.append(late_return(f"{CORRIDOR} episodes=30 {switch}", seeds, 2))
        for name in ("MountainCar-v0", "Acrobot-v1"):
            overrides = f"{gym(name)} episodes=25 {switch}"
            cells.append(median(over(seeds, until_threshold, overrides, THRESHOLDS[name])))
        row(switch or "none", *cells)


if __name__ == "__main__":
    arguments(__doc__, [switches], seeds=4)
