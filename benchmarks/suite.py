"""`auto` on DeepMind Control, and the value beyond its plans. Needs the `benchmarks` extra."""

from common import arguments, over, row

# isort: split
import resource
from unittest import mock

import gymnasium
import numpy as np
import suite_tasks  # noqa: F401
from control import spread
from gymnasium.wrappers import TransformReward

from kgp_rl import make_agent, train
from kgp_rl.control import constants, value
from kgp_rl.runs.loop import interact
from kgp_rl.value.value_steps import RidgeFit

BUDGETS = {"pendulum-swingup": 4, "cartpole-swingup": 6}
HELD_OUT = {"cartpole-balance": 2, "cartpole-balance_sparse": 4, "point_mass-easy": 4}
FRONTIER = {
    "cartpole-swingup_sparse": 15,
    "reacher-easy": 15,
    "ball_in_cup-catch": 12,
    "acrobot-swingup": 25,
}
UNPROJECTED = {"Project": lambda: RidgeFit(1e-8)}
UNCLIPPED = {"within": lambda values, box: values}
BOUNDS = {
    "projection and clip": {"within": value.within},
    "projection": UNCLIPPED,
    "clip": UNPROJECTED,
    "no bound": UNPROJECTED | UNCLIPPED,
}
GOALS = {
    "MountainCar-v0": lambda seen: seen[..., 0] > 0.4,
    "Pendulum-v1": lambda seen: seen[..., 0] > 0.95,
}


def task_and_agent(name, seed, agent="auto"):
    env = gymnasium.make(name) if name[0].isupper() else gymnasium.make("Suite-v0", name=name)
    spaces = env.observation_space, env.action_space
    return env, make_agent(*spaces, env.spec.max_episode_steps, seed, agent=agent)


def after_budget(name, budget, agent, seed):
    """The mean return of the next 3 episodes, the seconds of an episode, and the peak GB."""
    env, agent = task_and_agent(name, seed, agent)
    run = train(agent, env, budget + 3)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return run.returns[budget:].mean(), run.agent_seconds / (budget + 3), memory


def budget_rows(tasks, seeds):
    row("task", "budget", "next 3 episodes", "seconds an episode", "peak GB")
    for name, budget in tasks.items():
        returns, seconds, memory = np.transpose(over(seeds, after_budget, name, budget, "auto"))
        earned = spread(returns.round()) if len(seeds) > 1 else f"{returns[0]:.0f}"
        row(name, budget, earned, f"{seconds.mean():.1f}", f"{memory.max():.2f}")


def budgets(seeds):
    budget_rows(BUDGETS, seeds)


def held_out(seeds):
    budget_rows(HELD_OUT, seeds[:3])


def frontier(seeds):
    budget_rows(FRONTIER, seeds[:1])


def unguided(name, budget, seed):
    with mock.patch.object(constants, "VALUE_STEPS", np.inf):
        return after_budget(name, budget, "gp_mpc", seed)


def without_value(seeds):
    row("task", "next 3 episodes", "seconds an episode")
    for name, budget in BUDGETS.items():
        returns, seconds, _ = np.transpose(over(seeds, unguided, name, budget))
        row(name, spread(returns.round()), f"{seconds.mean():.1f}")


def bounded(name, budget, way, seed):
    """The return, and the furthest that any V passed what its rewards and bonus can add up to."""
    solve, worst = value.backward_pass, [0.0]

    def watched(stages, *arguments):
        solve(stages, *arguments)
        model, last = stages[0].surrogate, stages[0].function.values + stages[0].info.base
        most = len(stages) * (model.rewards + stages[0].beta * model.std).abs().max()
        worst.append(float(last.abs().max() / most.clamp(min=1e-12)))

    with mock.patch.multiple(value, backward_pass=watched, **BOUNDS[way]):
        return after_budget(name, budget, "auto", seed)[0], max(worst)


def bounds(seeds):
    """Cells are the return, and the largest V as a share of the most that can be earned."""
    tasks = {"MountainCar-v0": 3, "Acrobot-v1": 2, "pendulum-swingup": 3}
    row("bound", *tasks)
    for way in BOUNDS:
        runs = (np.transpose(over(seeds[:3], bounded, *task, way)) for task in tasks.items())
        row(way, *(f"{np.median(returns):.0f}, {sizes.max():.2g}" for returns, sizes in runs))


def without_rewards(name, agent, seed):
    """After 3 such episodes: the % of a grid's cells visited, and of 4 starts that get to a goal.

    `random` acts at random, and `auto` then gets its steps as a log.
    """
    env, learner = task_and_agent(name, seed, "auto" if agent == "random" else agent)
    unpaid, horizon = TransformReward(env, lambda _: 0.0), learner.horizon
    if agent == "random":
        env.action_space.seed(seed)
        for start in range(3 * seed, 3 * seed + 3):
            steps = interact(unpaid, lambda *_: env.action_space.sample(), horizon, start)
            for step, *transition, ended, cut in steps:
                learner.observe(*transition, step=step, terminated=ended, truncated=cut)
    else:
        train(learner, unpaid, 3)
    space, seen = env.observation_space, learner.data.next_states
    cells = (seen - space.low) / (space.high - space.low)
    if len(space.low) == 3:
        cells = np.column_stack([np.arctan2(seen[:, 1], seen[:, 0]) / 2 / np.pi + 0.5, cells[:, 2]])
    covered = len(np.unique((10 * cells).astype(int).clip(0, 9), axis=0))
    learner.set_objective(lambda before, actions, after: 1.0 * GOALS[name](after))
    act = learner.policy().act
    runs = [list(interact(env, act, horizon, 1000 + start)) for start in range(4)]
    return covered, 100 * np.mean([any(GOALS[name](step[4]) for step in run) for run in runs])


def reward_free(seeds):
    row("explorer", *(f"{name}: {x}" for name in GOALS for x in ("covered", "goal reached")))
    for agent in "random", "kovi_proj", "auto":
        means = [np.mean(over(seeds, without_rewards, name, agent), 0) for name in GOALS]
        row(agent, *(f"{x:.0f}%" for x in np.ravel(means)))


if __name__ == "__main__":
    parts = budgets, held_out, frontier, without_value, bounds, reward_free
    arguments(__doc__, parts, seeds=5)
