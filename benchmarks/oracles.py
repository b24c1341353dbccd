"""What a process's controllers are measured against: MPC on the true model, and a tuned PI."""

import daqp
import numpy as np
from scipy.optimize import minimize

STEPS, DEPTH = 150, 30


class Oracle:
    """Gauss-Newton MPC that knows the plant's equations, its state and its present load.

    It shares no code with the product's solver.
    """

    def __init__(self, plant):
        self.plant, size = plant, DEPTH * len(plant.rest)
        self.differences = np.eye(size) - np.eye(size, k=-len(plant.rest))

    def __call__(self, observation, step, forecast=None):
        plant = self.plant
        signals = np.tile(plant.signals[step], (DEPTH, 1))
        if forecast is not None:
            signals[1:, :-1] = forecast[: DEPTH - 1]
        later = np.minimum(np.arange(DEPTH) + 1, DEPTH - 1)
        self.plan = self.plan[later] if step else np.tile(plant.applied, (DEPTH, 1))
        for _ in range(2):
            self.plan = self.plan + self.change(signals).reshape(DEPTH, -1)
        return self.plan[0]

    def readings(self, plans, signals):
        plant, states, path = self.plant, np.tile(self.plant.state, (len(plans), 1)), []
        for actions, inputs in zip(
            plans.swapaxes(0, 1), signals[:, plant.SETPOINTS :], strict=True
        ):
            path.append(plant.sense(states := plant.advance(states, actions, inputs)))
        return np.array(path)

    def change(self, signals):
        plant, plan, size, count = self.plant, self.plan, self.plan.size, self.plant.SETPOINTS
        nudges = np.vstack([np.zeros(size), 1e-6 * np.eye(size)]).reshape(-1, *plan.shape)
        paths = self.readings(plan + nudges, signals)
        path, slopes = paths[:, 0], (paths[:, 1:] - paths[:, :1]).mT / 1e-6
        moves, root = (
            np.diff(plan, axis=0, prepend=[plant.applied]).ravel(),
            plant.MOVE_PENALTY**0.5,
        )
        table = np.vstack([slopes[:, :count].reshape(-1, size), root * self.differences])
        residuals = np.r_[(path[:, :count] - signals[:, :count]).ravel(), root * moves]
        most = np.tile(plant.RATES or [np.inf] * plan.shape[1], DEPTH)
        rows = [self.differences, *(slopes[:, j] for j in plant.LIMITS)]
        low = [(plant.action_space.low - plan).ravel(), -most - moves]
        high = [(plant.action_space.high - plan).ravel(), most - moves]
        for j, (least, greatest) in plant.LIMITS.items():
            # A limit that is already lost, as behind a dead time, only must not get worse.
            stuck = np.abs(slopes[:, j]).sum(1) < 1e-9
            low.append(np.where(stuck, -np.inf, least - path[:, j]))
            high.append(np.where(stuck, np.inf, greatest - path[:, j]))
        problem = table.T @ table, table.T @ residuals, np.vstack(rows)
        change, _, status, _ = daqp.solve(*problem, np.concatenate(high), np.concatenate(low))
        if status < 1:
            return np.zeros(size)
        if plant.LIMITS:
            return change
        trials = plan + np.outer([1, 0.5, 0.2, 0], change).reshape(-1, *plan.shape)
        errors = self.readings(trials, signals)[..., :count] - signals[:, None, :count]
        moved = np.diff(trials - plant.applied, axis=1, prepend=0)
        costs = np.square(errors).sum((0, 2)) + plant.MOVE_PENALTY * np.square(moved).sum((1, 2))
        return trials[costs.argmin()] - plan


def play(plant, act, seed, forecasts=False, agent=None):
    """An episode's cost, and its worst excess over a limit. An `agent` observes it."""
    (observation, info), cost, excess = plant.reset(seed=seed), 0.0, 0.0
    for step in range(STEPS):
        action = act(observation, step, **{"forecast": info["forecast"]} if forecasts else {})
        after, reward, _, _, info = plant.step(action)
        if agent:
            ending = {"step": step, "truncated": step == STEPS - 1}
            agent.observe(observation, plant.applied, reward, after, **ending)
        observation, cost, excess = after, cost - reward, max(excess, info["excess"])
    return cost, excess


def score(plant, act, seeds, forecasts=False):
    """The mean cost, and the worst excess."""
    costs, excesses = zip(*(play(plant, act, seed, forecasts) for seed in seeds), strict=True)
    return np.mean(costs), max(excesses)


def searched(cost, start, evaluations):
    """The settings with the least `cost`, by Nelder and Mead on their logarithms."""
    start = np.array(start, float)
    simplex = np.vstack([np.zeros(start.size), 0.7 * np.eye(start.size)])
    options = {"maxfev": evaluations, "initial_simplex": simplex, "xatol": 0.02, "fatol": np.inf}

    def settings(logs):
        return start * np.exp(logs.reshape(start.shape))

    best = minimize(lambda x: cost(settings(x)), simplex[0], method="Nelder-Mead", options=options)
    return settings(best.x)


def tuned_pi(plant):
    """The gains and reset times that cost least and keep the limits, on schedules of their own."""

    def cost(tuning):
        value, excess = score(plant, plant.controller(tuning), range(500, 506))
        return value * (1 + 100 * excess / max(plant.SENSOR_NOISE))

    return searched(cost, plant.TUNING, 30 * np.size(plant.TUNING))
