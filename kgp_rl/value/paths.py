"""Posterior sampling: paths of a surrogate's posterior, less its mean, by Matheron's rule.

A path is one of the prior, less the posterior mean that noisy readings of it at the data give.
"""

import math

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.features import COUNT, random_features
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import Lookup, Surrogate

PATHS = 4
"""The largest of 4 draws lies about one std above the mean, so beta means what it does for UCB."""


class Paths:
    """Functions of the state and the action. Stages that share a surrogate share these."""

    def __init__(
        self,
        surrogate: Surrogate,
        kernels: Kernels,
        grid: Tensor,
        seed: list[int],
        count: int = PATHS,
    ) -> None:
        self._surrogate = surrogate
        self._seed = seed
        rng = np.random.default_rng(seed)
        self._width = kernels.product.state_dim
        self._of_states = random_features(kernels.state, grid.new_zeros(1, self._width), rng)
        self._of_actions = random_features(kernels.action, grid, rng)
        self._mixes = grid.new_tensor(rng.normal(size=(count, COUNT)) / math.sqrt(COUNT))
        self._on_grid = self._mixes[:, :, None] * self._of_actions(grid).T
        self._weights = surrogate.path_weights(self._prior, count, rng)
        self._last: tuple[Tensor, Tensor] | None = None

    def __call__(self, states: Tensor, weights: Tensor) -> Tensor:
        """(paths, n, A). A network's paths depend on the stage's `weights`."""
        if self._last is None or self._last[0] is not states or not self._surrogate.has_one_path:
            prior = self._of_states(states) @ self._on_grid
            self._last = states, self._surrogate.paths(states, prior, self._weights, weights)
        return self._last[1]

    def reader(self, ridge: float) -> "PathReader":
        return PathReader(self, self._surrogate.lookup(self._weights), ridge)

    def _prior(self, inputs: Tensor) -> Tensor:
        """(n, paths) at rows of a state and an action."""
        states, actions = inputs.tensor_split([self._width], 1)
        return (self._of_states(states) * self._of_actions(actions)) @ self._mixes.T


class PathReader:
    """The paths at one state at a time, conditioned on the decisions made since the plan."""

    def __init__(self, paths: Paths, lookup: Lookup, ridge: float) -> None:
        self._paths = paths
        self._lookup = lookup
        self._noise = math.sqrt(ridge)
        self._rng = np.random.default_rng([*paths._seed, 1])

    @torch.inference_mode()
    def at(self, state: Array) -> Array:
        """(paths, A)."""
        features = self._paths._of_states(self._paths._mixes.new_tensor(state[None]))
        priors = (features @ self._paths._on_grid)[:, 0].numpy(force=True)
        return priors + [self._lookup.predict(state, k)[0] for k in range(len(priors))]

    @torch.inference_mode()
    def add(self, state: Array, action: Array) -> None:
        point = self._paths._mixes.new_tensor(np.r_[state, action][None])
        prior = self._paths._prior(point).numpy(force=True)[0]
        self._lookup.add(state, action, -self._rng.normal(prior, self._noise))
