"""KOVI-Proj beside KOVI and random actions on the double-well, by their true regret."""

import gymnasium
import numpy as np

from kgp_rl import make_agent, train

SEEDS, EPISODES = range(3), 20

env = gymnasium.make("kgp_rl.envs:kgp_rl/DoubleWell-v0")
task = env.observation_space, env.action_space, env.spec.max_episode_steps
for name in "kovi_proj", "kovi", "random":
    runs = [train(make_agent(*task, seed=seed, agent=name), env, EPISODES) for seed in SEEDS]
    regrets = np.array([run.cumulative_regret for run in runs])
    print(f"{name}: {regrets.mean():.1f} +- {regrets.std(ddof=1) / len(runs) ** 0.5:.1f}")
