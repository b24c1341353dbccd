"""An engineer's figures: from a log, beside a baseline, on real plants, and out of Python.

Costs are ratios to those of the plant's own controller on the same starts. control.py has how far
that is from its best tuning, and from MPC on the true model.
"""

from common import THRESHOLDS, arguments, build, for_control, gym, over, row

# isort: split

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from control import PLANTS, spread

from kgp_rl import load_agent, make_agent, train
from kgp_rl.runs.loop import EVALUATION, episode_seed, interact, play_policy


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


def with_dead_time(given, seed):
    env, agent = plant_and_agent("SlowHeater", seed, given=given)
    train(agent, env, 8)
    return beside_controller(env, agent.policy().act, seed)[0], agent.history


def dead_time(seeds):
    row("reward", "cost after 8 episodes", "history")
    for given in (True, False):
        runs = np.round(over(seeds, with_dead_time, given), 2)
        row("given" if given else "learned", *map(spread, runs.T))


def exported(name, seed):
    import onnxruntime

    env, agent = plant_and_agent(name, seed)
    train(agent, env, 8)
    policy = agent.policy()
    with tempfile.TemporaryDirectory() as folder:
        facts = policy.export(path := Path(folder, "policy.onnx"))
        session, past, held = onnxruntime.InferenceSession(path), None, None

    def act(observation, step):
        nonlocal past, held
        past = past if step else None
        if step % facts["hold"] == 0:
            x = policy.view.state(observation, past)[None].astype("float32")
            held = session.run(None, {"observation": x})[0][0]
        past = policy.view.following(observation, past, held)
        return held

    ours, its = (beside_controller(env, one, seed)[0] for one in (act, policy.act))
    return ours / its, facts["cost_ratio"], 100 * facts["action_gap"]


def export(seeds):
    row("plant", "cost over the policy's", "as reported", "gap in actions, %")
    for name in (*PLANTS, "SlowHeater"):
        row(name, *(f"{x:.2f}" for x in over(seeds[:1], exported, name)[0]))


def frozen_and_agent(overrides, seed):
    """Mean returns on the same starts. The agent plays each from the same saved state."""
    agent, env, episodes = build(overrides, seed)
    train(agent, env, episodes)
    starts, total = [episode_seed(seed, episode, EVALUATION) for episode in range(8)], 0
    with tempfile.TemporaryDirectory() as folder:
        agent.save(path := Path(folder, "agent.pt"))
        for start in starts:
            one = load_agent(path)
            for step, *transition, ended, cut in interact(env, one.act, one.horizon, start):
                one.observe(*transition, step=step, terminated=ended, truncated=cut)
                total += transition[2]
    return play_policy(agent.policy(), env, 8, seed)["return"].mean(), total / 8


def frozen_rows(name, tasks, seeds):
    row("task", "frozen policy", "its agent")
    for task in tasks:
        returns = np.mean(over(seeds, frozen_and_agent, f"{task} agent={name}"), 0)
        row(task, *(f"{x:.4g}" for x in returns))


def frozen(seeds):
    tasks = [f"env={name} episodes=30" for name in ("double_well", "inertial_well", "gridworld")]
    tasks += [f"{gym(name)} episodes=25" for name in THRESHOLDS]
    tasks += [f"{gym(f'kgp_rl/{name}-v0')} episodes=10" for name in PLANTS]
    frozen_rows("kovi_proj", [*tasks, "env=four_tanks agent.action_grid=11 episodes=30"], seeds[:4])


def frozen_auto(seeds):
    tasks = [f"kgp_rl/{name}-v0" for name in (*PLANTS, "SlowHeater", "SwingUp")]
    tasks = [f"{gym(name)} episodes=8" for name in (*tasks, "Pendulum-v1", "Reacher-v5")]
    frozen_rows("auto", tasks, seeds[:1])


if __name__ == "__main__":
    arguments(__doc__, (logs, baseline, dead_time, export, frozen, frozen_auto))
