"""The controller that wrote a log, fitted to that log."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from kgp_rl.core.arrays import Array, Indices, Mask
from kgp_rl.core.transitions import continues
from kgp_rl.model import posterior
from kgp_rl.model.prior import Inputs, spread_of
from kgp_rl.model.regression import Regression
from kgp_rl.model.series import moving_average

NEARLY_AS_GOOD = 1.5
"""The simplest form of PID is taken whose rms residual is within this factor of the best. In closed
loop the terms mimic each other, so a small gain from one more term shows nothing."""
PID_SUFFICES = 0.05
"""A PID that leaves less than this share of the actions' std is taken alone, without a GP."""
UNEXPLAINED = 0.5
"""If the PID and the GP leave over this share of it, the actions did not come from feedback."""
MANUAL = 0.8
"""Nor did they if the action is unchanged on over this share of the steps, and the PID leaves over
this share of the std of its changes. Manual steps are predicted as well by "the same as before"."""


@dataclass
class LoggedController:
    """A multivariable PID, plus a GP for what that leaves. It gives m normalised actions.

    With z the standardised observation, and u the normalised action that was last sent:

        integral <- decays * integral + (1 - decays) * u
        control = [1, z, z - last z] @ gains + integral + residual_gp(z)

    This is the reset-feedback form. Its integral follows what was sent, so it cannot wind up, nor
    make a bump when it takes over.
    """

    centre: Array
    scale: Array
    gains: Array
    """(2 d + 1, m)."""
    decays: Array
    """It is 1 for an action without an integral."""
    integral_start: Array
    """(d + 1, m): an episode's first integral is [1, z] times this."""
    residual_gp: Regression | None

    def __call__(
        self, state: Array, memory: Array | None, sent: Array | None
    ) -> tuple[Array, Array]:
        """The control, and the next `memory`: [z, integral], or None at an episode's start."""
        now = (state[: len(self.centre)] - self.centre) / self.scale
        if memory is None or sent is None:
            before = now
            integral = np.r_[1, now] @ self.integral_start
        else:
            before = memory[: len(now)]
            integral = self.decays * memory[len(now) :] + (1 - self.decays) * sent
        control = np.concatenate([now, now - before]).dot(self.gains[1:]) + self.gains[0] + integral
        if self.residual_gp:
            control += self.residual_gp(now[None])[0]
        return control, np.concatenate([now, integral])


def fit_logged_controller(
    rows: Array, states: Array, controls: Array, points: int, rates: Array | None = None
) -> LoggedController | None:
    """The controller, or None if the actions did not come from one.

    `rows` are the log's transitions, and the GP has at most so many inducing `points`. `rates`
    are the largest changes of the controls in a step.
    """
    centre = states.mean(0)
    scale = spread_of(states)
    z = (states - centre) / scale
    chained = continues(rows)
    changes = np.diff(z, axis=0, prepend=z[:1]) * chained[:, None]
    features = np.column_stack([np.ones(len(z)), z, changes])
    firsts = (~chained).nonzero()[0]
    at_rate = np.zeros(controls.shape, bool)
    if rates is not None:  # an episode's first move is unknown, and may have been at it too
        moves = np.abs(np.diff(controls, axis=0, prepend=controls[:1]))
        at_rate = np.where(chained[:, None], moves >= rates - 1e-6, np.isfinite(rates))
    pids = [
        _PidFitter(features, control, firsts, limited).simplest()
        for control, limited in zip(controls.T, at_rate.T, strict=True)
    ]

    # A saturated action shows only that the controller asked for at least that much.
    residuals = controls - np.column_stack([pid.controls for pid in pids]).clip(-1, 1)
    residuals[at_rate] = 0.0
    if _is_manual(controls, residuals, chained):
        return None
    residual_gp = None
    if residuals.std() > PID_SUFFICES * controls.std():
        hyper = posterior.tune(z, residuals, Inputs.plain(z.mean(0), np.ones(len(scale))))
        residual_gp = posterior.condition(hyper, z, residuals, points)
        residuals = residuals - residual_gp(z)
    if residuals.std() > UNEXPLAINED * controls.std() + 1e-9:
        return None
    return LoggedController(
        centre=centre,
        scale=scale,
        gains=np.column_stack([pid.gains for pid in pids]),
        decays=np.array([pid.decay for pid in pids]),
        integral_start=np.column_stack([pid.integral_start for pid in pids]),
        residual_gp=residual_gp,
    )


