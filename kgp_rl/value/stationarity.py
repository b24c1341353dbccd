"""A test of whether pooled data contradict each other across stages."""

import math
import warnings

import torch

from kgp_rl.errors import StageDependenceWarning
from kgp_rl.gp.kernels.factory import StateActionCovariance
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch


class StageCheck:
    """Looks each time the data have doubled, and warns once."""

    def __init__(self) -> None:
        self.due: float = constants.FIRST_STAGE_CHECK

    def update(self, data: Batch, kernel: StateActionCovariance) -> None:
        if data.size < self.due:
            return
        self.due = 2 * data.size
        latest = data.rows(slice(-constants.STAGE_CHECK_SAMPLE, None))
        if contradiction(latest, kernel) > constants.STAGE_CHECK_Z:
            self.due = math.inf
            message = (
                "The same state and action lead to different outcomes at different steps, so "
                "pooling the stages is wrong here. Set agent.pooled=false, or add the time to "
                "the observation."
            )
            warnings.warn(message, StageDependenceWarning, stacklevel=1)


def contradiction(data: Batch, kernel: StateActionCovariance) -> float:
    """The z-score of a paired test, which is about 0 or less if the stage does not matter.

    Each decision is matched with its nearest one at the same stage, and its nearest at another.
    Where the second is at least as near, its outcome should be no further off than the first's.
    """
    gram = kernel.matrix(data.inputs, data.inputs)
    roots = gram.diagonal().sqrt().clamp_min(1e-150)
    near = gram.div_(roots).div_(roots[:, None]).fill_diagonal_(-math.inf)
    # Ties are broken at random, so that a few early rows are not everybody's match.
    noise = torch.rand(near.shape, generator=torch.Generator().manual_seed(0)).to(near)
    near.add_(noise.mul_(1e-12))
    same = data.stages == data.stages[:, None]
    (same_near, same_row), (other_near, other_row) = (
        near.masked_fill(mask, -math.inf).max(1) for mask in (~same, same)
    )
    usable = (other_near >= same_near - 1e-11) & (same_near > 0.9)

    def score(outcomes: torch.Tensor) -> float:
        scaled = outcomes / outcomes.std(0).clamp_min(1e-150)
        other, own = ((scaled - scaled[rows]).norm(dim=1)[usable] for rows in (other_row, same_row))
        return ((other - own).sum() / (other - own).norm().clamp_min(1e-6)).item()

    return max(score(data.next_states), score(data.rewards[:, None]))
