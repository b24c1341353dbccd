"""The control problem, as plain data. Solvers see nothing else.

A *control* is a normalised action: scaled to [-1, 1], or one-hot. A *state* is an observation with
its history. Over the controls u_0 .. u_(depth-1), from the estimated state x_0:

    maximise    sum_t discount^t cost.rewards(x_t, u_t, x_(t+1)) + the terminal value
    subject to  x_(t+1) = x_t + plant.step(x_t, u_t) + the disturbance estimate
                control_range[0] <= u_t <= control_range[1],  |u_t - u_(t-1)| <= rates
                limits(x_(t+1)) >= limits.backoffs, as far as that can be had

The exogenous part of the state follows its forecast.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kgp_rl.control.budget import Budget
from kgp_rl.control.costs.base import Cost
from kgp_rl.control.costs.declared import DeclaredCost
from kgp_rl.control.costs.probed import ProbedCost
from kgp_rl.control.costs.terminations import TerminationModel
from kgp_rl.control.model import Model, Scales
from kgp_rl.control.safety.constants import REACH
from kgp_rl.control.safety.limits import Limits
from kgp_rl.control.safety.trust import UNTRUSTED_REACH, dead_times_of
from kgp_rl.control.terminal.base import Terminal
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.adaptation import Adaptation
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.stability import Instability, instability

Margins = Callable[[Array], Array]

STOP_PENALTY = 10.0
"""On the square of how far a plan passes a stop, in spreads of that state and of the rewards.
The model knows no contacts, so without it a plan would go round an obstacle through the wall."""


@dataclass(frozen=True)
class Problem:
    plant: Plant
    normaliser: ActionNormaliser
    cost: Cost
    terminations: TerminationModel | None
    terminal: Terminal
    limits: Limits | None
    control_range: Array
    reach: Array
    """How far that range goes beyond the controls that have been tried."""
    rates: Array | None
    """The largest change of each control in a decision."""
    depth: int
    repeat: int
    """The raw steps of a decision."""
    discount: float
    """Of a decision."""
    bonus: float
    """The factor on the model's posterior std along a plan, which is added to its value."""
    scales: Scales
    stops: Array | None
    sparse: bool
    rechecks: bool
    """Whether limits are checked again where a large step of SQP leads, as they are in learning."""
    instability: Instability | None = None
    """For a local solver on an unstable plant: what it needs to plan around a feedback."""

    @property
    def encoding(self) -> AngleEncoding:
        return self.plant.window.state_encoding

    @property
    def plateau(self) -> bool:
        """Whether rewards are sparse, and no step is known to gain. No plan then settles."""
        return self.sparse and self.scales.best_reward <= 0

    @property
    def unit(self) -> float:
        """A difference in a decision's reward that matters."""
        stake = abs(self.scales.usual_reward) if self.terminations else 0.0
        return self.repeat * (max(self.scales.reward_spread, stake) or 1.0)

    def at(self, now: "Situation") -> "Problem":
        """The problem with the gains and the range of one decision."""
        problem = self
        if now.adaptation:
            problem = replace(problem, plant=now.adaptation.plant())
        if now.control_range is not None:
            problem = replace(problem, control_range=now.control_range)
        return problem

    def change(self, states: Array, controls: Array) -> Array:
        """Of states (..., d), without the disturbance and the forecast."""
        inputs = np.concatenate([self.encoding.observation(states), controls], -1)
        return self.plant.step(inputs.reshape(-1, inputs.shape[-1])).reshape(states.shape)

    def overshoot(self, states: Array) -> tuple[Array, Array]:
        """How far `states` (..., d) lie beyond the stops, and the cost of each one's square."""
        assert self.stops is not None
        prices = STOP_PENALTY * self.unit / self.scales.spread**2
        return states - np.clip(states, *self.stops), prices

    def allowed(self, wanted: Array, last: Array | None, metric: Array) -> Array:
        """The nearest controls to `wanted` (..., n, m). Categories go by `metric` (..., m, m)."""
        if self.normaliser.discrete:
            return self.normaliser.nearest(wanted, metric)
        controls = np.minimum(np.maximum(wanted, self.control_range[0]), self.control_range[1])
        return within_rates(controls, last, self.rates)


class Situation(NamedTuple):
    """What is known at one decision."""

    state: Array
    before: Array
    """The observation, with its history, at the last decision or else now."""
    disturbance: Array
    std: Array
    """Of one step's prediction from here. Like `disturbance`, it has an entry for each output."""
    surprise: Array
    """While learning, how far the last innovation passed its std. Limits are tightened by it."""
    exogenous: Array
    """(depth + 1, columns), from now on."""
    last: Array | None
    """The last control, if that is known."""
    left: int
    """Decisions until the episode ends."""
    budget: Budget
    adaptation: Adaptation | None = None
    """How the plant's response to the actions differs from the model's, if it does."""
    control_range: Array | None = None
    """It takes the place of the problem's, if it has grown."""


