"""A frozen policy on a plant that is not what its log showed.

Costs are over those of the process's PI, on that same plant.
"""

from common import arguments, over, row

# isort: split
import numpy as np
from changed_plants import changed
from control import spread
from oracles import play, score
from tracking import PLANTS, TEST_SEEDS, label

from kgp_rl import Status, make_agent

CHANGES = {
    "unchanged": {},
    "gain 0.5": {"gain": 0.5},
    "1.5": {"gain": 1.5},
    "2": {"gain": 2},
    "2 steps later": {"delay": 2},
    "4": {"delay": 4},
}
LATER = range(60, 10**6)
UPSETS = {
    "none": {},
    "five times the load": {"load": 5},
    "three times the noise": {"noise": 3},
    "ten times the noise": {"noise": 10},
    "gain 4": {"gain": 4, "during": LATER},
    "8 steps later": {"delay": 8, "during": LATER},
    "14 steps later": {"delay": 14, "during": LATER},
}
LONG_RUN = 400


def from_log(plant, episodes, seed):
    spaces = plant.observation_space, plant.action_space
    agent = make_agent(*spaces, None, seed, agent="auto", **plant.declarations)
    for episode in range(episodes):
        play(plant, plant.controller(), 100 * seed + episode, agent=agent)
    return agent.policy()


def on_changed_plants(name, episodes, seed):
    """Each episode starts anew, with the change in place and nothing known of it."""
    policy = from_log(PLANTS[name](), episodes, seed)
    ratios = []
    for change in CHANGES.values():
        plant = changed(PLANTS[name], **change)
        ours, its = (score(plant, act, TEST_SEEDS)[0] for act in (policy.act, plant.controller()))
        ratios.append(ours / its)
    return ratios


def adaptation(seeds):
    """Each cell is the worst of the seeds, and of logs of 450 and of 4,950 rows."""
    row("process", *CHANGES)
    every = []
    for name in PLANTS:
        ratios = np.vstack([over(seeds, on_changed_plants, name, count) for count in (3, 33)])
        every.append(ratios[:, 1:])
        row(label(name), *(f"{x:.2f}" for x in ratios.max(0)))
    row("median of the changed plants", f"{np.median(every):.2f}")


def long_run(plant, act):
    observation, cost = plant.reset(seed=TEST_SEEDS[0])[0], 0.0
    for step in range(LONG_RUN):
        observation, reward, *_ = plant.step(act(observation, step))
        cost -= reward
    return cost


def under_upsets(seed, name):
    policy = from_log(PLANTS[name](), 3, seed)
    results = []
    for upset in UPSETS.values():
        plant, back = changed(PLANTS[name], **upset), []

        def act(observation, step, back=back):
            action = policy.act(observation, step)
            back.append(Status.HANDED_BACK in policy.status)
            return action

        ratio = long_run(plant, act) / long_run(plant, plant.controller())
        results.append([ratio, np.mean(back), np.diff(back).sum()])
    return results


def upsets(seeds):
    """Over the nine processes, in one run each without a reset."""
    results = np.array(over(list(PLANTS), under_upsets, seeds[0]))
    row("upset", "cost", "share of the steps handed back", "most switches")
    for name, (ratios, back, switches) in zip(UPSETS, results.transpose(1, 2, 0), strict=True):
        row(name, spread(ratios.round(2)), spread(back.round(2)), int(switches.max()))


if __name__ == "__main__":
    arguments(__doc__, (adaptation, upsets), seeds=5)
