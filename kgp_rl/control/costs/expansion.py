"""A concave quadratic model of any reward function, from its values alone."""

from collections.abc import Callable

import numpy as np

from kgp_rl.control.costs.base import Quadratic
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.utils.differences import values_around

STEP = 0.003
"""Of the finite differences, as a share of each input's spread."""

REACHES = 0.01 * 2.7 ** np.arange(8)
"""How far uphill the reward is probed, in spreads of an input."""


class Expansion:
    """Differentiates `function`, from (n, k) to (n,), only in the inputs that it depends on.

    `samples` are typical inputs, and `scale` their spread, with 0 for an input to leave alone.
    """

    def __init__(self, function: Callable[[Array], Array], samples: Array, scale: Array) -> None:
        self._function = function
        # Mixing the samples' columns also reaches places that the plant has not visited.
        mixed = np.random.default_rng(0).permuted(samples, axis=0)
        samples = np.vstack([samples, mixed])
        values = function(samples)
        moves = np.diag(scale)
        up = values_around(function, samples, moves) - values[:, None]
        effects = np.abs(up).mean(0)

        self.inputs = (effects > 1e-3 * effects.max()).nonzero()[0]
        """Those that the function depends on."""

        self._moves = moves[self.inputs]
        self._scale = scale[self.inputs]
        self._pairs = self._interacting(
            samples[::4], values[::4], up[::4, self.inputs], effects[self.inputs]
        )

    def __call__(self, x: Array) -> Quadratic:
        """Around each row of `x`, in the `inputs`."""
        i, j = self._pairs
        count = len(self.inputs)
        # The function is called once for all the differences. They are per spread until the end.
        moves = STEP * self._moves
        stencil = np.vstack([np.zeros(x.shape[1]), moves, -moves, moves[i] + moves[j]])
        around = values_around(self._function, x, stencil)
        values = around[:, 0]
        up, down, both = np.split(around[:, 1:] - values[:, None], [count, 2 * count], 1)
        slopes = (up - down) / (2 * STEP)

        curvatures = np.zeros((len(x), count, count))
        diagonal = curvatures.reshape(len(x), -1)[:, :: count + 1]  # a view
        diagonal[:] = np.maximum(-(up + down) / STEP**2, 0)
        if len(i):
            curvatures[:, i, j] = curvatures[:, j, i] = (up[:, i] + up[:, j] - both) / STEP**2
            eigenvalues, axes = np.linalg.eigh(curvatures)
            curvatures[:] = (axes * np.maximum(eigenvalues, 0)[:, None]) @ axes.mT
        np.maximum(diagonal, self._secant(x, values, slopes), out=diagonal)
        scale = self._scale
        return Quadratic(values, slopes / scale, curvatures / np.outer(scale, scale))

    def _interacting(
        self, samples: Array, values: Array, up: Array, effects: Array
    ) -> tuple[Indices, Indices]:
        """The pairs (i, j) of `inputs` whose joint effect is not the sum of their own, `up`."""
        i, j = np.triu_indices(len(self.inputs), 1)
        moves = self._moves[i] + self._moves[j]
        both = values_around(self._function, samples, moves) - values[:, None]
        interactions = np.abs(both - up[:, i] - up[:, j]).mean(0)
        large = interactions > 0.05 * np.sqrt(effects[i] * effects[j])
        return i[large], j[large]

    def _secant(self, x: Array, values: Array, slopes: Array) -> Array:
        """For each input, the curvature of the parabola that comes back down where the reward does.

        That is exact for a quadratic. For -|error|, which has no curvature of its own, it puts the
        parabola's top at the tip.
        """
        probes = np.repeat(x[:, None], len(self.inputs) * len(REACHES), 1)
        probes = probes.reshape(len(x), len(self.inputs), len(REACHES), x.shape[1])
        for k, column in enumerate(self.inputs):
            probes[:, k, :, column] += np.sign(slopes[:, k, None]) * (self._scale[k] * REACHES)
        rises = self._function(probes.reshape(-1, x.shape[1])).reshape(probes.shape[:3])
        rises -= values[:, None, None]

        # Interpolate between the last probe above the value at x and the first below it.
        fallen = rises < 0
        first = np.maximum(fallen.argmax(2), 1)
        above = np.take_along_axis(rises, first[..., None] - 1, 2)[..., 0]
        below = np.take_along_axis(rises, first[..., None], 2)[..., 0]
        share = np.clip(above / np.maximum(above - below, 1e-300), 0, 1)
        reach = REACHES[first - 1] + share * (REACHES[first] - REACHES[first - 1])
        return 2 * np.abs(slopes) / np.where(fallen.any(2), reach, REACHES[-1])
