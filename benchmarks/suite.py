"""`auto` on DeepMind Control, and the value beyond its plans. Needs the `benchmarks` extra."""

from common import RESULTS, arguments, mean, over, row

# isort: split
import os
import resource
import subprocess
import sys
from functools import cache
from unittest import mock

import gymnasium
import numpy as np
import suite_tasks  # noqa: F401
import tasks  # noqa: F401
from control import spread
from gymnasium.wrappers import TransformReward
from regress import RELEASES
from releases import source_of

from kgp_rl import make_agent, train
from kgp_rl.control.terminal import learning
from kgp_rl.runs.loop import interact
from kgp_rl.value.value_steps import RidgeFit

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
SWING_UPS = "cartpole-swingup", "cartpole-swingup_sparse"
# Each change to the design: its options, and the tasks that it bears on.
CHANGES = {
    "no V": ({"terminal_value": "extrapolated"}, ["pendulum-swingup", *SWING_UPS]),
    "V from the start": ({"terminal_value": "learned"}, ["Reacher-v5", "kgp_rl/SwingUp-v0"]),
    "no end stops": ({"end_stops": False}, SWING_UPS),
    "no hill for a goal": ({"goal_hill": False}, ["pendulum-swingup", "cartpole-swingup_sparse"]),
}
UNPROJECTED = {"Project": lambda: RidgeFit(1e-8)}
UNCLIPPED = {"within": lambda values, box: values}
BOUNDS = {
    "projection and clip": {"within": learning.within},
    "projection": UNCLIPPED,
    "clip": UNPROJECTED,
    "no bound": UNPROJECTED | UNCLIPPED,
}
GOALS = {
    "MountainCar-v0": lambda seen: seen[..., 0] > 0.4,
    "Pendulum-v1": lambda seen: seen[..., 0] > 0.95,
}


def task_and_agent(name, seed, agent="auto", **options):
    known = name in gymnasium.registry
    env = gymnasium.make(name) if known else gymnasium.make("Suite-v0", name=name)
    spaces = env.observation_space, env.action_space
    return env, make_agent(*spaces, env.spec.max_episode_steps, seed, agent=agent, **options)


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


def released_seconds(name, budget, seed):
    """Of an episode of `gp_mpc` in the last release."""
    script = (
        "import gymnasium, suite_tasks, kgp_rl as k;"
        f"e = gymnasium.make('Suite-v0', name={name!r});"
        f"a = k.make_agent(e.observation_space, e.action_space, 500, {seed}, agent='gp_mpc');"
        f"print(k.train(a, e, {budget + 3}).agent_seconds)"
    )
    with source_of(RELEASES[-1]) as source:
        paths = {"PYTHONPATH": f"{source}{os.pathsep}{RESULTS.parent}"}
        words = sys.executable, "-W", "ignore", "-c", script
        seconds = subprocess.check_output(words, cwd=source, env=os.environ | paths)
    return float(seconds) / (budget + 3)


def budgets(seeds):
    row(*HEADS, f"seconds over gp_mpc's in {RELEASES[-1]}")
    for name, budget in BUDGETS.items():
        cells = budget_cells(name, budget, seeds)
        before = np.mean(over(seeds, released_seconds, name, budget))
        row(*cells, f"{float(cells[4]) / before:.1f}")


def held_out(seeds):
    row(*HEADS)
    for name, budget in HELD_OUT.items():
        row(*budget_cells(name, budget, seeds[:4]))


def frontier(seeds):
    row(*HEADS)
    for name, (budget, most) in FRONTIER.items():
        row(*budget_cells(name, budget, seeds[:most]))


def early_return(name, options, seed):
    env, agent = task_and_agent(name, seed, "gp_mpc", **options)
    return train(agent, env, 6).returns[1:].mean()


def changes(seeds):
    """`gp_mpc`'s mean return in episodes 2 to 6."""
    row("change", "task", "with the change", "without it")
    usual = cache(lambda name: mean(over(seeds[:4], early_return, name, {})))
    for change, (options, names) in CHANGES.items():
        for name in names:
            row(change, name, mean(over(seeds[:4], early_return, name, options)), usual(name))


def bounded(name, budget, way, seed):
    """The return, and the furthest that any V passed what its rewards and bonus can add up to."""
    solve, worst = learning.backward_pass, [0.0]

    def watched(stages, *arguments):
        solve(stages, *arguments)
        model, last = stages[0].surrogate, stages[0].function.values + stages[0].info.base
        most = len(stages) * (model.rewards + stages[0].beta * model.std).abs().max()
        worst.append(float(last.abs().max() / most.clamp(min=1e-12)))

    with mock.patch.multiple(learning, backward_pass=watched, **BOUNDS[way]):
        return after_budget(name, budget, seed)[0][budget:].mean(), max(worst)


def bounds(seeds):
    """Cells are the return, and the largest V as a share of the most that can be earned."""
    budgets = {"MountainCar-v0": 3, "Acrobot-v1": 2, "pendulum-swingup": 3}
    row("bound", *budgets)
    for way in BOUNDS:
        runs = (np.transpose(over(seeds[:4], bounded, *task, way)) for task in budgets.items())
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
            for step, *transition, terminated, cut in steps:
                learner.observe(*transition, step=step, terminated=terminated, truncated=cut)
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
        means = [np.mean(over(seeds[:4], without_rewards, name, agent), 0) for name in GOALS]
        row(agent, *(f"{x:.0f}%" for x in np.ravel(means)))


if __name__ == "__main__":
    parts = budgets, held_out, frontier, changes, bounds, reward_free
    arguments(__doc__, parts, seeds=5)
