"""The *trend* of a reward: a sparse mean function for its GP, which is a sum of a few `Terms`.

A smooth kernel rounds off the tip of |error|, where a good controller spends its time, and cannot
extrapolate a square. So terms are added greedily for as long as the extended BIC improves. A
trend's *misfit* is the share of the targets' variance that it leaves.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model.terms import DISTANCE, GAP, Terms, candidates, usual_sums

TREND_ROWS = 300
"""The most rows that a trend is fitted to, which bounds the cost."""

HEADROOM = 0.5
"""A learned reward may exceed the best seen by this share of the range seen."""

EXACT = 1e-11
"""A misfit that is only rounding."""

MOST_TERMS = 30
"""The most greedy steps, which bounds the cost of a fit."""

PROMISING = 0.1
"""A whole sum of terms with a larger misfit is not worth pruning."""

PROGRESS_MISFIT = 0.01
"""Terms for progress change what a plan aims at, so they are only tried above this misfit."""

PROGRESS_GAIN = 0.1
"""For the same reason, they are only kept if they cut the misfit to this share."""

UNSEEN = 0.002
"""Data that pass a kink by less than this share of their range have not seen its other side."""


@dataclass
class Trend:
    """terms(x) @ weights + level."""

    terms: Terms
    weights: Array
    level: float
    cost: float
    """The penalty on the terms' complexity, which is part of the score."""
    score: float
    """The extended BIC, in the units of the targets. Lower is better."""

    @classmethod
    def zero(cls) -> "Trend":
        return cls(Terms.of([]), np.zeros(0), level=0.0, cost=0.0, score=math.inf)

    def __call__(self, x: Array) -> Array:
        return self.terms(x) @ self.weights + self.level

    def misfit(self, x: Array, targets: Array) -> float:
        return (targets - self(x)).var() / (targets.var() or 1.0)

    def is_exact(self, x: Array, targets: Array) -> bool:
        worst = np.abs(targets - self(x)).max()
        return bool(worst <= 1e-3 * targets.std() + 1e-12 * np.abs(targets).max())


def fit_trend(x: Array, y: Array, states: int, before: Terms | None = None) -> Trend:
    """The first `states` columns of `x` are a state, and as many at the end are the next state.

    The terms of the fit `before` are tried as a start.
    """
    lag = x.shape[1] - states
    varied = (np.ptp(x, axis=0) > 1e-9 * np.abs(x).max(0)).nonzero()[0]
    singles = candidates(x, varied, best=x[y.argmax()])
    fitter = _Fitter(x, y, price=math.log(len(y)) + 2 * math.log(len(singles) + 1))

    # No one term of a long sum stands out, so the greedy search would miss it. Such sums are tried
    # whole: over the next state, over that and the action, and over the state and the action.
    blocks = varied[varied >= lag], varied[varied >= states], varied[varied < lag]
    guesses = [terms for block in blocks for terms in usual_sums(x, block)]
    if before and not before.lags.any():
        guesses.append(before)
    found = fitter.search(singles, guesses)

    misfit = fitter.misfit(found)
    if misfit > PROGRESS_MISFIT:
        of_next_state = singles[(singles.first >= lag).nonzero()[0]]
        progress = replace(of_next_state, lags=of_next_state.lags + lag)
        other = fitter.search(singles + progress, [before] if before else [])
        if other.score < found.score and fitter.misfit(other) < PROGRESS_GAIN * misfit:
            found = other
    return fitter.least_squares(_without_unseen_kinks(found.terms, x))


def single_term(x: Array, y: Array, usual: Trend) -> Trend:
    """A trend of one term if that is exact, and else the `usual` one."""
    singles = candidates(x, (np.ptp(x, axis=0) > 0).nonzero()[0], best=x[y.argmax()])
    columns = singles(x)
    sizes = np.maximum(columns.std(0), 1e-9 * np.abs(columns).max(0) + 1e-300)
    correlations = np.abs((y - y.mean()) @ columns) / sizes
    fitter = _Fitter(x, y, price=usual.cost / usual.terms.complexity().sum())
    found = fitter.least_squares(singles[[int(correlations.argmax())]])
    return found if fitter.misfit(found) <= EXACT else usual


