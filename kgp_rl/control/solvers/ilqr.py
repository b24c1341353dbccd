"""A global search: iLQR on several plans at once, with random changes and restarts.

Not every decision searches. While the plant follows the best plan, that plan's feedback acts.
"""

from typing import NamedTuple

import numpy as np

from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.solvers.constants import STEP_SIZES
from kgp_rl.control.solvers.newton import NewtonStep, barrier, newton_step
from kgp_rl.control.solvers.plans import FIRST_DAMPING, PLANS, Plans
from kgp_rl.control.solvers.rollouts import NEAR_LIMIT, Rollouts, Values
from kgp_rl.control.state import Course
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.rollout import Rollout

FIRST_ITERATIONS = 12
"""The most for an episode's first plan. It takes at least half as many."""

RISKY_FIRST_ITERATIONS = 60
"""The same where episodes can terminate, since a poor first plan may then end one."""

MORE_ITERATIONS = 3
"""The most in a later decision."""

SURPRISE = 0.1
"""A state that is this share of its spread away from the plan's gets a new search."""

WORTHWHILE = 0.03
"""The search goes on while an iteration wins this share of the plan's gap to the best reward."""

NEGLIGIBLE = 0.002
"""It must also win this share of the rewards' spread at each decision."""

RANDOM_TRIALS = 4
"""Random changes that are tried on each plan in an iteration, beside the line search."""

DAMPING_FACTORS = (4.0, 0.3, 1.0, 2.0, 4.0)
"""For each of the STEP_SIZES, what the damping is multiplied by if that step was the best."""

DAMPING_RANGE = (1e-3, 10.0)
"""It stays within this, so that it can recover in a few iterations."""

START_TRIALS = 32
"""A random plan is the best of so many."""

RESTART_AGE = 6
"""The worst plan starts anew once it has had so many iterations."""

BARRIER = 0.5
"""A control at its bound gives no feedback, and iLQR then stalls on an unstable plant. So a random
plan starts with a log barrier of this share of the rewards' spread."""

BARRIER_DECAY = 0.98
"""The best plan's barrier shrinks by this in each iteration, so that it ends up without bias."""

SETTLED_BARRIER_DECAY = 0.7
"""It shrinks faster once the plan has settled."""


