"""A test of whether pooled data contradict each other across stages."""

import math
import warnings

import torch
from torch import Tensor

from kgp_rl.errors import StageDependenceWarning
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.value.batch import Batch

FIRST_CHECK = 100
"""Fewer decisions hold too few close pairs."""
SAMPLE = 1000
"""The test reads only so many of the latest decisions, since its cost is quadratic in them."""
THRESHOLD = 5.0
"""The test is repeated, so it asks for a z-score that chance never gives."""
ALIKE = 0.9
"""Two decisions count as the same state and action if the kernel correlates them by more."""


def check_pooling(data: Batch, kernel: StateActionCovariance) -> float:
    """Warn if the stage matters. Return the size of the data at which to test again.

    That is twice their size now, or never after a warning.
    """
    if contradiction(data.rows(slice(-SAMPLE, None)), kernel) > THRESHOLD:
        message = (
            "The same state and action lead to different outcomes at different steps, so "
            "pooling the stages is wrong here. Set agent.pooled=false, or add the time to "
            "the observation."
        )
        warnings.warn(message, StageDependenceWarning, stacklevel=1)
        return math.inf
    return 2 * data.size


def contradiction(data: Batch, kernel: StateActionCovariance) -> float:
    """The z-score of a paired test, which is about 0 or less if the stage does not matter.

    Each decision is matched with its nearest one at the same stage, and its nearest at another.
    Where the second is at least as near, its outcome should be no further off than the first's.
    """
    gram = kernel.matrix(data.inputs, data.inputs)
    stds = gram.diagonal().sqrt().clamp_min(1e-150)
    correlations = gram.div_(stds).div_(stds[:, None]).fill_diagonal_(-math.inf)
    # Ties are broken at random, so that a few early rows are not everybody's match.
    noise = torch.rand(gram.shape, generator=torch.Generator().manual_seed(0)).to(gram)
    correlations.add_(noise.mul_(1e-12))
    same_stage = data.stages == data.stages[:, None]
    within = correlations.masked_fill(~same_stage, -math.inf).max(1)
    across = correlations.masked_fill(same_stage, -math.inf).max(1)
    usable = (across.values >= within.values - 1e-11) & (within.values > ALIKE)

    def z_score(outcomes: Tensor) -> float:
        scaled = outcomes / outcomes.std(0).clamp_min(1e-150)
        gap_across = (scaled - scaled[across.indices]).norm(dim=1)
        gap_within = (scaled - scaled[within.indices]).norm(dim=1)
        excess = (gap_across - gap_within)[usable]
        return (excess.sum() / excess.norm().clamp_min(1e-6)).item()

    return max(z_score(data.next_states), z_score(data.rewards[:, None]))