def _is_manual(controls: Array, residuals: Array, chained: Mask) -> bool:
    """Whether the actions are steps that an operator made. `residuals` are the PID's."""
    moves = np.diff(controls, axis=0)[chained[1:]]
    if not len(moves):
        return False
    return bool((moves == 0).mean() > MANUAL and residuals.std() > MANUAL * moves.std() - 1e-9)


class _Pid(NamedTuple):
    """One action's column of a `LoggedController`, and how it fits the log."""

    gains: Array
    decay: float
    integral_start: Array
    controls: Array
    """What it would have done on each row."""
    rms_residual: float


class _PidFitter:
    """Least-squares fits of one action, on the rows where it met no bound and no rate."""

    def __init__(self, features: Array, control: Array, firsts: Indices, at_rate: Mask) -> None:
        """`features` are [1, z, z - last z], and the episodes begin at the rows `firsts`."""
        self._features = features
        self._control = control
        self._firsts = firsts
        self._lengths = np.diff(firsts, append=len(features))
        self._proportional = features.shape[1] // 2 + 1
        """The number of features without the derivative terms."""
        self._used = (np.abs(control) < 1 - 1e-6) & ~at_rate
        if self._used.sum() <= 2 * features.shape[1]:  # too few for a fit
            self._used = np.ones(len(control), bool)

    def simplest(self) -> _Pid:
        """The first of P, PI, PD and PID that fits nearly as well as the best."""
        pids = []
        for terms in self._proportional, self._features.shape[1]:
            pids += [self._fit(1.0, terms), self._fit(self._best_decay(terms), terms)]
        best = min(pid.rms_residual for pid in pids)
        acceptable = NEARLY_AS_GOOD * best + 1e-3 * self._control.std()
        return next(pid for pid in pids if pid.rms_residual <= acceptable)

    def _best_decay(self, terms: int) -> float:
        """By a search over the logarithm of the reset time, which is 1 / (1 - decay) steps."""

        def loss(log_steps: float) -> float:
            return self._fit(1 - np.exp(-log_steps), terms).rms_residual

        # A reset time near the plant's own lag makes a narrow valley, so each dip is followed.
        grid = np.arange(0.5, 10.5, 0.5)
        losses = np.r_[np.inf, [loss(x) for x in grid], np.inf]
        dips = grid[losses[1:-1] <= np.minimum(losses[:-2], losses[2:])]
        minima = [minimize_scalar(loss, bounds=(dip - 0.5, dip + 0.5)) for dip in dips]
        return 1 - np.exp(-min(minima, key=lambda minimum: minimum.fun).x)

    def _fit(self, decay: float, terms: int) -> _Pid:
        """With this `decay`, and gains on only the first `terms` features.

        At step t of an episode, the integral is the filtered past controls plus decay^t times the
        episode's first integral. That one is unknown, so it is regressed out of each episode.
        """
        firsts = self._firsts
        episodes = np.split(self._control, firsts[1:])
        earlier = [np.append(0.0, x[:-1]) for x in episodes]
        filtered = np.concatenate([moving_average(x, decay) for x in earlier])
        if decay < 1:
            fading = decay ** (np.arange(len(filtered)) - firsts.repeat(self._lengths))
        else:
            fading = np.zeros(len(filtered))

        # Regress each feature and the target on `fading`, within each episode.
        table = np.column_stack([self._features[:, :terms], self._control - filtered])
        weights = fading * self._used
        information = np.add.reduceat(weights * fading, firsts)
        on_fading = np.add.reduceat(weights[:, None] * table, firsts)
        on_fading /= information[:, None] + 1e-12
        # The gains explain what that leaves.
        left = (table - fading[:, None] * on_fading.repeat(self._lengths, 0))[self._used]
        gains = np.zeros(self._features.shape[1])
        gains[:terms] = np.linalg.lstsq(left[:, :-1], left[:, -1], 1e-6)[0]
        residuals = left[:, -1] - left[:, :-1] @ gains[:terms]

        integrals = on_fading[:, -1] - on_fading[:, :-1] @ gains[:terms]
        known = information > 0.1  # an episode that starts saturated may not show its integral
        return _Pid(
            gains=gains,
            decay=decay,
            integral_start=self._fit_start(integrals[known], firsts[known]),
            controls=self._features @ gains + filtered + fading * integrals.repeat(self._lengths),
            rms_residual=np.sqrt(np.square(residuals).mean()),
        )

    def _fit_start(self, integrals: Array, firsts: Indices) -> Array:
        """The first integral is linear in z if there are enough episodes, and else constant."""
        terms = self._proportional if len(firsts) > self._proportional else 1
        start = np.zeros(self._proportional)
        start[:terms] = np.linalg.lstsq(self._features[firsts, :terms], integrals, 1e-6)[0]
        return start
