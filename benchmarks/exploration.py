"""Which part does the exploring, rewards that are hard to find, and rewards that are shifted."""

from common import (
    CLIFF,
    CORRIDOR,
    arguments,
    build,
    gym,
    mean,
    mean_return,
    over,
    regret,
    result,
    row,
)

# isort: split
import numpy as np
from control import spread
from gymnasium import wrappers

from kgp_rl import train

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
SEA = f"{gym('tasks:DeepSea-v0')} episodes=300"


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


def sampled_models(seeds):
    """The mean return of `gp_mpc`'s first five episodes."""
    row("task", "default", "sampling")
    for name in ("Pendulum-v1", "kgp_rl/SwingUp-v0", "kgp_rl/Reactor-v0", "kgp_rl/FourTanks-v0"):
        task = f"{gym(name)} agent=gp_mpc episodes=5 agent.exploration="
        row(name, *(mean(over(seeds[:6], mean_return, task + x)) for x in ("ucb", "sample")))


def arrivals(overrides, seed):
    """The first episode that earns the reward, and how many of the last 10 do."""
    arrived = result(overrides, seed).returns > 0.5
    return arrived.argmax() + 1 if arrived.any() else np.inf, arrived[-10:].sum()


def hidden(seeds):
    row("task", "first arrival", "of the last 10", "seeds that arrive without hope")
    for task in (
        f"{CORRIDOR} episodes=60",
        f"{gym('tasks:LongCorridor-v0')} episodes=60",
        SEA,
        f"{SEA} +env.kwargs.shuffled=true",
        f"{gym('tasks:BoxSea-v0')} episodes=300",
    ):
        first, last = np.transpose(over(seeds, arrivals, task))
        without = np.array(over(seeds, arrivals, f"{task} agent.probe=false"))[:, 0]
        row(task, spread(first), spread(last), np.isfinite(without).sum())


def ends_in_time(overrides, seed):
    """Whether at least 8 of the last 10 episodes reach the goal before the horizon."""
    agent, env, episodes = build(overrides, seed)
    return (train(agent, env, episodes).steps[-10:] < agent.horizon).sum() >= 8


def goals(seeds):
    """The seeds that have learned the way to a goal, where every step costs until then."""
    changes = "", "agent.probe=false", "agent=auto"
    row("task", *changes)
    for name in ("Plain", "Marsh", "Slope", "Maze", "FuelCar", "FuelAcrobot", "Ferry"):
        task = f"{gym(f'tasks:{name}-v0')} episodes=25"
        row(name, *(sum(over(seeds, ends_in_time, f"{task} {x}")) for x in changes))


def price(seeds):
    """The mean return with the optimism margin and without it, also where nothing is hidden."""
    for task in (
        f"{gym('tasks:RiverSwim-v0')} episodes=100",
        f"{gym('tasks:Band-v0')} episodes=20",
        f"{CORRIDOR} episodes=60 env.horizon=10",
    ):
        both = (over(seeds, mean_return, f"{task} agent.probe={x}") for x in (True, False))
        row(task, *(mean(returns, 4) for returns in both))


def shifted_return(overrides, shift, seed):
    agent, env, episodes = build(overrides, seed)
    trained = train(agent, wrappers.TransformReward(env, lambda reward: reward + shift), episodes)
    return (trained.returns - shift * trained.steps).mean()


def shifts(seeds):
    """The mean return, less the constant that was added to every reward."""
    row("task", *(constants := (0, 1000, -1000)))
    for task in (
        "env=gridworld episodes=60",
        f"{gym('Pendulum-v1')} episodes=15",
        "env=heater agent=auto episodes=3",
    ):
        row(task, *(mean(over(seeds, shifted_return, task, x), 2) for x in constants))


if __name__ == "__main__":
    arguments(__doc__, (ways, sampled_models, hidden, goals, price, shifts))
