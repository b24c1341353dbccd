"""A random MDP that satisfies assumption 2.1 of [P]."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from kgp_rl.envs.finite import GridMDP, grid_points
from kgp_rl.utils.options import check

LENGTHSCALE = 0.5
"""The length-scale of the kernel l, on states in [0, 1]^2."""
MIXTURES = 4
"""The number of fixed distributions that each P(. | s, a) mixes."""
STAGE_CYCLE = 5
"""With `stage_dependent`, the dynamics repeat after this many stages, which is the horizon."""


class KernelMDP(GridMDP):
    """P(. | s, a) mixes four fixed distributions, with weights that are smooth in s.

    Let l be the Matern 3/2 kernel of length-scale 0.5, and k = l x [a = a']. On finitely many
    points their Gram matrices L and K are invertible, so mu(z) = sum_s' P(s' | z) l(., s') lies
    in the vector-valued RKHS, with the norm U^2 = trace(K^-1 P L P^T). `embedding_norm` is the
    largest U over the stages. Rewards are deterministic and in [0, 1].

    With `stage_dependent`, each of five stages has dynamics of its own, so pooling is wrong.
    """

    def __init__(
        self,
        seed: int = 0,
        size: int = 4,
        actions: int = 3,
        stage_dependent: bool = False,
        render_mode: None = None,
    ) -> None:
        rng = np.random.default_rng(check("seed", seed, int, least=0))
        size = check("size", size, int, least=2, below=21)
        actions = check("actions", actions, int, least=2)
        stages = STAGE_CYCLE if check("stage_dependent", stage_dependent, bool) else 1
        states = grid_points(size)
        r = 3**0.5 * cdist(states, states) / LENGTHSCALE
        gram = (1 + r) * np.exp(-r)
        root = np.linalg.cholesky(gram)  # root @ normal numbers is a smooth function of the state

        rewards = root @ rng.standard_normal((len(states), actions))
        rewards = (rewards - rewards.min()) / np.ptp(rewards)
        moves = np.empty((stages, len(states), actions, len(states)))
        for stage in range(stages):
            components = rng.dirichlet(np.full(len(states), 0.1), MIXTURES)
            logits = root @ rng.standard_normal((actions, len(states), MIXTURES))
            moves[stage] = (softmax(2 * logits, axis=-1) @ components).swapaxes(0, 1)
        squared_norms = np.einsum(
            "st,hsau,uv,htav->h", np.linalg.inv(gram), moves, gram, moves, optimize=True
        )
        self.embedding_norm = float(squared_norms.max() ** 0.5)
        payoffs = np.broadcast_to(rewards[..., None], moves.shape[1:])
        super().__init__(size, moves, payoffs, np.full(len(states), 1 / len(states)), render_mode)
