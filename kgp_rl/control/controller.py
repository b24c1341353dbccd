"""One decision of MPC: estimate, solve, guard.

`export/c/` has the same in C, for a declared problem. Change the two together.
"""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control.budget import Budget
from kgp_rl.control.estimator import Estimator
from kgp_rl.control.model import Model
from kgp_rl.control.problem import Situation, normalised_rates, pose, within_rates
from kgp_rl.control.safety.constants import LONG_DEAD_TIME, PROBE
from kgp_rl.control.safety.dead_band import ignored_moves, pushed, widest_bands
from kgp_rl.control.safety.fallback import Fallback
from kgp_rl.control.safety.guard import Guard
from kgp_rl.control.safety.safe_state import SafeState
from kgp_rl.control.solvers.registry import SOLVERS
from kgp_rl.control.state import ControllerState, Course, Decision
from kgp_rl.control.terminal.base import Terminal
from kgp_rl.control.terminal.learning import learn_value
from kgp_rl.control.terminal.value import LearnedValue
from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.design import Design
from kgp_rl.core.masks import allows
from kgp_rl.core.status import Status
from kgp_rl.core.task import ENDLESS, Task
from kgp_rl.errors import PlanningWarning
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.utils.threads import single_threaded_numpy


class Solved(NamedTuple):
    control: Array
    """The first action of a plan, normalised."""
    status: Status


