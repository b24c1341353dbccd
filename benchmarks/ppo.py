"""The default beside Stable-Baselines3's PPO with the RL Zoo's settings, one thread each.

Needs the `benchmarks` extra. Wall time runs from building the learner to the threshold.
"""

from common import FIGURES, THRESHOLDS, arguments, gym, median, over, row, steps_to, train_to

# isort: split
import time

import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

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
GIVE_UP = 200_000


class Record(BaseCallback):
    def __init__(self, threshold):
        super().__init__()
        self.threshold, self.returns, self.steps = threshold, [], []

    def _on_step(self):
        for info in self.locals["infos"]:
            if "episode" in info:
                self.returns.append(info["episode"]["r"])
                self.steps.append(self.num_timesteps)
                if len(self.returns) >= 10 and np.mean(self.returns[-10:]) >= self.threshold:
                    return False
        return self.num_timesteps < GIVE_UP


def with_ppo(name, seed):
    count, normalise, budget, options = ZOO[name]
    start, record = time.perf_counter(), Record(THRESHOLDS[name])
    env = make_vec_env(name, count, seed)
    env = VecNormalize(env, gamma=options.get("gamma", 0.99)) if normalise else env
    PPO("MlpPolicy", env, seed=seed, device="cpu", **options).learn(int(budget), record)
    return record.returns, np.diff(record.steps, prepend=0), time.perf_counter() - start


def with_default(name, seed):
    start = time.perf_counter()
    return *train_to(gym(name), THRESHOLDS[name], seed), time.perf_counter() - start


def race(seeds):
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    row("task", "steps", "PPO's steps", "seconds", "PPO's seconds", "ratio")
    for plot, (name, threshold) in zip(figure.subplots(2, 2).flat, THRESHOLDS.items(), strict=True):
        needed, seconds = [], []
        for colour, label, learner in (("C0", "kgp-rl", with_default), ("C1", "PPO", with_ppo)):
            runs = over(seeds, learner, name)
            needed.append(median([steps_to(threshold, *run[:2]) for run in runs]))
            seconds.append(np.median([run[2] for run in runs]))
            for i, (returns, steps, _) in enumerate(runs):
                recent = [
                    np.mean(returns[max(end - 9, 0) : end + 1]) for end in range(len(returns))
                ]
                plot.plot(np.cumsum(steps), recent, colour, lw=1.2, label=None if i else label)
        row(name, *needed, *(f"{s:.1f}" for s in seconds), f"1/{seconds[1] / seconds[0]:.1f}")
        plot.axhline(threshold, color="grey", lw=0.8, ls="--", label="threshold")
        plot.set(
            title=name, xscale="log", xlabel="environment steps", ylabel="mean of last 10 returns"
        )
        plot.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *plot.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(FIGURES / "ppo.png", dpi=110)


if __name__ == "__main__":
    arguments(__doc__, [race], seeds=4)
