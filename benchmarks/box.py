"""KOVI-Proj over a box of actions. `speed` needs SKETCH, a folder with next_state_sketch.py."""

from common import arguments, build, gym, mean, over, row

# isort: split
import os
import sys
import time
from unittest import mock

import held_out
import numpy as np
import torch
from control import PLANTS, STARTS, spread
from rivals import Oracle, cost

from kgp_rl import train
from kgp_rl.value import factory
from kgp_rl.value.box import kernel, outcomes, planner, regulator, search, step

TASKS = {name: f"kgp_rl/{name}-v0" for name in (*PLANTS, "SlowHeater")}
TASKS |= {plant.__name__: f"held_out:{plant.__name__}-v0" for plant in held_out.HORIZONS}
ON_THE_GRID = "agent.action_grid=3"
FEW_STARTS = STARTS[:4]
RULES = {
    "the trend": (step, "TREND_MISFIT", -1.0),
    "the regulator": (regulator, "MOST_CONCAVITY", -np.inf),
    "caution": (planner, "CAUTION", 0.0),
    "the extremes in a fit": (kernel, "EXTREMES", 0),
}
"""Each with the constant that switches it off."""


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


def without(rule, task, seed):
    with mock.patch.object(*RULES[rule]):
        return frozen_cost(task, FEW_STARTS, seed)[0]


def rules(seeds):
    """The frozen policy's cost without each rule, over that with all."""
    row("task", *RULES)
    for name in "Heater", "FourTanks", "Linear", "PlanarDrone", "BallAndBeam":
        task = gym(TASKS[name])
        default = np.array(over(seeds, frozen_cost, task, FEW_STARTS))[:, 0]
        row(name, *(over_default(np.array(over(seeds, without, r, task)), default) for r in RULES))


def unseen(seeds):
    """Tasks on which no constant was chosen: the frozen policy's return."""
    row("task", "box", "grid")
    for task in (
        "held_out:RootZones-v0",
        "kgp_rl/Room-v0",
        "kgp_rl/Column-v0",
        "kgp_rl/SwingUp-v0",
        "Reacher-v5",
        "InvertedPendulum-v5 env.horizon=100 episodes=20",
    ):
        both = (over(seeds, frozen_cost, f"{gym(task)} {x}", FEW_STARTS) for x in ("", ON_THE_GRID))
        row(task, *(spread(-np.array(costs)[:, 0].round(1)) for costs in both))


def discrete_run(task, on_next_states, seed):
    """The kernel on next states takes discrete actions if every search tries just those."""
    if on_next_states:
        count = build(task, seed)[1].action_space.n
        grid = torch.arange(count, dtype=torch.float64)[:, None]
        patches = (
            mock.patch.object(factory, "could_take_whole_box", lambda *_: True),
            mock.patch.object(factory, "why_a_grid", lambda *_: None),
            mock.patch.object(
                search.Search, "around", lambda _, x, __: grid.expand(len(x), -1, -1)
            ),
            mock.patch("kgp_rl.value.box.candidates.NEIGHBOURS", 0),
            mock.patch.object(outcomes.Outcomes, "first_guesses", lambda _, x: 0 * x[:, :1]),
        )
        for patch in patches:  # `over` starts new processes for each call
            patch.start()
    run = train(*build(task, seed))
    return run.returns.mean(), run.agent_seconds


def discrete(seeds):
    row("task", "return", "with the kernel on next states", "its time over the default's")
    for task in (
        "env=double_well episodes=25",
        "env=inertial_well episodes=12",
        f"{gym('tasks:Steering-v0')} episodes=15",
        f"{gym('CartPole-v1')} episodes=12",
    ):
        usual, new = (np.array(over(seeds, discrete_run, task, x)) for x in (False, True))
        row(task, mean(usual[:, 0]), mean(new[:, 0]), f"{new[:, 1].sum() / usual[:, 1].sum():.1f}")


def seconds(name, which):
    """To learn for ten episodes and freeze a policy, and to run six episodes of that too."""
    if which == "ours":
        agent, env, _ = build(gym(TASKS[name]), 0)
        start = time.process_time()
        train(agent, env, 10)
        policy = agent.policy()
        learned = time.process_time()
        cost(env, policy.act, STARTS[:6])
        return learned - start, time.process_time() - start

    sys.path.insert(0, os.environ["SKETCH"])
    sys.dont_write_bytecode = True
    import next_state_sketch as sketch

    episodes_began = []

    def play(*arguments, plain=sketch.play):
        episodes_began.append(time.process_time())
        return plain(*arguments)

    with mock.patch.object(sketch, "play", play):
        sketch.run(TASKS[name])
    return episodes_began[10] - episodes_began[0], time.process_time() - episodes_began[0]


def speed(seeds):
    row("plant", "learning, over the sketch's time", "with six frozen episodes")
    for name in PLANTS:
        ours, sketch = over(("ours", "sketch"), seconds, name)
        row(name, *(f"{x:.2f}" for x in np.divide(ours, sketch)))


if __name__ == "__main__":
    arguments(__doc__, (plants, parts, rules, unseen, discrete, speed), seeds=5)
