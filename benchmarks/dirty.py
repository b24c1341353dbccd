"""What one outlier costs: the mean return of the last 3 episodes, beside that of a clean run."""

from common import arguments, build, gym, mean, over, row

# isort: split

import gymnasium

from kgp_rl import train

FAULTS = {
    "clean": None,
    "a reading of -999": (0, -999.0),
    "a reading of 1e6": (0, 1e6),
    "a reward of 1e6": (1, 1e6),
    "a reward of -1e6": (1, -1e6),
}


class Glitch(gymnasium.Wrapper):
    """At one step, part 0 (the last sensor) or 1 (the reward) of the outcome is wrong."""

    def __init__(self, env, fault, when):
        super().__init__(env)
        self.fault, self.left = fault, when

    def step(self, action):
        outcome, self.left = list(self.env.step(action)), self.left - 1
        if self.fault and not self.left:
            part, value = self.fault
            outcome[part] = value if part else [*outcome[0][:-1], value]
        return tuple(outcome)


def last_returns(overrides, fault, seed):
    agent, env, episodes = build(overrides, seed)
    return train(agent, Glitch(env, fault, 3 + 23 * (seed % 4)), episodes).returns[-3:].mean()


def online(seeds):
    row("task", *FAULTS)
    for task in (
        f"{gym('MountainCar-v0')} episodes=15",
        "env=double_well episodes=15",
        f"{gym('Pendulum-v1')} agent=auto episodes=5",
        "env=reactor agent=auto episodes=7",
        "env=slow_heater agent=auto episodes=7",
    ):
        row(task, *(mean(over(seeds, last_returns, task, fault), 2) for fault in FAULTS.values()))


if __name__ == "__main__":
    arguments(__doc__, (online,), seeds=4)
