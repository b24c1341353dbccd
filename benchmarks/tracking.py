"""Moving set-points within limits, with one setting. Costs are ratios to MPC on the true model."""

from common import FIGURES, arguments, over, row

# isort: split
import functools
import time

import numpy as np
from control import spread
from matplotlib.figure import Figure
from oracles import STEPS, Oracle, play, score, tuned_pi
from processes import HELD_OUT, TUNED_ON

from kgp_rl import make_agent

PLANTS = {kind.__name__: kind for kind in TUNED_ON + HELD_OUT}
TEST_SEEDS = range(910, 914)
"""Of the schedules that policies are scored on. Nothing was learned from them or chosen on them."""


def agent_for(plant, seed, **options):
    spaces = plant.observation_space, plant.action_space
    return make_agent(*spaces, STEPS, seed, agent="auto", **plant.declarations | options)


def after_log(plant, seed, **options):
    agent = agent_for(plant, seed, **options)
    for episode in range(3):
        play(plant, plant.controller(), 10 * seed + episode, agent=agent)
    return agent


def oracle_cost(name, forecasts):
    return score(plant := PLANTS[name](), Oracle(plant), TEST_SEEDS, forecasts)[0]


@functools.cache
def oracle(name):
    """Without and with forecasts."""
    return over([False, True], oracle_cost, name)


def in_stds(plant, excesses):
    noise = min((plant.SENSOR_NOISE[j] for j in plant.LIMITS), default=None)
    return f"{np.max(excesses) / noise:.1f}" if noise else ""


def label(name):
    return f"{name}, held out" if PLANTS[name] in HELD_OUT else name


def from_log(name, seed):
    policy = after_log(plant := PLANTS[name](), seed).policy()
    return [*score(plant, policy.act, TEST_SEEDS), *score(plant, policy.act, TEST_SEEDS, True)]


def logs(seeds):
    row("process", "tuned PI", "policy", "with forecasts", "excess in stds")
    for name, kind in PLANTS.items():
        plant, runs = kind(), np.array(over(seeds, from_log, name))
        pi = score(plant, plant.controller(), TEST_SEEDS)[0] / oracle(name)[0]
        ratios = np.round(runs[:, ::2] / oracle(name), 2).T
        row(label(name), f"{pi:.2f}", *map(spread, ratios), in_stds(plant, runs[:, 1::2]))


def beside_pi(name, seed):
    plant = PLANTS[name]()
    agent, episodes = (
        agent_for(plant, seed, baseline=plant.controller()),
        range(10 * seed, 10 * seed + 5),
    )
    ours, excesses = np.transpose([play(plant, agent.act, own, agent=agent) for own in episodes])
    theirs = [play(plant, plant.controller(), own)[0] for own in episodes]
    frozen, excess = score(plant, agent.policy().act, TEST_SEEDS)
    return (ours / theirs).max(), frozen, max(excess, *excesses)


def baseline(seeds):
    row("process", "worst episode, over the PI", "frozen policy", "excess in stds")
    for name, kind in PLANTS.items():
        worst, frozen, excesses = np.transpose(over(seeds, beside_pi, name))
        ratios = np.round([worst, frozen / oracle(name)[0]], 2)
        row(label(name), *map(spread, ratios), in_stds(kind(), excesses))


def timed(act, seconds, *arguments, **keywords):
    start = time.process_time()
    action = act(*arguments, **keywords)
    seconds.append(time.process_time() - start)
    return action


def tuning(seeds):
    """What a further search finds, from each plant's own TUNING."""
    row("process", "gains and reset times", "cost over that of TUNING")
    for name, kind in PLANTS.items():
        found = tuned_pi(plant := kind())
        new, own = (score(plant, plant.controller(x), TEST_SEEDS)[0] for x in (found, None))
        row(name, np.round(found, 3).tolist(), f"{new / own:.3f}")


def picture(seeds):
    plant = PLANTS["Crane"]()
    policy, figure = after_log(plant, 0).policy(), Figure(figsize=(7, 5), layout="constrained")
    plots = figure.subplots(3, sharex=True, height_ratios=[3, 2, 2])
    ways = {"tuned PI": (plant.controller(), False), "from its log": (policy.act, False)}
    ways["with forecasts"] = policy.act, True
    for (name, (act, forecasts)), colour in zip(ways.items(), ("C1", "C0", "C2"), strict=True):
        rows = []

        def noted(observation, step, act=act, rows=rows, **given):
            rows.append([*observation, *act(observation, step, **given)])
            return rows[-1][3:]

        cost = play(plant, noted, TEST_SEEDS[0], forecasts)[0]
        place, sway, wanted, speed = np.transpose(rows)
        plots[0].plot(place, colour, label=f"{name}: {cost:.0f}")
        plots[1].plot(sway, colour)
        plots[2].stairs(speed, baseline=None, color=colour, lw=1.5)
    plots[0].stairs(wanted, baseline=None, color="k", ls=":")
    for limit in plant.LIMITS[1]:
        plots[1].axhline(limit, color="C3", lw=1)
    for plot, name in zip(plots, ("place, m", "sway, rad", "speed, m/s"), strict=True):
        plot.set_ylabel(name)
    plots[2].set_xlabel("step")
    figure.legend(loc="outside upper center", ncols=3, frameon=False, title="cost")
    figure.savefig(FIGURES / "crane.png", dpi=120)


if __name__ == "__main__":
    arguments(__doc__, (logs, baseline, tuning, picture), seeds=5)
