"""The maximum over the actions that were allowed in a state."""

import math

import torch
from torch import Tensor

from kgp_rl.gp.kernels.covariance import Covariance
from kgp_rl.gp.kernels.pivots import thin
from kgp_rl.gp.posterior import pieces
from kgp_rl.gp.table import Distinct
from kgp_rl.value.batch import Batch

NEIGHBOURS = 2000
"""The states among which one that was never reached finds its nearest."""


class Masks:
    """A state that was reached with several masks gets the mean of their maxima, by frequency.

    Any other state takes the masks of the most alike that was reached, and none if there is none.
    """

    def __init__(self, data: Batch, kernel: Covariance) -> None:
        known = (data.alive > 0) & (data.allowed.sum(1) > 0)
        width = data.next_states.shape[1]
        pairs = torch.cat([data.next_states, data.allowed], 1)[known]
        pairs, counts = pairs.unique(dim=0, return_counts=True)  # sorted, so by state
        self._kernel = kernel
        self._states = Distinct(data.next_states)
        self._owners = self._states.add(pairs[:, :width])
        # A last entry, which allows everything, serves the number -1.
        self._allowed = torch.constant_pad_nd(pairs[:, width:], (0, 0, 0, 1), 1) > 0
        self._counts = torch.constant_pad_nd(counts, (0, 1), 1).to(pairs)
        self._sizes = torch.constant_pad_nd(self._owners.bincount(), (0, 1), 1)
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def best(self, states: Tensor, q: Tensor) -> Tensor:
        """From Q (n, A) at `states` to (n,)."""
        if self._last is None or self._last[0] is not states:
            self._last = states, *self._entries(states)
        _, rows, entries = self._last
        maxima = q[rows].masked_fill(~self._allowed[entries], -math.inf).amax(1)
        counts = self._counts[entries]
        zeros = q.new_zeros(len(q))
        return zeros.index_add(0, rows, counts * maxima) / zeros.index_add(0, rows, counts)

    def freeze(self, exact: bool) -> dict[str, Tensor]:
        """Each state with all the actions ever allowed there. Unless `exact`, a sample of them."""
        states = self._states.rows
        each = self._allowed[:-1].to(self._counts)
        ever = each.new_zeros(len(states), each.shape[1]).index_add(0, self._owners, each) > 0
        rows = thin(torch.arange(len(states)), len(states) if exact else NEIGHBOURS)
        return {"states": states[rows], "allowed": ever[rows]}

    def _entries(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """One pair of a row of `states` and an entry for each mask of that row."""
        numbers = self._states.find(states)
        reached = self._states.rows
        if len(reached) and (numbers < 0).any():
            sample = thin(torch.arange(len(reached)), NEIGHBOURS).to(numbers)
            found = nearest(self._kernel, states[numbers < 0], reached[sample])
            numbers[numbers < 0] = torch.constant_pad_nd(sample, (0, 1), -1)[found]
        sizes = self._sizes[numbers]
        firsts = (self._sizes.cumsum(0) - self._sizes)[numbers]
        rows = torch.arange(len(states)).to(numbers).repeat_interleave(sizes)
        return rows, (firsts - sizes.cumsum(0) + sizes)[rows] + torch.arange(len(rows)).to(rows)


def nearest(kernel: Covariance, states: Tensor, known: Tensor) -> Tensor:
    """The row of `known` that is most alike, or `len(known)` if the kernel is 0 for all."""
    scale = kernel.diagonal(known).sqrt()
    parts = pieces(states)
    alike = (
        torch.constant_pad_nd(kernel.matrix(part, known) / scale, (0, 1), 1e-30) for part in parts
    )
    return torch.cat([part.argmax(1) for part in alike])
