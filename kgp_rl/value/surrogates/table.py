"""The GP surrogate for categorical states and discrete actions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.table import Distinct, TablePosterior, add_at
from kgp_rl.projection.span import Number
from kgp_rl.utils.memory import require_memory
from kgp_rl.value.batch import Batch
from kgp_rl.value.equations import bellman_target
from kgp_rl.value.nodes import Nodes, Value
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import AgentGP, Lookup, Reader, Surrogate
from kgp_rl.value.surrogates.lookups import TableLookup


def require_table_memory(stages: int, pairs: int, cells: int) -> None:
    """A plan has a weight and a value for each stage and pair visited, which acting copies.

    The counts have `cells`: one for each action of each state.
    """
    what = f"A table of {stages:,} stages and {pairs:,} pairs of a state and an action"
    fix = "Shorten the horizon, or set agent.pooled=false, which keeps each stage to its own pairs."
    require_memory(5 * (stages * pairs + cells), what, fix)


class TableSurrogate(AgentGP, Surrogate, kind="table"):
    """Keeps each cell's sum of rewards, and counts the moves from each cell to each next state.

    Weights are for the cells visited, and end with a 0 that all other cells read.
    """

    refreshes = True
    factor: TablePosterior

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float) -> None:
        super().__init__(kernels.model, ridge)
        self.factor = TablePosterior(kernels.product, ridge, grid)
        self._successors = Distinct(self.factor.states.rows)
        self._moves = Distinct(grid.new_zeros(0, 2, dtype=torch.long))
        self._rewards = grid.new_zeros(1, len(grid))
        self._move_counts = grid.new_zeros(0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        table = self.factor
        cells = self.factor.extend(new.inputs)
        successors = self._successors.add(new.live_next_states)
        moves = self._moves.add(torch.stack([cells[new.alive > 0], successors], 1))
        self._rewards = add_at(self._rewards, len(table.counts), cells, new.rewards)
        discounts = new.alive[new.alive > 0]
        self._move_counts = add_at(self._move_counts, len(self._moves.rows), moves, discounts)

        visited = table.counts.flatten().nonzero()[:, 0]
        self.places = torch.full_like(table.counts, len(visited), dtype=torch.long)
        """For each cell, the place of its weight."""
        self.places.view(-1)[visited] = torch.arange(len(visited)).to(visited)
        self.cells = torch.constant_pad_nd(visited, (0, 1), -1)  # the last cell is never visited
        self._sums = [x.flatten()[self.cells] for x in (self._rewards, table.counts, table.shares)]
        sources, self._ends = self._moves.rows.T.contiguous()
        self._sources, self._read = (
            self.places.flatten()[sources],
            nodes.reader(self._successors.rows),
        )
        self.hold(data.inputs, data.rewards)

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        (rewards, counts, shares) = self._sums
        values = self._read(value)
        values = values[self._ends] if isinstance(values, Tensor) else values
        ahead = torch.zeros_like(rewards).index_add_(0, self._sources, self._move_counts * values)
        return bellman_target(rewards, ahead, alive=1, prior=prior * counts) * shares

    def query(self, states: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.factor.states.find(states)
        return self.places[rows], self.factor.stds(rows)

    def predict(self, query: tuple[Tensor, Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
        return weights[..., query[0]], query[1]

    def path_weights(self, prior: Callable[[Tensor], Tensor], count: int, rng: Any) -> Tensor:
        table = self.factor
        (_, counts, shares) = self._sums
        rows, actions = table.counts.nonzero().T
        visited = torch.cat([table.states.rows[rows], table.actions.rows[actions]], 1)
        noise = (
            counts.new_tensor(rng.normal(size=(count, len(counts)))) * (counts * table.ridge).sqrt()
        )
        return -(counts * torch.constant_pad_nd(prior(visited).T, (0, 1)) + noise) * shares

    def lookup(self, weights: Tensor) -> Lookup:
        return TableLookup(self.factor, self.places, weights)

    def restored_weights(self, weights: Tensor) -> Tensor:
        """Format 2 has a weight for every cell."""
        return weights if weights.ndim == 1 else weights.flatten()[self.cells]

    def freeze(self) -> dict[str, Any]:
        table = self.factor
        return {
            "type": "table",
            "states": table.states.rows,
            "stds": table.stds(),
            "places": self.places,
        }

    @classmethod
    def frozen_reader(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, std: bool
    ) -> Reader:
        def read(states: Tensor) -> tuple[Tensor, Any]:
            matches = (states.unsqueeze(1) == frozen["states"]).all(-1)
            rows = torch.constant_pad_nd(matches.int(), (0, 1), 1).argmax(1)  # unknown: the last
            places = frozen["places"][rows] if "places" in frozen else rows  # before format 3
            return weights[places], frozen["stds"][rows]

        return read
