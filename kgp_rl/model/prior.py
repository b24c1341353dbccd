"""The kernel's inputs and hyperparameters, and the matrices that they stand for.

Each input z_i is one signal at one lag. The kernel is the sum of

    z' P z                                   linear, with a memory that fades
    height x exp(-|A'(z - z')|^2 / 2)        an RBF on one weighted average of each signal's lags
    1                                        a constant
    drift x (INITIAL_WALK_STEPS + min(t, t'))    the disturbance: a random walk in each episode

P is zero between signals, and within one it is slope^2 exp(-(i + j) / 2 fading - |i - j| /
likeness) for lags i and j: the DC kernel of regularised system identification. Without lags this
is an ARD linear kernel plus an ARD RBF.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from kgp_rl.core.arrays import Array, Indices
from kgp_rl.model.constants import NOISE_FLOOR

IGNORED = 1e30
"""The scale of an input that has not varied. Dividing by it removes the input."""
OFF = -30.0
"""The log std of a part of the kernel that is switched off."""
LAGS_PER_UNIT = 3
"""The unit of `Prior.centres`, which gives them a wider prior than the logarithms have."""


def spread_of(x: Array) -> Array:
    """Each column's std, or IGNORED if it varies only by rounding."""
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
        """Each column of x is a signal of its own, without lags."""
        return cls(centre, scale, None, np.arange(len(scale)), np.zeros(len(scale), int))

    @classmethod
    def of_signals(cls, centre: Array, scale: Array, signals: list[Array]) -> "Inputs":
        """Each of `signals` is a matrix (lags, d) that takes its values from a standardised x."""
        counts = [len(signal) for signal in signals]
        numbers = np.arange(len(signals)).repeat(counts)
        lags = np.hstack([np.arange(count) for count in counts])
        return cls(centre, scale, np.vstack(signals).T.copy(), numbers, lags)

    def __call__(self, x: Array) -> Array:
        standard = x - self.centre
        standard /= self.scale
        return standard if self.mixing is None else standard @ self.mixing

    def pulled_back(self, matrix: Array) -> Array:
        """A linear map of z, as one of (x - centre) / scale."""
        return matrix if self.mixing is None else self.mixing @ matrix

    @cached_property
    def members(self) -> Array:
        """(inputs, signals): 1 where the input belongs to the signal."""
        return np.eye(self.signals.max() + 1)[self.signals]

    def default_prior(self) -> "Prior":
        return Prior.default(self.members.shape[1])


@dataclass
class Prior:
    """The kernel's hyperparameters, as logarithms apart from `centres`.

    Each array has one entry for each signal.
    """

    lengths: Array
    """The RBF's length scales."""
    slopes: Array
    """The std of the linear kernel's coefficient at lag 0."""
    fading: Array
    """The lags over which the coefficients' variance falls by a factor of e."""
    likeness: Array
    """The lags over which their correlation does."""
    centres: Array
    """With `widths`, the bell curve over the lags that the RBF averages with."""
    widths: Array
    smooth: float
    """The RBF's std."""
    noise: float
    """The noise's std."""
    drift: float
    """The std of the disturbance's step, over that of the noise."""

    @classmethod
    def default(cls, signals: int) -> "Prior":
        """A smooth function, most of whose variance is linear, with a memory of a few steps."""
        return cls(
            lengths=np.full(signals, math.log(1.5 * signals**0.5)),
            slopes=np.full(signals, -math.log(signals) / 2),
            fading=np.full(signals, 1.2),
            likeness=np.full(signals, 1.0),
            centres=np.zeros(signals),
            widths=np.full(signals, 0.5),
            smooth=-1.0,
            noise=-3.0,
            drift=-4.0,
        )

    @classmethod
    def of(cls, vector: Array) -> "Prior":
        """The inverse of `vector`."""
        arrays = vector[:-3].reshape(6, -1).copy()
        return cls(*arrays, *vector[-3:].tolist())

    def vector(self) -> Array:
        """All the fields in their order, as the optimiser sees them."""
        return np.hstack([getattr(self, field.name) for field in fields(self)])

    @property
    def height(self) -> float:
        """The RBF's variance."""
        return math.exp(2 * self.smooth) if self.smooth > OFF else 0.0

    @property
    def noise_variance(self) -> float:
        return NOISE_FLOOR + math.exp(2 * self.noise)

    @property
    def drift_variance(self) -> float:
        return math.exp(2 * (self.noise + self.drift))


class Matrices:
    """P (inputs, inputs) as `linear`, and A (inputs, signals) as `averages`."""

    def __init__(self, prior: Prior, inputs: Inputs) -> None:
        signals = inputs.signals
        lags = inputs.lags
        self._members = inputs.members

        self._faded = lags * np.exp(-prior.fading[signals])
        self._apart = np.abs(lags[:, None] - lags) * np.exp(-prior.likeness[signals])
        stds = np.exp(prior.slopes[signals] - self._faded / 2)
        same_signal = signals[:, None] == signals
        self.linear = np.outer(stds, stds) * np.exp(-self._apart) * same_signal

        self._widths = np.exp(prior.widths[signals])
        self._offsets = (lags - LAGS_PER_UNIT * prior.centres[signals]) / self._widths
        bell = np.exp(-np.minimum(self._offsets**2, 200))  # the bound keeps each sum above 0
        self._shares = bell / self._signal_sums(bell)
        self.averages = self._members * (self._shares * np.exp(-prior.lengths[signals]))[:, None]

    def gradient(self, in_linear: Array, in_averages: Array) -> Array:
        """From a loss's gradients in P and in A to that in the six arrays of `Prior`, joined."""
        # These two are the gradients in the logarithms of the entries of P and A.
        linear = in_linear * self.linear
        averages = (in_averages * self.averages).sum(1)
        in_stds = linear.sum(1)
        in_offsets = 2 * self._offsets * (averages - self._shares * self._signal_sums(averages))
        by_input = [
            -averages,  # lengths
            2 * in_stds,  # slopes
            in_stds * self._faded,  # fading
            (linear * self._apart).sum(1),  # likeness
            in_offsets * LAGS_PER_UNIT / self._widths,  # centres
            in_offsets * self._offsets,  # widths
        ]
        return (np.array(by_input) @ self._members).ravel()

    def _signal_sums(self, values: Array) -> Array:
        """For each input, the sum of `values` over the inputs of its signal."""
        return self._members @ (values @ self._members)


def unit_rbf(a: Array, b: Array) -> Array:
    """exp(-|a_i - b_j|^2 / 2). The exponent has a floor, since subnormal numbers are slow."""
    exponents = a @ b.T  # the rest is in place, as fresh memory costs more than the arithmetic
    exponents -= (a * a).sum(1)[:, None] / 2
    exponents -= (b * b).sum(1) / 2
    return np.exp(np.maximum(exponents, -60, out=exponents), out=exponents)
