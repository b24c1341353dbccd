"""The range of the values: what the user declared, or else what the rewards seen suggest.

Until an episode terminates, these estimates move with a constant that is added to the rewards.
After that the reward 0 has a meaning, since it is what follows a termination.

    the rewards so far      the ceiling of each decision left
    are all the same        that reward, plus its size or 1
    differ                  the best one, plus the optimism margin
    include a termination   the same or 0, and once the excess of the best final reward
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from kgp_rl.core.task import DeclaredBounds
from kgp_rl.value.batch import Batch

Extreme = Callable[[float, float], float]
"""`max` for the ceiling, and `min` for the floor."""


class RewardSummary:
    """The rewards so far. A *final* decision terminated its episode, and a *step* did not.

    `decisions` is the length of an episode.
    """

    def __init__(self, data: Batch, decisions: int) -> None:
        steps = data.rewards[data.alive > 0]
        finals = data.rewards[data.alive <= 0]
        self.worst_step, self.best_step = map(float, steps.aminmax() if len(steps) else (0, 0))
        with_zero = torch.cat([finals, finals.new_zeros(1)])  # 0 is what follows a termination
        self.worst_final, self.best_final = map(float, with_zero.aminmax())
        self.terminated = len(finals) > 0
        extremes = [self.worst_step, self.best_step]
        if self.terminated:
            extremes += [self.worst_final, self.best_final]
        self.best = max(extremes)
        self.rounding = 1e-12 * max(map(abs, extremes))
        """Rewards that differ by no more than this are the same."""
        self.flat = self.best - min(extremes) <= self.rounding
        """Whether all rewards are the same, so that they have no spread yet."""
        if self.flat:
            scale = abs(self.best_step)
        else:
            # The scale is the mean distance from the best or the worst step, whichever is nearer.
            # Terminations forfeit the steady reward, so as they get common the distance is from 0.
            forfeited = min(len(finals) * decisions / data.size, 1.0)
            levels = [(1 - forfeited) * self.worst_step, (1 - forfeited) * self.best_step]
            scale = min((data.rewards - level).abs().mean().item() for level in levels)
        self.scale = scale or 1.0
        """The rewards' spread, which is the unit of beta. Flat rewards have their size, or 1."""


@dataclass(frozen=True)
class ValueBounds:
    """The floor and the ceiling of V with some decisions left.

    The estimated ceiling is the best step's reward and the margin, earned each time, plus whatever
    more the best final decision paid. The floor mirrors it, without the margin.
    """

    declared: DeclaredBounds
    seen: RewardSummary
    repeat: int
    discount: float = 1.0
    """Of one raw step."""
    around_zero: bool = False
    """Whether the range holds 0 from the start, as a prior mean of 0 needs."""
    margin: float = 0.0
    """The optimism margin of `margin.py`. For flat rewards their scale takes its place."""

    def step_penalty(self, share: float) -> float:
        """The penalty that makes the best step differ from 0 by `share` of the best final reward.

        If waiting costs nothing, its bonus makes it look better than taking the final reward.
        The penalty is 0 if the best step already differs by that much.
        """
        return max(share * self.seen.best_final - abs(self.seen.best_step), 0.0)

    def discounted_count(self, decisions: int) -> float:
        """The value of earning 1 at each of so many decisions."""
        return _geometric_sum(self.discount**self.repeat, decisions)

    def ceiling(self, left: int) -> float:
        if not left:
            return 0.0
        declared = self._declared(left, self.declared.max_value, self.declared.max_reward, max)
        if declared:
            return min(declared)
        seen = self.seen
        margin = seen.scale if seen.flat else self.margin
        return self._estimated(left, seen.best_step + margin, seen.best_final, max)

    def floor(self, left: int) -> float:
        if not left:
            return 0.0
        declared = self._declared(left, self.declared.min_value, self.declared.min_reward, min)
        seen = self.seen
        floors = declared or [self._estimated(left, seen.worst_step, seen.worst_final, min)]
        return min(max(floors), self.ceiling(left))

    def _declared(
        self, left: int, value: float | None, reward: float | None, extreme: Extreme
    ) -> list[float]:
        """The bounds from a declared value, and from a declared reward of a raw step."""
        bounds = [] if value is None else [value]
        if reward is not None:
            bounds.append(_geometric_sum(self.discount, left * self.repeat) * extreme(reward, 0.0))
        return bounds

    def _estimated(self, left: int, step: float, final: float, extreme: Extreme) -> float:
        """The extreme value, if a step earns `step` and a final decision earns `final`."""
        if not (self.seen.terminated or self.around_zero):
            return self.discounted_count(left) * step
        step = extreme(step, 0.0)
        last = self.discount ** ((left - 1) * self.repeat) * extreme(step, final)
        return extreme(self.discounted_count(left - 1) * step + last, final)


def _geometric_sum(factor: float, count: int) -> float:
    return count if factor == 1 else (1 - factor**count) / (1 - factor)
