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

    def per_dimension(self, dimensions: int) -> "Effort":
        return self._replace(candidates=self.candidates * dimensions)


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
        return (best[:, None] + self.moves[round_]).maximum(self.low).minimum(self.high)

    def __call__(self, states: Tensor, q: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """The best action (n, m) in each state. `q` takes the states and their candidates."""
        best = ((self.low + self.high) / 2).expand(states.shape[0], -1)
        for round_ in range(self.moves.shape[0]):
            candidates = self.around(best, round_)
            best = best_of(candidates, q(states, candidates))
        return best


def best_of(candidates: Tensor, q: Tensor) -> Tensor:
    """The action (n, m) with the highest `q` (n, candidates)."""
    places = q.argmax(1)[:, None, None].expand(-1, 1, candidates.shape[2])
    return candidates.gather(1, places)[:, 0]
