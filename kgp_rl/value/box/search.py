"""The maximum of Q over a box, by a random search that closes in on the best action so far.

A cost such as |error| has its best action on a kink, where gradients are of no use. The search has
no branch on a tensor, so it runs for many states at once, and can be exported.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

WIDEST = 1.0
"""The first round's moves have up to this std, in widths of the box, so many end on its faces."""


class Effort(NamedTuple):
    rounds: int
    candidates: int
    """In each round."""
    finest: float
    """As `WIDEST`, for the last round."""

    @classmethod
    def for_policy(cls, dimensions: int) -> "Effort":
        """A frozen policy's misses would be a lasting error. These are about 0.1% of the box."""
        return cls(rounds=2 * (dimensions + 1), candidates=8 * (dimensions + 1), finest=0.01)

    @classmethod
    def for_learning(cls, dimensions: int) -> "Effort":
        """An agent's misses stir the plant, which the models learn from."""
        return cls(rounds=2, candidates=16 * dimensions, finest=0.1)


class Search(NamedTuple):
    low: Tensor
    high: Tensor
    moves: Tensor
    """(rounds, states or 1, candidates, m). The first of a round is 0, to keep the best."""

    @classmethod
    def draw(
        cls, low: Tensor, high: Tensor, effort: Effort, rng: np.random.Generator, states: int = 1
    ) -> "Search":
        shape = effort.rounds, states, effort.candidates
        reaches = WIDEST * (effort.finest / WIDEST) ** np.linspace(0, 1, effort.rounds)
        lengths = rng.random(shape) * reaches[:, None, None]
        lengths[..., 0] = 0
        moves = rng.normal(size=(*shape, len(low))) * lengths[..., None]
        return cls(low, high, low.new_tensor(moves) * (high - low))

    def around(self, best: Tensor, round_: int) -> Tensor:
        """A round's candidates (n, candidates, m), around the `best` actions (n, m)."""
        return self.inside(best[:, None] + self.moves[round_])

    def inside(self, actions: Tensor) -> Tensor:
        return actions.maximum(self.low).minimum(self.high)

    def __call__(self, q: Callable[[Tensor], Tensor], starts: Tensor) -> Tensor:
        """The best actions (n, m), from the `starts` on. `q` takes a round's candidates."""
        best = self.inside(starts)
        for round_ in range(self.moves.shape[0]):
            candidates = self.around(best, round_)
            best = best_of(candidates, q(candidates))
        return best


def best_of(candidates: Tensor, q: Tensor) -> Tensor:
    """The action (n, m) with the highest `q` (n, candidates)."""
    places = q.argmax(1)[:, None, None].expand(-1, 1, candidates.shape[2])
    return candidates.gather(1, places)[:, 0]
