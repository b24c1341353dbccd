"""The slippery grid of [P] section 10."""

import numpy as np

from kgp_rl.envs.finite import GridMDP
from kgp_rl.utils.options import check

UP_RIGHT_DOWN_LEFT = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class GridWorld(GridMDP):
    """Walk from a corner to the opposite one. A step pays 1 if it ends there, and -0.01 if not.

    The goal does not absorb. With probability `slip`, the action is drawn from all four.
    """

    def __init__(self, size: int = 5, slip: float = 0.1, render_mode: None = None) -> None:
        size = check("size", size, int, least=2, below=41)
        slip = check("slip", slip, float, least=0, below=1)
        cells = np.indices((size, size)).reshape(2, -1).T
        neighbours = (cells[:, None] + UP_RIGHT_DOWN_LEFT).clip(0, size - 1) @ [size, 1]
        one_hot = np.eye(size**2)
        intended = one_hot[neighbours]  # (S, A, S)
        moves = (1 - slip) * intended + slip * intended.mean(1, keepdims=True)
        start = one_hot[0]
        goal = one_hot[-1]
        payoffs = np.broadcast_to(np.where(goal, 1.0, -0.01), moves.shape)
        super().__init__(size, moves[None], payoffs, start, render_mode)
