"""Model-predictive control: iLQR on several plans at once, with random changes and restarts."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.local import LocalModel
from kgp_rl.dynamics.regression import IGNORED
from kgp_rl.dynamics.riccati import repeated_cost, riccati
from kgp_rl.dynamics.sensors import filtered
from kgp_rl.dynamics.simulator import Simulator
from kgp_rl.errors import PlanningWarning

EDGE = 1.1
"""The barrier's pole lies just outside the codes, so that an action can reach its bound."""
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
    barriers: Array
    """The weight of a log barrier on the actions' bounds."""
    ages: Array
    expected: Array
    """The state that the model predicts for the next decision."""
    sent: Array
    """The code of the last action."""
    failed: bool
    best: int = 0
    settled: bool = False
    """Whether the best plan ends where the reward is best, so that no other is needed."""
    wait: int = 0
    """Decisions until the next search, if the plant follows the plan."""
    interval: int = 1
    restarts: int = 0


class Search:
    """`beta` times the model's posterior std is added to the value of a plan.

    `left` is always the number of decisions to the end of the episode.
    """

    def __init__(self, simulator: Simulator, beta: float) -> None:
        self._sim, self._model, self._codes = simulator, simulator.model, simulator.codes
        self._local, self._beta = LocalModel(simulator), beta

    def decide(
        self, plans: Plans | None, observation: Array, steps: int, rng: np.random.Generator
    ) -> tuple[Array, Plans]:
        """The code of the action, and the plans for the next decision, with raw `steps` to go.

        If the search fails, the last action is held, and the next decision starts afresh.
        """
        held = plans.sent if plans else self._model.samples[0, self._sim.size : -self._sim.size]
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            found = self._decide(None if plans and plans.failed else plans, observation, steps, rng)
            if np.isfinite(found.sent).all() and np.isfinite(found.path[:, found.best]).all():
                return found.sent, found
        message = "The search for a plan failed numerically, so the last action is held."
        warnings.warn(f"{message} Is an observation far from the data?", PlanningWarning, 2)
        return held, self._blank(np.zeros(self._sim.size), sent=held, failed=True)

    def _decide(
        self, plans: Plans | None, observation: Array, steps: int, rng: np.random.Generator
    ) -> Plans:
        left, most, least = -(-steps // self._model.repeat), constants.MORE_ITERATIONS, 1
        state = self._model.chart.state(observation)
        if plans is None:
            plans, most = self._start(state, left, rng), constants.FIRST_ITERATIONS
            least = most // 2
        else:
            misses = self._model.chart.difference(state, plans.expected)
            state = filtered(state, misses, self._model.sensor_filter)
        offsets = self._model.chart.difference(plans.path[0], state)
        angles = self._model.chart.angles  # each path moves by whole turns to start near the state
        plans.path[..., angles] += (state + offsets - plans.path[0])[:, angles]
        misses = np.abs(offsets[plans.best]) / self._model.spread
        if plans.wait <= 0 or misses.max() > constants.SURPRISE:
            # Rounded feedback keeps an episode alive, but does not choose well among rewards.
            rounded = self._codes.discrete and self._model.reward_spread > 0
            interval = 1 if rounded else min(2 * plans.interval, max(self._model.depth // 3, 1))
            for done in range(1, most + 1):
                everything = done < least or not plans.settled
                which = np.arange(constants.PLANS) if everything else np.array([plans.best])
                if self._improve(plans, which, state, left, rng):
                    interval = min(interval, 2)
                elif done >= least:
                    break
            plans.wait = plans.interval = (
                interval
            )
        best = plans.best
        wanted = plans.codes[0, best] + plans.gains[0, best] @ (state - plans.path[0, best])
        code = self._codes.nearest(wanted[None], plans.metrics[0, best])[0]
        for array in (plans.path, plans.codes, plans.gains, plans.metrics, plans.later):
            array[:-1] = array[1:].copy()
        plans.wait, plans.expected = plans.wait - 1, state + self._sim.change(state, code)
        plans.sent = code
        return plans

    def _blank(self, state: Array, *, sent: Array, failed: bool) -> Plans:
        depth, count, d, m = self._model.depth, constants.PLANS, len(state), self._codes.size
        return Plans(
            path=np.tile(state, (depth + 1, count, 1)),
            codes=np.zeros((depth, count, m)),
            gains=np.zeros((depth, count, m, d)),
            metrics=np.tile(np.eye(m), (depth, count, 1, 1)),
            later=np.zeros((depth, count)),
            damping=np.full(count, constants.DAMPING),
            barriers=np.zeros(count),
            expected=state,
            ages=np.zeros(count),
            sent=sent,
            failed=failed,
        )

    def _start(self, state: Array, left: int, rng: np.random.Generator) -> Plans:
        plans = self._blank(state, sent=np.zeros(self._codes.size), failed=False)
        self._from_random(plans, np.arange(1, constants.PLANS), state, left, rng)
        self._from_rest(plans, 0, state, left)
        return plans

    def _from_rest(self, plans: Plans, which: int, state: Array, left: int) -> None:
        """Start from staying at the best state known. The first iteration then gives its LQR."""
        model, weights = self._model, self._sim.weights(left)
        rest = state + model.chart.difference(model.samples[0, -len(state) :], state)
        plans.path[:, which], plans.codes[:, which] = rest, 0.0
        plans.barriers[which] = 0.0
        later = (weights[::-1].cumsum()[::-1] - weights) * model.best_reward * model.repeat
        plans.later[: len(weights), which] = later + self._sim.survival(left)

    def _from_random(
        self, plans: Plans, which: Indices, state: Array, left: int, rng: np.random.Generator
    ) -> None:
        depth, trials = min(self._model.depth, left), constants.RESTART_TRIALS
        sizes = np.geomspace(0.2, 2.0, trials)[:, None]
        wanted = sizes * _smooth_noise(rng, depth, len(which), trials, self._codes.size)
        plans.gains[:, which], plans.metrics[:, which] = 0.0, np.eye(self._codes.size)
        plans.barriers[which] = constants.BARRIER * self._sim.unit * (self._codes.table is None)
        laws = plans.gains[:depth, which], plans.metrics[:depth, which]
        path, codes = self._sim.roll_out(state, wanted, *laws)
        values = self._sim.values(path, codes, left, POWERS[which])[1]
        self._adopt(plans, which, values[0].argmax(1), path, codes, values)

    def _improve(
        self, plans: Plans, which: Indices, state: Array, left: int, rng: np.random.Generator
    ) -> bool:
        """One iteration on the plans `which`. Return whether it was worth its time."""
        sim, own, depth = self._sim, np.arange(len(which)), min(self._model.depth, left)
        path, codes = plans.path[: depth + 1, which], plans.codes[:depth, which]
        laws, metrics, ahead, settled = self._newton_step(plans, which, path, codes, left)
        gains, sizes = laws[..., :-1], np.array(constants.STEP_SIZES)[:, None]
        noise = _smooth_noise(rng, depth, len(which), constants.RANDOM_TRIALS, self._codes.size)
        noise *= np.exp(rng.uniform(-3.5, 0.3, (len(which), constants.RANDOM_TRIALS, 1)))
        changes = np.concatenate([sizes * laws[:, :, None, :, -1], noise], 2)
        wanted = (codes - (gains @ path[:-1, ..., None])[..., 0])[:, :, None] + changes
        if (table := self._codes.table) is not None:
            firsts = rng.permutation(table)[: constants.FIRST_ACTIONS]
            forced = wanted[:, :, 1:2].repeat(len(firsts), 2)
            forced[0] = firsts - (gains[0] @ state)[:, None]
            wanted = np.concatenate([wanted, forced], 2)
        paths, tried = sim.roll_out(state, wanted, gains, metrics)

        true, shaped = sim.values(paths, tried, left, POWERS[which])
        ends = np.concatenate([paths[-1] - path[-1, :, None], np.ones_like(paths[-1, ..., :1])], -1)
        merits = shaped[0] - (ends @ ahead * ends).sum(-1) / 2
        merits += plans.barriers[which, None] * np.log(EDGE**2 - tried**2).sum((0, 3))
        bonus = self._beta * sim.uncertainty(paths, tried) if self._beta else 0.0
        # A plan far from the data may overflow. It must lose, and not take the others with it.
        merits[~np.isfinite(merits + bonus)] = -np.inf
        bonus = np.where(merits > -np.inf, bonus, 0.0)
        chosen, scores = (
            (merits + bonus).argmax(1),
            np.where(merits > -np.inf, true[0] + bonus, merits),
        )
        before, scores = scores[which == plans.best, 0].item(), scores[own, chosen]

        plans.gains[:depth, which], plans.metrics[:depth, which] = gains, metrics
        self._adopt(plans, which, chosen, paths, tried, shaped)
        factors = np.array(constants.DAMPING_FACTORS)[merits[:, : len(sizes)].argmax(1)]
        plans.damping[which] = np.clip(plans.damping[which] * factors, *constants.DAMPING_RANGE)
        plans.best, plans.settled = int(which[scores.argmax()]), bool(settled[scores.argmax()])
        plans.barriers[plans.best] *= constants.BARRIER_DECAY[plans.settled]
        if len(which) > 1:
            self._restart_worst(plans, scores, state, left, rng)

        total = sim.weights(left).sum()
        most = total * self._model.repeat * self._model.best_reward
        shortfall = max(most + np.max(sim.after(paths[-1, :, 0], left)) - before, 0)
        enough = constants.WORTHWHILE * shortfall + constants.NEGLIGIBLE * total * sim.unit
        return bool(scores.max() - before > enough)

    def _newton_step(
        self, plans: Plans, which: Indices, path: Array, codes: Array, left: int
    ) -> tuple[Array, Array, Array, Array]:
        """The laws and metrics of `riccati`, the cost after each plan, and whether it has one."""
        depth, model = len(codes), self._model
        # One more step, which stays at the end of the path, stands for all that come after it.
        longer = (np.concatenate([x, x[-1:]]) for x in (path, codes, plans.later[:depth, which]))
        weights, damping = np.append(self._sim.weights(left), 1.0), plans.damping[which]
        costs, moves, rewards = self._local(
            next(longer), next(longer), weights, next(longer), POWERS[which], damping
        )
        settled = (
            rewards[-constants.TAIL_DECISIONS :].min(0)
            >= model.repeat * model.best_reward - constants.SETTLED * self._sim.unit
        )
        ahead = np.zeros_like(moves[-1, :, :, : moves.shape[2]])
        if settled.any() and (beyond := left - weights.sum()) > 1:
            doublings = min(int(np.log2(beyond)), constants.SETTLING_DOUBLINGS)
            step = costs[-1, settled], moves[-1, settled]
            ahead[settled] = repeated_cost(*step, doublings, constants.SETTLING_DISCOUNT)
        room = np.stack([-1 - codes, 1 - codes]) if self._codes.table is None else None
        if room is not None:
            _add_barrier(costs[:-1], codes, plans.barriers[which])
        last = ahead + self._guidance(path[-1], left) if self._sim.is_guided(left) else ahead
        return *riccati(costs[:-1], moves[:-1], room, last), ahead, settled

    def _guidance(self, ends: Array, left: int) -> Array:
        """The value after each plan as a quadratic cost, by differences over a wide step."""
        size = ends.shape[1]
        steps = constants.GUIDE_STEP * np.where(self._model.spread < IGNORED, self._model.spread, 1)
        moves = np.vstack([np.zeros(size), np.diag(steps), -np.diag(steps)])
        centre, up, down = np.split(self._sim.after(ends[:, None] + moves, left), [1, 1 + size], 1)
        cost = np.zeros((len(ends), size + 1, size + 1))
        cost[:, size, :size] = cost[:, :size, size] = (down - up) / (2 * steps)
        cost[:, range(size), range(size)] = np.abs(2 * centre - up - down) / steps**2
        return cost

    def _restart_worst(
        self, plans: Plans, scores: Array, state: Array, left: int, rng: np.random.Generator
    ) -> None:
        plans.ages += 1
        worst = int(np.where(plans.ages >= constants.RESTART_AGE, scores, np.inf).argmin())
        if plans.ages[worst] < constants.RESTART_AGE or worst == plans.best:
            return
        plans.ages = np.minimum(plans.ages, constants.RESTART_AGE / 2)
        plans.ages[worst], plans.damping[worst] = 0, constants.DAMPING
        plans.restarts += 1
        if plans.restarts % 2:
            self._from_random(plans, np.array([worst]), state, left, rng)
        else:
            self._from_rest(plans, worst, state, left)

    @staticmethod
    def _adopt(
        plans: Plans, which: Indices, trials: Indices, path: Array, codes: Array, values: Array
    ) -> None:
        depth, own = len(codes), np.arange(len(which))
        plans.path[: depth + 1, which] = path[:, own, trials]
        plans.codes[:depth, which] = codes[:, own, trials]
        plans.later[:depth, which] = values[1:, own, trials]


def _add_barrier(costs: Array, codes: Array, weights: Array) -> None:
    """Add the quadratic model of -weights x log(EDGE^2 - codes^2)."""
    known = costs.shape[-1] - codes.shape[-1]
    above, below, own = 1 / (EDGE - codes), 1 / (EDGE + codes), np.arange(known, costs.shape[-1])
    costs[..., own, own] += weights[:, None] * (above**2 + below**2)
    costs[..., known - 1, known:] += weights[:, None] * (above - below)
    costs[..., known:, known - 1] += weights[:, None] * (above - below)


def _smooth_noise(
    rng: np.random.Generator, depth: int, plans: int, trials: int, size: int
) -> Array:
    """Unit noise (depth, plans, trials, size). The trials differ in its correlation time."""
    memory = np.exp(-1 / rng.choice([1.0, 4.0, 12.0], (plans, trials, 1)))
    noise = rng.standard_normal((depth, plans, trials, size))
    noise[1:] *= np.sqrt(1 - memory**2)
    for t in range(1, depth):
        noise[t] += memory * noise[t - 1]
    return noise
