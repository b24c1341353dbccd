"""KOVI-Proj beside KOVI and random actions on the double-well, by their true regret."""

import gymnasium
import numpy as np

from kgp_rl import make_agent, train

SEEDS = range(3)
EPISODES = 20

env = gymnasium.make("kgp_rl.envs:kgp_rl/DoubleWell-v0")
task = env.observation_space, env.action_space, env.spec.max_episode_steps
for name in "kovi_proj", "kovi", "random":
    runs = [train(make_agent(*task, seed=seed, agent=name), env, EPISODES) for seed in SEEDS]
    regrets = np.array([run.cumulative_regret for run in runs])
    standard_error = regrets.std(ddof=1) / len(runs) ** 0.5
    print(f"{name}: {regrets.mean():.1f} +- {standard_error:.1f}")
