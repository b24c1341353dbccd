"""What a solver asks of a cost."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.angles import AngleEncoding


class Quadratic(NamedTuple):
    """A concave quadratic model of a function, around each of n points, in k of its inputs."""

    values: Array
    """(n,)."""
    slopes: Array
    """(n, k): the gradient."""
    curvatures: Array
    """(n, k, k): minus the Hessian, which is positive semidefinite. n is 1 if all are the same."""


class Cost(ABC):
    """What a plan maximises, as rewards.

    Its `steps` are rows (state, control, next state) of one step of the environment. A *control*
    is a normalised action.
    """

    inputs: Indices
    """The columns of a step that `quadratic` differentiates in."""
    exact = False
    """Whether the quadratic model is the reward itself."""
    prices_moves = False
    """Whether it is known to have a penalty on each change of an action."""
    prices_actions = False
    """Whether it is known to have a price on the actions themselves."""

    def __init__(self, encoding: AngleEncoding) -> None:
        self._encoding = encoding
        self.dial_setpoints: list[list[int]] = []
        """The places in a state of each dial that is known to follow a set-point, and of that."""

    @abstractmethod
    def rewards(self, steps: Array) -> Array:
        """(n,)."""

    @abstractmethod
    def quadratic(self, steps: Array) -> Quadratic:
        """Its values are the `rewards`, and its derivatives are those of `shaped`."""

    def shaped(self, rewards: Array) -> Array:
        """An increasing function of the rewards that may be easier to climb."""
        return rewards

    def forgone(self, steps: Array) -> Array | float:
        """What a termination at each step adds to its own reward."""
        return 0.0


class Observed(NamedTuple):
    """Steps as the environment shows them, with a sine and a cosine for each angle."""

    before: Array
    controls: Array
    after: Array


def observed(encoding: AngleEncoding, steps: Array) -> Observed:
    """Split rows of (state, control, next state)."""
    d = encoding.size
    before = encoding.observation(steps[:, :d])
    after = encoding.observation(steps[:, -d:])
    return Observed(before, steps[:, d:-d], after)
