"""A global search: iLQR on several plans at once, with random changes and restarts."""

import numpy as np

from kgp_rl.control.problem import Problem, Situation
from kgp_rl.control.solvers import constants
from kgp_rl.control.solvers.newton import newton_step
from kgp_rl.control.solvers.plans import Plans
from kgp_rl.control.solvers.rollouts import Rollouts
from kgp_rl.core.arrays import Array, Indices


class Ilqr:
    """Its rates are hard, and its limits a steep penalty."""

    warm_start = Plans

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def solve(
        self, now: Situation, plans: Plans | None, rng: np.random.Generator
    ) -> tuple[Array, Plans]:
        """The first code, and the next warm start."""
        problem = self._problem
        state = now.state
        fresh = plans is None
        plans = plans or Plans.blank(state, problem.depth, problem.normaliser.size)
        search = _Search(Rollouts(problem, now, plans.path[:, plans.best]), plans, rng)
        most = constants.MORE_ITERATIONS
        least = 1
        if fresh:
            search.from_random(np.arange(1, constants.PLANS))
            search.from_rest(0)
            risky = problem.terminations is not None
            most = constants.RISKY_FIRST_ITERATIONS if risky else constants.FIRST_ITERATIONS
            least = most // 2
        offsets = problem.encoding.difference(plans.path[0], state)
        angles = problem.encoding.angles  # each path moves by whole turns to start near the state
        plans.path[..., angles] += (state + offsets - plans.path[0])[:, angles]
        misses = np.abs(offsets[plans.best]) / problem.scales.spread
        # The plan's feedback knows neither the limits nor a new forecast.
        blind = problem.limits or np.ptp(now.exogenous, axis=0).any()
        if plans.wait <= 0 or misses.max() > constants.SURPRISE or blind:
            # Rounded feedback keeps an episode alive, but does not choose well among rewards.
            rounded = problem.normaliser.discrete and problem.scales.reward_spread > 0
            interval = 1 if rounded else min(2 * plans.interval, max(problem.depth // 3, 1))
            for done in range(1, most + 1):
                everything = done < least or not plans.settled
                if search.improve(
                    np.arange(constants.PLANS) if everything else np.array([plans.best])
                ):
                    interval = min(interval, 2)
                elif done >= least:
                    break
                if done < most and not now.budget.allows_more():
                    interval = 1
                    break
            plans.wait = plans.interval = interval
        best = plans.best
        wanted = plans.controls[0, best] + plans.gains[0, best] @ (state - plans.path[0, best])
        if not (np.isfinite(wanted).all() and np.isfinite(plans.path[:, best]).all()):
            raise np.linalg.LinAlgError
        control = problem.allowed(wanted[None], now.last, plans.metrics[0, best])[0]
        plans.shift()
        return control, plans

    def states(self, now: Situation, plans: Plans) -> Array:
        """Where a plan that has just been made leads, within the episode."""
        return plans.path[: min(now.left, self._problem.depth), plans.best]

    def first_values(self, now: Situation, plans: Plans, firsts: Array) -> Array:
        """After `solve`: the value of taking each of `firsts`, then following the best plan."""
        rollouts = Rollouts(self._problem, now, plans.path[:, plans.best])
        controls, gains, metrics, path = (
            np.roll(x[: rollouts.depth, [plans.best]], 1, 0)
            for x in (plans.controls, plans.gains, plans.metrics, plans.path)
        )
        gains[0] = 0.0
        metrics[0] = np.eye(firsts.shape[1])
        wanted = (controls - (gains @ path[..., None])[..., 0])[:, :, None].repeat(len(firsts), 2)
        wanted[0] = firsts
        return rollouts.values(*rollouts.roll_out(wanted, gains, metrics), np.ones(1))[0][0, 0]


class _Search:
    """One decision's work on the `plans`, which it changes in place."""

    def __init__(self, rollouts: Rollouts, plans: Plans, rng: np.random.Generator) -> None:
        self._rollouts = rollouts
        self._problem = rollouts.problem
        self._plans = plans
        self._rng = rng
        self._depth = rollouts.depth
        self._size = rollouts.problem.normaliser.size

    def from_rest(self, which: int) -> None:
        """Start from staying at the best state known. The first iteration then gives its LQR."""
        problem = self._problem
        plans = self._plans
        weights = self._rollouts.weights
        now = self._rollouts.now
        best = problem.scales.samples[0, -len(now.state) :]
        plans.path[:, which] = now.state + problem.encoding.difference(best, now.state)
        plans.controls[:, which] = plans.barriers[which] = 0.0
        later = (
            (weights[::-1].cumsum()[::-1] - weights) * problem.scales.best_reward * problem.repeat
        )
        plans.later[: len(weights), which] = later + problem.terminal.survival(now.left)

    def from_random(self, which: Indices) -> None:
        problem = self._problem
        plans = self._plans
        trials = constants.RESTART_TRIALS
        sizes = np.geomspace(0.2, 2.0, trials)[:, None]
        wanted = sizes * _smooth_noise(self._rng, self._depth, len(which), trials, self._size)
        plans.gains[:, which] = 0.0
        plans.metrics[:, which] = np.eye(self._size)
        plans.barriers[which] = constants.BARRIER * problem.unit * (not problem.normaliser.discrete)
        laws = plans.gains[: self._depth, which], plans.metrics[: self._depth, which]
        path, controls = self._rollouts.roll_out(wanted, *laws)
        values = self._rollouts.values(path, controls, plans.powers(which))[1]
        plans.adopt(which, values[0].argmax(1), path, controls, values)

    def improve(self, which: Indices) -> bool:
        """One iteration on the plans `which`. Return whether it was worth its time."""
        rollouts = self._rollouts
        problem = self._problem
        plans = self._plans
        rng = self._rng
        depth = self._depth
        now = rollouts.now
        path = plans.path[: depth + 1, which]
        controls = plans.controls[:depth, which]
        laws, metrics, final, settled = newton_step(rollouts, plans, which)
        gains = laws[..., :-1]
        sizes = np.array(constants.STEP_SIZES)[:, None]
        noise = _smooth_noise(rng, depth, len(which), constants.RANDOM_TRIALS, self._size)
        noise *= np.exp(rng.uniform(-3.5, 0.3, (len(which), constants.RANDOM_TRIALS, 1)))
        changes = np.concatenate([sizes * laws[:, :, None, :, -1], noise], 2)
        wanted = (controls - (gains @ path[:-1, ..., None])[..., 0])[:, :, None] + changes
        paths, tried = rollouts.roll_out(wanted, gains, metrics)

        # A plan picks its trial by its own merit, and the plans then compete on their true value.
        true, shaped = rollouts.values(paths, tried, plans.powers(which))
        ends = np.concatenate([paths[-1] - path[-1, :, None], np.ones_like(paths[-1, ..., :1])], -1)
        merits = shaped[0] - (ends @ final * ends).sum(-1) / 2
        slack = (
            np.log(constants.BARRIER_POLE**2 - tried**2) * rollouts.present(depth)[..., None, None]
        )
        merits += plans.barriers[which, None] * slack.sum((0, 3))
        bonus = problem.bonus * rollouts.uncertainty(paths, tried) if problem.bonus else 0.0
        # A plan far from the data may overflow. It must lose, and not take the others with it.
        merits[~np.isfinite(merits + bonus)] = -np.inf
        bonus = np.where(merits > -np.inf, bonus, 0.0)
        chosen = (merits + bonus).argmax(1)
        scores = np.where(merits > -np.inf, true[0] + bonus, merits)
        before = scores[which == plans.best, 0].item()
        scores = scores[np.arange(len(which)), chosen]

        plans.gains[:depth, which] = gains
        plans.metrics[:depth, which] = metrics
        plans.adopt(which, chosen, paths, tried, shaped)
        factors = np.array(constants.DAMPING_FACTORS)[merits[:, : len(sizes)].argmax(1)]
        plans.damping[which] = np.clip(plans.damping[which] * factors, *constants.DAMPING_RANGE)
        plans.best = int(which[scores.argmax()])
        plans.settled = bool(settled[scores.argmax()])
        plans.barriers[plans.best] *= constants.BARRIER_DECAY[plans.settled]
        if len(which) > 1:
            self._restart_worst(scores)

        total = rollouts.weights.sum()
        most = total * problem.repeat * problem.scales.best_reward
        shortfall = max(
            most + np.max(problem.terminal.value(paths[-1, :, 0], now.left)) - before, 0
        )
        enough = constants.WORTHWHILE * shortfall + constants.NEGLIGIBLE * total * problem.unit
        return bool(scores.max() - before > enough)

    def _restart_worst(self, scores: Array) -> None:
        plans = self._plans
        plans.ages += 1
        worst = int(np.where(plans.ages >= constants.RESTART_AGE, scores, np.inf).argmin())
        if plans.ages[worst] < constants.RESTART_AGE or worst == plans.best:
            return
        plans.ages = np.minimum(plans.ages, constants.RESTART_AGE / 2)
        plans.ages[worst] = 0
        plans.damping[worst] = constants.DAMPING
        plans.restarts += 1
        if plans.restarts % 2:
            self.from_random(np.array([worst]))
        else:
            self.from_rest(worst)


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
