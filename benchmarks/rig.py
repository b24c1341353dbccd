"""The loop on a rig: manual mode, missing readings, a deadline, and the controller as C.

For `deadline` and `compiled`, set JOBS=1 and leave the machine idle.
"""

from common import arguments, over, row

# isort: split
import functools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from control import spread
from oracles import STEPS, Oracle, play
from tracking import PLANTS, TEST_SEEDS, after_log, agent_for, label, timed

from kgp_rl import Status, make_agent

MANUAL, BURST, DEADLINE = range(30, 90), range(60, 65), 0.02


def after_manual(plant, act, seed):
    """The cost from the end of a spell in which the actuators stand a little off their rest."""
    (observation, _), cost = plant.reset(seed=seed), 0.0
    manual = plant.rest + 0.02 * (plant.action_space.high - plant.action_space.low)
    for step in range(STEPS):
        action = act(observation, step, plant.applied)
        observation, reward, *_ = plant.step(manual if step in MANUAL else action)
        cost -= reward * (step >= MANUAL.stop)
    return cost


def with_gaps(plant, act, seed, share, agent=None):
    """An episode's cost, if each sensor's reading is missing with the chance `share`."""
    rng, cost = np.random.default_rng(seed), 0.0

    def read(observation, step):
        lost = (rng.random(plant.sensors) < share) | (share > 0 and step in BURST)
        observation[: plant.sensors][lost] = np.nan
        return observation

    observation = read(plant.reset(seed=seed)[0], 0)
    for step in range(STEPS):
        after, reward, *_ = plant.step(act(observation, step, applied=plant.applied))
        after, cost = read(after, step + 1), cost - reward
        if agent:
            agent.observe(observation, plant.applied, reward, after, step=step)
        observation = after
    return cost


def faulted(name, seed):
    plant, seeds = PLANTS[name](), TEST_SEEDS[:2]
    policy, oracle = after_log(plant, seed).policy(), Oracle(plant)
    ways = (lambda x, t, u: policy.act(x, t, applied=u)), (lambda x, t, _: oracle(x, t))
    ours, best = (sum(after_manual(plant, act, own) for own in seeds) for act in ways)
    clean, gappy = (sum(with_gaps(plant, policy.act, own, p) for own in seeds) for p in (0, 0.1))
    agent, pi = agent_for(plant, seed), plant.controller()
    for episode in range(10 * seed, 10 * seed + 3):  # the PI keeps its last reading
        last = np.array([*plant.sense(np.array(plant.START, float)), *[0] * 9], float)

        def held(x, step, applied, last=last):
            last[: len(x)] = np.where(np.isnan(x), last[: len(x)], x)
            return pi(last[: len(x)], step)

        with_gaps(plant, held, episode, 0.1, agent)
    learned = agent.policy()
    both = sum(with_gaps(plant, learned.act, own, 0.1) for own in seeds)
    return ours / best, gappy / clean, both / clean


def faults(seeds):
    row("process", "after manual, over the oracle", "missing readings", "in its log too")
    for name in PLANTS:
        row(label(name), *map(spread, np.round(over(seeds[:3], faulted, name), 2).T))


def endless_agent(plant, seed, deadline):
    spaces = plant.observation_space, plant.action_space
    agent = make_agent(*spaces, None, seed, agent="auto", deadline=deadline, **plant.declarations)
    for episode in range(3):
        play(plant, plant.controller(), 10 * seed + episode, agent=agent)
    agent.plan()
    return agent


def run(plant, act, steps, agent=None, pause=0.0):
    """The cost, and each step's processor seconds in `act` and `observe`, in all threads."""
    observation, cost, seconds = plant.reset(seed=TEST_SEEDS[0])[0], 0.0, []
    for step in range(steps):
        action = timed(act, seconds, observation, step)
        after, reward, *_ = plant.step(action)
        if agent:
            timed(agent.observe, seconds, observation, plant.applied, reward, after, step=step)
        observation, cost = after, cost - reward
        time.sleep(pause)
    return cost, np.reshape(seconds, (steps, -1)).sum(1)


def in_time(name, seed):
    agent, fits, late = endless_agent(plant := PLANTS[name](), seed, DEADLINE), set(), []

    def act(observation, step):
        action = agent.act(observation, step)
        fits.add(agent._trainer.planned_on), late.append(Status.LATE in agent.status)
        return action

    cost, seconds = run(plant, act, 900, agent, 0.01)
    best = run(plant, Oracle(plant), 900)[0]
    return cost / best, *1e3 * np.quantile(seconds, [0.5, 1]), len(fits) - 1, sum(late)


def deadline(seeds):
    """900 steps without a reset, 10 ms apart, after the log of three episodes."""
    row("process", "over the oracle", "median ms", "worst", "fits swapped in", "late steps")
    for name in PLANTS:
        ((cost, median, worst, *counts),) = over(seeds[:1], in_time, name)
        row(label(name), f"{cost:.2f}", f"{median:.1f}", f"{worst:.1f}", *counts)


def compiled(seeds):
    """Built with cc -O2. Each step's time is its median over five replays of four episodes."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from compiled import Recorder

    row("process", "median µs", "99th percentile", "gap", "Python")
    for name, kind in PLANTS.items():
        recorder, times = Recorder(after_log(plant := kind(), seeds[0]).policy()), []
        for seed in TEST_SEEDS:
            play(plant, functools.partial(timed, recorder.act, times), seed, seed % 2)
        with tempfile.TemporaryDirectory() as folder:
            replayed = recorder.replayed(Path(folder), ["-O2"], 5)
        ours, widths = np.median(replayed[..., -2], 0), np.ptp(plant.ACTIONS[:2], axis=0)
        gap = (np.abs(replayed[0, :, :-2] - recorder.outputs) / [*widths, 1]).max()
        median, slow = 1e6 * np.quantile(ours, [0.5, 0.99])
        ratio = np.mean(times) / ours.mean()
        row(name, f"{median:.0f}", f"{slow / median:.2f}", f"{gap:.0e}", f"{ratio:.0f}")


if __name__ == "__main__":
    arguments(__doc__, (faults, deadline, compiled), seeds=3)
