"""One decision: estimate, solve, and put the plan to the guard.

`export/c/` has the same in C, for a declared problem. Change the two together.
"""

import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.budget import Budget
from kgp_rl.control.guard import Guard
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Situation, pose
from kgp_rl.control.reference import reference_action
from kgp_rl.control.sensing import Sensing
from kgp_rl.control.solvers.ilqr import Ilqr
from kgp_rl.control.solvers.sqp import Sqp
from kgp_rl.control.state import ControllerState, Decision
from kgp_rl.control.terminal import Terminal, ValueFunction
from kgp_rl.control.value import ModelValue
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.masks import allows
from kgp_rl.core.status import Status
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.core.threads import single_threaded_numpy
from kgp_rl.errors import PlanningWarning
from kgp_rl.model.codes import Codes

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
        self._task, self.model, self._codes = task, model, Codes(task.actions)
        self._learning, self._observed = learning, task.observed
        self._rates = self._codes.changes(task.rates) if task.rates else None
        if model:
            # A plan beside a reference is for use, not for exploring: the guard's probes do that.
            self.problem = pose(
                task, model, 0.0 if model.has_reference(task) else beta, value, learning
            )
            if model.visited is not None and not self.problem.local:
                with single_threaded_numpy(), np.errstate(all="ignore"):
                    value = ModelValue(self.problem, model.visited, task.horizon)
                terminal = Terminal(model, self.problem.discount, value)
                self.problem = replace(self.problem, terminal=terminal)
            self.solver: Any = (Sqp if self.problem.local else Ilqr)(self.problem)
            # A model that is not yet trusted must not talk a broken limit away.
            credulous = bool(self.problem.limits and model.trust and model.trust.share < 1)
            self.sensing = Sensing(model.dynamics, self._codes, credulous)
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
        codes, budget, proposed = self._codes, Budget(self._task.deadline), memory.sent
        if applied is not None:
            memory.sent = codes.encode(applied).clip(-1, 1)
        if memory.rest is None:
            memory.rest = codes.idle if memory.sent is None else memory.sent
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now, status = self._situation(memory, state, step, forecast, budget)
            memory.share, reference = 0.0, None
            if status & Status.HELD:
                action = self._held(memory)
            else:
                if memory.belief and status & Status.READING_MISSING:
                    state = memory.belief.observation
                reference = reference_action(
                    self._task, self.model, codes, memory, state, step, proposed
                )
                action, remarks = self._choose(memory, state, now, reference, rng, trusted)
                status |= remarks
            if mask is not None and not allows(self._task.actions, mask, action.tolist()):
                action = self._next_best(memory, now, mask, rng)
        code = codes.encode(action)
        if self._rates is not None and (last := memory.sent) is not None:
            code = np.minimum(np.maximum(code, last - self._rates), last + self._rates)
            action = codes.decode(code)
        status = status | Status.LATE if budget.is_spent() else status
        memory.trail.append(Decision(memory.belief, memory.sent, code, reference, status))
        memory.sent = code
        return action

    def planned(self, state: Array, step: int, rng: np.random.Generator) -> Array | None:
        """The model's input at a new plan's first action. It does not call a baseline."""
        memory = ControllerState(rest=self._codes.idle)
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
        problem, window, last = self.problem, self.problem.plant.window, memory.sent
        earlier, status = memory.belief, self.sensing.update(memory, state)
        if not (belief := memory.belief):
            return None, status | Status.HELD
        before, seen = (earlier or belief).observation, belief.observation
        if last is None and window.history:
            last = self._codes.encode(seen[window.past_actions[0]])
        exogenous = seen[None, window.sensors : window.observed].repeat(problem.depth + 1, 0)
        if forecast is not None and len(forecast):
            exogenous[1:] = forecast[np.minimum(np.arange(problem.depth), len(forecast) - 1)]
        std = problem.plant.regression.noise_stds
        if problem.limits or self.guard:
            held = problem.code_range.mean(0) if last is None else last
            memory.std = std = self.sensing.estimator.step_std(seen, held)
        if status & FAULTS:
            return None, status | Status.HELD
        surprise = self._learning * (np.abs(belief.miss) - std)
        # A declared loop needs no clock, so it does not let go as the episode ends.
        horizon = ENDLESS if self._task.tracking and problem.local else self._task.horizon
        left, here = -(-(horizon - step) // problem.repeat), problem.chart.state(seen)
        now = Situation(here, before, belief.load, std, surprise, exogenous, last, left, budget)
        return now, status

    def _held(self, memory: ControllerState) -> Array:
        """The last action or, since a plan pushes against a stuck reading, the one before that."""
        memory.plans, readings = None, memory.readings
        if readings and readings.stuck.any():
            return self._codes.decode(readings.actions[readings.stuck.argmax()])
        return self._codes.decode(memory.rest if memory.sent is None else memory.sent)

    def _choose(
        self,
        memory: ControllerState,
        state: Array,
        now: Situation | None,
        reference: Array | None,
        rng: np.random.Generator,
        trusted: bool,
    ) -> tuple[Array, Status]:
        codes, task, status = self._codes, self._task, Status.FINE
        if task.limited and (task.margins(state[None]) < 0).any():
            status |= Status.LIMIT_NOT_KEPT
        if now and self.guard and not self.guard.knows(now):
            status |= Status.OUTSIDE_DATA
        if reference is not None:
            if not (trusted and now and self.guard and self.guard.enough):
                memory.plans = None
                return reference, status | Status.HANDED_BACK
            (planned, remarks), own = self._solve(memory, now, rng), codes.encode(reference)
            memory.share = self.guard.share(now, own, planned) if memory.plans else 0.0
            if not memory.share:
                return reference, status | Status.HANDED_BACK
            return codes.decode(own + memory.share * (planned - own)), status | remarks
        if now:
            planned, remarks = self._solve(memory, now, rng)
            wary, status = bool(self.guard and self.guard.is_wary(now)), status | remarks
        elif task.limited and not codes.discrete:
            planned = memory.rest + constants.PROBE * codes.random(rng)
            wary = Status.LIMIT_NOT_KEPT in status
        else:
            planned, wary = codes.random(rng), False
        if not wary:
            memory.retreat = constants.LONG_DEAD_TIME
        elif memory.retreat and not codes.discrete:
            memory.retreat, status = memory.retreat - 1, status | Status.HELD
            planned = np.clip(memory.rest, *self.problem.code_range) if now else memory.rest
        return codes.decode(planned), status

    def _solve(
        self, memory: ControllerState, now: Situation, rng: np.random.Generator
    ) -> tuple[Array, Status]:
        """If that fails, the last code is held, and the next decision starts afresh."""
        start, memory.plans, limits = memory.plans, None, self.problem.limits
        start = start if isinstance(start, self.solver.warm_start) else None
        with suppress(np.linalg.LinAlgError):
            code, memory.plans = self.solver.solve(now, start, rng)
            broken = limits and (limits(self.solver.states(now, memory.plans)) < 0).any()
            return code, Status.LIMIT_NOT_KEPT if broken else Status.FINE
        message = "The search for a plan failed numerically, so the last action is held."
        warnings.warn(f"{message} Is an observation far from the data?", PlanningWarning, 2)
        size = len(now.state)
        held = self.problem.scales.samples[0, size:-size] if now.last is None else now.last
        return held, Status.HELD

    def _next_best(
        self, memory: ControllerState, now: Situation | None, mask: Mask, rng: np.random.Generator
    ) -> Array:
        """The allowed action after which the best plan, with its feedback, earns most."""
        assert self._codes.table is not None
        codes = self._codes.table[mask]
        if not (now and memory.plans):
            return self._codes.decode(codes[rng.integers(len(codes))])
        return self._codes.decode(
            codes[self.solver.first_values(now, memory.plans, codes).argmax()]
        )
