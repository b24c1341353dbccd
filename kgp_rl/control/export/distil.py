"""Teaching a network to imitate MPC, on the model's own rollouts."""

from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from kgp_rl.control.controller import Mpc
from kgp_rl.control.export import constants
from kgp_rl.control.export.student import Student
from kgp_rl.control.solvers.rollouts import last_raw_step, termination
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.normaliser import ActionNormaliser


class Rollouts(NamedTuple):
    observations: Array
    controls: Array
    """MPC's at those observations."""
    cost: float
    """How far the rewards fell short of the best."""
    margin: float
    """The least, in the rollouts that began within the limits."""
    moves: Array
    """The largest change of each code."""


def distil(mpc: Mpc, task: Task, firsts: Array, trusted: bool) -> tuple[Student, dict[str, Any]]:
    """The network, and how closely it follows on fresh rollouts. Episodes began at `firsts`.

    MPC drives the first rollouts. After that the network drives and MPC says what it would have
    done, which shows the network how to recover from its own errors (DAgger).
    """
    total = sum(constants.STUDENT_ROLLOUTS) + 2 * constants.STUDENT_TRIALS
    shown = {"desc": "Teaching a network", "unit": "rollout", "mininterval": 2.0}
    with tqdm(total=total, leave=False, **shown) as progress:
        world = _World(mpc, task, firsts, trusted, progress)
        student, seen = _taught(world, mpc.problem.normaliser, task.seed)
        starts = world.starts(constants.STUDENT_TRIALS, 1.0)
        turn = len(constants.STUDENT_ROLLOUTS)
        own = world.roll_out(starts, None, turn)
        imitated = world.roll_out(starts, student, turn, labelled=False)
    gaps = np.abs(world.controls_of(student, own.observations) - own.controls)
    facts = {
        "action_gap": float(
            gaps.any(1).mean() if mpc.problem.normaliser.discrete else gaps.mean() / 2
        ),
        "cost_ratio": float((imitated.cost + 1e-12) / (own.cost + 1e-12)),
        "trained_in": [seen.min(0).tolist(), seen.max(0).tolist()],
    }
    if np.isfinite([own.margin, imitated.margin]).all():
        facts |= {"least_margin": imitated.margin, "planners_least_margin": own.margin}
    if mpc.problem.rates is not None:
        facts["rate_ratio"] = float((imitated.moves / mpc.problem.rates).max())
    return student.eval(), facts


def _taught(world: "_World", normaliser: ActionNormaliser, seed: int) -> tuple[Student, Array]:
    """The network, and the observations that it was fitted to."""
    first, *later = constants.STUDENT_ROLLOUTS
    observations, wanted, *_ = world.roll_out(world.starts(first), None, 0, kicks=True)
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        student = Student(observations, normaliser)
        student.fit(observations, wanted)
        for turn, count in enumerate(later, 1):
            new = world.roll_out(world.starts(count), student, turn, kicks=True)
            observations = np.vstack([observations, new.observations])
            student.fit(observations, wanted := np.vstack([wanted, new.controls]))
    return student, observations


class _World:
    """The model as a plant, with its noise."""

    def __init__(self, mpc: Mpc, task: Task, firsts: Array, trusted: bool, progress: tqdm) -> None:
        self._task = task
        self._progress = progress
        self._mpc = mpc
        self._problem = mpc.problem
        self._trusted = trusted
        self._firsts = firsts
        self._rng = np.random.default_rng(task.seed)
        self._length = min(constants.STUDENT_STEPS, max(task.horizon // mpc.problem.repeat // 2, 1))

    def starts(self, count: int, usual: float = 0.6) -> Array:
        """The share `usual` is spread as episodes start, if several have. The rest is anywhere."""
        encoding = self._problem.encoding
        firsts = self._problem.encoding.state(self._firsts)
        if len(firsts) < 3:
            return self._anywhere(count)
        offsets = encoding.difference(firsts, firsts[0])
        middle = offsets.mean(0)
        shape = (int(usual * count), len(firsts))
        mixes = self._rng.normal(0, 1.2 / (len(firsts) - 1) ** 0.5, shape)
        spread = firsts[0] + middle + mixes @ (offsets - middle)
        return np.vstack([spread, self._anywhere(count - len(spread))])

    def _anywhere(self, count: int) -> Array:
        """Blends of two visited states, mostly near one of them."""
        encoding = self._problem.encoding
        visited = encoding.state(self._problem.plant.sample)
        one, other = visited[self._rng.integers(len(visited), size=(2, count))]
        return one + self._rng.uniform(-0.15, 0.3, (count, 1)) * encoding.difference(other, one)

    def _kicked(self, control: Array) -> Array:
        size = np.exp(self._rng.uniform(-2.5, 0.3))
        kicked = control + size * self._rng.normal(size=len(control))
        return self._problem.allowed(kicked[None], None, np.eye(len(control)))[0]

    def controls_of(self, student: Student, observations: Array) -> Array:
        actions = student(torch.tensor(observations, dtype=torch.float32))
        return self._problem.normaliser.encode(actions.numpy(force=True).astype(float))

    def roll_out(
        self,
        starts: Array,
        student: Student | None,
        seed: int,
        labelled: bool = True,
        kicks: bool = False,
    ) -> Rollouts:
        problem = self._problem
        observations = []
        wanted = []
        cost = 0.0
        shape = (len(starts), self._length, problem.encoding.size)
        best = problem.repeat * problem.scales.best_reward
        margin = np.inf
        moves = np.zeros(problem.normaliser.size)
        stds = problem.plant.in_states(problem.plant.regression.noise_stds)
        noises = np.random.default_rng(seed).normal(0, stds, shape)
        past = problem.plant.window.past_actions
        for first, noise in zip(problem.encoding.observation(starts), noises, strict=True):
            # The actions before an episode are a guess. The network is shown that guess, while the
            # plant starts at rest, as the planner takes it to.
            state = problem.encoding.state(self._mpc.estimator.filter.start(first).observation)
            memory = ControllerState()
            last = None
            within = self._margin(state) >= 0
            for t in range(self._length):
                seen = problem.encoding.observation(state).copy()
                control = np.zeros(problem.normaliser.size)
                seen[past[t:]] = first[past[: max(len(past) - t, 0)]]
                if labelled:
                    step = t * problem.repeat
                    action = self._mpc.act(memory, seen, step, self._rng, trusted=self._trusted)
                    observations.append(seen)
                    wanted.append(control := problem.normaliser.encode(action))
                if student:
                    control = self.controls_of(student, seen[None])[0]
                settled = memory.plans and getattr(memory.plans, "settled", True)
                if kicks and settled and self._rng.random() < constants.STUDENT_KICKS:
                    control = self._kicked(control)
                moves = moves if last is None else np.maximum(moves, np.abs(control - last))
                memory.sent = last = control
                change = problem.change(state, control) + noise[t]
                after = np.clip(state + change, *problem.scales.bounds)
                row = np.r_[state, control, after][None]
                state = after
                margin = min(margin, self._margin(state)) if within else margin
                earned = problem.cost.rewards(last_raw_step(problem, row)).item()
                cost += max(best - problem.repeat * earned, 0)
                if problem.terminations and (end := termination(problem, row))[0].item() > 0.9:
                    cost += max((self._length - t) * best - end[1].item(), 0)
                    break
            self._progress.update()
        return Rollouts(np.array(observations), np.array(wanted), cost, margin, moves)

    def _margin(self, state: Array) -> float:
        seen = self._problem.encoding.observation(state[None])
        return float(self._task.margins(seen).min()) if self._task.limited else np.inf
