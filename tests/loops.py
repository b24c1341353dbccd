"""Small linear plants with a log each, and a loop that an agent, a policy or the C can close."""

from functools import cache

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from kgp_rl import Tracking, make_agent


def agent_from(rows, low, high, **declared):
    """`auto` after a log whose last columns are the actions, which are within these bounds."""
    table = pd.DataFrame(rows).add_prefix("c")
    observed = table.shape[1] - len(low)
    actions = Box(np.array(low, float), np.array(high, float), dtype=np.float64)
    sensors = Box(-np.inf, np.inf, (observed,), np.float64)
    agent = make_agent(sensors, actions, None, agent="auto", **declared)
    agent.observe_log(table, observations=list(table)[:observed], actions=list(table)[observed:])
    return agent


class Pi:
    """Tuned for the `Furnace`, with a gain margin of about 4."""

    def act(self, seen, step, applied=None):
        if not step:
            self.integral = 50.0
        power = np.clip(self.integral + 2.9 * (seen[1] - seen[0]), 0, 100)
        self.integral += (power - self.integral) / 11.5
        return np.array([power])

    status = 0


class Furnace:
    """Lags of 3 and 10 steps behind a dead time of 2. It rests at 60 under a power of 50.

    `gain`, `delay` and `load` hold `during` some steps. `read` may spoil a step's reading.
    """

    def __init__(self, gain=1.0, delay=0, load=0.0, during=range(10**6), noise=0.05, read=None):
        self.change = gain, delay, load
        self.during = during
        self.noise = noise
        self.read = read or (lambda value, _: value)

    def run(self, actor, steps, seed=0, wanted=None):
        """Returns the cost. It leaves the `rows` of a log, the `true` values and the `statuses`."""
        rng = np.random.default_rng(seed)
        levels = 60 + rng.uniform(-4, 4, steps // 50 + 1).repeat(50)
        wanted = levels if wanted is None else np.broadcast_to(wanted, levels.shape)
        wall = air = 0.0
        powers = [50.0] * 20
        self.rows, self.true, self.statuses = [], [], []
        seen = np.array([self.read(60.0, 0), wanted[0]])
        for step in range(steps):
            (power,) = actor.act(seen, step, applied=powers[-1:])
            powers.append(power)
            gain, delay, load = self.change if step in self.during else (1.0, 0, 0.0)
            wall += 0.28 * (0.5 * gain * (powers[-3 - delay] - 50) + load - wall)
            air += 0.095 * (wall - air)
            after = np.array([self.read(60 + rng.normal(air, self.noise), step + 1), 0.0])
            after[1] = wanted[min(step + 1, len(wanted) - 1)]
            if hasattr(actor, "observe"):
                actor.observe(seen, [power], 0.0, after, step=step)
            self.rows.append([*seen, power])
            self.true.append(60 + air)
            self.statuses.append(actor.status)
            seen = after
        errors = self.true - wanted[:steps]
        return np.square(errors).sum() + 0.01 * np.square(np.diff(powers)).sum()

    def steps_with(self, flag):
        return [step for step, status in enumerate(self.statuses) if flag & status]


@cache
def furnace_agent(upper=None):
    """From 1,500 steps of the PI. Copy it before it acts."""
    log = Furnace()
    log.run(Pi(), 1500, seed=1)
    declared = {"objective": Tracking([0], [1]), "move_penalty": 0.01}
    if upper:
        declared["limits"] = {0: (None, upper)}
    agent = agent_from(log.rows, [0], [100], **declared)
    agent.plan()
    return agent


class Both:
    """The C drives, and must do just what its policy does."""

    def __init__(self, compiled, policy):
        self.compiled = compiled
        self.policy = policy

    def act(self, seen, step, applied=None):
        action = self.compiled.act(seen, step, applied=applied)
        space = self.policy.task.actions
        gaps = np.abs(action - self.policy.act(seen, step, applied=applied))
        assert (gaps <= 1e-6 * (space.high - space.low)).all(), f"at step {step}"
        assert self.compiled.status == self.policy.status, f"at step {step}"
        self.status = self.policy.status
        return action
