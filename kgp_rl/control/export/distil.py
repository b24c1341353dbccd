"""Teaching a network to imitate MPC, on the model's own rollouts.

A *control* is a normalised action.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from kgp_rl.control.controller import Mpc
from kgp_rl.control.export.student import Student
from kgp_rl.control.solvers.rollouts import last_raw_step, termination
from kgp_rl.control.state import ControllerState
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.rollout import Rollout, roll_out

ROUNDS = (60, 50, 40)
"""The rollouts in each round of teaching. Later rounds need only correct the network's errors."""
TRIALS = 15
"""The fresh rollouts on which the network and MPC are then compared."""
STEPS = 20
"""The most decisions in a rollout. Later ones would mostly show the plant at rest."""
EXCITATION = 0.3
"""The share of the settled decisions of teaching at which noise is added to the control. Without
it, most examples would show the plant at rest."""
TERMINATED = 0.9
"""A rollout ends at a state whose chance of termination is over this, and so nearly certain."""


class Episode(NamedTuple):
    """One rollout, up to its termination."""

    run: Rollout
    observations: list[Array]
    """What the network is shown at each decision."""
    labels: list[Array]
    """MPC's controls at those observations, if it was asked."""


def distil(mpc: Mpc, task: Task, firsts: Array, trusted: bool) -> tuple[Student, dict[str, Any]]:
    """The network, and how closely it follows on fresh rollouts. Episodes began at `firsts`.

    MPC drives the first rollouts. After that the network drives and MPC says what it would have
    done, which shows the network how to recover from its own errors (DAgger).
    """
    total = sum(ROUNDS) + 2 * TRIALS
    with tqdm(
        total=total, desc="Teaching a network", unit="rollout", mininterval=2.0, leave=False
    ) as progress:
        simulator = _Simulator(mpc, task, firsts, trusted, progress.update)
        student, observations = _teach(simulator, task.seed)
        facts = _compare(simulator, student)
    facts["trained_in"] = [observations.min(0).tolist(), observations.max(0).tolist()]
    return student.eval(), facts


def _teach(simulator: "_Simulator", seed: int) -> tuple[Student, Array]:
    """The network, and the observations that it was fitted to."""
    episodes = simulator.play(simulator.starts(ROUNDS[0]), None, seed=0, excited=True)
    observations, labels = _examples(episodes)
    with torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        student = Student(observations, simulator.problem.normaliser)
        student.fit(observations, labels)
        for turn, count in enumerate(ROUNDS[1:], 1):
            episodes += simulator.play(simulator.starts(count), student, seed=turn, excited=True)
            observations, labels = _examples(episodes)
            student.fit(observations, labels)
    return student, observations


def _compare(simulator: "_Simulator", student: Student) -> dict[str, Any]:
    """How the network does beside MPC, from the same starts and with the same noise."""
    problem = simulator.problem
    starts = simulator.starts(TRIALS, like_episodes=1.0)
    by_mpc = simulator.play(starts, None, seed=len(ROUNDS))
    by_student = simulator.play(starts, student, seed=len(ROUNDS), labelled=False)

    observations, labels = _examples(by_mpc)
    gaps = np.abs(_controls_of(student, observations, problem.normaliser) - labels)
    # The share of the decisions that differ, or the mean gap as a share of the actions' range.
    gap = gaps.any(1).mean() if problem.normaliser.discrete else gaps.mean() / 2
    cost_ratio = (simulator.cost(by_student) + 1e-12) / (simulator.cost(by_mpc) + 1e-12)
    facts = {"action_gap": float(gap), "cost_ratio": cost_ratio}
    margin = simulator.least_margin(by_student)
    planners_margin = simulator.least_margin(by_mpc)
    if np.isfinite([margin, planners_margin]).all():
        facts |= {"least_margin": margin, "planners_least_margin": planners_margin}
    if problem.rates is not None:
        moves = np.vstack([np.diff(episode.run.controls, axis=0) for episode in by_student])
        facts["rate_ratio"] = float((np.abs(moves) / problem.rates).max(initial=0))
    return facts


def _examples(episodes: list[Episode]) -> tuple[Array, Array]:
    """All their observations, and MPC's controls at those."""
    observations = np.vstack([episode.observations for episode in episodes])
    return observations, np.vstack([episode.labels for episode in episodes])


def _controls_of(student: Student, observations: Array, normaliser: ActionNormaliser) -> Array:
    actions = student(torch.tensor(observations, dtype=torch.float32))
    return normaliser.encode(actions.numpy(force=True).astype(float))


