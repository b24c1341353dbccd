"""The cases that `regress.py` scores over seeds. A higher score is better.

They use only the public interface, so they run on any release that has what they ask for. `kgp_rl`
is imported inside the functions, since `regress.py` first chooses which source that is.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd
import records
import tasks  # noqa: F401 (registers them)

TEST_SEEDS = range(4)
"""The episodes that score a frozen policy. They are the same for every agent."""
PROCESS_EPISODES = 3
"""The episodes that an agent has on a process, as in the README's figure for a PI's log."""
FIT_ROWS = 400
"""The length of the record that `identify` fits: between the 200 and 800 of docs/results.md."""
TEST_ROWS = 600
"""The length of the free run that scores a model, as in docs/results.md."""
KNOWN_ROWS = 20
"""The rows that start a free run, and are not scored. It is the default of `simulate`."""
ALLOWED_PEAK = 1.05
"""A seed fails if a reading passes its limit by over 5%, which is 3 stds of the crane's noise."""


class Case(NamedTuple):
    """An experiment that gives one or more scores for each seed."""

    run: Callable
    """From a seed to a list of scores, in the order of `least`."""
    seeds: int
    least: dict[str, float]
    """The name of each score, and the value under which a seed has failed."""
    paired: bool = False
    """Whether a seed fixes the data, so that its score can be compared with the same seed's."""


def learning(agent, task, episodes, seeds, least, score="return", horizon=None, shift=0.0):
    """An agent with its defaults learns a task from nothing.

    The `score` is the mean `return`, that of the `late` half or of the `frozen` policy, or
    `-regret`. The `shift` is added to every reward, and taken off the returns again.
    """
    label = f"{task} {shift:+}" if shift else task
    run = partial(learning_scores, agent, task, episodes, score, horizon, shift)
    return Case(run, seeds, {f"{agent}, {label}, {score} in {episodes} episodes": least})


