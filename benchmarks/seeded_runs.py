"""Short seeded runs, whose actions `actions.py` compares between two versions of the package.

A run is a function whose name starts with `value_`, `mpc_` or `model_`. It returns named arrays
with a row for each step, which `python seeded_runs.py FOLDER NAME ...` writes to FOLDER/NAME.npz.
It uses only the public interface, so that it runs on any release.
"""

import contextlib
import io
import logging
import os
import runpy
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pandas as pd
import torch
from scipy import signal

import kgp_rl
import kgp_rl.envs

SEED = 0
"""Of every agent. Any other would do."""


class Recorded(gymnasium.Wrapper):
    """An environment that keeps every action that it is given."""

    def __init__(self, task, horizon=None):
        super().__init__(gymnasium.make(task, max_episode_steps=horizon))
        self.actions = []

    def step(self, action):
        self.actions.append(np.array(action, float).ravel())
        return super().step(action)


def agent_for(env, agent, **options):
    horizon = env.spec.max_episode_steps
    return kgp_rl.make_agent(
        env.observation_space, env.action_space, horizon, SEED, agent=agent, **options
    )


def play(env, policy, seed):
    """One episode of a frozen policy, and then all actions that `env` has been given.

    The policy's uncertainty and its Q show changes that are too small to flip a discrete action.
    """
    arrays = defaultdict(list)
    observation, info = env.reset(seed=seed)
    for step in range(env.spec.max_episode_steps):
        action = policy.act(observation, step, forecast=info.get("forecast"))
        arrays["policy's status"].append(policy.status)
        arrays["policy's uncertainty"].append(policy.uncertainty(observation, step))
        with contextlib.suppress(kgp_rl.InputError):  # Only a value learner's policy has a Q.
            states = torch.tensor(np.array(observation, float).reshape(1, -1))
            q = policy(states, step)
            arrays["policy's Q"].append(q.detach().numpy())
        observation, _, terminated, _, info = env.step(action)
        if terminated:
            break
    return {"actions": env.actions, **arrays}


def learn(env, agent, episodes, **options):
    """Train an agent, and then play its frozen policy."""
    agent = agent_for(env, agent, **options)
    kgp_rl.train(agent, env, episodes)
    return play(env, agent.policy(), seed=episodes)


def command_line(*words):
    """The actions of `kgp-rl WORDS`. It runs in this process, which has loaded torch already."""
    with tempfile.TemporaryDirectory() as folder:
        argv = ["kgp-rl", *words, "pictures=false", "progress=false", f"hydra.run.dir={folder}/run"]
        with mock.patch("sys.argv", argv), contextlib.suppress(SystemExit):
            runpy.run_module("kgp_rl", run_name="__main__")
        transitions = pd.read_csv(f"{folder}/run/transitions.csv", float_precision="round_trip")
    return {"actions": transitions.filter(regex="^action")}


def reloaded_in_episodes(env, agent, episodes):
    """Train an agent that is saved and loaded in each episode, and then play its saved policy."""
    horizon = env.spec.max_episode_steps
    with tempfile.TemporaryDirectory() as folder:
        for episode in range(episodes):
            observation, _ = env.reset(seed=episode)
            for step in range(horizon):
                if step == horizon // 2:
                    agent.save(f"{folder}/agent.pt")
                    agent = kgp_rl.load_agent(f"{folder}/agent.pt")
                action = agent.act(observation, step)
                after, reward, _, truncated, _ = env.step(action)
                agent.observe(observation, action, reward, after, step=step, truncated=truncated)
                observation = after
        agent.policy().save(f"{folder}/policy.pt")
        return play(env, kgp_rl.load_policy(f"{folder}/policy.pt"), seed=episodes)


def value_double_well():
    return learn(Recorded("kgp_rl/DoubleWell-v0"), "kovi_proj", 15)


def value_grid_world():
    return learn(Recorded("kgp_rl/GridWorld-v0"), "kovi_proj", 30)


def value_mountain_car():
    """Action repeat, and the optimism margin."""
    return learn(Recorded("MountainCar-v0"), "kovi_proj", 6)


def value_pendulum():
    """A grid of continuous actions, and dense rewards."""
    return learn(Recorded("Pendulum-v1"), "kovi_proj", 4)


def value_kovi():
    return learn(Recorded("kgp_rl/DoubleWell-v0"), "kovi", 8)


def value_lsvi_ucb():
    return learn(Recorded("kgp_rl/GridWorld-v0"), "lsvi_ucb", 10)


def value_ucbvi():
    return learn(Recorded("kgp_rl/GridWorld-v0"), "ucbvi", 30)


def value_novi():
    return learn(Recorded("kgp_rl/GridWorld-v0"), "novi", 10)