class _Simulator:
    """The model as a plant, with its noise."""

    def __init__(
        self, mpc: Mpc, task: Task, firsts: Array, trusted: bool, after_rollout: Callable[[], Any]
    ) -> None:
        self.problem = mpc.problem
        self._mpc = mpc
        self._task = task
        self._firsts = mpc.problem.encoding.state(firsts)
        self._trusted = trusted
        self._after_rollout = after_rollout
        self._rng = np.random.default_rng(task.seed)
        # The network has no clock, so it is not shown how MPC acts near an episode's end.
        self._length = min(STEPS, max(task.horizon // mpc.problem.repeat // 2, 1))

    def starts(self, count: int, like_episodes: float = 0.6) -> Array:
        """States of which the share `like_episodes` is spread as the episodes' first states were.

        The rest lie anywhere in the data, as all do if there were too few episodes to tell.
        """
        firsts = self._firsts
        if len(firsts) < 3:
            return self._anywhere(count)
        offsets = self.problem.encoding.difference(firsts, firsts[0])
        middle = offsets.mean(0)
        # Normal draws with the mean of the first states, and 1.2 times their std.
        shape = (int(like_episodes * count), len(firsts))
        mixes = self._rng.normal(0, 1.2 / (len(firsts) - 1) ** 0.5, shape)
        drawn = firsts[0] + middle + mixes @ (offsets - middle)
        return np.vstack([drawn, self._anywhere(count - len(drawn))])

    def play(
        self,
        starts: Array,
        student: Student | None,
        *,
        seed: int,
        labelled: bool = True,
        excited: bool = False,
    ) -> list[Episode]:
        """A rollout from each start, which the `student` drives, or else MPC.

        `seed` is that of the plant's noise. MPC is asked at every decision if `labelled`, and noise
        is added to some controls if `excited`.
        """
        problem = self.problem
        stds = problem.plant.in_states(problem.plant.regression.noise_stds)
        noises = np.random.default_rng(seed).normal(0, stds, (len(starts), self._length, len(stds)))
        episodes = []
        for first, noise in zip(problem.encoding.observation(starts), noises, strict=True):
            episodes.append(self._play_one(first, noise, student, labelled, excited))
            self._after_rollout()
        return episodes

    def cost(self, episodes: list[Episode]) -> float:
        """How far their rewards fall short of the best, with those that a termination forgoes."""
        problem = self.problem
        best = problem.repeat * problem.scales.best_reward
        cost = 0.0
        for episode in episodes:
            states, controls = episode.run
            steps = np.hstack([states[:-1], controls, states[1:]])
            rewards = problem.repeat * problem.cost.rewards(last_raw_step(problem, steps))
            cost += np.maximum(best - rewards, 0).sum()
            if self._terminates(states[-1]):
                _, paid = termination(problem, steps[-1:])
                cost += max((self._length - len(steps) + 1) * best - paid.item(), 0)
        return float(cost)

    def least_margin(self, episodes: list[Episode]) -> float:
        """To the limits, in the episodes that began within them. It is infinite without any."""
        least = np.inf
        if self._task.limited:
            for episode in episodes:
                margins = self._task.margins(self.problem.encoding.observation(episode.run.states))
                if margins[0].min() >= 0:
                    least = min(least, float(margins[1:].min()))
        return least

    def _play_one(
        self, first: Array, noise: Array, student: Student | None, labelled: bool, excited: bool
    ) -> Episode:
        problem = self.problem
        past_actions = problem.plant.window.past_actions
        memory = ControllerState()
        observations: list[Array] = []
        labels = []

        def law(t: int, state: Array) -> Array:
            if len(observations) < t or (t > 0 and self._terminates(state)):
                return np.zeros(problem.normaliser.size)  # these steps are dropped
            # The actions before an episode are a guess. The network is shown that guess, while the
            # plant starts at rest, as the planner takes it to.
            shown = problem.encoding.observation(state).copy()
            shown[past_actions[t:]] = first[past_actions[: max(len(past_actions) - t, 0)]]
            observations.append(shown)
            if labelled:
                step = t * problem.repeat
                action = self._mpc.act(memory, shown, step, self._rng, trusted=self._trusted)
                labels.append(problem.normaliser.encode(action))
            if student:
                control = _controls_of(student, shown[None], problem.normaliser)[0]
            else:
                control = labels[-1]
            if excited:
                control = self._excite(control, memory)
            memory.last_control = control
            return control

        start = problem.encoding.state(self._mpc.estimator.filter.start(first).observation)
        bounds = problem.scales.bounds
        run = roll_out(problem.plant, start, law, self._length, offsets=noise, bounds=bounds)
        steps = len(observations)
        return Episode(Rollout(run.states[: steps + 1], run.controls[:steps]), observations, labels)

    def _anywhere(self, count: int) -> Array:
        """Blends of two visited states, mostly near one of them."""
        encoding = self.problem.encoding
        visited = encoding.state(self.problem.plant.sample)
        one, other = visited[self._rng.integers(len(visited), size=(2, count))]
        return one + self._rng.uniform(-0.15, 0.3, (count, 1)) * encoding.difference(other, one)

    def _excite(self, control: Array, memory: ControllerState) -> Array:
        """Sometimes add noise, of a random size, unless MPC is still searching for a good plan."""
        settled = memory.plans is not None and getattr(memory.plans, "settled", True)
        if not settled or self._rng.random() >= EXCITATION:
            return control
        size = np.exp(self._rng.uniform(-2.5, 0.3))
        noisy = control + size * self._rng.normal(size=len(control))
        return self.problem.allowed(noisy[None], None, np.eye(len(control)))[0]

    def _terminates(self, state: Array) -> bool:
        if not self.problem.terminations:
            return False
        chance, _ = self.problem.terminations(self.problem.encoding.observation(state[None]))
        return chance.item() > TERMINATED
