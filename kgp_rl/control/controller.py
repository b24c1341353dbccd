"""One decision: estimate, solve, and put the plan to the guard."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.guard import Guard
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Situation, pose
from kgp_rl.control.solvers.ilqr import Ilqr
from kgp_rl.control.solvers.sqp import Sqp
from kgp_rl.control.terminal import ValueFunction
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.masks import allows
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.errors import PlanningWarning
from kgp_rl.model.codes import Codes
from kgp_rl.model.estimator import Belief, Estimator


@dataclass
class ControllerState:
    """What is kept from one decision of an episode to the next."""

    plans: Any = None
    """The solver's warm start."""
    belief: Belief | None = None
    std: Array | None = None
    """Of the step from that belief, if the last action were held."""
    sent: Array | None = None
    """The code of the last action."""
    clone_memory: Array | None = None
    reference: Array | None = None
    """The last action of the baseline, or of the logged controller."""
    share: float = 1.0
    """How much of the way from it to the plan's action was taken. 0 is a hand-back."""
    rest: Any = None
    """The code with which the episode began."""
    retreat: int = 0
    """For how many more steps it may go back to that, when a limit is near."""


class Mpc:
    """Without a model it follows the baseline, or acts at random: in small moves, if limited."""

    def __init__(
        self,
        task: Task,
        model: Model | None,
        beta: float,
        value: ValueFunction | None = None,
        *,
        learning: bool = False,
    ) -> None:
        self._task, self.model, self._codes = task, model, Codes(task.actions)
        self._learning = learning
        self._rates = self._codes.changes(task.rates) if task.rates else None
        if model:
            # A plan beside a reference is for use, not for exploring: the guard's probes do that.
            self.problem = pose(
                task, model, 0.0 if model.has_reference(task) else beta, value, learning
            )
            self._solver: Any = (Sqp if self.problem.local else Ilqr)(self.problem)
            self._estimator = Estimator(model.dynamics)
            self._guard = Guard(self.problem, model, learning) if model.trust else None

    def act(
        self,
        memory: ControllerState,
        state: Array,
        step: int,
        rng: np.random.Generator,
        mask: Mask | None = None,
        forecast: Array | None = None,
        applied: Array | None = None,
        *,
        trusted: bool,
    ) -> Array:
        """The flat action. Unless the model is `trusted`, any reference acts alone."""
        codes = self._codes
        if applied is not None:
            memory.sent = codes.encode(applied).clip(-1, 1)
        if memory.rest is None:
            memory.rest = codes.idle if memory.sent is None else memory.sent
        memory.reference, memory.share = self._reference(memory, state, step), 0.0
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now = self._situation(memory, state, step, forecast) if self.model else None
            action = self._choose(memory, state, now, rng, trusted)
            if mask is not None and not allows(self._task.actions, mask, action.tolist()):
                action = self._next_best(memory, now, mask, rng)
        code = codes.encode(action)
        if self._rates is not None and (last := memory.sent) is not None:
            code = np.minimum(np.maximum(code, last - self._rates), last + self._rates)
            action = codes.decode(code)
        memory.sent = code
        return action

    def planned(self, state: Array, step: int, rng: np.random.Generator) -> Array:
        """The model's input at a new plan's first action. It does not call a baseline."""
        memory = ControllerState(rest=self._codes.idle)
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now = self._situation(memory, state, step, None)
            return np.append(now.before, self._solve(memory, now, rng))

    def _situation(
        self, memory: ControllerState, state: Array, step: int, forecast: Array | None
    ) -> Situation:
        problem, window, last = self.problem, self.problem.plant.window, memory.sent
        if memory.belief is None or last is None:
            belief = self._estimator.start(state, actions_known=last is not None)
            if last is None and window.history:
                last = self._codes.encode(belief.observation[window.past_actions[0]])
        else:
            belief = self._estimator.update(
                memory.belief, last, state[: window.observed], memory.std
            )
        before = (memory.belief or belief).observation
        memory.belief, seen = belief, belief.observation
        exogenous = seen[None, window.sensors : window.observed].repeat(problem.depth + 1, 0)
        if forecast is not None and len(forecast):
            exogenous[1:] = forecast[np.minimum(np.arange(problem.depth), len(forecast) - 1)]
        std = problem.plant.regression.noise_stds
        if problem.limits or self._guard:
            held = problem.code_range.mean(0) if last is None else last
            memory.std = std = self._estimator.step_std(seen, held)
        surprise = self._learning * (np.abs(belief.miss) - std)
        # A declared loop needs no clock, so it does not let go as the episode ends.
        horizon = ENDLESS if self._task.tracking and problem.local else self._task.horizon
        left = -(-(horizon - step) // problem.repeat)
        return Situation(
            problem.chart.state(seen), before, belief.load, std, surprise, exogenous, last, left
        )

    def _choose(
        self,
        memory: ControllerState,
        state: Array,
        now: Situation | None,
        rng: np.random.Generator,
        trusted: bool,
    ) -> Array:
        codes, reference = self._codes, memory.reference
        if reference is not None:
            if not (trusted and now and self._guard and self._guard.enough):
                memory.plans = None
                return reference
            planned, own = self._solve(memory, now, rng), codes.encode(reference)
            memory.share = self._guard.share(now, own, planned) if memory.plans else 0.0
            return codes.decode(own + memory.share * (planned - own)) if memory.share else reference
        if now:
            planned, wary = self._solve(memory, now, rng), self._guard and self._guard.is_wary(now)
        elif self._task.limited and not codes.discrete:
            planned = memory.rest + constants.PROBE * codes.random(rng)
            wary = (self._task.margins(state[None]) < 0).any()
        else:
            planned, wary = codes.random(rng), False
        if not wary:
            memory.retreat = constants.LONG_DEAD_TIME
        elif memory.retreat and not codes.discrete:
            memory.retreat -= 1
            planned = np.clip(memory.rest, *self.problem.code_range) if now else memory.rest
        return codes.decode(planned)

    def _solve(self, memory: ControllerState, now: Situation, rng: np.random.Generator) -> Array:
        """If that fails, the last code is held, and the next decision starts afresh."""
        start, memory.plans = memory.plans, None
        start = start if isinstance(start, self._solver.warm_start) else None
        with suppress(np.linalg.LinAlgError):
            code, memory.plans = self._solver.solve(now, start, rng)
            return code
        message = "The search for a plan failed numerically, so the last action is held."
        warnings.warn(f"{message} Is an observation far from the data?", PlanningWarning, 2)
        size = len(now.state)
        return self.problem.scales.samples[0, size:-size] if now.last is None else now.last

    def _next_best(
        self, memory: ControllerState, now: Situation | None, mask: Mask, rng: np.random.Generator
    ) -> Array:
        """The allowed action after which the best plan, with its feedback, earns most."""
        assert self._codes.table is not None
        codes = self._codes.table[mask]
        if not (now and memory.plans):
            return self._codes.decode(codes[rng.integers(len(codes))])
        return self._codes.decode(
            codes[self._solver.first_values(now, memory.plans, codes).argmax()]
        )

    def _reference(self, memory: ControllerState, state: Array, step: int) -> Array | None:
        if self._task.baseline:
            return self._task.baseline(state, step)
        if not (self.model and self.model.clone):
            return None
        code, memory.clone_memory = self.model.clone(state, memory.clone_memory, memory.sent)
        return self._codes.decode(code)