def value_sampled():
    return learn(Recorded("kgp_rl/DoubleWell-v0"), "kovi_proj", 8, exploration="sample")


def value_paper_preset():
    """Each stage has its own data, and the reward is known."""
    return command_line("experiment=paper_double_well", "episodes=12")


def value_save_and_load():
    env = Recorded("kgp_rl/InertialWell-v0")
    return reloaded_in_episodes(env, agent_for(env, "kovi_proj"), 3)


def mpc_pendulum():
    """iLQR, with an angle."""
    return learn(Recorded("Pendulum-v1", 100), "auto", 2)


def mpc_cart_pole():
    """Discrete actions, and terminations."""
    return learn(Recorded("CartPole-v1", 100), "auto", 4)


def mpc_mountain_car():
    """Sparse rewards, and so a learned terminal value."""
    return learn(Recorded("MountainCar-v0"), "auto", 2)


def mpc_swing_up():
    """A reward that saturates."""
    return learn(Recorded("kgp_rl/SwingUp-v0"), "auto", 3)


def mpc_slow_heater():
    """A dead time, and so a history."""
    return learn(Recorded("kgp_rl/SlowHeater-v0"), "auto", 2)


def mpc_tracking():
    """SQP, with limits, rates and forecasts."""
    env = Recorded("kgp_rl/Crane-v0", 80)
    return learn(env, "auto", 2, **env.unwrapped.declarations)


def mpc_baseline():
    """A baseline, with the objective and the constraints as functions."""
    env = Recorded("kgp_rl/Reactor-v0", 30)
    plant = env.unwrapped
    options = {
        "objective": plant.objective,
        "constraints": plant.limits,
        "baseline": plant.controller(),
    }
    return learn(env, "auto", 2, **options)


def mpc_dirty_log():
    """A policy from a PI's log. Both the log and its own readings have a NaN and an outlier."""
    env = Recorded("kgp_rl/Room-v0")
    pi = env.unwrapped.controller()
    observation, _ = env.reset(seed=0)
    rows = []
    for step in range(300):
        action = pi(observation, step)
        rows.append([*observation, *action])
        observation, *_ = env.unwrapped.step(action)
    log = pd.DataFrame(rows, columns=["air", "set-point", "outside", "heater"])
    log.loc[100, "air"] = np.nan
    log.loc[200, "air"] = 900.0

    agent = agent_for(env, "auto", **env.unwrapped.declarations)
    agent.observe_log(log, observations=["air", "set-point", "outside"], actions=["heater"])
    policy = agent.policy()
    statuses = []
    faults = {20: np.nan, 40: 900.0}
    observation, _ = env.reset(seed=1)
    for step in range(60):
        observation[0] = faults.get(step, observation[0])
        observation, *_ = env.step(policy.act(observation, step))
        statuses.append(policy.status)
    return {"actions": env.actions, "policy's status": statuses}


def mpc_sampled():
    """Exploration by sampled models, with several actions."""
    return learn(Recorded("kgp_rl/FourTanks-v0", 30), "gp_mpc", 2, exploration="sample")


def mpc_save_and_load():
    env = Recorded("kgp_rl/Heater-v0", 30)
    return reloaded_in_episodes(env, agent_for(env, "gp_mpc"), 2)


def delayed_lag(seed):
    """The log of a saturating actuator ahead of a lag, with a dead time of 3 steps."""
    rng = np.random.default_rng(seed)
    inputs = rng.uniform(-1, 1, 20).repeat(8)
    outputs = signal.lfilter([0, 0, 0, 0, 0.2], [1, -0.8], np.tanh(2 * inputs))
    return pd.DataFrame({"u": inputs, "y": rng.normal(outputs, 0.01)})


def model_dead_time():
    """A free run, and the reports on held-out blocks and on another log."""
    model = kgp_rl.identify(delayed_lag(0), observations=["y"], actions=["u"])
    means, stds = model.simulate(delayed_lag(1))
    reports = [model.validate(), model.validate(delayed_lag(1))]
    arrays = {"predictions": means, "stds": stds}
    for figure in ("one_step", "free_run", "linear_free_run", "coverage", "gains", "dead_times"):
        arrays[figure] = [list(getattr(report, figure).values()) for report in reports]
    return arrays


def write(folder, name):
    """Play a run. Its file appears whole or not at all, as other processes share the folder."""
    with contextlib.redirect_stdout(io.StringIO()):
        arrays = globals()[name]()
    partial = folder / f"{name}.{os.getpid()}.npz"
    np.savez(partial, **{key: np.array(rows, float) for key, rows in arrays.items()})
    partial.replace(folder / f"{name}.npz")


def main(folder, *names):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for name in names:
        try:
            write(Path(folder), name)
        except Exception:
            traceback.print_exc()


if __name__ == "__main__":
    main(*sys.argv[1:])
