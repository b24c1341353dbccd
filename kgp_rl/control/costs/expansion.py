"""A concave quadratic model of any reward function, from its values alone."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from kgp_rl.core.arrays import Array

STEP = 0.003
"""Of the finite differences, as a share of each input's spread."""
REACHES = 0.01 * 2.7 ** np.arange(8)
"""How far uphill the reward is probed, likewise."""


class Expansion:
    """Differentiates `function`, from (n, k) to (n,), only in the inputs that it reads.

    `samples` are typical inputs, and `scale` their spread, with 0 for an input to leave alone.
    """

    def __init__(self, function: Callable[[Array], Array], samples: Array, scale: Array) -> None:
        self._function = function
        moves = np.diag(scale)
        # Mixing the samples' columns also reaches places that the plant has not visited.
        mixed = np.random.default_rng(0).permuted(samples, axis=0)
        samples = np.vstack([samples, mixed])
        base = function(samples)[:, None]
        alone = self._at(samples, moves) - base
        sizes = np.abs(alone).mean(0)
        self.inputs = (sizes > 1e-3 * sizes.max()).nonzero()[0]
        self._moves = moves[self.inputs]
        self._scale = scale[self.inputs]
        both_ways = np.abs([alone, self._at(samples, -moves) - base])[..., self.inputs]
        self.hinged = self.inputs[(both_ways < 1e-6 * sizes[self.inputs]).any((0, 1))]
        """The inputs in which it is flat up to a kink."""
        dips = (base + base[::-1])[:, 0] / 2 - function((samples + samples[::-1]) / 2)
        self.concave = bool(dips.max() <= 1e-6 * sizes.max())
        i, j = np.array(list(combinations(range(len(self.inputs)), 2)), int).reshape(-1, 2).T
        alone = alone[::4, self.inputs]
        sizes = sizes[self.inputs]
        both = self._at(samples[::4], self._moves[i] + self._moves[j]) - base[::4]
        joint = np.abs(both - alone[:, i] - alone[:, j]).mean(0) > 0.05 * np.sqrt(
            sizes[i] * sizes[j]
        )
        self._pairs = i[joint], j[joint]

    def __call__(self, x: Array) -> tuple[Array, Array, Array]:
        """The values, the gradient (n, k) in `inputs`, and minus a Hessian (n, k, k)."""
        (i, j) = self._pairs
        count = len(self.inputs)
        moves = STEP * self._moves
        near = self._at(x, np.vstack([np.zeros(x.shape[1]), moves, -moves, moves[i] + moves[j]]))
        base = near[:, :1]
        up, down, both = np.split(near[:, 1:] - base, [count, 2 * count], 1)
        slope = (up - down) / (2 * STEP)
        bend = -(up + down) / STEP**2
        curvature = np.zeros((len(x), count, count))
        diagonal = curvature.reshape(len(x), -1)[:, :: count + 1]
        diagonal[:] = np.maximum(bend, 0)
        if len(i):
            curvature[:, i, j] = curvature[:, j, i] = (up[:, i] + up[:, j] - both) / STEP**2
            sizes, axes = np.linalg.eigh(curvature)
            curvature[:] = (axes * np.maximum(sizes, 0)[:, None]) @ axes.mT
        np.maximum(diagonal, self._secant(x, base, slope), out=diagonal)
        return base[:, 0], slope / self._scale, curvature / np.outer(self._scale, self._scale)

    def _secant(self, x: Array, base: Array, slope: Array) -> Array:
        """For each input, the curvature of the parabola that comes back down where the reward does.

        That is exact for a quadratic. For -|error|, which has no curvature of its own, it puts the
        parabola's top at the tip.
        """
        probes = np.repeat(x[:, None], len(self.inputs) * len(REACHES), 1)
        probes = probes.reshape(len(x), len(self.inputs), len(REACHES), x.shape[1])
        for k, column in enumerate(self.inputs):
            probes[:, k, :, column] += np.sign(slope[:, k, None]) * (self._scale[k] * REACHES)
        rises = self._function(probes.reshape(-1, x.shape[1])).reshape(probes.shape[:3])
        rises -= base[..., None]
        fallen = rises < 0
        at = np.maximum(fallen.argmax(2), 1)
        before, after = (np.take_along_axis(rises, (at - k)[..., None], 2)[..., 0] for k in (1, 0))
        share = np.clip(before / np.maximum(before - after, 1e-300), 0, 1)
        reach = REACHES[at - 1] + share * (REACHES[at] - REACHES[at - 1])
        return 2 * np.abs(slope) / np.where(fallen.any(2), reach, REACHES[-1])

    def _at(self, x: Array, moves: Array) -> Array:
        return self._function((x[:, None] + moves).reshape(-1, x.shape[1])).reshape(len(x), -1)
