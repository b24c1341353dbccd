"""Acting through a model: the search, and the controller that it must stay near."""

from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.masks import allows
from kgp_rl.core.task import Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.dynamics import constants
from kgp_rl.dynamics.guard import Guard
from kgp_rl.dynamics.model import Model
from kgp_rl.dynamics.plans import Plans
from kgp_rl.dynamics.search import Search
from kgp_rl.dynamics.simulator import Beyond, Simulator
from kgp_rl.model.codes import Codes
from kgp_rl.model.estimator import Belief, Estimator


@dataclass
class Course:
    """What is kept from one decision of an episode to the next."""

    plans: Plans | None = None
    clone_memory: Array | None = None
    sent: Array | None = None
    """The code of the last action."""
    reference: Array | None = None
    """The last action of the baseline, or of the logged controller."""
    share: float = 1.0
    """How much of the way from it to the plan's action was taken. 0 is a hand-back."""
    belief: Belief | None = None


@dataclass
class Tally:
    """Counts over the decisions of an episode."""

    plans: int = 0
    unsettled: int = 0
    guarded: int = 0
    handbacks: int = 0
    shares: float = 0.0

    def count(self, course: Course, ends_before_the_episode: bool) -> None:
        if course.plans and ends_before_the_episode:
            self.plans += 1
            self.unsettled += not course.plans.settled
        if course.reference is not None:
            self.guarded += 1
            self.handbacks += not course.share
            self.shares += course.share

    def statistics(self) -> dict[str, float | None]:
        if not self.guarded:
            return dict.fromkeys(("handbacks", "plan_share"))
        return {"handbacks": self.handbacks, "plan_share": self.shares / self.guarded}


class Pilot:
    """Without a model it follows the baseline, or else acts at random."""

    def __init__(
        self,
        task: Task,
        model: Model | None,
        beta: float,
        beyond: Beyond | None = None,
        *,
        probing: bool = False,
    ) -> None:
        self._task, self._model, self._codes = task, model, Codes(task.actions)
        self.guard: Guard | None = None
        if model:
            self.simulator = Simulator(
                model, self._codes, task.objective, beyond, task.constraints, task.discount
            )
            self._estimator = Estimator(model.dynamics)
            self.guard = Guard(self.simulator, probing, task.sensors) if model.cautious else None
            # A guarded plan is for use, not for exploring: the guard's probes do that.
            self._search = Search(self.simulator, 0.0 if self.guard else beta)

    def act(
        self,
        course: Course,
        state: Array,
        step: int,
        rng: np.random.Generator,
        *,
        trusted: bool,
        mask: Mask | None = None,
    ) -> Array:
        """The flat action. Unless the model is `trusted`, any reference acts alone."""
        course.reference = self._reference(course, state, step)
        if self._model:
            state = self._estimate(course, state)
        action = self._choose(course, state, step, rng, trusted)
        if mask is not None and not allows(self._task.actions, mask, action.tolist()):
            action = self._next_best(course, state, mask, rng)
        course.sent = self._codes.encode(action)
        return action

    def _next_best(
        self, course: Course, state: Array, mask: Mask, rng: np.random.Generator
    ) -> Array:
        """The allowed action after which the best plan, with its feedback, earns most."""
        assert self._codes.table is not None
        codes, plans = self._codes.table[mask], course.plans
        if not (self._model and plans) or plans.failed:
            return self._codes.decode(codes[rng.integers(len(codes))])
        at = self._model.chart.state(state)
        with single_threaded_numpy():
            code = codes[self._search.first_values(plans, at, codes).argmax()]
            plans.sent = code
        return self._codes.decode(code)

    def _estimate(self, course: Course, state: Array) -> Array:
        """The state to plan from."""
        plant = self.simulator.model.dynamics
        if course.belief is None or course.sent is None:
            course.belief = self._estimator.start(state)
        else:
            measured = state[: plant.window.observed]
            with single_threaded_numpy():
                course.belief = self._estimator.update(course.belief, course.sent, measured)
        self.simulator.load = plant.in_states(course.belief.load)
        return course.belief.observation

    def planned(self, state: Array, step: int, rng: np.random.Generator) -> Array:
        """The code of a new plan's first action. It does not disturb a baseline's memory."""
        self.simulator.load = np.zeros(self.simulator.size)
        with single_threaded_numpy():
            return self._search.decide(None, state, self._task.horizon - step, rng)[0]

    def _choose(
        self, course: Course, state: Array, step: int, rng: np.random.Generator, trusted: bool
    ) -> Array:
        task, model, codes, reference = self._task, self._model, self._codes, course.reference
        if reference is not None and not (trusted and self.is_proven()):
            course.plans, course.share = None, 0.0
            return reference
        if not model:
            return codes.decode(codes.random(rng))
        with single_threaded_numpy():
            plans = self._search.decide(course.plans, state, task.horizon - step, rng)[1]
            course.plans, course.share = plans, 1.0
            if self.guard and reference is not None:
                own, at = codes.encode(reference), model.chart.state(state)
                unsure = plans.failed or step < task.history
                course.share = 0.0 if unsure else self.guard.share(at, own, plans.sent)
                plans.sent = own + course.share * (plans.sent - own)
                if not course.share:
                    return reference
        return codes.decode(plans.sent)

    def is_proven(self) -> bool:
        """Whether the model has seen enough for its own doubts to be believed."""
        steps = min(constants.BASELINE_STEPS, self._task.horizon)
        needed = steps * (1 if self._task.objective else constants.TO_LEARN_REWARD)
        return bool(self._model and self._model.seen >= needed)

    def _reference(self, course: Course, state: Array, step: int) -> Array | None:
        if self._task.baseline:
            return self._task.baseline(state, step)
        if not (self._model and self._model.clone):
            return None
        code, course.clone_memory = self._model.clone(state, course.clone_memory, course.sent)
        return self._codes.decode(code)
