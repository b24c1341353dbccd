"""From the log of a controller that is not dithered, and beside that controller as a baseline.

Costs are ratios to those of the plant's own controller on the same starts. control.py has how far
that is from its best tuning, and from MPC on the true model.
"""

from common import arguments, for_control, over, row

# isort: split


import gymnasium
import numpy as np
from control import PLANTS, spread

from kgp_rl import make_agent, train
from kgp_rl.runs.loop import EVALUATION, episode_seed, interact


def plant_and_agent(name, seed, *, given=True, **options):
    env = gymnasium.make(f"kgp_rl/{name}-v0")
    options = {"agent": "auto", "objective": env.unwrapped.objective if given else None} | options
    spaces = env.observation_space, env.action_space
    return env, make_agent(*spaces, env.spec.max_episode_steps, seed, **options)


def play(env, act, starts):
    """The cost of each start, and the least margin to a limit."""
    runs = [list(interact(env, act, env.spec.max_episode_steps, start)) for start in starts]
    limits = getattr(env.unwrapped, "limits", lambda states: np.inf)
    margin = np.min(limits(np.array([step[4] for run in runs for step in run])))
    return np.array([-sum(step[3] for step in run) for run in runs]), margin


def beside_controller(env, act, seed):
    starts = [episode_seed(seed, episode, EVALUATION) for episode in range(10)]
    (ours, margin), (theirs, _) = (play(env, a, starts) for a in (act, env.unwrapped.controller()))
    return ours.sum() / theirs.sum(), margin


def after_log(name, given, seed):
    env, agent = plant_and_agent(name, seed, given=given)
    for episode in range(10):
        steps = interact(
            env, env.unwrapped.controller(), agent.horizon, episode_seed(seed, episode)
        )
        for step, *transition, ended, cut in steps:
            agent.observe(*transition, step=step, terminated=ended, truncated=cut)
    return env, agent


def from_log(name, given, seed):
    env, agent = after_log(name, given, seed)
    return beside_controller(env, agent.policy().act, seed)


def logs(seeds):
    row("plant", "objective given", "reward learned", "least margin")
    for name in (*PLANTS, "SlowHeater"):
        given, learned = (over(seeds[:n], from_log, name, n > 3) for n in (100, 3))
        ratios = (spread([round(run[0], 2) for run in runs]) for runs in (given, learned))
        row(name, *ratios, f"{min(run[1] for run in given + learned):.2g}")


def with_baseline(name, given, seed):
    plant = gymnasium.make(f"kgp_rl/{name}-v0").unwrapped
    safety = {"baseline": plant.controller(), "constraints": getattr(plant, "limits", None)}
    env, agent = plant_and_agent(name, seed, given=given, **safety)
    costs = -train(agent, env, 10).returns
    theirs = play(env, plant.controller(), [episode_seed(seed, e) for e in range(10)])[0]
    final, margin = beside_controller(env, agent.policy().act, seed)
    if safety["constraints"]:
        margin = min(margin, plant.limits(agent.data.next_states).min())
    return (costs / theirs).max(), costs[-3:].sum() / theirs[-3:].sum(), final, margin


def baseline(seeds):
    seeds = for_control(seeds)
    row("plant", "reward", "worst episode", "last 3 episodes", "frozen policy", "least margin")
    for name in ("Reactor", "FourTanks"):
        for given in (True, False):
            worst, last, final, margins = np.round(over(seeds, with_baseline, name, given), 2).T
            way = "given" if given else "learned"
            row(name, way, worst.max(), spread(last), spread(final), margins.min())


if __name__ == "__main__":
    arguments(__doc__, (logs, baseline), seeds=5)
