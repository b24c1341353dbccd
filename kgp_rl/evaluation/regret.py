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
    """Computes regret by an oracle if there is one, or else against a reference return.

    `oracle` is set only for a task with a horizon.
    """

    def __init__(
        self,
        env: Any,
        horizon: int | None,
        reference_return: float | None = None,
        discount: float = 1.0,
    ) -> None:
        self._reference_return = check("env.reference_return", reference_return, float | None)
        self._discount = discount
        self._first_action = getattr(env.action_space, "start", 0)
        self._any_oracle = _find_any_oracle(env, horizon, discount)
        self.oracle = self._any_oracle if isinstance(self._any_oracle, Oracle) else None
        self._model_optimum = self._any_oracle.optimal_value if self._any_oracle else None
        self._episode_optima: list[float] = []
        """V* at the first state of each episode, if the model has no start states."""
        if self.oracle and self.oracle.is_trivial():
            message = (
                "No policy is better than another on this task, so every regret is 0. "
                "Is the goal within reach of the horizon?"
            )
            warnings.warn(message, TrivialTaskWarning, stacklevel=1)

    @property
    def kind(self) -> str | None:
        """The `regret_kind`: how regret is defined on this task, or None if it is not."""
        if self._any_oracle is None:
            return None if self._reference_return is None else "realised"
        if self.oracle is None and self._discount == 1:
            return "average_reward"
        return "oracle"

    @property
    def optimal_value(self) -> float | None:
        """V* over the model's start states or, if it gives none, over those of the episodes."""
        return fmean(self._episode_optima) if self._episode_optima else self._model_optimum

    def regret(self, rows: Array, columns: Columns) -> float | None:
        """The regret of the episode `rows`. By an oracle it is the sum of V*(s) - Q*(s, a)."""
        oracle = self._any_oracle
        if oracle is None:
            return self._realised_regret(rows[:, columns.reward])
        states = rows[:, columns.state]
        if np.isnan(states).any():
            raise InputError("An oracle's regret needs every state, and a reading is missing.")
        if self._model_optimum is None:
            self._episode_optima.append(oracle.q(states[:1], 0).max())
        gaps = oracle.gaps(states)
        masks = rows[:, columns.mask] > 0
        if masks.size and _forbids_the_best_action(gaps, masks):
            message = "A mask forbids the oracle's best action, so the regret is too high."
            warnings.warn(f"{message} Leave masked actions out of the model.", DataWarning, 1)
        actions = rows[:, columns.action.start].astype(int) - self._first_action
        return float(gaps[np.arange(len(rows)), actions].sum())

    def _realised_regret(self, rewards: Array) -> float | None:
        """The reference return less the discounted return. A missing reward counts as 0."""
        if self._reference_return is None:
            return None
        discounts = self._discount ** np.arange(len(rewards))
        return self._reference_return - math.fsum(np.nan_to_num(rewards) * discounts)


def _find_any_oracle(
    env: Any, horizon: int | None, discount: float
) -> Oracle | EndlessOracle | None:
    if horizon:
        return find_oracle(env, min(horizon, time_limit(env) or horizon), discount)
    model = find_model(env)
    return None if model is None else endless_oracle(model, discount)


def _forbids_the_best_action(gaps: Array, masks: Mask) -> bool:
    """Whether at some step every allowed action has a gap beyond rounding."""
    least = np.where(masks, gaps, np.inf).min(1)[masks.any(1)]
    return bool((least > 1e-9 * gaps.max()).any())
