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
from kgp_rl.value.surrogates.base import AgentGP, Lookup, Predictor, Surrogate
from kgp_rl.value.surrogates.lookups import TableLookup


def require_table_memory(table: "TableSurrogate", stages: int) -> None:
    """A plan has a weight and a value for each stage and pair visited, which acting copies.

    The counts also have a cell for each action of each state.
    """
    pairs = len(table.cells) - 1
    cells = table.places.numel()
    what = f"A table of {stages:,} stages and {pairs:,} pairs of a state and an action"
    fix = "Shorten the horizon, or set agent.pooled=false, which keeps each stage to its own pairs."
    require_memory(5 * (stages * pairs + cells), what, fix)


class TableSurrogate(AgentGP, Surrogate, kind="table"):
    """Keeps each cell's sum of rewards, and counts the moves from each cell to each next state.

    A cell is a state and an action. Its posterior mean is the sum of its targets over (its count +
    ridge). Weights are those means for the cells visited, and end with a 0 that all others read.
    """

    refreshes = True
    factor: TablePosterior

    def __init__(self, kernels: Kernels, grid: Tensor, ridge: float) -> None:
        super().__init__(kernels.model, ridge)
        self.factor = TablePosterior(kernels.product, ridge, grid)
        self._successors = Distinct(self.factor.states.rows)
        self._moves = Distinct(grid.new_zeros(0, 2, dtype=torch.long))
        self._reward_table = grid.new_zeros(1, len(grid))
        self._move_counts = grid.new_zeros(0)

    def update(self, data: Batch, new: Batch, nodes: Nodes) -> None:
        table = self.factor
        cells = table.extend(new.inputs)
        live = new.alive > 0
        successors = self._successors.add(new.live_next_states)
        moves = self._moves.add(torch.stack([cells[live], successors], 1))
        self._reward_table = add_at(self._reward_table, len(table.counts), cells, new.rewards)
        # A move counts as its discount, so that sums of V over moves are discounted.
        self._move_counts = add_at(self._move_counts, len(self._moves.rows), moves, new.alive[live])
        self._gather_visited_cells()
        self._successor_values = nodes.reader(self._successors.rows)
        self.set_data(data.inputs, data.rewards)

    def _gather_visited_cells(self) -> None:
        """Lay out what a fit needs in the order of the weights."""
        table = self.factor
        visited = table.counts.flatten().nonzero()[:, 0]
        self.places = torch.full_like(table.counts, len(visited), dtype=torch.long)
        """For each cell, the place of its weight."""
        self.places.view(-1)[visited] = torch.arange(len(visited)).to(visited)
        self.cells = torch.constant_pad_nd(visited, (0, 1), -1)  # the last cell is never visited
        """For each weight, its cell."""
        self._reward_sums = self._reward_table.flatten()[self.cells]
        self._counts = table.counts.flatten()[self.cells]
        self._shares = table.shares.flatten()[self.cells]
        source_cells, self._move_ends = self._moves.rows.T.contiguous()
        self._move_sources = self.places.flatten()[source_cells]

    def fit(self, value: Value, prior: Number, stage: int) -> Tensor:
        values = self._successor_values(value)
        if isinstance(values, Tensor):
            values = values[self._move_ends]
        value_sums = torch.zeros_like(self._reward_sums)
        value_sums.index_add_(0, self._move_sources, self._move_counts * values)
        sums = bellman_target(self._reward_sums, value_sums, alive=1, prior=prior * self._counts)
        return sums * self._shares

    def query(self, states: Tensor) -> tuple[Tensor, Tensor]:
        rows = self.factor.states.find(states)
        return self.places[rows], self.factor.stds(rows)

    def predict(self, query: tuple[Tensor, Tensor], weights: Tensor) -> tuple[Tensor, Tensor]:
        places, stds = query
        return weights[..., places], stds

    def path_weights(self, prior: Callable[[Tensor], Tensor], count: int, rng: Any) -> Tensor:
        table = self.factor
        counts = self._counts
        rows, actions = table.counts.nonzero().T
        visited = torch.cat([table.states.rows[rows], table.actions.rows[actions]], 1)
        prior_sums = counts * torch.constant_pad_nd(prior(visited).T, (0, 1))
        normal = counts.new_tensor(rng.normal(size=(count, len(counts))))
        noise_sums = normal * (counts * table.ridge).sqrt()
        return -(prior_sums + noise_sums) * self._shares

    def lookup(self, weights: Tensor) -> Lookup:
        return TableLookup(self.factor, self.places, weights)

    def freeze(self) -> dict[str, Any]:
        table = self.factor
        return {
            "type": "table",
            "states": table.states.rows,
            "stds": table.stds(),
            "places": self.places,
        }

    @classmethod
    def frozen_predictor(
        cls, frozen: dict[str, Any], kernel: Covariance, weights: Tensor, with_std: bool
    ) -> Predictor:
        def predict(states: Tensor) -> tuple[Tensor, Any]:
            matches = (states.unsqueeze(1) == frozen["states"]).all(-1)
            rows = torch.constant_pad_nd(matches.int(), (0, 1), 1).argmax(1)  # unknown: the last
            return weights[frozen["places"][rows]], frozen["stds"][rows]

        return predict
