"""The kernel's inputs and hyperparameters, and the matrices that they stand for.

Each input z_i is one signal at one lag. The kernel is the sum of

    z' P z                                   linear, with a memory that fades
    height x exp(-|A'(z - z')|^2 / 2)        an RBF on one weighted average of each signal's lags
    1                                        a constant
    drift x (HEAD_START + min(t, t'))        a random walk within each episode: the load

P is zero between signals, and within one it is slope^2 exp(-(i + j) / 2 fading - |i - j| /
likeness) for lags i and j: the DC kernel of regularised system identification. Without lags this
is an ARD linear kernel plus an ARD RBF.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model import constants

IGNORED = 1e30
"""The scale of an input that has not varied."""
OFF = -30.0
"""The log std of a part that is switched off."""
LAGS_PER_UNIT = 3
"""The unit of `Prior.centres`, which gives them a wider prior than the logarithms have."""


def spread_of(x: Array) -> Array:
    """Each column's std, or IGNORED."""
    std = x.std(0)
    return np.where(std > 1e-9 * np.abs(x).max(0), std, IGNORED)


@dataclass
class Inputs:
    """z = (x - centre) / scale @ mixing. Column i of z is signal `signals[i]` at `lags[i]`."""

    centre: Array
    scale: Array
    mixing: Array | None
    """None stands for the identity."""
    signals: Indices
    lags: Indices

    @classmethod
    def plain(cls, centre: Array, scale: Array) -> "Inputs":
        return cls(centre, scale, None, np.arange(len(scale)), np.zeros(len(scale), int))

    def __call__(self, x: Array) -> Array:
        standard = (x - self.centre) / self.scale
        return standard if self.mixing is None else standard @ self.mixing

    def pulled_back(self, matrix: Array) -> Array:
        """A linear map of z, as one of (x - centre) / scale."""
        return matrix if self.mixing is None else self.mixing @ matrix

    @cached_property
    def members(self) -> Array:
        """(inputs, signals): 1 where the input belongs to the signal."""
        return np.eye(self.signals.max() + 1)[self.signals]


@dataclass
class Prior:
    """Logarithms, apart from `centres`. Each array has one entry for each signal."""

    lengths: Array
    slopes: Array
    fading: Array
    likeness: Array
    centres: Array
    """With `widths`, the bell curve over the lags that the RBF averages with."""
    widths: Array
    smooth: float
    """The RBF's std."""
    noise: float
    drift: float
    """The std of the load's step, over that of the noise."""

    @classmethod
    def default(cls, signals: int) -> "Prior":
        """A smooth function, most of whose variance is linear, with a memory of a few steps."""
        each = [math.log(1.5 * signals**0.5), -math.log(signals) / 2, 1.2, 1.0, 0.0, 0.5]
        return cls.of(np.r_[np.repeat(each, signals), -1.0, -3.0, -4.0])

    @classmethod
    def of(cls, vector: Array) -> "Prior":
        return cls(*vector[:-3].reshape(6, -1).copy(), *vector[-3:].tolist())

    def vector(self) -> Array:
        return np.hstack([getattr(self, field.name) for field in fields(self)])

    @property
    def height(self) -> float:
        return math.exp(2 * self.smooth) if self.smooth > OFF else 0.0

    @property
    def noise_variance(self) -> float:
        return constants.NOISE_FLOOR + math.exp(2 * self.noise)

    @property
    def drift_variance(self) -> float:
        return math.exp(2 * (self.noise + self.drift))


class Matrices:
    """P as `linear` and A as `averages`."""

    def __init__(self, prior: Prior, inputs: Inputs) -> None:
        own = inputs.signals
        lags = inputs.lags
        self._members = inputs.members
        self._faded = lags * np.exp(-prior.fading[own])
        self._apart = np.abs(lags[:, None] - lags) * np.exp(-prior.likeness[own])
        sizes = np.exp(prior.slopes[own] - self._faded / 2)
        self.linear = np.outer(sizes, sizes) * np.exp(-self._apart) * (own[:, None] == own)
        self._widths = np.exp(prior.widths[own])
        self._offsets = (lags - LAGS_PER_UNIT * prior.centres[own]) / self._widths
        bell = np.exp(-np.minimum(self._offsets**2, 200))
        self._shares = bell / self._signal_sums(bell)
        self.averages = self._members * (self._shares * np.exp(-prior.lengths[own]))[:, None]

    def gradient(self, in_linear: Array, in_averages: Array) -> Array:
        """From a loss's gradients in P and in A to that in the six arrays of `Prior`, joined."""
        linear = in_linear * self.linear
        averages = (in_averages * self.averages).sum(1)
        sizes = linear.sum(1)
        bell = 2 * self._offsets * (averages - self._shares * self._signal_sums(averages))
        each = [-averages, 2 * sizes, sizes * self._faded, (linear * self._apart).sum(1)]
        each += [bell * LAGS_PER_UNIT / self._widths, bell * self._offsets]
        return (np.array(each) @ self._members).ravel()

    def _signal_sums(self, values: Array) -> Array:
        return self._members @ (values @ self._members)


def unit_rbf(a: Array, b: Array) -> Array:
    exponents = a @ b.T - (a * a).sum(1)[:, None] / 2 - (b * b).sum(1) / 2
    return np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)
