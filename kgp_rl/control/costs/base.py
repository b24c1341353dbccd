"""What a solver asks of a cost."""

from abc import ABC, abstractmethod

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.angles import AngleEncoding


class Cost(ABC):
    """Its `steps` are rows (state, code, next state) of one raw step. It speaks in rewards."""

    inputs: Indices
    """The columns of a step that `quadratic` differentiates in."""
    exact = False
    """Whether the quadratic model is the reward itself."""

    def __init__(self, encoding: AngleEncoding) -> None:
        self._encoding = encoding

    @abstractmethod
    def rewards(self, steps: Array) -> Array: ...

    @abstractmethod
    def quadratic(self, steps: Array, powers: Array | float = 1.0) -> tuple[Array, Array, Array]:
        """The rewards (n,), and the gradient (n, k) and minus a Hessian (n, k, k) of `shaped`.

        The last is positive semidefinite, and has one row if that serves for all.
        """

    def shaped(self, rewards: Array, powers: Array | float) -> Array:
        """An increasing function of the rewards that may be easier to climb."""
        return rewards

    def broadened(self, rewards: Array) -> Array:
        """With the same best, but wide enough for a value on few anchors to notice."""
        return rewards

    def forgone(self, steps: Array) -> Array | float:
        """What an ending adds to its own reward."""
        return 0.0


def observed(encoding: AngleEncoding, steps: Array) -> tuple[Array, Array, Array]:
    """The observation, the code and the next observation of rows (state, code, next state)."""
    d = encoding.size
    return encoding.observation(steps[:, :d]), steps[:, d:-d], encoding.observation(steps[:, -d:])
