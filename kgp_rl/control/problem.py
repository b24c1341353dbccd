"""The control problem, as plain data. Solvers see nothing else.

Over the codes u_0 .. u_(depth-1), from the estimated state x_0:

    maximise    sum_t discount^t cost.rewards(x_t, u_t, x_(t+1)) + what follows the plan
    subject to  x_(t+1) = x_t + plant.step(x_t, u_t) + load, with the exogenous part as forecast
                code_range[0] <= u_t <= code_range[1],  |u_t - u_(t-1)| <= rates
                limits(x_(t+1)) >= limits.backoffs, as far as that can be had

A *code* is an action scaled to [-1, 1], or one-hot. A *state* is an observation with its history.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.control import constants
from kgp_rl.control.budget import Budget
from kgp_rl.control.costs.base import Cost
from kgp_rl.control.costs.declared import DeclaredCost
from kgp_rl.control.costs.probed import ProbedCost
from kgp_rl.control.costs.terminations import TerminationModel
from kgp_rl.control.model import Model, Scales
from kgp_rl.control.safety.constants import GUARDED_REACH, LEARNING_REACH, REACH
from kgp_rl.control.safety.limits import Limits
from kgp_rl.control.terminal.base import Terminal, ValueFunction
from kgp_rl.core.arrays import Array
from kgp_rl.core.task import Task
from kgp_rl.model.angles import AngleEncoding
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant


@dataclass(frozen=True)
class Problem:
    plant: Plant
    normaliser: ActionNormaliser
    cost: Cost
    terminations: TerminationModel | None
    terminal: Terminal
    limits: Limits | None
    control_range: Array
    rates: Array | None
    """In codes."""
    depth: int
    repeat: int
    """The raw steps of a decision."""
    discount: float
    """Of a decision."""
    bonus: float
    """The factor on the model's posterior std along a plan, which is added to its value."""
    scales: Scales
    stops: Array | None
    local: bool
    """Whether a local solver will do. Angles, endings and flat rewards call for a search, unless
    the aim is declared. iLQR converges badly on limits, hard or soft."""
    sparse: bool
    rechecks: bool
    """Whether limits are checked again where a large step of SQP leads, as they are in learning."""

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

    def change(self, states: Array, controls: Array) -> Array:
        """Of states (..., d), without the load and the forecast."""
        inputs = np.concatenate([self.encoding.observation(states), controls], -1)
        return self.plant.step(inputs.reshape(-1, inputs.shape[-1])).reshape(states.shape)

    def overshoot(self, states: Array) -> tuple[Array, Array]:
        """How far `states` (..., d) lie beyond the stops, and the cost of each one's square."""
        assert self.stops is not None
        prices = constants.STOP_PENALTY * self.unit / self.scales.spread**2
        return states - np.clip(states, *self.stops), prices

    def allowed(self, wanted: Array, last: Array | None, metric: Array) -> Array:
        """The nearest codes to `wanted` (..., n, m). Categories go by `metric` (..., m, m)."""
        if self.normaliser.discrete:
            return self.normaliser.nearest(wanted, metric)
        controls = np.minimum(np.maximum(wanted, self.control_range[0]), self.control_range[1])
        if self.rates is None or last is None:
            return controls
        return np.minimum(np.maximum(controls, last - self.rates), last + self.rates)


class Situation(NamedTuple):
    """What is known at one decision."""

    state: Array
    before: Array
    """The observation, with its history, at the last decision or else now."""
    disturbance: Array
    std: Array
    """Of one step's prediction from here. Like the load, it has an entry for each output."""
    surprise: Array
    """While learning, how far the last miss went beyond its std. Limits are tightened by it."""
    exogenous: Array
    """(depth + 1, columns), from now on."""
    last: Array | None
    """The code of the last action, if that is known."""
    left: int
    """Decisions until the episode ends."""
    budget: Budget


def pose(
    task: Task, model: Model, bonus: float, value: ValueFunction | None, learning: bool
) -> Problem:
    """`value` gives what can still be earned after a plan."""
    normaliser = ActionNormaliser(task.actions)
    plant = model.dynamics
    terminations = model.terminations
    trust = model.trust
    margins: list[Any] = [task.margins] * task.limited
    discount = task.discount**model.repeat
    cost: Cost
    local = not (normaliser.discrete or model.repeat > 1)
    if task.tracking and local:
        cost = DeclaredCost(task, plant)
        if terminations and terminations.sure_margins(plant.sample, task.sensors).size:
            margins.append(partial(terminations.sure_margins, sensors=task.sensors))
    else:
        cost = probed = ProbedCost(model, normaliser, task.objective)
        local &= not (len(model.encoding.sines) or terminations or model.saturating or value)
        local = local and (task.is_process or (probed.has_soft_limit and _is_linear(plant)))
    limits = None
    if margins:
        limits = Limits(
            margins,
            plant,
            model.scales.spread,
            dead_times=trust.dead_times if trust else np.zeros((1, 1), int),
            linear=not (task.constraints or len(model.encoding.sines)),
        )
    reach = GUARDED_REACH if model.has_fallback(task) else REACH
    reach = LEARNING_REACH if learning and limits else reach
    whole = np.outer([-1.0, 1.0], np.ones(normaliser.size))
    return Problem(
        plant=plant,
        normaliser=normaliser,
        cost=cost,
        terminations=terminations,
        terminal=Terminal(model, discount, value),
        limits=limits,
        control_range=trust.control_range(reach) if trust and not normaliser.discrete else whole,
        rates=normaliser.changes(task.rates) if task.rates else None,
        depth=model.depth,
        repeat=model.repeat,
        discount=discount,
        bonus=bonus,
        scales=model.scales,
        stops=model.stops,
        local=local,
        sparse=model.sparse,
        rechecks=bool(learning and limits),
    )


def _is_linear(plant: Plant) -> bool:
    x = np.column_stack(
        [plant.regression.hyper.inputs(plant.extended(plant.sample)), np.ones(len(plant.sample))]
    )
    changes = plant.predict(plant.sample)
    misses = changes - x @ np.linalg.lstsq(x, changes)[0]
    return bool((misses.std(0) <= constants.NONLINEAR * changes.std(0) + 1e-300).all())