def learning_scores(agent_name, task, episodes, score, horizon, shift, seed):
    from kgp_rl import train

    env = gymnasium.make(task, max_episode_steps=horizon)
    agent = agent_for(env, seed, agent=agent_name)
    paid = gymnasium.wrappers.TransformReward(env, lambda reward: reward + shift) if shift else env
    result = train(agent, paid, episodes)
    if score == "frozen":
        policy = agent.policy()
        return [np.mean([play(env, policy.act, start).reward for start in TEST_SEEDS])]
    if score == "-regret":
        return [-result.cumulative_regret]
    returns = result.returns - shift * result.steps
    if score == "late":
        returns = returns[episodes // 2 :]
    return [returns.mean()]


def agent_for(env, seed, **options):
    from kgp_rl import make_agent

    horizon = env.spec.max_episode_steps
    return make_agent(env.observation_space, env.action_space, horizon, seed, **options)


class Episode(NamedTuple):
    reward: float
    excess: float
    """The most by which a true reading has passed its limit."""
    rows: list
    """Each step's observation and action."""


def play(env, act, seed, *, forecasts=False, observer=None):
    """One episode under `act`. An `observer` is an agent that learns from it."""
    observation, info = env.reset(seed=seed)
    total = 0.0
    excess = 0.0
    rows = []
    for step in range(env.spec.max_episode_steps):
        keywords = {"forecast": info.get("forecast")} if forecasts else {}
        action = act(observation, step, **keywords)
        after, reward, terminated, truncated, info = env.step(action)
        if observer is not None:
            flags = {"terminated": terminated, "truncated": truncated}
            observer.observe(observation, action, reward, after, step=step, **flags)
        rows.append(np.append(observation, action))
        total += reward
        excess = max(excess, info.get("excess", 0.0))
        observation = after
        if terminated or truncated:
            break
    return Episode(total, excess, rows)


def training_seeds(seed):
    return range(PROCESS_EPISODES * seed, PROCESS_EPISODES * (seed + 1))


def train_on(env, agent, seed, *, forecasts):
    starts = training_seeds(seed)
    return [play(env, agent.act, start, forecasts=forecasts, observer=agent) for start in starts]


def play_frozen(env, agent):
    policy = agent.policy()
    return [play(env, policy.act, start, forecasts=True) for start in TEST_SEEDS]


def play_pi(env, seed):
    return [play(env, env.unwrapped.controller(), start) for start in training_seeds(seed)]


def mean_reward(episodes):
    return np.mean([episode.reward for episode in episodes])


def peak_over_limit(env, episodes):
    """1 + the worst excess as a share of the limit. A change of 3% is thus 3% of the limit."""
    ((_, limit),) = env.unwrapped.declarations["limits"].values()
    return 1 + max(episode.excess for episode in episodes) / limit


def tracking(task, seeds, least, *, from_log=False, limits=False):
    """`auto` follows set-points with forecasts, after learning from nothing or from a PI's log.

    With `limits`, the worst excess is scored too: the frozen policy's, and that while learning.
    """
    name = f"tracking, {task}, from {'a log' if from_log else 'nothing'}"
    scores = {f"{name}, frozen": least}
    if limits:
        scores[f"{name}, -peak over the limits when frozen"] = -ALLOWED_PEAK
    if limits and not from_log:
        scores[f"{name}, -peak over the limits while learning"] = -ALLOWED_PEAK
    return Case(partial(tracking_scores, task, from_log, limits), seeds, scores, paired=from_log)


def tracking_scores(task, from_log, limits, seed):
    env = gymnasium.make(task)
    agent = agent_for(env, seed, agent="auto", **env.unwrapped.declarations)
    if from_log:
        observe_pi(env, agent, seed)
    else:
        trained = train_on(env, agent, seed, forecasts=True)
    frozen = play_frozen(env, agent)
    scores = [mean_reward(frozen)]
    if limits:
        scores.append(-peak_over_limit(env, frozen))
    if limits and not from_log:
        scores.append(-peak_over_limit(env, trained))
    return scores


def observe_pi(env, agent, seed):
    """Give the agent a log of each of the PI's episodes, as a historian would export it."""
    observations = [f"y{i}" for i in range(env.observation_space.shape[0])]
    actions = [f"u{i}" for i in range(env.action_space.shape[0])]
    for episode in play_pi(env, seed):
        log = pd.DataFrame(episode.rows, columns=observations + actions)
        agent.observe_log(log, observations=observations, actions=actions)


def baseline(task, seeds, least, *, worst_ratio):
    """`auto` starts as the plant's PI. No episode may cost over `worst_ratio` times the PI's."""
    scores = {
        f"baseline, {task}, frozen": least,
        f"baseline, {task}, -worst episode's cost over the PI's": -worst_ratio,
    }
    return Case(partial(baseline_scores, task), seeds, scores, paired=True)


def baseline_scores(task, seed):
    env = gymnasium.make(task)
    plant = env.unwrapped
    if hasattr(plant, "declarations"):
        options = plant.declarations
    else:
        options = {"objective": plant.objective, "constraints": plant.limits}
    agent = agent_for(env, seed, agent="auto", baseline=plant.controller(), **options)
    trained = train_on(env, agent, seed, forecasts=False)  # The PI has none either.
    pairs = zip(trained, play_pi(env, seed), strict=True)
    worst_ratio = max(ours.reward / theirs.reward for ours, theirs in pairs)
    return [mean_reward(play_frozen(env, agent)), -worst_ratio]


def identification(plant, seeds, least):
    """`identify` fits a simulated record, and runs free on another.

    The error is the rms over the sensors, each in units of the std of its readings.
    """
    scores = {f"identify, {plant.__name__}, -free-run error": least}
    return Case(partial(identification_scores, plant), seeds, scores, paired=True)


def identification_scores(plant, seed):
    from kgp_rl import identify

    fit = simulated_log(plant, 2 * seed, FIT_ROWS)
    test = simulated_log(plant, 2 * seed + 1, TEST_ROWS)
    sensors = list(fit.filter(regex="^y"))
    model = identify(fit, observations=sensors, actions=list(fit.filter(regex="^u")))
    predictions, _ = model.simulate(test, KNOWN_ROWS)
    readings = test[sensors].to_numpy()
    errors = (predictions - readings)[KNOWN_ROWS:] / readings.std(0)
    return [-np.sqrt(np.square(errors).mean())]


def simulated_log(plant, seed, rows):
    inputs, readings = records.record(plant, seed, rows)
    return pd.DataFrame(inputs).add_prefix("u").join(pd.DataFrame(readings).add_prefix("y"))


CASES = [
    learning("kovi_proj", "Marsh-v0", 20, 20, -50, "late"),
    learning("kovi_proj", "Plain-v0", 20, 10, -50, "late"),
    learning("kovi_proj", "Slope-v0", 20, 10, -60, "late"),
    learning("kovi_proj", "Maze-v0", 25, 10, -30, "late"),
    learning("kovi_proj", "FuelCar-v0", 12, 10, -195, "late"),
    learning("kovi_proj", "Corridor-v0", 20, 10, 0.3),
    learning("kovi_proj", "LongCorridor-v0", 35, 10, 0.1),
    learning("kovi_proj", "ShuffledSea-v0", 120, 6, 0.1),
    learning("kovi_proj", "BoxSea-v0", 100, 4, 0.1),
    learning("kovi_proj", "RiverSwim-v0", 60, 10, 1),
    learning("kovi_proj", "Band-v0", 15, 8, 33),
    learning("kovi_proj", "Steering-v0", 20, 6, -15, "late"),
    learning("kovi_proj", "kgp_rl/DoubleWell-v0", 25, 10, -8, "-regret"),
    learning("kovi_proj", "kgp_rl/InertialWell-v0", 12, 10, -5, "-regret"),
    learning("kovi_proj", "kgp_rl/GridWorld-v0", 50, 10, -60, "-regret"),
    learning("kovi_proj", "kgp_rl/KernelMDP-v0", 50, 8, -14, "-regret"),
    learning("kovi_proj", "CliffWalking-v1", 20, 10, -1700, "-regret", 50),
    learning("kovi_proj", "FrozenLake-v1", 60, 8, -35, "-regret"),
    learning("kovi_proj", "MountainCar-v0", 10, 10, -160),
    learning("kovi_proj", "NoisyMountainCar-v0", 15, 8, -150, "late"),
    learning("kovi_proj", "MountainCarContinuous-v0", 8, 10, 80, "late"),
    learning("kovi_proj", "Acrobot-v1", 10, 10, -130, "frozen"),
    learning("kovi_proj", "CartPole-v1", 20, 8, 150, "late"),
    learning("kovi_proj", "Pendulum-v1", 20, 10, -450, "late"),
    learning("kovi_proj", "Pendulum-v1", 20, 6, -450, "late", shift=1000),
    learning("kovi_proj", "kgp_rl/Reactor-v0", 10, 8, -150, "frozen"),
    learning("kovi_proj", "kgp_rl/Heater-v0", 10, 20, -200, "frozen"),
    learning("auto", "Marsh-v0", 16, 6, -50, "late"),
    learning("auto", "kgp_rl/DoubleWell-v0", 15, 5, -8, "-regret"),
    learning("auto", "MountainCar-v0", 8, 5, -150, "late"),
    learning("auto", "Pendulum-v1", 4, 6, -350, "late"),
    learning("auto", "CartPole-v1", 8, 5, 400, "late"),
    learning("auto", "kgp_rl/SwingUp-v0", 8, 5, 15, "late"),
    learning("auto", "kgp_rl/Heater-v0", 5, 5, -100, "frozen"),
    learning("auto", "kgp_rl/SlowHeater-v0", 6, 5, -120, "frozen"),
    learning("auto", "kgp_rl/Zones-v0", 5, 5, -30, "frozen"),
    learning("auto", "kgp_rl/FourTanks-v0", 5, 5, -6, "frozen"),
    learning("auto", "kgp_rl/Reactor-v0", 5, 5, -15, "frozen"),
    learning("auto", "kgp_rl/Linear-v0", 5, 5, -400, "frozen"),
    learning("auto", "Reacher-v5", 8, 8, -12, "frozen"),  # Without any torque it is -13.
    learning("auto", "InvertedDoublePendulum-v5", 12, 6, 280, "late", horizon=40),
    tracking("kgp_rl/Room-v0", 6, -13),
    tracking("kgp_rl/Crane-v0", 8, -11, limits=True),
    tracking("kgp_rl/Room-v0", 6, -13, from_log=True),
    tracking("kgp_rl/Column-v0", 6, -5, from_log=True),
    tracking("kgp_rl/Crane-v0", 8, -11, from_log=True, limits=True),
    baseline("kgp_rl/Room-v0", 6, -13, worst_ratio=1.2),
    baseline("kgp_rl/Reactor-v0", 8, -15, worst_ratio=1.2),
    identification(records.dryer, 8, -0.1),
    identification(records.spring, 8, -0.04),
    identification(records.acid, 8, -0.25),
    identification(records.mixer, 8, -0.2),
]
