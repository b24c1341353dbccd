"""How well `agent=auto` learns to regulate, with one setting and nothing declared."""

from common import (
    CONTROL_SEED,
    FIGURES,
    arguments,
    build,
    gym,
    over,
    row,
)

# isort: split

import held_out as aside
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.figure import Figure
from rivals import Oracle, cost, tuned_controller

from kgp_rl import train
from kgp_rl.envs.swing_up import LENGTH
from kgp_rl.runs.loop import EVALUATION, episode_seed

PLANTS = ("Heater", "Zones", "FourTanks", "Reactor", "Linear")
STARTS = [episode_seed(0, episode, EVALUATION) for episode in range(10)]


def spread(values):
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    return f"{middle:.4g} ({low:.4g} to {high:.4g})"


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
    arguments(__doc__, (plants, held_out, animation), seeds=5, first=CONTROL_SEED)
