"""Posterior sampling: paths of a surrogate's posterior, less its mean, by Matheron's rule.

A path of the posterior is a path of the prior, less the posterior mean that noisy readings of that
path at the data would give.

BoTorch's `draw_matheron_paths` does not serve here. It takes only BoTorch's own models, and has no
features for a product of kernels, which every kernel over a state and an action is.
"""

import math

import numpy as np
import torch
from torch import Tensor

from kgp_rl.core.arrays import Array
from kgp_rl.gp.kernels.features import COUNT, random_features
from kgp_rl.value.scales import Kernels
from kgp_rl.value.surrogates.base import Surrogate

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
        self.surrogate = surrogate
        self.seed = seed
        rng = np.random.default_rng(seed)
        self._state_dim = kernels.product.state_dim
        like = grid.new_zeros(1, self._state_dim)
        self._state_features = random_features(kernels.state, like, rng)
        self._action_features = random_features(kernels.action, grid, rng)
        self._coefficients = grid.new_tensor(rng.normal(size=(count, COUNT)) / math.sqrt(COUNT))
        self._on_grid = self._coefficients[:, :, None] * self._action_features(grid).T
        self.corrections = surrogate.path_weights(self.prior_at_pairs, count, rng)
        """The surrogate's weights that turn each path of the prior into one of the posterior."""
        self._last_states: Tensor | None = None

    def __call__(self, states: Tensor, weights: Tensor) -> Tensor:
        """The paths (count, n, A). Those of a network depend on the stage's `weights`."""
        if self._last_states is not states or self.surrogate.paths_depend_on_weights:
            prior = self.prior_on_grid(states)
            self._last_paths = self.surrogate.paths(states, prior, self.corrections, weights)
            self._last_states = states
        return self._last_paths

    def prior_on_grid(self, states: Tensor) -> Tensor:
        """The prior's paths (count, n, A), for every action."""
        return self._state_features(states) @ self._on_grid

    def prior_at_pairs(self, inputs: Tensor) -> Tensor:
        """The prior's paths (n, count), at rows of a state and an action."""
        states, actions = inputs.tensor_split([self._state_dim], 1)
        features = self._state_features(states) * self._action_features(actions)
        return features @ self._coefficients.T


class RefreshedPaths:
    """The paths at one state at a time, conditioned on the decisions made since the plan."""

    def __init__(self, paths: Paths, ridge: float) -> None:
        self._paths = paths
        self._lookup = paths.surrogate.lookup(paths.corrections)
        self._noise = math.sqrt(ridge)
        self._rng = np.random.default_rng([*paths.seed, 1])

    @torch.inference_mode()
    def at(self, state: Array) -> Array:
        """The paths (count, A)."""
        point = self._paths.corrections.new_tensor(state[None])
        priors = self._paths.prior_on_grid(point)[:, 0].numpy(force=True)
        return priors + [self._lookup.predict(state, k)[0] for k in range(len(priors))]

    @torch.inference_mode()
    def add(self, state: Array, action: Array) -> None:
        point = self._paths.corrections.new_tensor(np.r_[state, action][None])
        prior = self._paths.prior_at_pairs(point).numpy(force=True)[0]
        self._lookup.add(state, action, -self._rng.normal(prior, self._noise))
