"""Other people's plants, from three logged episodes of a tuned PI, beside do-mpc on the true model.

It needs pcgym, tclab and do-mpc, which are in the `benchmarks` extra.
"""

from common import arguments, over, row

# isort: split
import contextlib
import io
import random

import casadi
import do_mpc
import numpy as np
import tclab
from control import spread
from oracles import DEPTH, score, tuned_pi
from pcgym import model_classes
from tracking import TEST_SEEDS, after_log

from kgp_rl.envs.plant import runge_kutta
from kgp_rl.envs.scheduled import PERIOD, Process

SCHEDULES = ("steps", "ramps", "beyond the data")


class Borrowed(Process):
    """Its equations are `rate`. The log has steps within LOGGED, and the last schedule in WIDER."""

    def __init__(self):
        super().__init__()
        self.kind = SCHEDULES[0]
        x, u = casadi.SX.sym("x", len(self.START)), casadi.SX.sym("u", len(self.rest))
        after = runge_kutta(lambda now: casadi.vertcat(*self.rate(now, u)), x, self.SAMPLING, 8)
        self.equations = casadi.Function("advance", [x, u], [after])

    def schedule(self):
        columns = [
            self.levels(*x) for x in (self.WIDER if self.kind == SCHEDULES[2] else self.LOGGED)
        ]
        if self.kind == "ramps":
            columns = [
                np.convolve(np.pad(x, (24, 0), "edge"), np.ones(25) / 25, "valid") for x in columns
            ]
        return [*columns, np.zeros(PERIOD)]

    def advance(self, state, action, inputs):
        return self.equations(state, action).full().ravel()

    def sense(self, state):
        return state[self.READ]


class Cstr(Borrowed):
    """pcgym's stirred tank, whose concentration is set by its coolant. The noise is 0.1%."""

    SENSOR_NOISE, ACTIONS, START = (0.0009, 0.32), ([290], [302], [300]), (0.877, 324.5)
    SAMPLING, READ, LOGGED, WIDER = 26 / 120, slice(2), ((0.86, 0.89),), ((0.84, 0.93),)
    MOVE_PENALTY, TUNING = 1e-6, ([-258], [20.6])

    def rate(self, state, action):
        return model_classes.cstr(int_method="casadi")(state, action)


class FourTanks(Borrowed):
    """pcgym's four tanks. Its task is the levels of the upper two."""

    SENSOR_NOISE, ACTIONS, START = (
        (0.001,) * 4,
        ([1, 1], [10, 10], [6, 6]),
        (0.129, 0.154, 0.265, 0.136),
    )
    SAMPLING, READ, SETPOINTS = 1000 / 60, np.array([3, 2, 0, 1]), 2
    LOGGED, WIDER = ((0.1, 0.2), (0.2, 0.4)), ((0.03, 0.32), (0.05, 0.6))
    MOVE_PENALTY, TUNING = 1e-4, ([53, 50], [3.4, 6.2])

    def rate(self, state, action):
        return model_classes.four_tank(int_method="casadi")(state, action)


class Lab(Borrowed):
    """`tclab.TCLabModel`, read every 30 s in ticks of 0.32 K. `rate` is only for do-mpc."""

    SENSOR_NOISE, ACTIONS, START = (0.1, 0.1), ([0, 0], [100, 100], [0, 0]), (21,) * 4
    SAMPLING, READ, SETPOINTS = 30, slice(2), 2
    LOGGED, WIDER = ((38, 52), (34, 42)), ((28, 65), (28, 50))
    MOVE_PENALTY, TUNING = 0.002, ([10, 15], [8, 8])

    def rate(self, state, action):
        across = (state[2] - state[3]) / 100
        first = action[0] / 28.6 + (21 - state[2]) / 20 - across
        second = action[1] / 57.2 + (21 - state[3]) / 20 + across
        return (state[2] - state[0]) / 140, (state[3] - state[1]) / 140, first, second

    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = tclab.TCLabModel(synced=False)
        self.lab.update(0)
        return super().reset(seed=seed)

    def advance(self, state, action, inputs):
        lab = self.lab
        lab.Q1(action[0]), lab.Q2(action[1])
        lab.update(self.SAMPLING * (self.steps + 1))
        return np.array([lab._T1, lab._T2, lab._H1, lab._H2])

    def _observation(self):
        observation, info = super()._observation()
        observation[:2] = self.lab.T1, self.lab.T2
        return observation, info


def with_do_mpc(plant):
    """It knows the equations and the state, and has the same cost and depth."""
    model, count = do_mpc.model.Model("discrete"), plant.SETPOINTS
    x = model.set_variable("_x", "x", (len(plant.START), 1))
    u = model.set_variable("_u", "u", (len(plant.rest), 1))
    wanted = model.set_variable("_tvp", "wanted", (count, 1))
    model.set_rhs("x", plant.equations(x, u))
    model.setup()
    mpc, read = do_mpc.controller.MPC(model), np.arange(len(plant.START))[plant.READ][:count]
    mpc.set_param(n_horizon=DEPTH, t_step=1.0)
    mpc.settings.supress_ipopt_output()
    # IPOPT's tolerances are absolute, so the cost is brought near 1.
    unit = np.square(np.ptp(plant.LOGGED, axis=1)).mean()
    cost = casadi.sumsqr(x[read.tolist()] - wanted) / unit
    mpc.set_objective(lterm=cost, mterm=cost)
    mpc.set_rterm(u=plant.MOVE_PENALTY / unit)
    mpc.bounds["lower", "_u", "u"] = plant.action_space.low
    mpc.bounds["upper", "_u", "u"] = plant.action_space.high
    template = mpc.get_tvp_template()
    mpc.set_tvp_fun(lambda _: template)
    mpc.setup()

    def act(observation, step):
        template["_tvp", :, "wanted"] = casadi.DM(observation[plant.sensors :])
        if not step:
            mpc.x0, mpc.u0 = plant.state, plant.rest
            mpc.reset_history()
            mpc.set_initial_guess()
        return mpc.make_step(plant.state).ravel()

    return act


PLANTS = {"pcgym's CSTR": Cstr, "pcgym's four tanks": FourTanks, "TCLabModel": Lab}


def costs(plant, act):
    return [score(plant, act, TEST_SEEDS[:2])[0] for plant.kind in SCHEDULES]


def from_log(name, tuning, seed):
    plant = PLANTS[name]()
    plant.TUNING = tuning
    return costs(plant, after_log(plant, seed).policy().act)


def logs(seeds):
    row("plant", "set-points", "tuned PI", "policy")
    for name, kind in PLANTS.items():
        plant = kind()
        tuning = tuned_pi(plant).tolist()
        best = np.array(costs(plant, with_do_mpc(plant)))
        theirs = costs(plant, plant.controller(tuning)) / best
        ours = np.round(over(seeds, from_log, name, tuning) / best, 2)
        for schedule, pi, own in zip(SCHEDULES, theirs, ours.T, strict=True):
            row(name, schedule, f"{pi:.2f}", spread(own))


if __name__ == "__main__":
    arguments(__doc__, (logs,), seeds=5)
