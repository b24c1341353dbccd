"""The range of the values: what the user declared, or else what the rewards seen suggest.

Until an episode terminates, these estimates move with a constant that is added to the rewards.
After that the reward 0 has a meaning, since it is what follows the end.
"""

from dataclasses import dataclass

import torch

from kgp_rl.core.task import DeclaredBounds
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch


@dataclass(frozen=True)
class Seen:
    """What the rewards so far say. A step is a decision that the episode survived."""

    best_step: float
    worst_step: float
    best_exit: float
    worst_exit: float
    ended: bool
    """Whether any episode has terminated."""
    best: float
    """Of all rewards, counting the 0 that follows a termination."""
    rounding: float
    """Rewards that differ by no more are the same."""
    flat: bool
    """Whether all of them are the same, so that they have no scale yet."""
    scale: float
    """The mean distance of the rewards from the best or the worst of them, whichever is nearer."""

    @classmethod
    def of(cls, data: Batch, decisions: int) -> "Seen":
        """`decisions` is the length of an episode."""
        rewards = data.rewards
        alive = data.alive > 0
        steps = rewards[alive]
        exits = rewards[~alive]
        worst, best = map(float, steps.aminmax() if len(steps) else (0, 0))
        worst_exit, best_exit = map(float, torch.cat([exits, exits.new_zeros(1)]).aminmax())
        levels = (worst, best, worst_exit, best_exit) if len(exits) else (worst, best)
        rounding = constants.SAME_REWARD * max(map(abs, levels))
        flat = max(levels) - min(levels) <= rounding
        scale = abs(best)
        if not flat:
            # Terminations forfeit the steady reward, so as they get common the distance is from 0.
            forfeited = min(len(exits) * decisions / data.size, 1.0)
            scale = min((rewards - (1 - forfeited) * x).abs().mean().item() for x in (worst, best))
        ended = bool(len(exits))
        scale = scale or 1.0
        return cls(best, worst, best_exit, worst_exit, ended, max(levels), rounding, flat, scale)


@dataclass(frozen=True)
class ValueBounds:
    """The floor and the ceiling of V with some decisions left.

    The estimated ceiling is the best step's reward and the margin, earned each time, plus whatever
    more the best final decision paid. The floor mirrors it, without the margin.
    """

    declared: DeclaredBounds
    seen: Seen
    repeat: int
    discount: float = 1.0
    """Of one raw step."""
    around_zero: bool = False
    """Whether the range holds 0 from the start, as a prior mean of 0 needs."""
    margin: float = 0.0
    """What a decision may earn beyond the best seen. For flat rewards their scale serves."""

    def step_penalty(self, share: float) -> float:
        """What makes the best step differ from 0 by `share` of the final reward, if it does not.

        If waiting costs nothing, its bonus makes it look better than taking the final reward.
        """
        return max(share * self.seen.best_exit - abs(self.seen.best_step), 0.0)

    def worth(self, decisions: int) -> float:
        """Of earning 1 at each of so many decisions."""
        return self._worth(decisions, self.repeat)

    def ceiling(self, left: int) -> float:
        known = []
        seen = self.seen
        if self.declared.max_value is not None:
            known.append(self.declared.max_value)
        if self.declared.max_reward is not None:
            known.append(self._worth(left * self.repeat, 1) * max(self.declared.max_reward, 0.0))
        if known or not left:
            return min(known) if left else 0.0
        step = seen.best_step + (seen.scale if seen.flat else self.margin)
        if not (seen.ended or self.around_zero):
            return self.worth(left) * step
        step = max(step, 0.0)
        return max(self._at_last(left, step, max(step, seen.best_exit)), seen.best_exit)

    def floor(self, left: int) -> float:
        known = []
        seen = self.seen
        if self.declared.min_value is not None:
            known.append(self.declared.min_value)
        if self.declared.min_reward is not None:
            known.append(self._worth(left * self.repeat, 1) * min(self.declared.min_reward, 0.0))
        guess = self.worth(left) * seen.worst_step
        if seen.ended or self.around_zero:
            step = min(seen.worst_step, 0.0)
            guess = min(self._at_last(left, step, min(step, seen.worst_exit)), seen.worst_exit)
        return min(max(known, default=guess), self.ceiling(left)) if left else 0.0

    def _worth(self, count: int, steps: int) -> float:
        factor = self.discount**steps
        return count if factor == 1 else (1 - factor**count) / (1 - factor)

    def _at_last(self, left: int, step: float, last: float) -> float:
        """The value of earning `step` at each decision, and `last` at the final one."""
        earlier = max(left - 1, 0)
        return self.worth(earlier) * step + self.discount ** (earlier * self.repeat) * last
