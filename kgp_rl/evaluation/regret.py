"""The regret of an episode."""

import math
import warnings
from statistics import fmean
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.core.transitions import Columns
from kgp_rl.errors import DataWarning, InputError, TrivialTaskWarning
from kgp_rl.evaluation.endless import EndlessOracle, endless_oracle
from kgp_rl.evaluation.oracle import Oracle, find_model, find_oracle, time_limit
from kgp_rl.utils.options import check


class Scorer:
    """Regret by an oracle if there is one, else against a reference return, else none at all."""

    def __init__(
        self,
        env: Any,
        horizon: int | None,
        reference_return: float | None = None,
        discount: float = 1.0,
    ) -> None:
        self._reference = check("env.reference_return", reference_return, float | None)
        self.oracle: Oracle | None = None
        self._judge: Oracle | EndlessOracle | None = None
        if horizon:
            horizon = min(horizon, time_limit(env) or horizon)
            self._judge = self.oracle = find_oracle(env, horizon, discount)
        elif model := find_model(env):
            self._judge = endless_oracle(model, discount)
        self._stated = self._judge.optimal_value if self._judge else None
        self._at_starts: list[float] = []
        self._discount = discount
        self._first_action = getattr(env.action_space, "start", 0)
        self.kind = "oracle" if self._judge else None if self._reference is None else "realised"
        if self._judge and not horizon and discount == 1:
            self.kind = "average_reward"
        if self.oracle and self.oracle.is_trivial():
            message = (
                "No policy is better than another on this task, so every regret is 0. "
                "Is the goal within reach of the horizon?"
            )
            warnings.warn(message, TrivialTaskWarning, stacklevel=1)

    @property
    def optimal_value(self) -> float | None:
        """V* over the model's start states or, if it gives none, over those of the episodes."""
        return fmean(self._at_starts) if self._at_starts else self._stated

    def regret(self, rows: Array, columns: Columns) -> float | None:
        """Of one episode."""
        states = rows[:, columns.state]
        steps = np.arange(len(rows))
        if not self._judge:
            earned = math.fsum(np.nan_to_num(rows[:, columns.reward]) * self._discount**steps)
            return None if self._reference is None else self._reference - earned
        if np.isnan(states).any():
            raise InputError("An oracle's regret needs every state, and a reading is missing.")
        if self._stated is None:
            self._at_starts.append(self._judge.q(states[:1], 0).max())
        gaps = self._judge.gaps(states)
        actions = rows[:, columns.action.start].astype(int)
        if (masks := rows[:, columns.mask] > 0).size and _hides_the_best(gaps, masks):
            message = "A mask forbids the oracle's best action, so the regret is too high."
            warnings.warn(f"{message} Leave masked actions out of the model.", DataWarning, 1)
        return float(gaps[steps, actions - self._first_action].sum())


def _hides_the_best(gaps: Array, masks: Mask) -> bool:
    least = np.where(masks, gaps, np.inf).min(1)[masks.any(1)]
    return bool((least > 1e-9 * gaps.max()).any())