@dataclass
class _Fitter:
    """The steps of the search, on the rows `x` and their targets `y`."""

    x: Array
    y: Array
    price: float
    """What a unit of `Terms.complexity` adds to the score."""

    def search(self, singles: Terms, guesses: list[Terms]) -> Trend:
        """Grow the best of the `guesses` and, unless that comes out exact, a trend from nothing."""
        constant = self.least_squares(Terms.of([]))
        starts = [constant]
        for terms in guesses:
            if 0 < len(terms) <= len(self.y) - 5:
                whole = self._move_kinks(self.least_squares(terms))
                if self.misfit(whole) < PROMISING:
                    starts.append(self._prune(whole))
        start = min(starts, key=lambda trend: trend.score)
        found = self._grow(start, singles)
        if start is constant or self.misfit(found) <= EXACT:
            return found
        return min(found, self._grow(constant, singles), key=lambda trend: trend.score)

    def least_squares(self, terms: Terms) -> Trend:
        n = len(self.y)
        values = terms(self.x)
        weights = _regress(values, self.y)
        residuals = self.y - values @ weights
        variance = residuals.var() + EXACT * self.y.var() + 1e-300
        # With almost as many terms as rows, any fit is close. The last factor allows for that.
        cost = self.price * terms.complexity().sum() * n / max(n - len(terms) - 1, 1)
        return Trend(terms, weights, float(residuals.mean()), cost, n * math.log(variance) + cost)

    def misfit(self, trend: Trend) -> float:
        return trend.misfit(self.x, self.y)

    def _grow(self, start: Trend, singles: Terms) -> Trend:
        """Forward selection. It gives up once four more terms in a row have not helped."""
        columns = singles(self.x)
        columns -= columns.mean(0)
        norms = (columns * columns).sum(0)
        prices = self.price * singles.complexity()
        best = current = start
        for _ in range(min(MOST_TERMS, len(self.y) // 2, len(singles))):
            if self.misfit(current) <= EXACT or len(current.terms) > len(best.terms) + 3:
                break
            gains = self._gains(current, columns, norms) - prices
            grown = current.terms + singles[[int(gains.argmax())]]
            current = self._move_kinks(self.least_squares(grown))
            if current.score < best.score:
                best = current = self._prune(current)
        return best

    def _gains(self, trend: Trend, columns: Array, norms: Array) -> Array:
        """How far the score would fall with each of the centred `columns`, before its price."""
        values = trend.terms(self.x)
        basis = np.linalg.qr(values - values.mean(0))[0]
        # The squared norm of each column's part that the trend's own terms do not span.
        new = np.maximum(norms - np.square(basis.T @ columns).sum(0), 1e-9 * norms + 1e-300)
        residuals = self.y - trend(self.x)
        explained = np.square(residuals @ columns) / new / (residuals @ residuals)
        return -len(self.y) * np.log(np.maximum(1 - explained, 1e-9))

    def _move_kinks(self, trend: Trend) -> Trend:
        """Gauss-Newton steps on the offsets, while they improve the score."""
        if not np.isin(trend.terms.kinds, (GAP, DISTANCE)).any():
            return trend
        x = self.x
        for _ in range(8):
            terms = trend.terms
            slopes = (terms.offset_slopes(x) * trend.weights[:, None]).reshape(len(x), -1)
            # A kink outside the data only shifts the level, so the data cannot place it.
            free = slopes.std(0) > 1e-6 * np.abs(slopes).max(0)
            step = np.zeros(len(free))
            step[free] = _regress(np.hstack([terms(x), slopes[:, free]]), self.y)[len(terms) :]
            # A distance to a far point is almost a line, and its offsets would run off without end.
            reach = 30 * np.ptp(x, axis=0)[np.column_stack([terms.first, terms.second])]
            offsets = terms.offsets + step.reshape(-1, 2).clip(-reach, reach)
            trial = self.least_squares(replace(terms, offsets=offsets))
            if trial.score > trend.score - 0.1:
                break
            trend = trial
        return trend

    def _prune(self, trend: Trend) -> Trend:
        """Backward elimination, of terms that later ones have made unnecessary."""
        while len(trend.terms) > 1:
            values = trend.terms(self.x)
            sizes = values.std(0)
            unit = (values - values.mean(0)) / np.maximum(sizes, 1e-300)
            variances = np.linalg.inv(unit.T @ unit + 1e-9 * np.eye(len(sizes))).diagonal()
            weakest = (np.square(trend.weights * sizes) / variances).argmin()
            trial = self.least_squares(trend.terms[np.delete(np.arange(len(sizes)), weakest)])
            if trial.score >= trend.score:
                break
            trend = trial
        return trend


def _regress(columns: Array, y: Array) -> Array:
    """The least-squares weights of the `columns`, beside a free constant."""
    centred = columns - columns.mean(0)
    norms = np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
    unit = centred / norms
    gram = unit.T @ unit + 1e-11 * np.eye(len(norms))
    return np.linalg.solve(gram, (y - y.mean()) @ unit) / norms


def _without_unseen_kinks(terms: Terms, x: Array) -> Terms:
    """A kink with data on only one side is moved far off, which leaves a slope.

    At the edge of the data it would fit as well, but the agent would stop there and never learn.
    """
    p, q = terms.arguments(x)
    gaps = p - q
    width = np.ptp(gaps, axis=0)
    seen_above = gaps.max(0) > UNSEEN * width
    seen_below = gaps.min(0) < -UNSEEN * width
    one_sided = (terms.kinds == GAP) & (seen_above != seen_below)
    distances = 10 * width - np.abs(gaps).min(0)
    offsets = terms.offsets.copy()
    offsets[one_sided, 0] += np.where(seen_below, distances, -distances)[one_sided]
    return replace(terms, offsets=offsets)
