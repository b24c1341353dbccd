"""KOVI-Proj over a box of actions."""

from common import arguments, build, gym, over, row

# isort: split

import held_out
import numpy as np
from control import PLANTS, STARTS, spread
from rivals import Oracle, cost

from kgp_rl import train

TASKS = {name: f"kgp_rl/{name}-v0" for name in (*PLANTS, "SlowHeater")}
TASKS |= {plant.__name__: f"held_out:{plant.__name__}-v0" for plant in held_out.HORIZONS}
ON_THE_GRID = "agent.action_grid=3"
FEW_STARTS = STARTS[:4]


def frozen_cost(overrides, starts, seed):
    """An episode's cost under the frozen policy and while learning, and the share that binds."""
    agent, env, episodes = build(f"episodes=10 {overrides}", seed)
    returns = train(agent, env, episodes).returns
    binds = agent.learner.statistics()["ball_binds"] or 0
    return (
        cost(env, agent.policy().act, starts) / len(starts),
        -returns[episodes // 2 :].mean(),
        binds,
    )


def yardstick(task, which):
    env = build(task, 0)[1]
    law = Oracle(env.unwrapped) if which == "mpc" else env.unwrapped.controller()
    return cost(env, law, STARTS) / len(STARTS)


def plants(seeds):
    """A plant's objective is its reward, so giving it changes nothing."""
    row("plant", "over MPC", "over its own PI or LQR", "on the grid, over MPC")
    for name, task in TASKS.items():
        best, own = over(("mpc", "own"), yardstick, gym(task))
        box, grid = (
            np.array(over(seeds, frozen_cost, f"{gym(task)} {way}", STARTS))[:, 0]
            for way in ("", ON_THE_GRID)
        )
        row(name, *(spread(x.round(2)) for x in (box / best, box / own, grid / best)))


def over_default(costs, default):
    """The geometric mean of paired ratios, with its standard error."""
    logs = np.log(costs / default)
    ratio = np.exp(logs.mean())
    return f"{ratio:.2f} ± {ratio * logs.std(ddof=1) / len(logs) ** 0.5:.2f}"


def parts(seeds):
    """The papers' parts, on four times the seeds. A cell has the policy's cost, and the agent's."""
    seeds = range(seeds[0], seeds[0] + 4 * len(seeds))
    ways = "", "agent.value_step=clip", "beta.scale=0"
    row("task", "the ball binds", "the box alone", "no bonus")
    for task in TASKS["Heater"], TASKS["PlanarDrone"], TASKS["BallAndBeam"], "Pendulum-v1":
        default, *others = (
            np.array(over(seeds, frozen_cost, f"{gym(task)} {way}", FEW_STARTS)) for way in ways
        )
        cells = ("; ".join(over_default(x[:, k], default[:, k]) for k in (0, 1)) for x in others)
        row(task, f"{default[:, 2].mean():.0%}", *cells)


if __name__ == "__main__":
    arguments(__doc__, (plants, parts), seeds=5)
