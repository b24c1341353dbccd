"""The regret of an episode."""

import warnings
from statistics import fmean
from typing import Any

from kgp_rl.core.arrays import Array
from kgp_rl.core.options import check
from kgp_rl.errors import TrivialTaskWarning
from kgp_rl.evaluation.oracle import find_oracle, time_limit


class Scorer:
    """Regret by an oracle if there is one, else against a reference return, else none at all."""

    def __init__(
        self, env: Any, horizon: int | None, reference_return: float | None = None
    ) -> None:
        self._reference = check("env.reference_return", reference_return, float | None)
        limit = time_limit(env)
        self.oracle = find_oracle(env, min(horizon, limit or horizon)) if horizon else None
        self._stated = self.oracle.optimal_value if self.oracle else None
        self._at_starts: list[float] = []
        self.kind = "oracle" if self.oracle else None if self._reference is None else "realised"
        self._first_action = getattr(env.action_space, "start", 0)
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

    def regret(self, states: Array, actions: Array, episode_return: float) -> float | None:
        """For one episode's flattened observations and actions."""
        if self.oracle and self._stated is None:
            self._at_starts.append(self.oracle.q(states[:1], 0).max())
        if self.oracle:
            return self.oracle.regret(states, actions[:, 0].astype(int) - self._first_action)
        return None if self._reference is None else self._reference - episode_return