class Mpc:
    """Without a model it follows the baseline, or acts at random: in small moves, near limits."""

    def __init__(
        self,
        task: Task,
        model: Model | None,
        beta: float,
        value: LearnedValue | None = None,
        *,
        learning: bool = False,
        design: Design | None = None,
    ) -> None:
        """A terminal value that the design calls for is learned here, unless `value` gives it.

        `design` is needed only without a model, since that has its own.
        """
        self._task = task
        self._learning = learning
        self._normaliser = ActionNormaliser(task.actions)
        self._rates = normalised_rates(task)
        self.widest_bands = widest_bands(self._rates, self._normaliser.actions)
        logged_controller = model.logged_controller if model else None
        self._fallback = Fallback(task.baseline, logged_controller, self._normaliser)
        self.model = model
        design = model.design if model else design
        assert design
        self.design = design
        self.value = value
        if model:
            self._set_up_plans(model, beta)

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
        """The flat action. Unless the model is `trusted`, any fallback controller acts alone."""
        budget = Budget(self._task.deadline)
        proposed = memory.last_control
        self._note_applied(memory, applied)
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now, status = self._estimate(memory, state, step, forecast, budget)
            memory.share = 0.0
            fallback = None
            if Status.HELD in status:
                action = self._held_action(memory)
            else:
                if memory.belief and memory.belief.gaps is not None:
                    state = memory.belief.observation
                fallback = self._fallback.action(memory, state, step, proposed)
                plan = None
                if now and (fallback is None or (trusted and self._may_leave_fallback(memory))):
                    plan = self._solve(memory, self._as_bold_as(fallback, memory, now), rng)
                status |= self._status_of_state(state, now)
                action, status = self._guard(memory, now, plan, fallback, status, rng)
            if mask is not None and not allows(self._task.actions, mask, action.tolist()):
                action = self._best_allowed(memory, now, mask, rng)
        if budget.is_spent():
            status |= Status.LATE
        course = None
        if now and memory.plans and not status & (Status.HELD | Status.HANDED_BACK):
            course = self.solver.course(now, memory.plans)
        return self._send(memory, action, fallback, status, course)

    def planned(self, state: Array, step: int, rng: np.random.Generator) -> Array | None:
        """The model's input at a new plan's first action. It does not call a baseline."""
        memory = ControllerState(first_control=self._normaliser.idle)
        with single_threaded_numpy(), np.errstate(all="ignore"):
            now, _ = self._estimate(memory, state, step, None, Budget(None))
            return np.append(now.before, self._solve(memory, now, rng).control) if now else None

    def _set_up_plans(self, model: Model, beta: float) -> None:
        design = self.design
        assert design.solver
        solver = SOLVERS[design.solver]
        # A plan beside a fallback is for use, not for exploring: the guard's small moves do that.
        bonus = 0.0 if design.fallback else beta
        problem = pose(self._task, model, bonus, learning=self._learning, local=solver.local)
        if design.terminal_value == "learned":
            if self.value is None:
                assert model.visited is not None
                with single_threaded_numpy(), np.errstate(all="ignore"):
                    self.value = learn_value(problem, model.visited, self._task.horizon)
            problem = replace(problem, terminal=Terminal(model, problem.discount, self.value))
        self.problem = problem
        self.solver: Any = solver(problem)
        self.guard = Guard(problem, model, self._learning) if model.trust else None
        self.estimator = Estimator(self._task, model, problem, local=solver.local)
        self.safe_state = None
        if not self._normaliser.discrete:
            self.safe_state = SafeState(problem, self._task.tracking)

    def _note_applied(self, memory: ControllerState, applied: Array | None) -> None:
        asked = memory.last_control
        ignored = memory.ignored
        memory.ignored = None
        if applied is not None:
            memory.last_control = self._normaliser.encode(applied).clip(-1, 1)
            before = memory.stood
            if before is not None and asked is not None and not self._normaliser.discrete:
                memory.ignored = ignored_moves(
                    ignored, before, asked, memory.last_control, self.widest_bands
                )
        memory.stood = memory.last_control
        if memory.first_control is None:
            memory.first_control = (
                self._normaliser.idle if memory.last_control is None else memory.last_control
            )

    # Estimate

    def _estimate(
        self,
        memory: ControllerState,
        state: Array,
        step: int,
        forecast: Array | None,
        budget: Budget,
    ) -> tuple[Situation | None, Status]:
        """The situation is None without a model, and if the status is HELD."""
        if not self.model:
            memory.history_unknown = bool(np.isnan(state[: self._task.observed]).any())
            if memory.history_unknown:
                return None, Status.READING_MISSING | Status.HELD
            return None, Status.OUTSIDE_DATA
        earlier = memory.belief
        status = self.estimator.update(memory, state)
        belief = memory.belief
        if not belief:
            return None, status | Status.HELD
        last = self._last_control(memory)
        std = self._step_std(memory, last)
        if self.guard and self.guard.may_widen and last is not None:
            memory.control_range = self.guard.widened(self._control_range(memory), last)
        now = Situation(
            state=self.problem.encoding.state(belief.observation),
            before=(earlier or belief).observation,
            disturbance=belief.disturbance,
            std=std,
            surprise=np.abs(belief.innovation) - std if self._learning else np.zeros_like(std),
            exogenous=self._exogenous(belief.observation, forecast),
            last=last,
            left=self._decisions_left(step),
            budget=budget,
            adaptation=self.estimator.filter.adaptation(belief),
            control_range=memory.control_range,
        )
        return now, status

    def _control_range(self, memory: ControllerState) -> Array:
        return self.problem.control_range if memory.control_range is None else memory.control_range

    def _last_control(self, memory: ControllerState) -> Array | None:
        window = self.problem.plant.window
        if memory.last_control is None and window.history:
            assert memory.belief
            return self._normaliser.encode(memory.belief.observation[window.past_actions[0]])
        return memory.last_control

    def _step_std(self, memory: ControllerState, last: Array | None) -> Array:
        """Only a guarded design needs more than the noise, and the GP's std takes time."""
        problem = self.problem
        if not self.guard:
            return problem.plant.regression.noise_stds
        assert memory.belief
        control = problem.control_range.mean(0) if last is None else last
        std = self.estimator.filter.step_std(memory.belief, control)
        memory.std = std
        return std

    def _exogenous(self, observation: Array, forecast: Array | None) -> Array:
        """(depth + 1, columns). Beyond the forecast, they stay at their last known values."""
        depth = self.problem.depth
        window = self.problem.plant.window
        exogenous = observation[None, window.sensors : window.observed].repeat(depth + 1, 0)
        if forecast is not None and len(forecast):
            exogenous[1:] = forecast[np.minimum(np.arange(depth), len(forecast) - 1)]
        return exogenous

    def _decisions_left(self, step: int) -> int:
        # A declared loop needs no clock, so it does not let go as the episode ends.
        is_loop = self._task.tracking and self.solver.local
        horizon = ENDLESS if is_loop else self._task.horizon
        return -(-(horizon - step) // self.design.repeat)

    def _status_of_state(self, state: Array, now: Situation | None) -> Status:
        status = Status.FINE
        if self._task.limited and (self._task.margins(state[None]) < 0).any():
            status |= Status.LIMIT_NOT_KEPT
        if now and self.guard and not self.guard.knows(now):
            status |= Status.OUTSIDE_DATA
        return status

    # Solve

    def _may_leave_fallback(self, memory: ControllerState) -> bool:
        assert memory.readings
        return bool(self.guard and self.guard.enough) and not memory.readings.has_failed

    def _as_bold_as(
        self, fallback: Array | None, memory: ControllerState, now: Situation
    ) -> Situation:
        """While an agent learns, its narrow range must not rule out what the `fallback` does."""
        if fallback is None or not self._learning or self._normaliser.discrete:
            return now
        low, high = self._control_range(memory)
        own = self._normaliser.encode(fallback)
        return now._replace(control_range=np.stack([np.minimum(low, own), np.maximum(high, own)]))

    def _solve(self, memory: ControllerState, now: Situation, rng: np.random.Generator) -> Solved:
        """If that fails, the last control is repeated, and the next decision starts afresh."""
        start = memory.plans if isinstance(memory.plans, self.solver.warm_start) else None
        memory.plans = None
        try:
            control, memory.plans = self.solver.solve(now, start, rng)
        except np.linalg.LinAlgError:
            message = "The search for a plan failed numerically, so the last action is held."
            warnings.warn(f"{message} Is an observation far from the data?", PlanningWarning, 2)
            size = len(now.state)
            best_seen = self.problem.scales.samples[0, size:-size]
            return Solved(best_seen if now.last is None else now.last, Status.HELD)
        if memory.ignored is not None and now.last is not None:
            control = pushed(control, now.last, memory.ignored, self.widest_bands)
        limits = self.problem.limits
        if limits and (limits(self.solver.states(now, memory.plans)) < 0).any():
            return Solved(control, Status.LIMIT_NOT_KEPT)
        return Solved(control, Status.FINE)

    # Guard

    def _guard(
        self,
        memory: ControllerState,
        now: Situation | None,
        plan: Solved | None,
        fallback: Array | None,
        status: Status,
        rng: np.random.Generator,
    ) -> tuple[Array, Status]:
        """The action that is taken of the plan's and the fallback's, and the decision's status."""
        if fallback is not None:
            action, remarks = self._toward_plan(memory, now, plan, fallback)
            return action, status | remarks
        if now and plan:
            control = plan.control
            status |= plan.status
            too_near = bool(self.guard and self.guard.limit_is_too_near(now))
        else:
            control = self._random_control(memory, rng)
            too_near = Status.LIMIT_NOT_KEPT in status
        if not too_near:
            memory.retreat = LONG_DEAD_TIME
        elif memory.retreat and not self._normaliser.discrete:
            # With nothing to hand back to, the episode's first action is the safest known.
            memory.retreat -= 1
            status |= Status.HELD
            control = (
                np.clip(memory.first_control, *self.problem.control_range)
                if now
                else memory.first_control
            )
        return self._normaliser.decode(control), status

    def _toward_plan(
        self, memory: ControllerState, now: Situation | None, plan: Solved | None, fallback: Array
    ) -> tuple[Array, Status]:
        """As far from the fallback's action toward the plan's as the guard allows."""
        if not (now and plan and memory.plans and self.guard):
            memory.plans = None
            return fallback, Status.HANDED_BACK
        own = self._normaliser.encode(fallback)
        memory.share = self.guard.share(now, own, plan.control)
        if not memory.share:
            return fallback, Status.HANDED_BACK
        return self._normaliser.decode(own + memory.share * (plan.control - own)), plan.status

    def _random_control(self, memory: ControllerState, rng: np.random.Generator) -> Array:
        control = self._normaliser.random(rng)
        if self.design.limits_bind and not self._normaliser.discrete:
            return memory.first_control + PROBE * control
        return control

    def _held_action(self, memory: ControllerState) -> Array:
        """The safe state's action or, without the model or the belief for that, the last one."""
        memory.plans = None
        control = memory.first_control if memory.last_control is None else memory.last_control
        belief = memory.lost_belief
        if belief and self.model and self.safe_state:
            adaptation = self.estimator.filter.adaptation(belief)
            control_range = self._control_range(memory)
            control = self.safe_state.control(belief, control_range, adaptation)
        return self._normaliser.decode(control)

    def _best_allowed(
        self, memory: ControllerState, now: Situation | None, mask: Mask, rng: np.random.Generator
    ) -> Array:
        """The allowed action after which the best plan, with its feedback, earns most."""
        assert self._normaliser.table is not None
        controls = self._normaliser.table[mask]
        if now and memory.plans:
            best = self.solver.first_values(now, memory.plans, controls).argmax()
        else:
            best = rng.integers(len(controls))
        return self._normaliser.decode(controls[best])

    def _send(
        self,
        memory: ControllerState,
        action: Array,
        fallback: Array | None,
        status: Status,
        course: Course | None,
    ) -> Array:
        """Keep the rates, whoever has chosen the action, and record the decision."""
        control = self._normaliser.encode(action)
        last = memory.last_control
        allowed = within_rates(control, last, self._rates)
        if allowed is not control and (allowed != control).any():
            control = allowed
            action = self._normaliser.decode(control)
        memory.decisions.append(Decision(memory.belief, last, control, fallback, status, course))
        memory.last_control = control
        return action