def pose(task: Task, model: Model, bonus: float, *, learning: bool, local: bool) -> Problem:
    """Its terminal value is the extrapolated one. A better one can be learned on this problem.

    A `local` solver does not weigh the chance of a termination, so it gets the limits behind them.
    """
    design = model.design
    normaliser = ActionNormaliser(task.actions)
    discount = task.discount**model.repeat
    learned_margins = _termination_margins(task, model) if local else None
    unstable = instability(model.dynamics, model.scales.samples[0], model.depth) if local else None
    # While it learns near limits, the model may be wrong just where a plan leads.
    cautious = learning and (design.limits_bind or learned_margins is not None)
    reach = _reach(model, normaliser, cautious)
    return Problem(
        plant=model.dynamics,
        normaliser=normaliser,
        cost=_cost(task, model, normaliser),
        terminations=model.terminations,
        terminal=Terminal(model, discount, None),
        limits=_limits(task, model, learned_margins, unstable.pole if unstable else 1.0),
        control_range=_control_range(model, normaliser, reach),
        reach=reach,
        rates=normalised_rates(task),
        depth=model.depth,
        repeat=model.repeat,
        discount=discount,
        bonus=bonus,
        scales=model.scales,
        stops=model.stops,
        sparse=design.sparse,
        rechecks=cautious,
        instability=unstable,
    )


def normalised_rates(task: Task) -> Array | None:
    return ActionNormaliser(task.actions).changes(task.rates) if task.rates else None


def within_rates(controls: Array, last: Array | None, rates: Array | None) -> Array:
    """The nearest controls that may follow the `last`."""
    if rates is None or last is None:
        return controls
    return np.minimum(np.maximum(controls, last - rates), last + rates)


def _cost(task: Task, model: Model, normaliser: ActionNormaliser) -> Cost:
    if task.tracking and not normaliser.discrete and model.repeat == 1:
        return DeclaredCost(task, model.dynamics)
    if task.tracking and len(model.encoding.dials):
        return ProbedCost(model, normaliser, partial(_the_short_way, task, model.encoding))
    return ProbedCost(model, normaliser, task.objective)


def _the_short_way(
    task: Task, encoding: AngleEncoding, before: Array, actions: Array, after: Array
) -> Array:
    """The task's objective, with each tracked dial in the turn that is nearest to its set-point."""
    tracking = task.tracking
    assert tracking and task.objective
    wanted = after.copy()
    setpoints = tracking.setpoints
    wanted[:, tracking.sensors] = before[:, setpoints] if setpoints else tracking.targets
    return task.objective(before, actions, wanted + encoding.apart(after, wanted))


def _termination_margins(task: Task, model: Model) -> Margins | None:
    terminations = model.terminations
    if not terminations:
        return None
    margins = partial(terminations.sure_margins, sensors=task.sensors)
    return margins if margins(model.dynamics.sample).size else None


def _limits(
    task: Task, model: Model, learned_margins: Margins | None, pole: float
) -> Limits | None:
    margins: list[Margins] = [task.margins] if task.limited else []
    if learned_margins:
        margins.append(learned_margins)
    if not margins:
        return None
    if model.trust:
        dead_times = model.trust.dead_times
    else:
        table = ActionNormaliser(task.actions).table
        dead_times = dead_times_of(model.dynamics, model.scales.spread, table, pole)
    return Limits(
        margins,
        model.dynamics,
        model.scales.spread,
        dead_times=dead_times,
        linear=not (task.constraints or len(model.encoding.sines)),
    )


def _reach(model: Model, normaliser: ActionNormaliser, cautious: bool) -> Array:
    """A guarded plan passes the actions tried only in proportion to their range.

    That is not needed if a fallback controller can take over. Where a wrong extrapolation could
    break a limit, even a trusted model goes no further than one without trust.
    """
    if normaliser.discrete or not model.trust:
        return np.full(normaliser.size, np.inf)
    if cautious:
        return model.trust.reach(UNTRUSTED_REACH[0])
    return model.trust.reach(np.inf if model.design.fallback else REACH)


def _control_range(model: Model, normaliser: ActionNormaliser, reach: Array) -> Array:
    full_range = normaliser.full_range
    return model.trust.control_range(reach, full_range) if model.trust else full_range
