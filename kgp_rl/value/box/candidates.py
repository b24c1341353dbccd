"""The actions that a pass over a box maximises over."""

from typing import Any

import torch
from torch import Tensor

from kgp_rl.value.batch import Batch
from kgp_rl.value.box.search import Search, best_of
from kgp_rl.value.box.surrogate import BoxStage

SETTLING_SHARE = 0.2
"""The rounds are spread evenly over a pass, but for this share of its stages at the end."""
NEIGHBOURS = 4
"""So many near nodes lend a node their best actions, which mends a search that has gone astray."""


class Candidates:
    """Gives each stage the actions that its maximum is taken over.

    Successive stages have much the same best actions. So one search serves the whole pass: every
    few stages, a round draws new actions around each node's best. It `starts` at one for each node.
    `places` are the nodes in standard units.
    """

    def __init__(self, search: Search, starts: Tensor, places: Tensor, stages: int) -> None:
        rounds = len(search.moves)
        stride = (1 - SETTLING_SHARE) * stages / rounds
        self._rounds = {int(stride * round_): round_ for round_ in reversed(range(rounds))}
        """By the number of stages that are solved when a round begins."""
        self._search = search
        # A node is its own nearest, which also serves if there is no other.
        self._near = torch.cdist(places, places).argsort(dim=1, stable=True)[:, : NEIGHBOURS + 1]
        self._actions = starts[:, None]
        self._solved: list[BoxStage] = []

    def set_query(self, stage: Any) -> None:
        states = stage.nodes.states
        later = self._solved[-1] if self._solved else None
        round_ = self._rounds.get(len(self._solved))
        self._solved.append(stage)
        if later and round_ is None:
            stage.query = later.query
            return
        best = self._actions[:, 0]
        if later:
            best = best_of(self._actions, later.q(states, *later.weights.predict(later.query)))
        reader = stage.surrogate.reader
        guesses = self._search.inside(reader.outcomes.first_guesses(states))[:, None]
        lent = [best[self._near[:, :2][:, -1:]], best[self._near].mean(1, keepdim=True)]
        self._actions = torch.cat([self._search.around(best, round_ or 0), *lent, guesses], 1)
        stage.query = reader.query(states, self._actions, with_std=bool(stage.beta))


def following_actions(data: Batch) -> Tensor:
    """The action that was taken in each next state or, where none was, the one before it."""
    goes_on = (data.states.roll(-1, 0) == data.next_states).all(1, keepdim=True)
    return torch.where(goes_on, data.actions.roll(-1, 0), data.actions)
