"""DeepMind Control from states, with each action repeated twice, as Gymnasium tasks."""

import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box

os.environ.setdefault("MUJOCO_GL", "disable")

REPEAT, STEPS = 2, 1000


class Suite(gymnasium.Env):
    def __init__(self, name):
        from dm_control import suite

        self.env = suite.load(*name.split("-"))
        size, actions = len(self._flat(self.env.reset())), self.env.action_spec()
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float64)
        self.action_space = Box(actions.minimum, actions.maximum, actions.shape, np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.env.task.random.seed(self.np_random.integers(2**32))
        return self._flat(self.env.reset()), {}

    def step(self, action):
        steps = [self.env.step(action) for _ in range(REPEAT)]
        return self._flat(steps[-1]), float(sum(x.reward for x in steps)), False, False, {}

    def _flat(self, step):
        return np.concatenate([np.ravel(x) for x in step.observation.values()])


gymnasium.register("Suite-v0", Suite, max_episode_steps=STEPS // REPEAT)
