"""What the plants' policies are measured against: a tuned controller, and MPC on the true model."""

import copy
import dataclasses
import sys
from types import SimpleNamespace
from unittest import mock

import daqp
import numpy as np
from oracles import DEPTH, searched

from kgp_rl.envs.classical import PI, lqr
from kgp_rl.runs.loop import interact

TIP = 1e-3


def by_size(weights, errors):
    """The weights on the squares that stand for weights x |errors|."""
    return np.array(weights) / 2 / np.maximum(np.abs(errors), TIP)


COSTS = {
    "Heater": (lambda x: [x[1], 0, 0], lambda e: by_size([1, 0, 0], e)),
    "SlowHeater": (lambda x: [50] * 6, lambda e: by_size([1, 0, 0, 0, 0, 0], e)),
    "Zones": (lambda x: [50, 45, 55, 0, 0, 0], lambda e: by_size([1, 1, 1, 0, 0, 0], e)),
    "FourTanks": (lambda x: [12.263, 12.783, 0, 0, 0, 0], lambda e: by_size([1, 1, 0, 0, 0, 0], e)),
    "Reactor": (lambda x: [0, 330, 0], lambda e: by_size([0, 1, 0], e)),
    "Linear": (lambda x: 0, lambda e: 0 * e + np.repeat([1, 0.1], [12, 4])),
    "BallAndBeam": (lambda x: 0, lambda e: 0 * e + [1, 0, 0.1, 0, 0.001]),
    "FlexibleServo": (lambda x: 0, lambda e: by_size([0, 0, 1, 0, 0], e) + np.eye(5)[4] / 100),
    "Mixer": (lambda x: [1, 42, 0, 0], lambda e: by_size([10, 0.2, 0, 0], e)),
    "PlanarDrone": (
        lambda x: 0,
        lambda e: by_size(np.arange(8) < 2, np.hypot(e[:, :1], e[:, 1:2])) + np.eye(8)[2] / 10,
    ),
}
"""Each plant's cost on (next state, action): its targets, and the weights on the squared errors."""


class Oracle:
    """Gauss-Newton MPC on the true equations without their noise, with reweighted least squares."""

    def __init__(self, plant):
        self.plant, self.twin, self.name = plant, copy.copy(plant), type(plant).__name__
        self.twin.np_random, self.twin.steps = SimpleNamespace(normal=lambda mean, *_: mean), 0

    def advance(self, state, action):
        if self.name == "SlowHeater":
            return np.r_[20 + 0.905 * (state[0] - 20) + 0.076 * state[1], state[2:], action]
        return self.twin.advance(state, action)

    def __call__(self, state, step):
        plant, space = self.plant, self.plant.action_space
        if self.name == "SlowHeater":
            state = np.r_[plant._temperature, plant._on_the_way]
        if step:
            self.plan = np.vstack([self.plan[1:], self.plan[-1:]])
        else:  # the plant's own controller gives a first plan that does not diverge
            law, x, self.plan = plant.controller(), state, np.zeros((DEPTH, len(space.low)))
            for t in range(DEPTH):
                self.plan[t] = law(x[: plant.observation_space.shape[0]], t)
                x = self.advance(x, self.plan[t])
        for _ in range(1 if step else 6):
            self.plan += self.change(state).reshape(self.plan.shape)
            self.plan = self.plan.clip(space.low, space.high)
        return self.plan[0]

    def change(self, state):
        (targets, weigh), plan, space = COSTS[self.name], self.plan, self.plant.action_space
        x, errors, slopes, own = state, [], [], np.eye(plan.size).reshape(*plan.shape, -1)
        moved = np.zeros((len(x), plan.size))
        for action, chosen in zip(plan, own, strict=True):
            after, nudges = self.advance(x, action), 1e-6 * np.eye(len(x) + len(action))
            others = [self.advance(x + h[: len(x)], action + h[len(x) :]) for h in nudges]
            moved, x = (others - after).T / 1e-6 @ np.vstack([moved, chosen]), after
            errors.append(np.r_[x, action] - targets(state))
            slopes.append(np.vstack([moved, chosen]))
        errors, table, change = np.array(errors), np.vstack(slopes), np.zeros(plan.size)
        bounds = (space.high - plan).ravel(), (space.low - plan).ravel()
        for _ in range(15):
            pulls = table.T * weigh(errors + (table @ change).reshape(errors.shape)).ravel()
            hessian = pulls @ table
            hessian += 1e-9 * hessian.trace() * np.eye(plan.size)
            change = daqp.solve(hessian, pulls @ errors.ravel(), table[:0], *bounds)[0]
        return change


def cost(env, act, starts):
    horizon = env.spec.max_episode_steps
    return -sum(step[3] for start in starts for step in interact(env, act, horizon, start))


def tuned_controller(env):
    """The plant's own PI or LQR, with the gains or the weights that a search finds best."""
    plant = env.unwrapped
    module, law, asked = sys.modules[type(plant).__module__], plant.controller(), {}

    def noted(*arguments, **keywords):
        asked.update(keywords, arguments=arguments)

    if isinstance(law, PI):
        start = [law.gain, law.reset_steps]

        def made(settings):
            return dataclasses.replace(law, gain=settings[0], reset_steps=max(settings[1], 1))
    else:
        with mock.patch.object(module, "lqr", noted):
            plant.controller()
        start, arguments = [1, 1e-3], asked.pop("arguments")

        def made(settings):
            """The actions' weights are scaled, and each state gets at least the second setting."""
            weights = {"state_costs": np.maximum(asked["state_costs"], settings[1])}
            weights["action_costs"] = settings[0] * np.array(asked["action_costs"])
            return lqr(*arguments, **asked | weights)

    return made(searched(lambda settings: cost(env, made(settings), range(500, 505)), start, 50))