class Ilqr:
    """Every rollout keeps the rates. Limits are kept by an exact penalty on the rollouts.

    Limits and rates that no rollout comes near change nothing in its result.
    """

    local = False
    warm_start = Plans

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def solve(
        self, now: Situation, plans: Plans | None, rng: np.random.Generator
    ) -> tuple[Array, Plans]:
        """The first control, and the next warm start."""
        problem = self._problem.at(now)
        if plans is None:
            plans = Plans.blank(now.state, problem.depth, problem.normaliser.size)
            search = _Search(problem, now, plans, rng)
            search.start_at_random(np.arange(1, PLANS))
            search.start_at_rest(0)
            self._unwrap_angles(now, plans)
            most = RISKY_FIRST_ITERATIONS if problem.terminations else FIRST_ITERATIONS
            search.run(least=most // 2, most=most)
        else:
            self._unwrap_angles(now, plans)
            if self._needs_search(now, plans):
                _Search(problem, now, plans, rng).run(least=1, most=MORE_ITERATIONS)

        best = plans.best
        wanted = plans.controls[0, best] + plans.gains[0, best] @ (now.state - plans.path[0, best])
        if not (np.isfinite(wanted).all() and np.isfinite(plans.path[:, best]).all()):
            raise np.linalg.LinAlgError
        control = problem.allowed(wanted[None], now.last, plans.metrics[0, best])[0]
        plans.shift()
        return control, plans

    def states(self, now: Situation, plans: Plans) -> Array:
        """Where a plan that has just been made leads, within the episode."""
        return plans.path[: min(now.left, self._problem.depth), plans.best]

    def course(self, now: Situation, plans: Plans) -> Course:
        outputs = self.states(now, plans).take(self._problem.plant.window.predicted, 1)
        return Course(outputs, plans.controls[: len(outputs) - 1, plans.best].copy(), now.exogenous)

    def first_values(self, now: Situation, plans: Plans, firsts: Array) -> Array:
        """After `solve`: the value of taking each of `firsts`, then following the best plan."""
        rollouts = Rollouts(self._problem, now, plans.path[:, plans.best])

        def unshifted(array: Array) -> Array:
            """The best plan's, with a place for the decision that `solve` has dropped."""
            return np.roll(array[: rollouts.depth, [plans.best]], 1, 0)

        gains = unshifted(plans.gains)
        gains[0] = 0.0
        metrics = unshifted(plans.metrics)
        metrics[0] = np.eye(firsts.shape[1])
        wanted = _intercepts(unshifted(plans.path), unshifted(plans.controls), gains)
        wanted = wanted.repeat(len(firsts), 2)
        wanted[0] = firsts
        values = rollouts.values(rollouts.roll_out(wanted, gains, metrics))
        return (values.true[0] - values.penalties)[0]

    def _unwrap_angles(self, now: Situation, plans: Plans) -> None:
        """Move each path by whole turns, to start near the state."""
        encoding = self._problem.encoding
        nearest = now.state + encoding.difference(plans.path[0], now.state)
        plans.path[..., encoding.angles] += (nearest - plans.path[0])[:, encoding.angles]

    def _needs_search(self, now: Situation, plans: Plans) -> bool:
        """Whether it is time, or the best plan's feedback may not do."""
        problem = self._problem
        errors = np.abs(plans.path[0, plans.best] - now.state) / problem.scales.spread
        if plans.wait <= 0 or errors.max() > SURPRISE:
            return True
        # The feedback knows neither a forecast nor the limits.
        return bool(np.ptp(now.exogenous, axis=0).any()) or self._nears_a_limit(now, plans)

    def _nears_a_limit(self, now: Situation, plans: Plans) -> bool:
        limits = self._problem.limits
        if not limits:
            return False
        margins, normals = limits.with_slopes(np.vstack([now.state, plans.path[1:, plans.best]]))
        backoffs = limits.backoffs(normals, np.maximum(now.std, now.surprise))
        return bool((margins < backoffs + NEAR_LIMIT).any())


class _Ratings(NamedTuple):
    """Of trials (plans, trials). A plan picks its trial by merit, and plans compete by score."""

    merits: Array
    """What the plan's Newton step climbs: the shaped value, less all penalties and the LQR."""
    bonuses: Array
    scores: Array
    """The true value, less the limits' penalties, with the bonus."""


class _Search:
    """One decision's work on the `plans`, which it changes in place."""

    def __init__(
        self, problem: Problem, now: Situation, plans: Plans, rng: np.random.Generator
    ) -> None:
        self._problem = problem
        self._now = now
        self._plans = plans
        self._rng = rng
        self._rollouts = Rollouts(problem, now, plans.path[:, plans.best])
        self._depth = self._rollouts.depth

    def run(self, *, least: int, most: int) -> None:
        """Iterate, and set the time of the next search: later, the less this one has found."""
        problem = self._problem
        plans = self._plans
        interval = min(2 * plans.interval, max(problem.depth // 3, 1))
        if problem.normaliser.discrete and problem.scales.reward_spread > 0:
            interval = 1  # rounded feedback keeps an episode alive, but chooses badly among rewards
        for done in range(1, most + 1):
            only_best = plans.settled and done >= least
            if self.improve(np.array([plans.best]) if only_best else np.arange(PLANS)):
                interval = min(interval, 2)
            elif done >= least:
                break
            if done < most and not self._now.budget.allows_more():
                interval = 1
                break
        plans.wait = plans.interval = interval

    def improve(self, which: Indices) -> bool:
        """One iteration on the plans `which`. Return whether it was worth its time."""
        plans = self._plans
        step = newton_step(self._rollouts, plans, which)
        trials = self._try_changes(which, step)
        values = self._rollouts.values(trials)
        ratings = self._rate(which, step, trials, values)
        before = ratings.scores[which == plans.best, 0].item()  # the first trial changes nothing

        chosen = (ratings.merits + ratings.bonuses).argmax(1)
        plans.gains[: self._depth, which] = step.gains
        plans.metrics[: self._depth, which] = step.metrics
        plans.adopt(which, chosen, trials.states, trials.controls, values.shaped)
        self._adapt_damping(which, ratings.merits)

        scores = ratings.scores[np.arange(len(which)), chosen]
        plans.best = int(which[scores.argmax()])
        plans.settled = bool(step.settled[scores.argmax()])
        plans.barriers[plans.best] *= SETTLED_BARRIER_DECAY if plans.settled else BARRIER_DECAY
        if len(which) > 1:
            self._restart_worst(scores)
        return bool(scores.max() - before > self._worthwhile_gain(before, trials))

    def start_at_rest(self, which: int) -> None:
        """Start from staying at the best state known. The first iteration then gives its LQR."""
        problem = self._problem
        plans = self._plans
        state = self._now.state
        terminal = self._rollouts.terminal
        best_state = problem.scales.samples[0, -len(state) :]
        plans.path[:, which] = state + problem.encoding.difference(best_state, state)
        plans.controls[:, which] = 0.0
        plans.barriers[which] = 0.0
        later_weights = terminal.weights[::-1].cumsum()[::-1] - terminal.weights
        later = later_weights * problem.scales.best_reward * problem.repeat
        plans.later[: self._depth, which] = later + terminal.survival

    def start_at_random(self, which: Indices) -> None:
        """Start each from the best of some smooth random controls, from small to saturating."""
        problem = self._problem
        plans = self._plans
        plans.gains[:, which] = 0.0
        plans.metrics[:, which] = np.eye(problem.normaliser.size)
        plans.barriers[which] = 0.0 if problem.normaliser.discrete else BARRIER * problem.unit
        sizes = np.geomspace(0.2, 2.0, START_TRIALS)[:, None]
        wanted = sizes * self._smooth_noise(len(which), START_TRIALS)
        trials = self._rollouts.roll_out(wanted, plans.gains[:, which], plans.metrics[:, which])
        values = self._rollouts.values(trials)
        chosen = (values.shaped[0] - values.penalties).argmax(1)
        plans.adopt(which, chosen, trials.states, trials.controls, values.shaped)

    def _try_changes(self, which: Indices, step: NewtonStep) -> Rollout:
        """Roll out each plan with the STEP_SIZES, and then with random changes of all sizes."""
        plans = self._plans
        along_line = np.array(STEP_SIZES)[:, None] * step.changes[:, :, None]
        noise = self._smooth_noise(len(which), RANDOM_TRIALS)
        noise *= np.exp(self._rng.uniform(-3.5, 0.3, (len(which), RANDOM_TRIALS, 1)))
        path = plans.path[: self._depth, which]
        unchanged = _intercepts(path, plans.controls[: self._depth, which], step.gains)
        wanted = unchanged + np.concatenate([along_line, noise], 2)
        return self._rollouts.roll_out(wanted, step.gains, step.metrics)

    def _rate(self, which: Indices, step: NewtonStep, trials: Rollout, values: Values) -> _Ratings:
        plans = self._plans
        moved = trials.states[-1] - plans.path[self._depth, which, None]
        ends = np.concatenate([moved, np.ones_like(moved[..., :1])], -1)
        merits = values.shaped[0] - values.penalties - (ends @ step.lqr_costs * ends).sum(-1) / 2
        discounts = self._rollouts.discounts[:-1, None, None, None]
        merits += plans.barriers[which, None] * (barrier(trials.controls) * discounts).sum((0, 3))
        bonuses = self._rollouts.bonus(trials)
        # A plan far from the data may overflow. It must lose, and not take the others with it.
        finite = np.isfinite(merits + bonuses)
        return _Ratings(
            merits=np.where(finite, merits, -np.inf),
            bonuses=np.where(finite, bonuses, 0.0),
            scores=np.where(finite, values.true[0] - values.penalties + bonuses, -np.inf),
        )

    def _adapt_damping(self, which: Indices, merits: Array) -> None:
        factors = np.take(DAMPING_FACTORS, merits[:, : len(STEP_SIZES)].argmax(1))
        self._plans.damping[which] = np.clip(self._plans.damping[which] * factors, *DAMPING_RANGE)

    def _worthwhile_gain(self, score: float, trials: Rollout) -> float:
        """What an iteration must add to the best plan's `score` for another to follow."""
        problem = self._problem
        terminal = self._rollouts.terminal
        decisions = terminal.weights.sum()
        ceiling = decisions * problem.repeat * problem.scales.best_reward
        ceiling += terminal.values(trials.states[-1, :, 0]).max()
        return WORTHWHILE * max(ceiling - score, 0) + NEGLIGIBLE * decisions * problem.unit

    def _restart_worst(self, scores: Array) -> None:
        """Restarts alternate between random controls and rest."""
        plans = self._plans
        plans.ages += 1
        worst = int(np.where(plans.ages >= RESTART_AGE, scores, np.inf).argmin())
        if plans.ages[worst] < RESTART_AGE or worst == plans.best:
            return
        plans.ages = np.minimum(plans.ages, RESTART_AGE / 2)
        plans.ages[worst] = 0
        plans.damping[worst] = FIRST_DAMPING
        plans.restarts += 1
        if plans.restarts % 2:
            self.start_at_random(np.array([worst]))
        else:
            self.start_at_rest(worst)

    def _smooth_noise(self, plans: int, trials: int) -> Array:
        """Unit noise (depth, plans, trials, m). The trials differ in its correlation time."""
        shape = self._depth, plans, trials, self._problem.normaliser.size
        memory = np.exp(-1 / self._rng.choice([1.0, 4.0, 12.0], (plans, trials, 1)))
        noise = self._rng.standard_normal(shape)
        noise[1:] *= np.sqrt(1 - memory**2)
        for t in range(1, self._depth):
            noise[t] += memory * noise[t - 1]
        return noise


def _intercepts(path: Array, controls: Array, gains: Array) -> Array:
    """(depth, plans, 1, m): c in the feedback law written as u = c + gains x state."""
    return (controls - (gains @ path[..., None])[..., 0])[:, :, None]
