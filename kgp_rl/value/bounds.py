"""The range of the values: what the user declared, or else what the rewards seen suggest.

Until an episode terminates, these estimates move with a constant that is added to the rewards.
After that the reward 0 has a meaning, since it is what follows a termination.
"""

from dataclasses import dataclass

import torch

from kgp_rl.core.task import DeclaredBounds
from kgp_rl.value.batch import Batch

SAME_REWARD = 1e-12
"""Rewards that differ by less than this share of their size are the same: the gap is rounding."""


@dataclass(frozen=True)
class RewardSummary:
    """The rewards so far. A *final* decision terminated its episode, and a *step* did not."""

    best_step: float
    worst_step: float
    best_final: float
    """It is at least 0, and `worst_final` is at most 0."""
    worst_final: float
    terminated: bool
    """Whether any episode has terminated."""
    best: float
    """Of all rewards, counting the 0 that follows a termination."""
    rounding: float
    """Rewards that differ by no more than this are the same."""
    flat: bool
    """Whether all rewards are the same, so that they have no spread yet."""
    scale: float
    """The spread of the rewards, which is the unit of beta. Flat rewards have their size, or 1."""

    @classmethod
    def of(cls, data: Batch, decisions: int) -> "RewardSummary":
        """`decisions` is the length of an episode."""
        steps = data.rewards[data.alive > 0]
        finals = data.rewards[data.alive <= 0]
        worst_step, best_step = map(float, steps.aminmax() if len(steps) else (0, 0))
        worst_final, best_final = map(float, torch.cat([finals, finals.new_zeros(1)]).aminmax())
        terminated = len(finals) > 0
        extremes = [worst_step, best_step]
        if terminated:
            extremes += [worst_final, best_final]
        rounding = SAME_REWARD * max(map(abs, extremes))
        flat = max(extremes) - min(extremes) <= rounding
        if flat:
            scale = abs(best_step)
        else:
            # The scale is the mean distance from the best or the worst step, whichever is nearer.
            # Terminations forfeit the steady reward, so as they get common the distance is from 0.
            forfeited = min(len(finals) * decisions / data.size, 1.0)
            levels = [(1 - forfeited) * worst_step, (1 - forfeited) * best_step]
            scale = min((data.rewards - level).abs().mean().item() for level in levels)
        return cls(
            best_step=best_step,
            worst_step=worst_step,
            best_final=best_final,
            worst_final=worst_final,
            terminated=terminated,
            best=max(extremes),
            rounding=rounding,
            flat=flat,
            scale=scale or 1.0,
        )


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
        declared = []
        if self.declared.max_value is not None:
            declared.append(self.declared.max_value)
        if self.declared.max_reward is not None:
            declared.append(self._raw_steps(left) * max(self.declared.max_reward, 0.0))
        return min(declared) if declared else self._estimated_ceiling(left)

    def floor(self, left: int) -> float:
        if not left:
            return 0.0
        declared = []
        if self.declared.min_value is not None:
            declared.append(self.declared.min_value)
        if self.declared.min_reward is not None:
            declared.append(self._raw_steps(left) * min(self.declared.min_reward, 0.0))
        floor = max(declared) if declared else self._estimated_floor(left)
        return min(floor, self.ceiling(left))

    def _estimated_ceiling(self, left: int) -> float:
        seen = self.seen
        step = seen.best_step + (seen.scale if seen.flat else self.margin)
        if not (seen.terminated or self.around_zero):
            return self.discounted_count(left) * step
        step = max(step, 0.0)
        return max(self._return(left, step, max(step, seen.best_final)), seen.best_final)

    def _estimated_floor(self, left: int) -> float:
        seen = self.seen
        if not (seen.terminated or self.around_zero):
            return self.discounted_count(left) * seen.worst_step
        step = min(seen.worst_step, 0.0)
        return min(self._return(left, step, min(step, seen.worst_final)), seen.worst_final)

    def _raw_steps(self, left: int) -> float:
        """The value of earning 1 at each raw step of `left` decisions."""
        return _geometric_sum(self.discount, left * self.repeat)

    def _return(self, left: int, step: float, last: float) -> float:
        """The value of earning `step` at each decision but the last, which earns `last`."""
        earlier = left - 1
        last_discount = self.discount ** (earlier * self.repeat)
        return self.discounted_count(earlier) * step + last_discount * last


def _geometric_sum(factor: float, count: int) -> float:
    return count if factor == 1 else (1 - factor**count) / (1 - factor)
