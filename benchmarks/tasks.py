"""Tasks that exist only to be measured on."""

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Corridor(gymnasium.Env):
    """Staying is free, a move costs 0.001, and the far end pays 1."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, cells=15):
        self.observation_space, self.last = spaces.Discrete(cells), cells - 1

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        self.cell = max(self.cell + action, 0)
        arrived = self.cell == self.last
        return self.cell, arrived - 0.001 * abs(action), arrived, False, {}


class DeepSea(gymnasium.Env):
    """Osband's task: only `size` moves right in a row pay 1, and each costs 0.001.

    If `shuffled`, which action moves right differs from cell to cell. With `box` the cells are
    numbers and not categories, and the episode terminates at the bottom.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, size=20, shuffled=False, box=False):
        cells = spaces.MultiDiscrete([size + 1] * 2)
        self.observation_space = spaces.Box(0, size, (2,), np.int64) if box else cells
        self.size, self.box = size, box
        self.right = np.random.default_rng(0).integers(2, size=(size, size)) | (not shuffled)

    def reset(self, *, seed=None, options=None):
        self.cell = 0, 0
        return np.array(self.cell), {}

    def step(self, action):
        (depth, column), right = self.cell, action == self.right[self.cell]
        self.cell = depth + 1, column + 1 if right else max(column - 1, 0)
        reward = (self.cell[1] == self.size) - 0.001 * right
        return np.array(self.cell), reward, self.box and self.cell[0] == self.size, False, {}


class RiverSwim(gymnasium.Env):
    """Strehl and Littman's task: the near bank pays 0.005, and the far one, upstream, 1."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.cell, {}

    def step(self, action):
        reward = float(self.cell == 5) if action else 0.005 * (self.cell == 0)
        move = self.np_random.choice([-1, 0, 1], p=[0.05, 0.6, 0.35]) if action else -1
        self.cell = int(np.clip(self.cell + move, 0, 5))
        return self.cell, reward, False, False, {}


class Band(gymnasium.Env):
    """Hold an unstable mass within a band, which pays 1 a step. Nothing better is hidden."""

    observation_space, action_space = spaces.Box(-3, 3, (2,), np.float64), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.2, 0.2, 2)
        return self.x.copy(), {}

    def step(self, action):
        self.x[1] += 0.2 * (0.5 * self.x[0] + action - 1)
        self.x[0] += 0.2 * self.x[1]
        self.x = self.x.clip(-3, 3)
        return self.x.copy(), float(abs(self.x[0]) < 0.5), False, False, {}


class Steering(gymnasium.Env):
    """Steer a point to the origin, one axis at a time. Every dimension matters equally."""

    def __init__(self, dimensions=6):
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


class Field(gymnasium.Env):
    """Walk from one corner of the unit square to the opposite one. Every step costs until then.

    A step costs 1 on plain `ground`, up to 11 in a round marsh in the middle, or up to 2 on a
    slope that rises away from the start.
    """

    observation_space, action_space = spaces.Box(0, 1, (2,), np.float64), spaces.Discrete(4)

    def __init__(self, ground="marsh"):
        self.ground = ground

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.05 + 0.1 * self.np_random.random(2)
        return self.x.copy(), {}

    def step(self, action):
        self.x[action % 2] += 0.05 if action < 2 else -0.05
        self.x = self.np_random.normal(self.x, 0.01).clip(0, 1)
        marsh = 10 * max(1 - 4 * np.hypot(*(self.x - 0.5)), 0)
        slope = np.square(self.x - 0.2).sum() / 1.28
        extra = {"plain": 0, "marsh": marsh, "slope": slope}[self.ground]
        return self.x.copy(), -1 - extra, bool((self.x > 0.85).all()), False, {}


class Maze(gymnasium.Env):
    """Three rooms in a row. A step costs 1, one into a wall 3, and the exit ends the episode."""

    observation_space, action_space = spaces.MultiDiscrete([11, 5]), spaces.Discrete(4)
    walls = frozenset({(3, y) for y in range(4)} | {(7, y) for y in range(1, 5)})

    def reset(self, *, seed=None, options=None):
        self.cell = 0, 0
        return np.array(self.cell), {}

    def step(self, action):
        x, y = np.add(self.cell, [(1, 0), (0, 1), (-1, 0), (0, -1)][action]).tolist()
        free = 0 <= x < 11 and 0 <= y < 5 and (x, y) not in self.walls
        self.cell = (x, y) if free else self.cell
        return np.array(self.cell), -1.0 if free else -3.0, self.cell == (10, 4), False, {}


class Fuel(gymnasium.Wrapper):
    """MountainCar or Acrobot, where a push costs half as much again as a step."""

    def __init__(self, name):
        super().__init__(gymnasium.make(name).unwrapped)

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 0.5 * (action != 1), *rest


def noisy_mountain_car():
    """MountainCar with four more dimensions of pure noise."""
    env = gymnasium.make("MountainCar-v0").unwrapped
    space = spaces.Box(-np.inf, np.inf, (6,), np.float64)
    return wrappers.TransformObservation(
        env, lambda x: np.append(x, env.np_random.normal(size=4)), space
    )


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=20)
gymnasium.register("LongCorridor-v0", Corridor, max_episode_steps=45, kwargs={"cells": 40})
gymnasium.register("ShuffledSea-v0", DeepSea, max_episode_steps=20, kwargs={"shuffled": True})
gymnasium.register("BoxSea-v0", DeepSea, max_episode_steps=19, kwargs={"size": 19, "box": True})
gymnasium.register("Plain-v0", Field, max_episode_steps=100, kwargs={"ground": "plain"})
gymnasium.register("Marsh-v0", Field, max_episode_steps=100)
gymnasium.register("Slope-v0", Field, max_episode_steps=100, kwargs={"ground": "slope"})
gymnasium.register("Maze-v0", Maze, max_episode_steps=40)
gymnasium.register("FuelCar-v0", lambda: Fuel("MountainCar-v0"), max_episode_steps=200)
gymnasium.register("RiverSwim-v0", RiverSwim, max_episode_steps=20)
gymnasium.register("Band-v0", Band, max_episode_steps=40)
gymnasium.register("Steering-v0", Steering, max_episode_steps=40)
gymnasium.register("NoisyMountainCar-v0", noisy_mountain_car, max_episode_steps=200)
