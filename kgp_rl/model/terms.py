"""The terms that costs are made of: x, x^2, x y, (x - y)^2, |x - c|, |x - y - c| and distances."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from kgp_rl.core.arrays import Array, Indices

PRODUCT = 0
GAP = 1
DISTANCE = 2
SQUARED_GAP = 3
"""The kinds of term: p q, |p - q|, hypot(p, q) and (p - q)^2. Files hold these numbers."""

NO_INPUT = -1
"""As an index, it stands for the number 0."""

MOST_FORM_INPUTS = 12
"""Fits that combine every pair of inputs at once are tried up to so many, to bound their cost."""

MOST_PAIR_INPUTS = 48
"""Terms that join two inputs are tried up to so many inputs, which bounds the cost of a fit."""


class Term(NamedTuple):
    """A function of p = x[first] - a and q = x[second] - b."""

    kind: int
    first: int
    second: int = NO_INPUT
    a: float = 0.0
    b: float = 0.0


@dataclass
class Terms:
    """Several `Term`s, with an array for each of their fields."""

    kinds: Indices
    first: Indices
    second: Indices
    offsets: Array
    """(terms, 2): a and b."""
    lags: Indices
    """A term f with a lag is f(x) - f(the inputs so many columns earlier). With the lag from the
    next state's columns to the state's, that is the progress of a step."""

    @classmethod
    def of(cls, terms: list[Term]) -> "Terms":
        table = np.array(terms, float).reshape(-1, len(Term._fields))
        kinds, first, second = table[:, :3].T.astype(int)
        return cls(kinds, first, second, table[:, 3:].copy(), np.zeros_like(kinds))

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, rows: Indices | list[int]) -> "Terms":
        return Terms(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Terms") -> "Terms":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Terms(*map(np.concatenate, columns))

    def __call__(self, x: Array) -> Array:
        """(n, terms)."""
        return self._with_lags(Terms._values, x)

    def offset_slopes(self, x: Array) -> Array:
        """(n, terms, 2): the derivatives in the offsets that place a kink, and 0 in the others."""
        return self._with_lags(Terms._slopes, x)

    def arguments(self, x: Array) -> tuple[Array, Array]:
        """p and q, each (n, terms)."""
        p = x[:, self.first] - self.offsets[:, 0]
        q = x[:, self.second] * (self.second != NO_INPUT) - self.offsets[:, 1]
        return p, q

    def as_matrix(self, inputs: int) -> tuple[Array, Array]:
        """S and c, such that x @ S - c is p and then q of each term."""
        columns = np.r_[self.first, self.second]
        return 1.0 * (np.arange(inputs)[:, None] == columns), self.offsets.T.ravel()

    def earlier(self) -> "Terms":
        """The same functions of the inputs that the lags point to."""
        second = np.where(self.second == NO_INPUT, NO_INPUT, self.second - self.lags)
        return replace(self, first=self.first - self.lags, second=second)

    def complexity(self) -> Array:
        """A term counts 1, and a line a half. A second input adds a half, as does a second kink."""
        is_line = (self.kinds == PRODUCT) & (self.second == NO_INPUT)
        sizes = np.where(is_line, 0.5, 1.0)
        sizes[(self.second != NO_INPUT) & (self.second != self.first)] += 0.5
        sizes[self.kinds == DISTANCE] += 0.5
        return sizes

    def _with_lags(self, function: Callable[["Terms", Array], Array], x: Array) -> Array:
        result = function(self, x)
        lagged = self.lags.nonzero()[0]
        if len(lagged):
            result[:, lagged] -= function(self[lagged].earlier(), x)
        return result

    def _values(self, x: Array) -> Array:
        return term_values(self.kinds, *self.arguments(x), np)

    def _slopes(self, x: Array) -> Array:
        p, q = self.arguments(x)
        length = np.maximum(np.hypot(p, q), 1e-300)
        in_p = np.where(self.kinds == GAP, np.sign(p - q), 0.0)
        in_p = np.where(self.kinds == DISTANCE, p / length, in_p)
        in_q = np.where(self.kinds == DISTANCE, q / length, 0.0)
        return -np.stack([in_p, in_q], -1)


def term_values(kinds: Any, p: Any, q: Any, library: Any) -> Any:
    """The terms at their arguments, with `library` NumPy or torch."""
    gaps = p - q
    lengths = library.sqrt(p * p + q * q + 1e-300)  # so that its gradient at 0 is finite
    kinked = library.where(kinds == GAP, abs(gaps), lengths)
    smooth = library.where(kinds == PRODUCT, p * q, gaps * gaps)
    return library.where((kinds == GAP) | (kinds == DISTANCE), kinked, smooth)


def candidates(x: Array, inputs: Indices, best: Array) -> Terms:
    """Single terms in the `inputs`. A kink may lie near `best`, the row with the highest reward."""
    mean = x.mean(0)
    quantiles = np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
    kinks = np.vstack([quantiles, best, np.zeros_like(best)])
    terms = [_line(i, mean[i]) for i in inputs]
    terms += [_square(i, centre) for i in inputs for centre in (0.0, mean[i])]
    terms += [Term(GAP, i, a=kink) for i in inputs for kink in kinks[:, i]]
    if len(inputs) <= MOST_PAIR_INPUTS:
        for i, j in combinations(inputs, 2):
            terms += [
                Term(PRODUCT, i, j),
                Term(GAP, i, j),
                Term(DISTANCE, i, j),
                Term(DISTANCE, i, j, best[i], best[j]),
                Term(SQUARED_GAP, i, j),
            ]
    return Terms.of(terms)


def usual_sums(x: Array, inputs: Indices) -> Iterator[Terms]:
    """Over all the `inputs`: squares around 0, squares around any point, |errors|, and a form."""
    median = np.median(x, 0)
    lines = [_line(i, median[i]) for i in inputs]
    yield Terms.of([_square(i, 0.0) for i in inputs])
    yield Terms.of(lines + [_square(i, median[i]) for i in inputs])
    yield Terms.of([Term(GAP, i, a=median[i]) for i in inputs])
    if 1 < len(inputs) <= MOST_FORM_INPUTS:
        pairs = combinations_with_replacement(inputs, 2)
        yield Terms.of(lines + [Term(PRODUCT, i, j, median[i], median[j]) for i, j in pairs])


def _line(i: int, centre: float) -> Term:
    return Term(PRODUCT, i, a=centre, b=-1.0)  # q is 1


def _square(i: int, centre: float) -> Term:
    return Term(PRODUCT, i, i, centre, centre)
