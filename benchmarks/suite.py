"""`auto` on DeepMind Control. Needs the `benchmarks` extra."""

from common import arguments, over, row

# isort: split
import resource

import gymnasium
import numpy as np
import suite_tasks  # noqa: F401
from control import spread

from kgp_rl import make_agent, train

HEADS = "task", "budget", "seeds", "next 3 episodes", "seconds an episode", "peak GB"
BUDGETS = {"pendulum-swingup": 4, "cartpole-swingup": 6}
HELD_OUT = {
    "cartpole-balance": 2,
    "cartpole-balance_sparse": 2,
    "reacher-hard": 10,
    "finger-spin": 4,
}
# Budgets and the most seeds, as the last three take minutes for each.
FRONTIER = {
    "cartpole-swingup_sparse": (15, 5),
    "reacher-easy": (15, 4),
    "ball_in_cup-catch": (12, 2),
    "acrobot-swingup": (25, 2),
    "LunarLanderContinuous-v3": (60, 2),
}


def task_and_agent(name, seed):
    known = name in gymnasium.registry
    env = gymnasium.make(name) if known else gymnasium.make("Suite-v0", name=name)
    spaces = env.observation_space, env.action_space
    return env, make_agent(*spaces, env.spec.max_episode_steps, seed, agent="auto")


def after_budget(name, budget, seed):
    """Each episode's return, up to 3 after the budget, the seconds of one, and the peak GB."""
    env, agent = task_and_agent(name, seed)
    run = train(agent, env, budget + 3)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return run.returns, run.agent_seconds / (budget + 3), memory


def budget_cells(name, budget, seeds):
    returns, seconds, memory = zip(*over(seeds, after_budget, name, budget), strict=True)
    earned = spread(np.array(returns)[:, budget:].mean(1).round())
    return name, budget, len(seeds), earned, f"{np.mean(seconds):.1f}", f"{max(memory):.2f}"


def budgets(seeds):
    row(*HEADS)
    for name, budget in BUDGETS.items():
        row(*budget_cells(name, budget, seeds))


def held_out(seeds):
    row(*HEADS)
    for name, budget in HELD_OUT.items():
        row(*budget_cells(name, budget, seeds[:4]))


def frontier(seeds):
    row(*HEADS)
    for name, (budget, most) in FRONTIER.items():
        row(*budget_cells(name, budget, seeds[:most]))


if __name__ == "__main__":
    arguments(__doc__, (budgets, held_out, frontier), seeds=5)
