"""One decision: estimate, solve, and put the plan to the guard.

`export/c/` has the same in C, for a declared problem. Change the two together.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kgp_rl.control.budget import Budget
from kgp_rl.control.estimator import Estimator
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Situation, pose
from kgp_rl.control.safety.constants import LONG_DEAD_TIME, PROBE
from kgp_rl.control.safety.fallback import fallback_action
from kgp_rl.control.safety.guard import Guard
from kgp_rl.control.solvers.ilqr import Ilqr
from kgp_rl.control.solvers.sqp import Sqp
from kgp_rl.control.state import ControllerState, Decision
from kgp_rl.control.terminal.base import Terminal, ValueFunction
from kgp_rl.control.terminal.value import ModelValue
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.masks import allows
from kgp_rl.core.status import Status
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.errors import PlanningWarning
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.utils.threads import single_threaded_numpy

FAULTS = Status.READING_WILD | Status.SENSOR_STUCK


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
        self._task = task
        self.model = model
        self._normaliser = ActionNormaliser(task.actions)
        self._learning = learning
        self._observed = task.observed
        self._rates = self._normaliser.changes(task.rates) if task.rates else None
        if model:
            # A plan beside a reference is for use, not for exploring: the guard's probes do that.
            self.problem = pose(
                task, model, 0.0 if model.has_fallback(task) else beta, value, learning
            )
            if model.visited is not None and not self.problem.local:
                with single_threaded_numpy(), np.errstate(all="ignore"):
                    value = ModelValue(self.problem, model.visited, task.horizon)
                terminal = Terminal(model, self.problem.discount, value)
                self.problem = replace(self.problem, terminal=terminal)
            self.solver: Any = (Sqp if self.problem.local else Ilqr)(self.problem)
            # A model that is not yet trusted must not talk a broken limit away.
            credulous = bool(self.problem.limits and model.trust and model.trust.share < 1)
            self.estimator = Estimator(model.dynamics, self._normaliser, credulous)
            self.guard = Guard(self.problem, model, learning) if model.trust else None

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
        normaliser = self._normaliser
        budget = Budget(self._task.deadline)
        proposed = memory.sent
        if applied is not None:
            memory.sent = normaliser.encode(applied).clip(-1, 1)
        if memory.rest is None:
            memory.rest = normaliser.idle if memory.sent is None else memory.sent
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now, status = self._situation(memory, state, step, forecast, budget)
            memory.share = 0.0
            fallback = None
            if status & Status.HELD:
                action = self._held(memory)
            else:
                if memory.belief and status & Status.READING_MISSING:
                    state = memory.belief.observation
                fallback = fallback_action(
                    self._task, self.model, normaliser, memory, state, step, proposed
                )
                action, remarks = self._choose(memory, state, now, fallback, rng, trusted)
                status |= remarks
            if mask is not None and not allows(self._task.actions, mask, action.tolist()):
                action = self._next_best(memory, now, mask, rng)
        control = normaliser.encode(action)
        if self._rates is not None and (last := memory.sent) is not None:
            control = np.minimum(np.maximum(control, last - self._rates), last + self._rates)
            action = normaliser.decode(control)
        status = status | Status.LATE if budget.is_spent() else status
        memory.decisions.append(Decision(memory.belief, memory.sent, control, fallback, status))
        memory.sent = control
        return action

    def planned(self, state: Array, step: int, rng: np.random.Generator) -> Array | None:
        """The model's input at a new plan's first action. It does not call a baseline."""
        memory = ControllerState(rest=self._normaliser.idle)
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now = self._situation(memory, state, step, None, Budget(None))[0]
            return np.append(now.before, self._solve(memory, now, rng)[0]) if now else None

    def _situation(
        self,
        memory: ControllerState,
        state: Array,
        step: int,
        forecast: Array | None,
        budget: Budget,
    ) -> tuple[Situation | None, Status]:
        """None without a model, or if the action must be held."""
        if not self.model:
            memory.anew = lost = bool(np.isnan(state[: self._observed]).any())
            return None, Status.READING_MISSING | Status.HELD if lost else Status.OUTSIDE_DATA
        problem = self.problem
        window = self.problem.plant.window
        last = memory.sent
        earlier = memory.belief
        status = self.estimator.update(memory, state)
        if not (belief := memory.belief):
            return None, status | Status.HELD
        before = (earlier or belief).observation
        seen = belief.observation
        if last is None and window.history:
            last = self._normaliser.encode(seen[window.past_actions[0]])
        exogenous = seen[None, window.sensors : window.observed].repeat(problem.depth + 1, 0)
        if forecast is not None and len(forecast):
            exogenous[1:] = forecast[np.minimum(np.arange(problem.depth), len(forecast) - 1)]
        std = problem.plant.regression.noise_stds
        if problem.limits or self.guard:
            held = problem.control_range.mean(0) if last is None else last
            memory.std = std = self.estimator.filter.step_std(seen, held)
        if status & FAULTS:
            return None, status | Status.HELD
        surprise = self._learning * (np.abs(belief.innovation) - std)
        # A declared loop needs no clock, so it does not let go as the episode ends.
        horizon = ENDLESS if self._task.tracking and problem.local else self._task.horizon
        left = -(-(horizon - step) // problem.repeat)
        here = problem.encoding.state(seen)
        now = Situation(
            here, before, belief.disturbance, std, surprise, exogenous, last, left, budget
        )
        return now, status

    def _held(self, memory: ControllerState) -> Array:
        """The last action or, since a plan pushes against a stuck reading, the one before that."""
        memory.plans, readings = None, memory.readings
        if readings and readings.stuck.any():
            return self._normaliser.decode(readings.actions[readings.stuck.argmax()])
        return self._normaliser.decode(memory.rest if memory.sent is None else memory.sent)

    def _choose(
        self,
        memory: ControllerState,
        state: Array,
        now: Situation | None,
        fallback: Array | None,
        rng: np.random.Generator,
        trusted: bool,
    ) -> tuple[Array, Status]:
        normaliser = self._normaliser
        task = self._task
        status = Status.FINE
        if task.limited and (task.margins(state[None]) < 0).any():
            status |= Status.LIMIT_NOT_KEPT
        if now and self.guard and not self.guard.knows(now):
            status |= Status.OUTSIDE_DATA
        if fallback is not None:
            if not (trusted and now and self.guard and self.guard.enough):
                memory.plans = None
                return fallback, status | Status.HANDED_BACK
            (planned, remarks) = self._solve(memory, now, rng)
            own = normaliser.encode(fallback)
            memory.share = self.guard.share(now, own, planned) if memory.plans else 0.0
            if not memory.share:
                return fallback, status | Status.HANDED_BACK
            return normaliser.decode(own + memory.share * (planned - own)), status | remarks
        if now:
            planned, remarks = self._solve(memory, now, rng)
            wary = bool(self.guard and self.guard.is_wary(now))
            status = status | remarks
        elif task.limited and not normaliser.discrete:
            planned = memory.rest + PROBE * normaliser.random(rng)
            wary = Status.LIMIT_NOT_KEPT in status
        else:
            planned = normaliser.random(rng)
            wary = False
        if not wary:
            memory.retreat = LONG_DEAD_TIME
        elif memory.retreat and not normaliser.discrete:
            memory.retreat = memory.retreat - 1
            status = status | Status.HELD
            planned = np.clip(memory.rest, *self.problem.control_range) if now else memory.rest
        return normaliser.decode(planned), status

    def _solve(
        self, memory: ControllerState, now: Situation, rng: np.random.Generator
    ) -> tuple[Array, Status]:
        """If that fails, the last code is held, and the next decision starts afresh."""
        start = memory.plans
        memory.plans = None
        limits = self.problem.limits
        start = start if isinstance(start, self.solver.warm_start) else None
        with suppress(np.linalg.LinAlgError):
            control, memory.plans = self.solver.solve(now, start, rng)
            broken = limits and (limits(self.solver.states(now, memory.plans)) < 0).any()
            return control, Status.LIMIT_NOT_KEPT if broken else Status.FINE
        message = "The search for a plan failed numerically, so the last action is held."
        warnings.warn(f"{message} Is an observation far from the data?", PlanningWarning, 2)
        size = len(now.state)
        held = self.problem.scales.samples[0, size:-size] if now.last is None else now.last
        return held, Status.HELD

    def _next_best(
        self, memory: ControllerState, now: Situation | None, mask: Mask, rng: np.random.Generator
    ) -> Array:
        """The allowed action after which the best plan, with its feedback, earns most."""
        assert self._normaliser.table is not None
        controls = self._normaliser.table[mask]
        if not (now and memory.plans):
            return self._normaliser.decode(controls[rng.integers(len(controls))])
        return self._normaliser.decode(
            controls[self.solver.first_values(now, memory.plans, controls).argmax()]
        )
