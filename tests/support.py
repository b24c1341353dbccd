"""Plain NumPy references and small environments that several tests share."""

import csv
import json
import os
import signal
from pathlib import Path

import gpytorch
import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from scipy.spatial.distance import cdist

import kgp_rl.envs  # noqa: F401
from kgp_rl import Controller, Learner, make_agent
from kgp_rl.agents.factory import unplanned_agent
from kgp_rl.envs.classical import PI
from kgp_rl.runs.loop import interact

ROOT = Path(__file__).resolve().parents[1]
STATIONARY = ("rbf", "matern12", "matern32", "matern52")
AGENTS = ("kovi_proj", "kovi0", "lsvi_eps", "kovi", "lsvi_ucb", "ucbvi", "novi", "random")


def tensor(values):
    return torch.as_tensor(values, dtype=torch.float64)


def gram(name, a, b, length=1.0):
    r = cdist(np.asarray(a) / length, np.asarray(b) / length)
    return {
        "rbf": lambda: np.exp(-(r**2) / 2),
        "matern12": lambda: np.exp(-r),
        "matern32": lambda: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
        "matern52": lambda: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    }[name]()


def kernel(name, length=1.0, **options):
    if name == "rbf":
        result = gpytorch.kernels.RBFKernel(**options)
    else:
        result = gpytorch.kernels.MaternKernel(int(name[-2]) / 2, **options)
    result.double().lengthscale = tensor(length)
    return result


def dense_posterior(k, x, y, queries, ridge):
    """Mean and std by one dense solve. `k` maps two arrays of rows to their Gram matrix."""
    prior = np.diag(k(queries, queries))
    if not len(x):
        return np.zeros(len(queries)), np.sqrt(prior)
    cross = k(x, queries)
    solved = np.linalg.solve(k(x, x) + ridge * np.eye(len(x)), cross)
    return solved.T @ y, np.sqrt((prior - (cross * solved).sum(0)).clip(0))


def agent_for(env, horizon=None, **options):
    horizon = horizon or env.spec.max_episode_steps
    return make_agent(env.observation_space, env.action_space, horizon, **options)


def agent_taking_any(env, horizon=None, **options):
    """For tests that give one set of options to several agents, each of which ignores some."""
    horizon = horizon or env.spec.max_episode_steps
    usual = {"seed": 0, "agent": "kovi_proj", "planned_episodes": None, "device": "cpu"}
    agent = unplanned_agent(env.observation_space, env.action_space, horizon, **usual | options)
    agent.plan()
    return agent


def from_command_line(words):
    """The agent and the environment that `kgp-rl WORDS` would make."""
    from omegaconf import OmegaConf

    from kgp_rl.cli.common import instantiate
    from kgp_rl.cli.experiment import compose
    from kgp_rl.runs.assemble import make_env, new_agent
    from kgp_rl.runs.config import run_config
    from kgp_rl.runs.unused import Typed

    config = run_config(OmegaConf.to_container(compose(words.split())))
    env, horizon = make_env(config.env, config.seed)
    agent, _ = new_agent(config, env, horizon, instantiate, Typed())
    agent.plan()
    return agent, env


def feed(agent, env, episodes, seed=0, hold=1):
    """Show the agent random episodes. Return (step, state, action, reward, next, ended) rows."""
    env.action_space.seed(seed)
    rows = []
    for episode in range(episodes):
        state, _ = env.reset(seed=1000 * seed + episode)
        for step in range(agent.horizon):
            if step % hold == 0:
                action = env.action_space.sample()
            after, reward, terminated, truncated, _ = env.step(action)
            agent.observe(
                state, action, reward, after, step=step, terminated=terminated, truncated=truncated
            )
            rows.append((step, state, action, reward, after, terminated))
            state = after
            if terminated or truncated:
                break
    return rows


def table(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def snapshot(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.name != ".lock"}


def events(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder)).Reload()


class Corridor(gymnasium.Env):
    """Staying is free, a move costs 0.001, and the far end pays 1. `wrap` shapes the states."""

    def __init__(self, space=None, wrap=int, cells=15):
        self.observation_space, self.wrap, self.cells = space or spaces.Discrete(cells), wrap, cells
        self.action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.wrap(0), {}

    def step(self, action):
        self.cell = max(self.cell + int(action), 0)
        done = self.cell == self.cells - 1
        return self.wrap(self.cell), done - 0.001 * (action != 0), done, False, {}


