"""The backward pass of every value learner: [P] section 4, and [Y] algorithms 2 and 3.

For h = H ... 1:

    mean, std = the regression of r + V_h+1(s') on (s, a)
    Q_h       = mean + beta x bonus
    V_h       = value_step(max_a Q_h)

V is computed at a stage's *nodes*. For KOVI-Proj they are the anchors, and the value step is the
projection. For KOVI they are the next states in the data, and the value step clips.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.projection.span import Number, RKHSFunction
from kgp_rl.value.equations import shifted
from kgp_rl.value.masks import Masks
from kgp_rl.value.nodes import ZERO, Nodes, Value
from kgp_rl.value.paths import Paths
from kgp_rl.value.rewards import Reward
from kgp_rl.value.surrogates.base import Surrogate
from kgp_rl.value.value_steps import StageInfo, ValueStep, clip


def bonus(states: Any, std: Any) -> Any:
    """The exploration bonus of each action, per unit of beta. Both papers use the posterior std.

    `states` is (..., d), and `std` and the result are (..., A). They are tensors, or NumPy arrays
    while an agent acts, so another bonus should use only operations that both have.
    """
    return std


def optimistic_q(
    states: Any, mean: Any, std: Any, *, beta: Any, prior: Any, reward: Any = None
) -> Any:
    """[P] (3): Q = prior + mean + beta x bonus + reward, for each action.

    Planning, acting and the frozen policy all form their Q here. `mean` and `std` are those of the
    regression, which is centred on its prior mean. Where beta is 0, `std` may be None. `reward` is
    the reward if the regression's targets leave it out, and else None.
    """
    if std is None:
        q = mean
    elif type(beta) is float and isinstance(mean, Tensor):
        q = mean.add(bonus(states, std), alpha=beta)  # one call in the place of two
    else:
        q = mean + beta * bonus(states, std)
    q = shifted(q, prior)
    return q if reward is None else q + reward


@dataclass(slots=True)
class Stage:
    """One stage's problem and, after the pass, its solution."""

    surrogate: Surrogate
    nodes: Nodes
    """The states at which V is computed, for the stage before this one."""
    query: Any
    """`surrogate.query` at the nodes."""
    prior: Number
    """The prior mean of the regression."""
    beta: Number
    info: StageInfo
    """The box and the ball that the value step keeps V in."""
    reward: Reward | None = None
    """The reward that the targets leave out, from states (n, d) to (n, A)."""
    step_penalty: float = 0.0
    """What the agent charges itself for each decision, so that it does not put off a reward."""
    masks: Masks | None = None
    paths: Paths | None = None
    """With posterior sampling, the largest of these takes the place of the std."""

    weights: Any = None
    """Of the fitted regression."""
    optimistic_values: Any = None
    """max_a Q at the nodes."""
    value: Value = ZERO
    """V, in the form that the stage before this one regresses on."""
    function: RKHSFunction | None = None
    """V less `info.base`, if the nodes are anchors."""

    @property
    def q_prior(self) -> Number:
        """The prior mean of Q, which pays the step penalty."""
        return self.prior - self.step_penalty

    @property
    def norm(self) -> float:
        """The RKHS norm of `function`, or 0 without one."""
        return float(self.function.rkhs_norm) if self.function else 0.0

    @property
    def ball_binds(self) -> bool:
        """Whether V lies on the ball's surface, within the solver's tolerance."""
        return bool(self.norm >= 0.999 * self.info.radius > 0)

    def q(self, states: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """The optimistic Q (n, A), from the surrogate's prediction at `states`."""
        if self.paths:
            std = self.paths(states, self.weights).amax(0)
        reward = self.reward(states) if self.reward else None
        return optimistic_q(states, mean, std, beta=self.beta, prior=self.q_prior, reward=reward)

    def best(self, states: Tensor, q: Tensor) -> Tensor:
        """max_a Q, over the actions that are allowed."""
        return self.masks.best(states, q) if self.masks else q.amax(1)

    def residual(self) -> Tensor:
        """V less the clipped max_a Q, at the anchors."""
        assert self.function is not None
        return self.function.values + self.info.base - clip(self.optimistic_values, self.info)


def backward_pass(
    stages: Sequence[Stage],
    value_step: ValueStep,
    adapt: Callable[[Stage, Value], None] | None = None,
) -> None:
    """Solve the stages from the last to the first. `adapt` may set a stage's prior from V_h+1."""
    next_value = ZERO
    for h, stage in reversed(list(enumerate(stages))):
        if adapt:
            adapt(stage, next_value)
        # [P] (2): regress r + V_h+1(s') on (s, a), and read the fit at the nodes.
        stage.weights = stage.surrogate.fit(next_value, stage.prior, h)
        mean, std = stage.surrogate.predict(stage.query, stage.weights)
        # [P] (3): the optimistic Q, and its maximum over the actions.
        states = stage.nodes.states
        stage.optimistic_values = stage.best(states, stage.q(states, mean, std))
        # [P] (5): the projection, or another value step.
        stage.value = _take_value_step(stage, value_step)
        next_value = stage.value


def _take_value_step(stage: Stage, value_step: ValueStep) -> Value:
    """From max_a Q at the nodes to V. On anchors it also sets `stage.function`."""
    values = stage.optimistic_values
    info = stage.info
    if not values.shape[0]:
        return Value(info.base)
    if info.span is not None:
        stage.function = value_step(shifted(values, -info.base), info)
        if not isinstance(stage.function, RKHSFunction):
            raise InputError("A value step on anchors must return stage.project(...) or the like.")
        return Value(info.base, stage.function.coefficients)
    result = value_step(values, info)
    if (
        not isinstance(result, Tensor)
        or result.shape != values.shape
        or not result.isfinite().all()
    ):
        raise InputError("The value step must return one finite value for each of its values.")
    return Value(0.0, result)
