"""How well `agent=auto` learns, with one setting and nothing declared.

`budgets`, `decisions` and `frontier` need the `benchmarks` extra.
"""

from common import (
    CONTROL,
    CONTROL_SEED,
    CORRIDOR,
    FIGURES,
    arguments,
    build,
    gym,
    mean,
    over,
    result,
    row,
)

# isort: split
import resource
import time

import held_out as aside
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure
from rivals import Oracle, cost, tuned_controller

from kgp_rl import train
from kgp_rl.envs.swing_up import LENGTH
from kgp_rl.runs.loop import EVALUATION, episode_seed, interact

PLANTS = ("Heater", "Zones", "FourTanks", "Reactor", "Linear")
STARTS = [episode_seed(0, episode, EVALUATION) for episode in range(10)]


def spread(values):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"


def budgets(seeds):
    row("task", "budget", "threshold", "next 5 episodes", "next 20")
    for name, (task, threshold, budget) in CONTROL.items():
        runs = over(seeds, result, f"{task} agent=auto episodes={budget + 20}")
        after = np.array([run.returns[budget:] for run in runs])
        row(name, budget, threshold, spread(after[:, :5].mean(1)), spread(after.mean(1)))


def frozen_cost(overrides, seed):
    agent, env, episodes = build(overrides, seed)
    train(agent, env, episodes)
    return cost(env, agent.policy().act, STARTS)


def compare(seeds, name, task, module):
    """Costs over the oracle's, on the same starts."""
    best, own, tuned = yardsticks(task)
    given = f"agent=auto episodes=5 env.objective={module}:{name}.objective"
    ways = "agent=auto episodes=10", given
    ours = (np.divide(over(seeds, frozen_cost, f"{task} {way}"), best).round(2) for way in ways)
    row(name, f"{own / best:.2f}", f"{tuned / best:.2f}", *map(spread, ours))


def rival_cost(task, which):
    env = build(task, 0)[1]
    makers = Oracle, lambda plant: plant.controller(), lambda _: tuned_controller(env)
    return cost(env, makers[which](env.unwrapped), STARTS)


def yardsticks(task):
    """The costs of the oracle, of the plant's own controller, and of that after tuning."""
    return over(range(3), rival_cost, task)


def plants(seeds):
    row(
        "plant",
        "its controller",
        "tuned",
        "reward learned, 10 episodes",
        "objective given, 5",
    )
    for name in (*PLANTS, "SlowHeater"):
        compare(seeds, name, gym(f"kgp_rl/{name}-v0"), "kgp_rl.envs.process")


def held_out(seeds):
    for plant in aside.HORIZONS:
        compare(seeds, plant.__name__, gym(f"held_out:{plant.__name__}-v0"), "held_out")


def odd_cost(seeds):
    """Zones with a cost of sqrt|error|, which the learned reward's trend has no term for."""
    task = f"{gym('held_out:RootZones-v0')} agent=auto episodes=10"
    ways = {
        "reward learned": task,
        "objective given": f"{task} env.objective=held_out:RootZones.objective",
    }
    env = build(task, 0)[1]
    row("tuned PI", f"{cost(env, tuned_controller(env), STARTS) / 10:.1f}")
    for name, way in ways.items():
        row(name, spread(np.divide(over(seeds[:3], frozen_cost, way), 10).round(1)))


def sparse(seeds):
    """Regret where there is an oracle, and else the first episode that earns the final reward."""
    row("task", "auto", "kovi_proj")
    for task in (
        "env=double_well",
        "env=inertial_well episodes=25",
        "env=gridworld",
        f"{CORRIDOR} episodes=20",
        f"{gym('MountainCarContinuous-v0')} episodes=12",
    ):
        both = (over(seeds, result, f"{task} agent={name}") for name in ("auto", "kovi_proj"))
        first = [[r.cumulative_regret or np.argmax(r.returns > 0.5) + 1 for r in rs] for rs in both]
        row(task, *map(mean, first))


def timed_steps(overrides, seed):
    (agent, env, episodes), seconds = build(overrides, seed), []

    def act(observation, step):
        start = time.perf_counter()
        action = agent.act(observation, step)
        seconds.append(time.perf_counter() - start)
        return action

    for episode in range(episodes):
        agent.plan()
        for step, *transition, ended, cut in interact(env, act, agent.horizon, episode):
            agent.observe(*transition, step=step, terminated=ended, truncated=cut)
    times, memory = 1e3 * np.array(seconds), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return np.median(times), times.mean(), times.max(), memory / 1e6


def decisions(seeds):
    """Milliseconds in `act`. Set JOBS=1, and leave the machine idle."""
    row("task", "median", "mean", "worst", "worst without refits", "GB")
    for task, episodes in (("kgp_rl/Reactor-v0", 10), ("Pendulum-v1", 10), ("Reacher-v5", 20)):
        words = f"{gym(task)} agent=auto episodes={episodes} agent.refit_in_episodes="
        ((*times, memory),), ((_, _, quiet, _),) = (
            over(seeds[:1], timed_steps, f"{words}{x}") for x in (True, False)
        )
        row(task, *(f"{x:.3g}" for x in (*times, quiet)), f"{memory:.2f}")


def frontier(seeds):
    row("task", "episodes", "last fifth", "best 5 in a row", "seconds")
    for name, episodes in ("Swimmer-v5", 10), ("Hopper-v5", 30):
        runs = over(seeds[:2], result, f"{gym(name)} agent=auto episodes={episodes}")
        last = [run.returns[-episodes // 5 :].mean() for run in runs]
        best = [np.convolve(run.returns, np.ones(5) / 5, "valid").max() for run in runs]
        columns = last, best, [run.agent_seconds for run in runs]
        row(name, episodes, *(", ".join(f"{x:.0f}" for x in column) for column in columns))


def animation(seeds):
    agent, env, _ = build("env=swing_up agent=auto", 0)
    returns = train(agent, env, 6).returns
    states = agent.data.next_states.reshape(6, agent.horizon, -1)
    figure, poles = Figure(figsize=(7.5, 3.1), layout="constrained"), []
    for episode, plot in enumerate(figure.subplots(2, 3).flat):
        plot.set(xlim=(-1.8, 1.8), ylim=(-0.75, 0.75), aspect="equal", xticks=[], yticks=[])
        plot.set_title(f"episode {episode + 1}: return {returns[episode]:.0f}", size=10)
        plot.axhline(0, color="lightgrey", zorder=0)
        plot.plot(0, LENGTH, "+", color="C2", ms=12)
        poles.append(plot.plot([], [], "-s", lw=3, ms=11, markevery=[0], mfc="k", mec="k")[0])

    def draw(step):
        for pole, (x, _, sin, cos, _) in zip(poles, states[:, step], strict=True):
            pole.set_data([x, x + LENGTH * sin], [0, -LENGTH * cos])

    FuncAnimation(figure, draw, agent.horizon).save(FIGURES / "swing_up.gif", "pillow", 10, 90)


if __name__ == "__main__":
    parts = (budgets, plants, held_out, odd_cost, sparse, decisions, frontier, animation)
    arguments(__doc__, parts, seeds=5, first=CONTROL_SEED)