class Plant(gymnasium.Env):
    """A noisy integrator. PLANT_FAULT=kind:n makes the n-th step of the process go wrong."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Discrete(3)

    def __init__(self, repeatable=True, fixed_start=False):
        self.repeatable, self.fixed_start, self.steps = repeatable, fixed_start, 0

    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed if self.repeatable else None)
        self.x = np.ones(1) if self.fixed_start else self.rng.uniform(-1, 1, 1)
        return self.x, {}

    def step(self, action):
        self.steps += 1
        kind, _, when = os.environ.get("PLANT_FAULT", ":").partition(":")
        fault = kind if when == str(self.steps) else None
        if fault == "raise":
            raise RuntimeError("the motor is too hot")
        if fault and fault.startswith("SIG"):
            signal.raise_signal(getattr(signal, fault))
        self.x += 0.2 * (action - 1) + 0.02 * self.rng.standard_normal()  # in place, on purpose
        state = {"nan": self.x * np.nan, "shape": np.zeros(2)}.get(fault, self.x)
        return state, np.nan if fault == "reward" else -abs(self.x[0]), False, False, {}

    def close(self):
        if path := os.environ.get("PLANT_CLOSED"):
            Path(path).touch()


class Lag(gymnasium.Env):
    """A first-order lag, to be held at 0.5."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, rate, process=0.0, sensor=0.0):
        self.rate, self.process, self.sensor = rate, process, sensor

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.5, 0.5, 1)
        return self.np_random.normal(self.x, self.sensor), {}

    def step(self, action):
        self.x = self.np_random.normal(self.x + self.rate * (action - self.x), self.process)
        return self.np_random.normal(self.x, self.sensor), -abs(self.x[0] - 0.5), False, False, {}


class Line(gymnasium.Env):
    """From -0.8, in moves of 0.2, to the target. In 12 steps the best return for 0.4 is -3."""

    observation_space, action_space = spaces.Box(-1, 1, (1,), np.float64), spaces.Discrete(3)

    def __init__(self, target=0.4):
        self.target = target

    def reset(self, *, seed=None, options=None):
        self.tenths = -8
        return np.array([-0.8]), {}

    def step(self, action):
        self.tenths = min(max(self.tenths + 2 * (action - 1), -10), 10)
        return np.array([self.tenths / 10]), -abs(self.tenths / 10 - self.target), False, False, {}


def played(actor, env):
    """The return of one episode."""
    return sum(step[3] for step in interact(env, actor.act, actor.horizon, 0))


class Constant(Controller):
    def act(self, state, step, rng):
        return [self.saved["action"]]


class Bandit(Learner):
    """Acts at random for `tries` episodes, and then takes the action that has paid best."""

    def __init__(self, task, tries=1):
        super().__init__(task)
        self.tries = tries

    def update(self, data):
        self.exploring, self.seen = data.episodes < self.tries, data.size
        totals = [data.rewards[data.actions[:, 0] == action].sum() for action in range(3)]
        self.best = int(np.argmax(totals))

    def act(self, state, step, rng):
        return [rng.integers(3) if self.exploring else self.best]

    def freeze(self, pessimistic):
        return Constant(self.task, {"action": self.best})

    def statistics(self):
        return {"steps_seen": self.seen}


gymnasium.register("Plant-v0", Plant, max_episode_steps=8)


class Oven(gymnasium.Env):
    """Observations are (set-point, temperature), so the exogenous column comes first.

    The power acts after `dead` steps. `load` is added to it, and `true` has the temperatures.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(0, 100, (1,), np.float64)

    def __init__(self, dead=0, noise=0.0, setpoint=None, start=40.0, load=0.0):
        self.dead, self.noise, self.setpoint, self.start, self.load = (
            dead,
            noise,
            setpoint,
            start,
            load,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        levels = (
            self.np_random.uniform(35, 52, 20) if self.setpoint is None else [self.setpoint] * 20
        )
        self.schedule, self.true = np.repeat(levels, 20)[:, None], [self.start]
        self.powers = [(self.start - 20) / 0.8] * self.dead
        return self.observed()

    def step(self, action):
        self.powers.append(float(action[0]))
        power = self.powers[-1 - self.dead] + self.load
        self.true.append(20 + 0.905 * (self.true[-1] - 20) + 0.076 * power)
        error, (observation, info) = (
            self.true[-1] - self.schedule[len(self.true) - 2, 0],
            self.observed(),
        )
        return observation, -(error**2), False, False, info

    def observed(self):
        now, reading = len(self.true) - 1, self.np_random.normal(self.true[-1], self.noise)
        return np.r_[self.schedule[now], reading], {"forecast": self.schedule[now + 1 :][:30]}

    def controller(self):
        return PI(self.action_space, lambda x: x[:1] - x[1], lambda _: 25.0, 1.5, 10)


def play(env, act, seed=50, agent=None, forecasts=False, horizon=80):
    """An episode's cost. An `agent` observes it."""
    cost = 0.0
    for step, *transition, _, cut in interact(env, act, horizon, seed, forecasts=forecasts):
        cost -= transition[2]
        if agent:
            agent.observe(*transition, step=step, truncated=cut)
    return cost


class Patchy(Oven):
    """Every seventh reading is missing, with its reward. PLANT_FAULT=SIGKILL:n ends the process."""

    def step(self, action):
        if os.environ.get("PLANT_FAULT") == f"SIGKILL:{len(self.true)}":
            signal.raise_signal(signal.SIGKILL)
        seen, reward, *rest = super().step(action)
        if len(self.true) % 7 == 0:
            seen[1] = reward = np.nan
        return seen, reward, *rest


gymnasium.register("Patchy-v0", Patchy, kwargs={"noise": 0.05})
