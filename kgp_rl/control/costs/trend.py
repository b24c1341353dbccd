"""A sparse mean function for the reward's GP: a few of the terms that costs are made of.

A smooth kernel rounds off the tip of |error|, where a good controller spends its time, and cannot
extrapolate a square. So terms are picked greedily from x, x^2, x y, (x - y)^2, |x - c|,
|x - y - c| and the distance from (x, y) to a point, for as long as the extended BIC improves.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from kgp_rl.control.costs import constants
from kgp_rl.core.arrays import Array, Indices

PRODUCT, GAP, DISTANCE, SQUARED_GAP = range(4)
EXACT = 1e-11
"""A share of the variance that is rounding."""


@dataclass
class Terms:
    """Term k, with p = x[first] - a and q = x[second] - b, is p q, |p - q|, hypot(p, q)
    or (p - q)^2.

    The index -1 stands for the number 0. A term with a lag is less itself on the inputs that many
    places before, which makes it the progress from the state to the next.
    """

    kinds: Indices
    first: Indices
    second: Indices
    offsets: Array
    """(terms, 2): a and b."""
    lags: Indices

    def __getitem__(self, rows: Indices | list[int]) -> "Terms":
        return Terms(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Terms") -> "Terms":
        return Terms(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __call__(self, x: Array) -> Array:
        return self._with_lags(Terms._values, x)

    def offset_slopes(self, x: Array) -> Array:
        """(n, terms, 2): the derivatives in a and b, where those are free."""
        return self._with_lags(Terms._slopes, x)

    def _with_lags(self, function: Callable[["Terms", Array], Array], x: Array) -> Array:
        result = function(self, x)
        lagged = self.lags.nonzero()[0]
        if len(lagged):
            earlier = self[lagged]
            earlier.first -= earlier.lags
            earlier.second -= earlier.lags * (earlier.second >= 0)
            result[:, lagged] -= function(earlier, x)
        return result

    def _values(self, x: Array) -> Array:
        p, q = self.sides(x)
        kinked = np.where(self.kinds == GAP, np.abs(p - q), np.sqrt(p * p + q * q))
        smooth = np.where(self.kinds == PRODUCT, p * q, np.square(p - q))
        return np.where((self.kinds == GAP) | (self.kinds == DISTANCE), kinked, smooth)

    def complexity(self) -> Array:
        """A line counts half, a second input adds a half, and so does a second offset."""
        joins = (self.second >= 0) & (self.second != self.first)
        line = (self.kinds == PRODUCT) & (self.second < 0)
        return 1 + (1.0 * joins + (self.kinds == DISTANCE) - 1.0 * line) / 2

    def _slopes(self, x: Array) -> Array:
        p, q = self.sides(x)
        distant = self.kinds == DISTANCE
        length = np.maximum(np.hypot(p, q), 1e-300)
        in_a = np.where(distant, p / length, np.sign(p - q) * (self.kinds == GAP))
        return -np.stack([in_a, distant * q / length], -1)

    def sides(self, x: Array) -> tuple[Array, Array]:
        p = x[:, self.first] - self.offsets[:, 0]
        return p, x[:, self.second] * (self.second >= 0) - self.offsets[:, 1]


@dataclass
class Trend:
    terms: Terms
    weights: Array
    level: float
    cost: float
    """The price of the terms, which is part of the score."""
    score: float
    """The extended BIC, in the units of the targets. Lower is better."""

    def __call__(self, x: Array) -> Array:
        return self.terms(x) @ self.weights + self.level


def fit_trend(x: Array, y: Array, states: int, before: Terms | None = None) -> Trend:
    """The first `states` inputs are a state, and as many at the end are the next state."""
    inputs = np.arange(x.shape[1])
    lag = x.shape[1] - states
    blocks = [inputs[lag:], inputs[states:], inputs[:lag]]
    used = (np.ptp(x, axis=0) > 1e-9 * np.abs(x).max(0)).nonzero()[0]
    dictionary = _dictionary(x, used, x[y.argmax()])
    price = math.log(len(y)) + 2 * math.log(len(dictionary.kinds) + 1)
    earlier = [before] if before else []
    # No one term of a long sum stands out, so the greedy search would miss it. Try it whole.
    sums = list(_sums(x, [np.intersect1d(block, used) for block in blocks]))
    found = _search(dictionary, sums + [t for t in earlier if not t.lags.any()], x, y, price)
    if (misfit := _misfit(found, x, y)) > constants.PROGRESS_MISFIT:
        progress = dictionary[(dictionary.first >= lag).nonzero()[0]]
        dictionary += replace(progress, lags=progress.lags + lag)
        other = _search(dictionary, earlier, x, y, price)
        if other.score < found.score and _misfit(other, x, y) < constants.PROGRESS_GAIN * misfit:
            found = other
    return _least_squares(_without_unseen_kinks(found.terms, x), x, y, price)


def single_term(x: Array, y: Array, usual: Trend) -> Trend:
    """One term in place of the `usual` trend, if one explains all."""
    dictionary = _dictionary(x, (np.ptp(x, axis=0) > 0).nonzero()[0], x[y.argmax()])
    columns = dictionary(x)
    shares = np.abs((y - y.mean()) @ columns) / np.maximum(
        columns.std(0), 1e-9 * np.abs(columns).max(0) + 1e-300
    )
    found = _least_squares(
        dictionary[[int(shares.argmax())]], x, y, usual.cost / usual.terms.complexity().sum()
    )
    return found if _misfit(found, x, y) <= EXACT else usual


def _search(dictionary: Terms, guesses: list[Terms], x: Array, y: Array, price: float) -> Trend:
    """Grow the best of the `guesses` and, unless that comes out exact, a trend from nothing."""
    starts = [_least_squares(dictionary[[]], x, y, price)]
    for terms in guesses:
        if 0 < len(terms.kinds) <= len(y) - 5:
            whole = _move_kinks(_least_squares(terms, x, y, price), x, y, price)
            if _misfit(whole, x, y) < constants.PROMISING:
                starts.append(_prune(whole, x, y, price))
    start = min(starts, key=lambda trend: trend.score)
    found = _grow(start, dictionary, x, y, price)
    if start is starts[0] or _misfit(found, x, y) <= EXACT:
        return found
    return min(found, _grow(starts[0], dictionary, x, y, price), key=lambda trend: trend.score)


def _without_unseen_kinks(terms: Terms, x: Array) -> Terms:
    """A kink with no data behind it is moved far off, which leaves a slope.

    At the edge of the data it would fit as well, but the agent would stop there and never learn.
    """
    p, q = terms.sides(x)
    gaps = p - q
    width = np.ptp(gaps, axis=0)
    ahead = gaps.max(0) > constants.UNSEEN * width
    behind = gaps.min(0) < -constants.UNSEEN * width
    shifts = (terms.kinds == GAP) * (1.0 * behind - ahead) * (10 * width - np.abs(gaps).min(0))
    offsets = terms.offsets + np.outer(shifts, [1, 0])
    return replace(terms, offsets=offsets)


def without_terms(trend: Trend) -> Trend:
    return Trend(trend.terms[[]], np.zeros(0), 0.0, 0.0, math.inf)


def _grow(best: Trend, dictionary: Terms, x: Array, y: Array, price: float) -> Trend:
    columns = dictionary(x)
    prices = price * dictionary.complexity()
    columns -= columns.mean(0)
    sizes = (columns * columns).sum(0)
    current = best
    for _ in range(min(constants.TREND_TERMS, len(y) // 2, len(sizes))):
        if _misfit(current, x, y) <= EXACT or len(current.weights) > len(best.weights) + 3:
            break
        values = current.terms(x)
        basis = np.linalg.qr(values - values.mean(0))[0]
        unexplained = np.maximum(sizes - np.square(basis.T @ columns).sum(0), 1e-9 * sizes + 1e-300)
        misses = y - current(x)
        left = np.maximum(1 - np.square(misses @ columns) / unexplained / (misses @ misses), 1e-9)
        gains = -len(y) * np.log(left) - prices
        grown = current.terms + dictionary[[int(gains.argmax())]]
        current = _move_kinks(_least_squares(grown, x, y, price), x, y, price)
        if current.score < best.score:
            best = current = _prune(current, x, y, price)
    return best


def _misfit(trend: Trend, x: Array, y: Array) -> float:
    return (y - trend(x)).var() / (y.var() or 1.0)


def _sums(x: Array, blocks: list[Indices]) -> Iterator[Terms]:
    """For each block: squares around 0 and around any point, absolute errors, and a full form."""
    middle = np.median(x, 0)
    for block in blocks:
        lines = [(PRODUCT, i, -1, middle[i], -1.0) for i in block]
        yield terms_of([(PRODUCT, i, i, 0.0, 0.0) for i in block])
        yield terms_of([*lines, *((PRODUCT, i, i, middle[i], middle[i]) for i in block)])
        yield terms_of([(GAP, i, -1, middle[i], 0.0) for i in block])
        if 1 < len(block) <= constants.TREND_FORM_INPUTS:
            pairs = combinations_with_replacement(block, 2)
            yield terms_of([*lines, *((PRODUCT, i, j, middle[i], middle[j]) for i, j in pairs)])


def terms_of(rows: list[Any]) -> Terms:
    table = np.array(rows, float).reshape(-1, 5)
    kinds, first, second = table[:, :3].T.astype(int)
    return Terms(kinds, first, second, table[:, 3:].copy(), 0 * kinds)


def _dictionary(x: Array, used: Indices, best: Array) -> Terms:
    """The candidates. `best` is the input with the highest reward, near which a kink may lie."""
    middle = x.mean(0)
    knots = np.vstack([np.quantile(x, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0), best, 0 * best])
    rows = [(PRODUCT, i, -1, middle[i], -1.0) for i in used]
    rows += [(PRODUCT, i, i, c, c) for i in used for c in (0.0, middle[i])]
    rows += [(GAP, i, -1, c, 0.0) for i in used for c in knots[:, i]]
    for i in used if len(used) <= constants.TREND_PAIR_INPUTS else ():
        for j in used[used > i]:
            rows += [(PRODUCT, i, j, 0.0, 0.0), (GAP, i, j, 0.0, 0.0), (DISTANCE, i, j, 0.0, 0.0)]
            rows += [(DISTANCE, i, j, best[i], best[j]), (SQUARED_GAP, i, j, 0.0, 0.0)]
    return terms_of(rows)


def _least_squares(terms: Terms, x: Array, y: Array, price: float) -> Trend:
    values = terms(x)
    weights = _solve(values, y)
    misses = y - values @ weights
    variance = misses.var() + EXACT * y.var() + 1e-300
    # With almost as many terms as rows, any fit is close. The last factor allows for that.
    cost = price * terms.complexity().sum() * len(y) / max(len(y) - len(weights) - 1, 1)
    return Trend(terms, weights, float(misses.mean()), cost, len(y) * math.log(variance) + cost)


def _solve(columns: Array, y: Array) -> Array:
    centred = columns - columns.mean(0)
    sizes = np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    unit = centred / sizes
    gram = unit.T @ unit + 1e-11 * np.eye(len(sizes))
    return np.linalg.solve(gram, (y - y.mean()) @ unit) / sizes


def _move_kinks(trend: Trend, x: Array, y: Array, price: float) -> Trend:
    """Gauss-Newton steps on the offsets."""
    for _ in range(8 if np.isin(trend.terms.kinds, (GAP, DISTANCE)).any() else 0):
        terms = trend.terms
        slopes = (terms.offset_slopes(x) * trend.weights[:, None]).reshape(len(x), -1)
        # A kink outside the data only shifts the level, so the data cannot place it.
        free = slopes.std(0) > 1e-6 * np.abs(slopes).max(0)
        step = np.zeros(len(free))
        step[free] = _solve(np.hstack([terms(x), slopes[:, free]]), y)[len(trend.weights) :]
        # A distance to a far point is almost a line, and its offsets would run off without end.
        reach = 30 * np.ptp(x, axis=0)[np.column_stack([terms.first, terms.second])]
        moved = replace(terms, offsets=terms.offsets + step.reshape(-1, 2).clip(-reach, reach))
        if (trial := _least_squares(moved, x, y, price)).score > trend.score - 0.1:
            break
        trend = trial
    return trend


def _prune(trend: Trend, x: Array, y: Array, price: float) -> Trend:
    """Drop terms that later ones have made unnecessary."""
    while len(trend.weights) > 1:
        values = trend.terms(x)
        unit = (values - values.mean(0)) / np.maximum(sizes := values.std(0), 1e-300)
        precisions = np.linalg.inv(unit.T @ unit + 1e-9 * np.eye(len(sizes))).diagonal()
        weakest = (np.square(trend.weights * sizes) / precisions).argmin()
        others = np.delete(np.arange(len(sizes)), weakest)
        if (trial := _least_squares(trend.terms[others], x, y, price)).score >= trend.score:
            break
        trend = trial
    return trend
