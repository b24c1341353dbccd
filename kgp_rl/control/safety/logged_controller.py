"""The controller that wrote a log, recovered from the log."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

from kgp_rl.control.safety import constants
from kgp_rl.core.arrays import Array, Indices
from kgp_rl.core.transitions import continues
from kgp_rl.model import posterior
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.regression import Regression


@dataclass
class LoggedController:
    """A multivariable PID, plus a GP for what that leaves. It works on the actions' codes.

    The integral is in reset-feedback form: it follows the code that was sent, and keeps the share
    `decays` of itself. So it cannot wind up, nor jump when it takes over.
    """

    centre: Array
    scale: Array
    gains: Array
    """(2 d + 1, m), on 1, the standardised observation and its last change."""
    decays: Array
    """1 for an action without an integral."""
    starts: Array
    """(d + 1, m): the first integral, from 1 and the first observation."""
    rest: Regression | None

    def __call__(
        self, state: Array, memory: Array | None, sent: Array | None
    ) -> tuple[Array, Array]:
        """The code, and the memory for the next step. That is None at an episode's start."""
        now = (state[: len(self.centre)] - self.centre) / self.scale
        if memory is None or sent is None:
            before = now
            integral = np.r_[1, now] @ self.starts
        else:
            before = memory[: len(now)]
            integral = memory[len(now) :]
            integral = self.decays * integral + (1 - self.decays) * sent
        control = np.concatenate([now, now - before]).dot(self.gains[1:]) + self.gains[0] + integral
        return control + self.rest(now[None])[0] if self.rest else control, np.concatenate(
            [now, integral]
        )


def fit_logged_controller(
    rows: Array, states: Array, controls: Array, points: int
) -> LoggedController | None:
    """None if the actions did not come from a controller."""
    centre = states.mean(0)
    scale = spread_of(states)
    chained = continues(rows)
    now = (states - centre) / scale
    changes = np.diff(now, axis=0, prepend=now[:1]) * chained[:, None]
    x = np.column_stack([np.ones(len(now)), now, changes])
    firsts = (~chained).nonzero()[0]
    loops = zip(*(_Loop(x, control, firsts).simplest() for control in controls.T), strict=True)
    gains, decays, starts, fitted = (np.stack(part, -1) for part in loops)
    # A saturated action shows only that the controller asked for at least that much.
    misses = controls - fitted.clip(-1, 1)
    rest = None
    spread = controls.std()
    # Steps made by hand are explained as well as can be by "the same as before".
    moves = np.diff(controls, axis=0)[chained[1:]]
    held = len(moves) and (moves == 0).mean() > constants.BY_HAND
    if held and misses.std() > constants.BY_HAND * moves.std() - 1e-9:
        return None
    if misses.std() > constants.PID_EXACT * spread:
        hyper = posterior.tune(now, misses, Inputs.plain(now.mean(0), np.ones(len(scale))))
        rest = posterior.condition(hyper, now, misses, points)
        misses = misses - rest(now)
    if misses.std() > constants.LOG_UNEXPLAINED * spread + 1e-9:
        return None
    return LoggedController(centre, scale, gains, decays, starts, rest)


class _Loop:
    """Least-squares fits of one action, on the rows where it did not saturate."""

    def __init__(self, x: Array, control: Array, firsts: Indices) -> None:
        self._x = x
        self._control = control
        self._firsts = firsts
        self._size = x.shape[1] // 2 + 1
        self._lengths = np.diff(firsts, append=len(x))
        free = np.abs(control) < 1 - 1e-6
        self._free = free if free.sum() > 2 * x.shape[1] else np.ones_like(free)

    def simplest(self) -> tuple[Array, ...]:
        """P, PI, PD or PID. In closed loop the terms mimic each other, so more must be earned."""
        fits = []
        for terms in (self._size, self._x.shape[1]):
            fits += [self._fit(1.0, terms), self._fit(self._best_decay(terms), terms)]
        enough = constants.PID_AS_GOOD * min(fit[0] for fit in fits)
        return next(fit[1:] for fit in fits if fit[0] <= enough + 1e-3 * self._control.std())

    def _best_decay(self, terms: int) -> float:
        def miss(log_steps: float) -> float:
            return self._fit(1 - np.exp(-log_steps), terms)[0]

        # A reset time near the plant's own lag makes a narrow valley, so each dip is followed.
        grid = np.arange(0.5, 7, 0.5)
        misses = np.r_[np.inf, [miss(x) for x in grid], np.inf]
        dips = grid[misses[1:-1] <= np.minimum(misses[:-2], misses[2:])]
        found = (minimize_scalar(miss, bounds=(near - 0.5, near + 0.5)) for near in dips)
        return 1 - np.exp(-min(found, key=lambda result: result.fun).x)

    def _fit(self, decay: float, terms: int) -> tuple:
        """The typical miss, and the loop's part of a `Clone` with its fitted codes."""
        firsts = self._firsts
        free = self._free
        episodes = np.split(self._control, self._firsts[1:])
        followed = np.concatenate([lfilter([0, 1 - decay], [1, -decay], e) for e in episodes])
        fading = decay ** (np.arange(len(free)) - firsts.repeat(self._lengths)) * (decay < 1)
        # Each episode's first integral is unknown, so its effect is regressed out.
        table = np.column_stack([self._x[:, :terms], self._control - followed])
        weights = fading * free
        shown = np.add.reduceat(weights * fading, firsts)
        shares = np.add.reduceat(weights[:, None] * table, firsts) / (shown[:, None] + 1e-12)
        left = (table - fading[:, None] * shares.repeat(self._lengths, 0))[free]
        gains = np.zeros(self._x.shape[1])
        gains[:terms] = np.linalg.lstsq(left[:, :-1], left[:, -1], 1e-6)[0]
        integrals = shares[:, -1] - shares[:, :-1] @ gains[:terms]
        known = shown > 0.1
        miss = np.sqrt(np.square(left[:, -1] - left[:, :-1] @ gains[:terms]).mean())
        fitted = self._x @ gains + followed + fading * integrals.repeat(self._lengths)
        return miss, gains, decay, self._starts(integrals[known], firsts[known]), fitted

    def _starts(self, integrals: Array, firsts: Indices) -> Array:
        """Linear in the first observation if the episodes are enough to tell, and else constant."""
        terms = self._size if len(firsts) > self._size else 1
        starts = np.zeros(self._size)
        starts[:terms] = np.linalg.lstsq(self._x[firsts, :terms], integrals, 1e-6)[0]
        return starts
