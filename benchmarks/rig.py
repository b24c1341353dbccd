"""The loop on a rig: manual mode, missing readings, a deadline, and the controller as C.

For `deadline`, `endless` and `compiled`, set JOBS=1 and leave the machine idle. `compiled` needs
SKETCH, as tracking.py does, and the `benchmarks` extra.
"""

from common import arguments, over, row

# isort: split
import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from control import spread
from oracles import DEPTH, STEPS, Oracle, play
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


def long_run(deadline, seed):
    agent = endless_agent(plant := PLANTS["Room"](), seed, deadline)
    return 1e3 * run(plant, agent.act, 100_000, agent)[1].reshape(10, -1)


def long_run_figures(deadline, seed):
    times = long_run(deadline, seed)
    return times[0].mean(), times[-1].mean(), times.max()


def endless(seeds):
    row("deadline", "mean ms in the first 10,000 steps", "in the last of 100,000", "worst")
    for seconds in None, DEADLINE:
        ((first, last, worst),) = over(seeds[:1], long_run_figures, seconds)
        row(seconds or "none", f"{first:.2f}", f"{last:.2f}", f"{worst:.1f}")


def by_do_mpc(plant):
    """do-mpc with IPOPT on the true equations and state, with our depth, cost, limits and rates."""
    import casadi
    import do_mpc

    model, count, size = do_mpc.model.Model("discrete"), plant.SETPOINTS, len(plant.rest)
    shapes = {"x": len(plant.START), "last": size, "u": size, "p": count + plant.DISTURBANCES + 1}
    kinds = {"x": "_x", "last": "_x", "u": "_u", "p": "_tvp"}
    x, last, u, p = (model.set_variable(kinds[k], k, (n, 1)) for k, n in shapes.items())

    def entries(column):
        return np.array([column[i] for i in range(column.shape[0])], object)

    def after():
        inputs = np.append(entries(p)[count:-1], 0.0)  # it is not told the load
        return plant.advance(entries(x)[None], entries(u)[None], inputs)[0]

    model.set_rhs("x", casadi.vertcat(*after())), model.set_rhs("last", u), model.setup()
    x, last, u, p = model.x["x"], model.x["last"], model.u["u"], model.tvp["p"]  # setup made anew
    mpc, read = do_mpc.controller.MPC(model), plant.sense(after())
    mpc.set_param(n_horizon=DEPTH, t_step=1, store_lagr_multiplier=False)
    mpc.settings.supress_ipopt_output()
    cost = sum((read[j] - p[j]) ** 2 for j in range(count))
    mpc.set_objective(casadi.DM(0), cost + plant.MOVE_PENALTY * casadi.sumsqr(u - last))
    mpc.set_rterm(u=0)
    mpc.bounds["lower", "_u", "u"] = plant.action_space.low
    mpc.bounds["upper", "_u", "u"] = plant.action_space.high
    for sign in 1, -1:
        if plant.RATES:
            mpc.set_nl_cons(f"rate{sign}", sign * (u - last) - casadi.DM(plant.RATES), 0)
        for j, pair in plant.LIMITS.items():
            mpc.set_nl_cons(f"limit{j}{sign}", sign * (read[j] - pair[sign > 0]), 0)
    signals = mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda _: signals), mpc.setup(), mpc.set_initial_guess()

    def act(observation, step):
        for t in range(DEPTH + 1):
            signals["_tvp", t, "p"] = plant.signals[step]
        return mpc.make_step(np.r_[plant.state, plant.applied]).ravel()

    return act


def compiled(seeds):
    """Built with cc -O2. Each step's time is its median over five replays of four episodes."""
    sys.path[:0] = os.environ["SKETCH"], str(Path(__file__).parents[1] / "tests")
    del sys.modules["processes"]
    import processes
    from compiled import Recorder
    from tracking_sketch import Tracker

    sketched = {kind.__name__: kind() for kind in processes.PROCESSES}
    row("process", "median µs", "99th percentile", "gap", "Python", "sketch", "do-mpc")
    for name, kind in PLANTS.items():
        recorder, times = Recorder(after_log(plant := kind(), seeds[0]).policy()), ([], [], [])
        for seed in TEST_SEEDS:
            play(plant, functools.partial(timed, recorder.act, times[0]), seed, seed % 2)
        with tempfile.TemporaryDirectory() as folder:
            replayed = recorder.replayed(Path(folder), ["-O2"], 5)
        ours, widths = np.median(replayed[..., -2], 0), np.ptp(plant.ACTIONS[:2], axis=0)
        gap = (np.abs(replayed[0, :, :-2] - recorder.outputs) / [*widths, 1]).max()
        if own := sketched.get(name):
            sketch = Tracker(own, [processes.play(own, own.controller(), i)[2] for i in range(3)])
            processes.play(own, functools.partial(timed, sketch, times[1]), TEST_SEEDS[0], True)
            play(plant, functools.partial(timed, by_do_mpc(plant), times[2]), TEST_SEEDS[0])
        median, slow = 1e6 * np.quantile(ours, [0.5, 0.99])
        ratios = (f"{np.mean(x) / ours.mean():.0f}" if x else "" for x in times)
        row(name, f"{median:.0f}", f"{slow / median:.2f}", f"{gap:.0e}", *ratios)


if __name__ == "__main__":
    arguments(__doc__, (faults, deadline, endless, compiled), seeds=3)
