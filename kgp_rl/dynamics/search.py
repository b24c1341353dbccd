"""Model-predictive control: iLQR on several plans at once, with random changes and restarts."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.riccati import riccati
from kgp_rl.dynamics.simulator import Simulator

POWERS = np.array([1.0, 0.1, 0.3, 0.03])
"""If the reward saturates, each plan climbs another power of it. The true one picks among them."""


@dataclass
class Plans:
    """Arrays have the decision first, and then the plan. A plan is a path with a feedback law."""

    path: Array
    codes: Array
    gains: Array
    metrics: Array
    later: Array
    """What is left to earn after each decision."""
    damping: Array
    ages: Array
    best: int = 0
    wait: int = 0
    """Decisions until the next search, if the plant follows the plan."""
    interval: int = 1
    restarts: int = 0


class Search:
    """`beta` times the model's posterior std is added to the value of a plan."""

    def __init__(self, simulator: Simulator, beta: float) -> None:
        self._sim, self._model, self._codes = simulator, simulator.model, simulator.codes
        self._beta = beta

    def decide(
        self, plans: Plans | None, state: Array, steps: int, rng: np.random.Generator
    ) -> tuple[Array, Plans]:
        """The code of the action, and the plans for the next decision, with raw `steps` to go."""
        weights = self._sim.weights(-(-steps // self._model.repeat))
        effort = constants.MORE_ITERATIONS
        if plans is None:
            plans, effort = self._start(state, weights, rng), constants.FIRST_ITERATIONS
        elif self._surprised(plans, state):
            plans.wait = 0
        if plans.wait <= 0:
            won = 0
            for iteration in range(effort):
                if self._improve(plans, state, weights, rng):
                    won += 1
                elif effort == constants.MORE_ITERATIONS or iteration > effort / 2:
                    break
            longer = min(2 * plans.interval, max(self._model.depth // 4, 1))
            plans.wait = plans.interval = 1 if won else longer
        best = plans.best
        wanted = plans.codes[0, best] + plans.gains[0, best] @ (state - plans.path[0, best])
        code = self._codes.nearest(wanted[None], plans.metrics[0, best])[0]
        for array in (plans.path, plans.codes, plans.gains, plans.metrics, plans.later):
            array[:-1] = array[1:].copy()
        plans.wait -= 1
        return code, plans

    def _surprised(self, plans: Plans, state: Array) -> bool:
        misses = np.abs(state - plans.path[0, plans.best]) / self._model.spread
        return bool(misses.max() > constants.SURPRISE)

    def _start(self, state: Array, weights: Array, rng: np.random.Generator) -> Plans:
        depth, count, d, m = self._model.depth, constants.PLANS, len(state), self._codes.size
        plans = Plans(
            path=np.tile(state, (depth + 1, count, 1)),
            codes=np.zeros((depth, count, m)),
            gains=np.zeros((depth, count, m, d)),
            metrics=np.tile(np.eye(m), (depth, count, 1, 1)),
            later=np.zeros((depth, count)),
            damping=np.full(count, constants.DAMPING),
            ages=np.zeros(count),
        )
        self._from_random(plans, np.arange(1, count), state, weights, rng)
        self._from_rest(plans, 0, weights)
        return plans

    def _from_rest(self, plans: Plans, which: int, weights: Array) -> None:
        """Start from staying at the best state known. The first iteration then gives its LQR."""
        d, rest = self._sim.size, self._model.samples[0]
        plans.path[:, which], plans.codes[:, which] = rest[-d:], rest[d:-d] * 0
        left = weights[::-1].cumsum()[::-1] - weights
        plans.later[: len(weights), which] = left * self._model.best_reward * self._model.repeat

    def _from_random(
        self, plans: Plans, which: Array, state: Array, weights: Array, rng: np.random.Generator
    ) -> None:
        depth, trials = len(weights), constants.RESTART_TRIALS
        sizes = np.geomspace(0.2, 2.0, trials)[:, None]
        wanted = sizes * _smooth_noise(rng, depth, len(which), trials, self._codes.size)
        plans.gains[:, which], plans.metrics[:, which] = 0.0, np.eye(self._codes.size)
        laws = plans.gains[:depth, which], plans.metrics[:depth, which]
        path, codes = self._sim.roll_out(state, wanted, *laws)
        values = self._sim.values(path, codes, weights, POWERS[which])[1]
        self._adopt(plans, which, values[0].argmax(1), path, codes, values)

    def _improve(self, plans: Plans, state: Array, weights: Array, rng: np.random.Generator) -> bool:
        """One iteration on every plan. Return whether it was worth its time."""
        depth, sim, count = len(weights), self._sim, constants.PLANS
        path, codes = plans.path[: depth + 1], plans.codes[:depth]
        costs, moves = sim.linearise(path, codes, weights, plans.later[:depth], POWERS, plans.damping)
        room = np.stack([-1 - codes, 1 - codes]) if self._codes.table is None else None
        laws, metrics = riccati(costs, moves, room)
        gains, steps = laws[..., :-1], np.array(constants.STEP_SIZES)[:, None]

        noise = _smooth_noise(rng, depth, count, constants.RANDOM_TRIALS, self._codes.size)
        noise *= np.exp(rng.uniform(-3.5, 0.3, (count, constants.RANDOM_TRIALS, 1)))
        changes = np.concatenate([steps * laws[:, :, None, :, -1], noise], 2)
        wanted = (codes - (gains @ path[:-1, ..., None])[..., 0])[:, :, None] + changes
        paths, tried = sim.roll_out(state, wanted, gains, metrics)
        true, shaped = sim.values(paths, tried, weights, POWERS)
        bonus = self._beta * sim.uncertainty(paths, tried) if self._beta else np.zeros(true.shape[1:])
        chosen = (shaped[0] + bonus).argmax(1)
        scores, before = (true[0] + bonus)[np.arange(count), chosen], (true[0] + bonus)[plans.best, 0]

        plans.gains[:depth], plans.metrics[:depth] = gains, metrics
        self._adopt(plans, np.arange(count), chosen, paths, tried, shaped)
        searched = shaped[0, :, : len(steps)].argmax(1)
        factors = np.array([4.0, 0.3, 1.0, 2.0, 4.0])[searched]
        plans.damping = np.clip(plans.damping * factors, *constants.DAMPING_RANGE)
        plans.best, plans.ages = int(scores.argmax()), plans.ages + 1
        self._restart_worst(plans, scores, state, weights, rng)

        model, total = self._model, weights.sum() * self._model.repeat
        shortfall = max(total * model.best_reward - before, 0) + 0.02 * total * model.reward_spread
        return bool(scores.max() - before > constants.WORTHWHILE * shortfall)

    def _restart_worst(
        self, plans: Plans, scores: Array, state: Array, weights: Array, rng: np.random.Generator
    ) -> None:
        worst = int(np.where(plans.ages >= constants.RESTART_AGE, scores, np.inf).argmin())
        if plans.ages[worst] < constants.RESTART_AGE or worst == plans.best:
            return
        plans.ages = np.minimum(plans.ages, constants.RESTART_AGE / 2)
        plans.ages[worst], plans.damping[worst] = 0, constants.DAMPING
        plans.restarts += 1
        if plans.restarts % 2:
            self._from_random(plans, np.array([worst]), state, weights, rng)
        else:
            self._from_rest(plans, worst, weights)

    @staticmethod
    def _adopt(
        plans: Plans, which: Array, trials: Array, path: Array, codes: Array, values: Array
    ) -> None:
        depth, own = len(codes), np.arange(len(which))
        plans.path[: depth + 1, which] = path[:, own, trials]
        plans.codes[:depth, which] = codes[:, own, trials]
        plans.later[:depth, which] = values[1:, own, trials]


def _smooth_noise(rng: np.random.Generator, depth: int, plans: int, trials: int, size: int) -> Array:
    """Unit noise (depth, plans, trials, size). The trials differ in how long it stays correlated."""
    memory = np.exp(-1 / rng.choice([1.0, 4.0, 12.0], (plans, trials, 1)))
    noise = rng.standard_normal((depth, plans, trials, size))
    noise[1:] *= np.sqrt(1 - memory**2)
    for t in range(1, depth):
        noise[t] += memory * noise[t - 1]
    return noise
