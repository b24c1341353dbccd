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
"""A state that was never reached finds its nearest among at most so many that were."""


class Masks:
    """A state that was reached with several masks gets the mean of their maxima, by frequency.

    Any other state takes the masks of the most alike that was reached, and none if there is none.
    An *entry* is a distinct pair of a state and a mask. The entries are sorted by state.
    """

    def __init__(self, data: Batch, kernel: Covariance) -> None:
        has_mask = (data.alive > 0) & (data.allowed.sum(1) > 0)
        width = data.next_states.shape[1]
        entries = torch.cat([data.next_states, data.allowed], 1)[has_mask]
        entries, visits = entries.unique(dim=0, return_counts=True)
        self._kernel = kernel
        self._states = Distinct(data.next_states)
        self._state_of_entry = self._states.add(entries[:, :width])
        # A last entry, which allows everything, serves the state number -1.
        self._allowed = torch.constant_pad_nd(entries[:, width:], (0, 0, 0, 1), 1) > 0
        self._visits = torch.constant_pad_nd(visits, (0, 1), 1).to(entries)
        self._entries_per_state = torch.constant_pad_nd(self._state_of_entry.bincount(), (0, 1), 1)
        self._last_states: Tensor | None = None

    def best(self, states: Tensor, q: Tensor) -> Tensor:
        """From Q (n, A) at `states` to (n,)."""
        if self._last_states is not states:
            self._last_entries = self._entries(states)
            self._last_states = states
        rows, entries = self._last_entries
        maxima = q[rows].masked_fill(~self._allowed[entries], -math.inf).amax(1)
        visits = self._visits[entries]
        zeros = q.new_zeros(len(q))
        return zeros.index_add(0, rows, visits * maxima) / zeros.index_add(0, rows, visits)

    def freeze(self, exact: bool) -> dict[str, Tensor]:
        """Each state with all the actions ever allowed there. Unless `exact`, a sample of them."""
        states = self._states.rows
        if not len(states):
            return {}
        allowed = self._allowed[:-1].to(self._visits)
        zeros = allowed.new_zeros(len(states), allowed.shape[1])
        ever_allowed = zeros.index_add(0, self._state_of_entry, allowed) > 0
        rows = thin(torch.arange(len(states)), len(states) if exact else NEIGHBOURS)
        return {"states": states[rows], "allowed": ever_allowed[rows]}

    def _entries(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """For each mask of each of `states`: that state's row in `states`, and the mask's entry."""
        numbers = self._states.find(states)
        reached = self._states.rows
        unknown = numbers < 0
        if len(reached) and unknown.any():
            sample = thin(torch.arange(len(reached)), NEIGHBOURS).to(numbers)
            found = _nearest(self._kernel, states[unknown], reached[sample])
            numbers[unknown] = torch.constant_pad_nd(sample, (0, 1), -1)[found]
        sizes = self._entries_per_state[numbers]
        first_entries = (self._entries_per_state.cumsum(0) - self._entries_per_state)[numbers]
        rows = torch.arange(len(states)).to(numbers).repeat_interleave(sizes)
        place_in_state = torch.arange(len(rows)).to(rows) - (sizes.cumsum(0) - sizes)[rows]
        return rows, first_entries[rows] + place_in_state


def allowed_at(frozen: dict[str, Tensor], kernel: Covariance, states: Tensor) -> Tensor:
    """The masks (n, A) of the most alike states, from the result of `Masks.freeze`."""
    everything = torch.ones_like(frozen["allowed"][:1])
    return torch.cat([frozen["allowed"], everything])[_nearest(kernel, states, frozen["states"])]


def _nearest(kernel: Covariance, states: Tensor, known: Tensor) -> Tensor:
    """The row of `known` that is most alike, or `len(known)` if the kernel is 0 for all."""
    scale = kernel.diagonal(known).sqrt()
    found = []
    for part in pieces(states):
        likeness = kernel.matrix(part, known) / scale
        found.append(torch.constant_pad_nd(likeness, (0, 1), 1e-30).argmax(1))
    return torch.cat(found)
