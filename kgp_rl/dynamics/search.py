"""Model-predictive control: iLQR on several plans at once, with random changes and restarts."""

import warnings
from contextlib import suppress

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.local import LocalModel
from kgp_rl.dynamics.newton import newton_step
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.simulator import Simulator
from kgp_rl.errors import PlanningWarning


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
        return held, Plans.blank(
            np.zeros(self._sim.size), self._model.depth, sent=held, failed=True
        )

    def first_values(self, plans: Plans, state: Array, firsts: Array) -> Array:
        """After `decide`: the value of taking each of `firsts`, then following the best plan."""
        own = [plans.best]
        codes, gains, metrics, path = (
            np.roll(x[: self._model.depth, own], 1, 0)
            for x in (plans.codes, plans.gains, plans.metrics, plans.path)
        )
        gains[0], metrics[0] = 0.0, np.eye(self._codes.size)
        wanted = (codes - (gains @ path[..., None])[..., 0])[:, :, None].repeat(len(firsts), 2)
        wanted[0] = firsts
        rolled = self._sim.roll_out(state, wanted, gains, metrics)
        return self._sim.values(*rolled, self._model.depth, np.ones(1))[0][0, 0]

    def _decide(
        self, plans: Plans | None, observation: Array, steps: int, rng: np.random.Generator
    ) -> Plans:
        left, most, least = -(-steps // self._model.repeat), constants.MORE_ITERATIONS, 1
        state = self._model.chart.state(observation)
        if plans is None:
            plans, risky = self._start(state, left, rng), self._model.endings is not None
            most = constants.RISKY_FIRST_ITERATIONS if risky else constants.FIRST_ITERATIONS
            least = most // 2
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
            plans.wait = plans.interval = interval
        best = plans.best
        wanted = plans.codes[0, best] + plans.gains[0, best] @ (state - plans.path[0, best])
        plans.sent = self._codes.nearest(wanted[None], plans.metrics[0, best])[0]
        plans.shift()
        return plans

    def _start(self, state: Array, left: int, rng: np.random.Generator) -> Plans:
        plans = Plans.blank(state, self._model.depth, sent=np.zeros(self._codes.size), failed=False)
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
        plans.barriers[which] = constants.BARRIER * self._sim.unit * (not self._codes.discrete)
        laws = plans.gains[:depth, which], plans.metrics[:depth, which]
        path, codes = self._sim.roll_out(state, wanted, *laws)
        values = self._sim.values(path, codes, left, plans.powers(which))[1]
        plans.adopt(which, values[0].argmax(1), path, codes, values)

    def _improve(
        self, plans: Plans, which: Indices, state: Array, left: int, rng: np.random.Generator
    ) -> bool:
        """One iteration on the plans `which`. Return whether it was worth its time."""
        sim, own, depth = self._sim, np.arange(len(which)), min(self._model.depth, left)
        path, codes = plans.path[: depth + 1, which], plans.codes[:depth, which]
        laws, metrics, ahead, settled = newton_step(sim, self._local, plans, which, left)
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

        # A plan picks its trial by its own merit, and the plans then compete on their true value.
        true, shaped = sim.values(paths, tried, left, plans.powers(which))
        ends = np.concatenate([paths[-1] - path[-1, :, None], np.ones_like(paths[-1, ..., :1])], -1)
        merits = shaped[0] - (ends @ ahead * ends).sum(-1) / 2
        room = np.log(constants.BARRIER_POLE**2 - tried**2) * sim.present(depth)[..., None, None]
        merits += plans.barriers[which, None] * room.sum((0, 3))
        bonus = self._beta * sim.uncertainty(paths, tried) if self._beta else 0.0
        # A plan far from the data may overflow. It must lose, and not take the others with it.
        merits[~np.isfinite(merits + bonus)] = -np.inf
        bonus = np.where(merits > -np.inf, bonus, 0.0)
        chosen = (merits + bonus).argmax(1)
        scores = np.where(merits > -np.inf, true[0] + bonus, merits)
        before, scores = scores[which == plans.best, 0].item(), scores[own, chosen]

        plans.gains[:depth, which], plans.metrics[:depth, which] = gains, metrics
        plans.adopt(which, chosen, paths, tried, shaped)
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
