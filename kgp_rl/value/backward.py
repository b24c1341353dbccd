"""The backward pass of every value learner: [P] section 4, and [Y] algorithms 2 and 3."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from kgp_rl.errors import InputError
from kgp_rl.projection.span import Number, RKHSFunction
from kgp_rl.value.equations import optimistic_q, shifted
from kgp_rl.value.masks import Masks
from kgp_rl.value.nodes import ZERO, Nodes, Value
from kgp_rl.value.paths import Paths
from kgp_rl.value.rewards import Reward
from kgp_rl.value.surrogates.base import Surrogate
from kgp_rl.value.value_steps import StageInfo, ValueStep, clip


@dataclass(slots=True)
class Stage:
    """One stage's problem and, after the pass, its solution."""

    surrogate: Surrogate
    nodes: Nodes
    """Where the stage before this one needs V."""
    query: Any
    """`surrogate.query` at the nodes."""
    prior: Number
    beta: Number
    info: StageInfo
    reward: Reward | None = None
    """The reward that the targets leave out, from states (n, d) to (n, A)."""
    step_penalty: float = 0.0
    """What the agent charges itself for each decision, so that it does not put off a reward."""

    masks: Masks | None = None
    paths: Paths | None = None
    """With posterior sampling, the largest of these takes the place of the std."""
    weights: Any = None
    optimistic_values: Any = None
    """max_a Q at the nodes."""
    value: Value = ZERO
    function: RKHSFunction | None = None

    def q(self, states: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        """The optimistic Q, [P] (3), from the surrogate's prediction at `states`."""
        if self.paths:
            std = self.paths(states, self.weights).amax(0)
        q = optimistic_q(mean, std, beta=self.beta, prior=self.prior - self.step_penalty)
        return q if self.reward is None else q + self.reward(states)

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
    value = ZERO
    for h, stage in reversed(list(enumerate(stages))):
        if adapt:
            adapt(stage, value)
        stage.weights = stage.surrogate.fit(value, stage.prior, h)
        mean, std = stage.surrogate.predict(stage.query, stage.weights)
        states = stage.nodes.states
        stage.optimistic_values = stage.best(states, stage.q(states, mean, std))
        value = stage.value = _next_value(stage, value_step)


def _next_value(stage: Stage, value_step: ValueStep) -> Value:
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
