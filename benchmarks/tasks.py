"""Tasks that exist only to be measured on."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Corridor(gymnasium.Env):
    """Fifteen cells. Staying is free, a move costs 0.001, and the far end pays 1."""

    observation_space, action_space = spaces.Discrete(15), spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell = max(self.cell + action, 0)
        return self.cell, (self.cell == 14) - 0.001 * abs(action), self.cell == 14, False, {}


class Steering(gymnasium.Env):
    """Steer a point to the origin, one axis at a time. Every dimension matters equally."""

    def __init__(self, dimensions):
        self.observation_space = spaces.Box(-1, 1, (dimensions,), np.float64)
        self.action_space = spaces.Discrete(2 * dimensions)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, self.observation_space.shape)
        return self.x.copy(), {}

    def step(self, action):
        self.x[action // 2] += 0.25 if action % 2 else -0.25
        self.x = self.x.clip(-1, 1)
        return self.x.copy(), -np.abs(self.x).mean(), False, False, {}


def noisy_mountain_car():
    """MountainCar with four more dimensions of pure noise."""
    env = gymnasium.make("MountainCar-v0").unwrapped
    space = spaces.Box(-np.inf, np.inf, (6,), np.float64)
    return wrappers.TransformObservation(
        env, lambda x: np.append(x, env.np_random.normal(size=4)), space
    )


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=20)
gymnasium.register("Steering-v0", Steering, max_episode_steps=40)
gymnasium.register("NoisyMountainCar-v0", noisy_mountain_car, max_episode_steps=200)
