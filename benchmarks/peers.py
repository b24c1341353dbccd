"""`auto` beside Stable-Baselines3's SAC and PPO. Needs the `benchmarks` extra.

Each learner plays until 5 training episodes in a row average the threshold. Its steps and its
processor time include the 5. `table` reads what the other parts have stored.
"""

from common import CONTROL, FIGURES, RESULTS, arguments, build, for_control, median, over, row

# isort: split
import json
import time

import gymnasium
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from kgp_rl import train

TASKS = list(CONTROL)
GIVE_UP = {"auto": 30_000, "SAC": 30_000, "PPO": 200_000}
# SAC is set for few samples: a high learning rate, and two updates a step.
SAC_OPTIONS = {"learning_rate": 1e-3, "gradient_steps": 2, "batch_size": 128}
# For each task: parallel environments, whether to normalise, the step budget, and PPO's options.
ZOO = {
    "MountainCar-v0": (16, True, 1e6, {"n_steps": 16, "gae_lambda": 0.98, "n_epochs": 4}),
    "CartPole-v1": (
        8,
        False,
        1e5,
        {
            "n_steps": 32,
            "batch_size": 256,
            "gae_lambda": 0.8,
            "gamma": 0.98,
            "n_epochs": 20,
            "learning_rate": lambda left: 1e-3 * left,
            "clip_range": lambda left: 0.2 * left,
        },
    ),
    "Acrobot-v1": (16, True, 1e6, {"n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4}),
    "Pendulum-v1": (
        4,
        False,
        1e5,
        {
            "n_steps": 1024,
            "gamma": 0.9,
            "learning_rate": 1e-3,
            "use_sde": True,
            "sde_sample_freq": 4,
        },
    ),
}


class Race(BaseCallback):
    """Each episode's return, and the steps so far at its end."""

    def __init__(self, name, learner):
        super().__init__()
        self.threshold, self.limit = CONTROL[name][1], GIVE_UP[learner]
        self.returns, self.ends, self.start = [], [0], time.process_time()

    @property
    def reached(self):
        return len(self.returns) >= 5 and np.mean(self.returns[-5:]) >= self.threshold

    def result(self):
        steps = int(self.ends[-1]) if self.reached else None
        return {"steps": steps, "seconds": round(time.process_time() - self.start, 1)}

    def _on_step(self):
        for info in self.locals["infos"]:
            if "episode" in info and not self.reached:
                self.returns.append(info["episode"]["r"])
                self.ends.append(self.num_timesteps)
        return not self.reached and self.num_timesteps < self.limit


def with_auto(name, seed):
    race = Race(name, "auto")
    agent, env, _ = build(f"{CONTROL[name][0]} agent=auto", seed)
    while not race.reached and race.ends[-1] < race.limit:
        race.returns.extend(train(agent, env, 1).returns)
        race.ends.append(agent.data.size)
    return race.result()


def with_sac(name, seed):
    race, options = Race(name, "SAC"), {**SAC_OPTIONS, "policy_kwargs": {"net_arch": [64, 64]}}
    SAC("MlpPolicy", make_vec_env(name, 1, seed), seed=seed, **options).learn(race.limit, race)
    return race.result()


def with_ppo(name, seed):
    """With the RL Zoo's settings for the classic tasks, and else the defaults, normalised."""
    race, (count, normalise, budget, options) = Race(name, "PPO"), ZOO.get(name, (1, True, 0, {}))
    env = make_vec_env(name, count, seed)
    env = VecNormalize(env, gamma=options.get("gamma", 0.99)) if normalise else env
    PPO("MlpPolicy", env, seed=seed, **options).learn(int(budget or race.limit), race)
    return race.result()


def race_on(names, function, seeds):
    for name in names:
        row(name, over(seeds, function, name))


def auto(seeds):
    race_on(TASKS, with_auto, for_control(seeds))


def sac(seeds):
    race_on([name for name in TASKS if gymnasium.make(name).action_space.shape], with_sac, seeds)


def ppo(seeds):
    race_on(TASKS, with_ppo, seeds)


def stored(learner):
    lines = (RESULTS / f"peers.{learner.lower()}.jsonl").read_text(encoding="utf-8").splitlines()
    return {one["run"][1]: one["results"] for one in map(json.loads, lines) if "run" in one}


def table(seeds):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    plot, cells = figure.subplots(), {name: {} for name in TASKS}
    for shift, (learner, limit) in enumerate(GIVE_UP.items()):
        for name, runs in stored(learner).items():
            steps = np.array([np.inf if run["steps"] is None else run["steps"] for run in runs])
            cells[name][learner] = median(steps)
            at, colour = TASKS.index(name) + 0.27 * (shift - 1), f"C{shift}"
            never, middle = np.median(steps) > limit, min(np.median(steps), limit)
            label = learner if name == TASKS[1] else None
            plot.barh(at, middle, 0.25, color=colour, alpha=0.35 if never else 0.8, label=label)
            plot.plot(steps.clip(max=limit), [at] * len(steps), "k.", ms=3)
            text = f"not in {limit:,}" if never else median(steps)
            plot.text(1.25 * min(steps.max(), limit), at, text, va="center", size=8)
    row("task", "steps", "SAC's", "PPO's")
    for name, of in cells.items():
        row(name, *(of.get(learner, "") for learner in GIVE_UP))
    plot.set_yticks(range(len(TASKS)), [name.removeprefix("kgp_rl/") for name in TASKS])
    plot.set(xscale="log", xlim=(100, 2e6), xlabel="steps until 5 episodes meet the threshold")
    plot.invert_yaxis()
    plot.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(FIGURES / "steps.png", dpi=120)


if __name__ == "__main__":
    arguments(__doc__, (auto, sac, ppo, table), seeds=3)
