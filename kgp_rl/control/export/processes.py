"""A GP's numbers as `c/model.c` reads them, on inputs in the plant's own units."""

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.regression import Output, Regression

NEGLIGIBLE = 1e-17
"""A weight on a standardised input under which it cannot change a float64."""


class Processes:
    """Each of the `records` has a GP's sizes, and where its arrays are in `numbers` or `places`."""

    def __init__(self) -> None:
        self.numbers: list[float] = []
        self.places: list[int] = []
        self.records: list[dict[str, float]] = []

    def add(self, regression: Regression, given: Array, with_std: bool) -> None:
        """The regression's input is [x, 1] times `given`, for the x of the C code."""
        inputs = regression.hyper.inputs
        standard = given.copy()
        standard[-1] -= inputs.centre
        standard /= inputs.scale
        to_z = standard if inputs.mixing is None else standard @ inputs.mixing
        spreads = np.append(np.abs(given[:-1]) @ regression.hyper.x.std(0), 1.0)
        for output in regression.outputs:
            linear = to_z @ output.slopes
            record = {"inputs": len(given) - 1, "level": linear[-1] + output.level}
            record |= {"linear": self._put(linear[:-1])} | self._rbf(output, to_z, spreads)
            self.records.append(record | self._std(output, to_z if with_std else None))

    def _rbf(self, output: Output, to_z: Array, spreads: Array) -> dict[str, float]:
        """The averages of the signals are a sparse matrix, with a row for each that matters."""
        basis = output.basis
        averages = (to_z @ basis.averages).T
        points = (basis.points @ basis.averages).T
        entries = np.abs(averages[:, :-1]) * np.maximum(spreads[:-1], 1) > NEGLIGIBLE
        used = entries.any(1) & (len(basis.points) > 0)
        averages = averages[used]
        points = points[used]
        entries = entries[used]
        starts = len(self.places)
        self.places += [0, *entries.sum(1).cumsum().tolist(), *entries.nonzero()[1].tolist()]
        return {
            "signals": len(averages),
            "points": len(basis.points),
            "starts": starts,
            "entries": self._put(averages[:, :-1][entries]),
            "shifts": self._put(averages[:, -1]),
            "centres": self._put(points),
            "squares": self._put(-np.square(points).sum(0) / 2),
            "weights": self._put(basis.height * output.weights),
        }

    def _std(self, output: Output, to_z: Array | None) -> dict[str, float]:
        """Two triangles, row by row: the whitener, and a factor of the weights' covariance."""
        basis = output.basis
        factor = np.zeros((0, 0))
        start = len(self.numbers)
        if to_z is not None:
            in_smooth, in_z, constant = output.deviations
            deviations = np.vstack([in_smooth, to_z @ in_z])
            deviations[-1] += constant
            factor = np.linalg.qr(deviations.T).R
            self._put(basis.height * basis.whitener.T[np.tril_indices(len(basis.points))])
            self._put(factor[np.triu_indices(len(factor), m=factor.shape[1])])
        scale = output.scale * output.widening
        return {"whitener": start, "rank": len(factor), "height": basis.height, "scale": scale}

    def _put(self, values: Array) -> int:
        start = len(self.numbers)
        self.numbers += np.ravel(values).tolist()
        return start
