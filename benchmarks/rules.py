"""What each rule of the planner's search earns: one switched off at a time."""

from common import arguments, gym, mean, over, result, row

# isort: split
from functools import cache
from unittest import mock

import numpy as np

TASKS = {
    "Pendulum": "Pendulum-v1 episodes=3",
    "SwingUp": "kgp_rl/SwingUp-v0 episodes=5",
    "CartPole": "CartPole-v1 episodes=4 env.horizon=100",
    "DoublePole": "InvertedDoublePendulum-v5 episodes=10 env.horizon=40",
    "Reacher": "Reacher-v5 episodes=5",
    "Reactor": "kgp_rl/Reactor-v0 episodes=3",
    "Linear": "kgp_rl/Linear-v0 episodes=2",
    "FourTanks": "kgp_rl/FourTanks-v0 episodes=3",
    "Heater": "kgp_rl/Heater-v0 episodes=5",
    "Zones": "kgp_rl/Zones-v0 episodes=5",
}
SEARCHED = "Pendulum SwingUp CartPole DoublePole Reacher Reactor Linear"
ENDING, LEARNED = "CartPole DoublePole", "Reacher FourTanks Heater Zones"
# Each rule: the tasks that it bears on, and what in kgp_rl.control to replace with what.
RULES = {
    "the tail's weight": (SEARCHED, "solvers.constants.TAIL", 0),
    "an LQR after a settled plan": (
        SEARCHED,
        "solvers.newton.repeated_cost",
        lambda costs, moves, *_: 0 * moves[..., : moves.shape[1]],
    ),
    "the barrier on actions": (SEARCHED, "solvers.constants.BARRIER", 0.0),
    "random changes": (SEARCHED, "solvers.constants.RANDOM_TRIALS", 0),
    "restarts": (SEARCHED, "solvers.constants.RESTART_AGE", 10**9),
    "a plan from rest": (
        SEARCHED,
        "solvers.ilqr._Search.from_rest",
        lambda self, which: self.from_random(np.array([which])),
    ),
    "a new plan after a surprise": (SEARCHED, "solvers.constants.SURPRISE", np.inf),
    "the secant's curvature": (LEARNED, "costs.expansion.Expansion._secant", lambda *_: 0.0),
    "one term in place of several": (LEARNED, "costs.reward.single_term", lambda x, y, old: old),
    "moving unseen kinks": (LEARNED, "costs.trend._without_unseen_kinks", lambda terms, x: terms),
    "a power of the reward for each plan": ("SwingUp", "solvers.constants.POWERS", (1.0,) * 4),
    "survival beyond the plan": (ENDING, "solvers.constants.SURVIVAL", 0),
    "risk away from limits": (ENDING, "costs.constants.MAX_BASE_RISK", 0.0),
    "rival limits": (ENDING, "costs.terminations.TerminationModel._contested", []),
    "a GP for other endings": (ENDING, "costs.terminations._smooth", lambda *_: None),
    "a longer first search after endings": (ENDING, "solvers.constants.RISKY_FIRST_ITERATIONS", 12),
}


def score(task, seed):
    """The mean return after the first episode."""
    return result(f"{gym(TASKS[task])} agent=gp_mpc", seed).returns[1:].mean()


def without(rule, task, seed):
    _, name, replacement = RULES[rule]
    with mock.patch(f"kgp_rl.control.{name}", replacement):
        return score(task, seed)


def switches(seeds):
    """Cells are the change of the mean return, in percent of its size, over paired seeds."""
    usual = cache(lambda task: np.array(over(seeds, score, task)))

    def change(rule, task):
        changes = over(seeds, without, rule, task) - usual(task)
        return mean(100 * changes / abs(usual(task).mean()), 0)

    row("without", *TASKS)
    for rule, (tasks, *_) in RULES.items():
        row(rule, *(change(rule, task) if task in tasks.split() else "" for task in TASKS))


if __name__ == "__main__":
    arguments(__doc__, [switches], seeds=4)
