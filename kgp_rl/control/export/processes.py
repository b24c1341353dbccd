"""A GP's numbers as `c/model.c` reads them, on inputs x in the plant's own units.

With the signals s = A x + shifts, and the kernel k_p = exp(-|s - centre_p|^2 / 2) at each point p:

    mean = level + linear . x + weights . k
    variance = scale^2 (height - |W k|^2 + |R [W k, x, 1]|^2)

The whitener W is lower triangular, and R is an upper factor of the features' posterior covariance.
"""

from typing import NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.regression import Output, Regression


class Process(NamedTuple):
    """One GP, as the C struct `process`. For an array it has the index at which that starts."""

    inputs: int
    signals: int
    points: int
    level: float
    linear: int
    pattern: int
    """Of the sparse A, in `Processes.indices`: where each row starts, and each entry's column."""
    entries: int
    """Of A."""
    shifts: int
    centres: int
    """(signals, points)."""
    squares: int
    """-|centre_p|^2 / 2."""
    weights: int
    triangles: int
    """W and then R, row by row and without their zeros."""
    rank: int
    """The rows of R. It is 0 if the variance is not exported."""
    height: float
    scale: float


class Processes:
    """The GPs of a policy, with all their arrays in two flat lists."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.indices: list[int] = []
        self.records: list[Process] = []

    def add(self, regression: Regression, layout: Array, *, with_std: bool) -> None:
        """Add a GP for each output. The regression's input is [x, 1] times `layout`."""
        inputs = regression.hyper.inputs
        to_z = layout.copy()
        to_z[-1] -= inputs.centre
        to_z /= inputs.scale
        if inputs.mixing is not None:
            to_z = to_z @ inputs.mixing
        spreads = np.abs(layout[:-1]) @ regression.hyper.x.std(0)
        for output in regression.outputs:
            self.records.append(self._process(output, to_z, spreads, with_std))

    def _process(self, output: Output, to_z: Array, spreads: Array, with_std: bool) -> Process:
        """[x, 1] times `to_z` is the kernel's input z, and `spreads` are the stds of x."""
        basis = output.basis
        linear = to_z @ output.slopes
        signals = (to_z @ basis.averages).T
        centres = (basis.points @ basis.averages).T
        # Only the entries of A that can change a float64 are kept, and the signals that have any.
        matters = np.abs(signals[:, :-1]) * np.maximum(spreads, 1) > 1e-17
        kept = matters.any(1) & (len(basis.points) > 0)
        signals = signals[kept]
        centres = centres[kept]
        matters = matters[kept]
        pattern = len(self.indices)
        self.indices += [0, *matters.sum(1).cumsum().tolist(), *matters.nonzero()[1].tolist()]
        triangles, rank = _triangles(output, to_z) if with_std else (np.zeros(0), 0)
        return Process(
            inputs=len(to_z) - 1,
            signals=len(signals),
            points=len(basis.points),
            level=linear[-1] + output.level,
            linear=self._put(linear[:-1]),
            pattern=pattern,
            entries=self._put(signals[:, :-1][matters]),
            shifts=self._put(signals[:, -1]),
            centres=self._put(centres),
            squares=self._put(-np.square(centres).sum(0) / 2),
            weights=self._put(basis.height * output.weights),
            triangles=self._put(triangles),
            rank=rank,
            height=basis.height,
            scale=output.std_unit,
        )

    def _put(self, values: Array) -> int:
        """Append them to `numbers`, and return where they start."""
        start = len(self.numbers)
        self.numbers += np.ravel(values).tolist()
        return start


def _triangles(output: Output, to_z: Array) -> tuple[Array, int]:
    """The entries of W and of R, and the number of R's rows."""
    basis = output.basis
    on_kernel, on_z, on_one = output.deviations
    deviations = np.vstack([on_kernel, to_z @ on_z])
    deviations[-1] += on_one
    factor = np.linalg.qr(deviations.T).R
    lower = basis.height * basis.whitener.T[np.tril_indices(len(basis.points))]
    upper = factor[np.triu_indices(len(factor), m=factor.shape[1])]
    return np.concatenate([lower, upper]), len(factor)
