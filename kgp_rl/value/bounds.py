"""The range of the values: what the user declared, or else what the rewards seen suggest."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from kgp_rl.core.task import DeclaredBounds
from kgp_rl.value import constants
from kgp_rl.value.batch import Batch


@dataclass
class ValueBounds:
    """The floor and the ceiling of V with some decisions left.

    The estimated ceiling is the best reward of a decision that the episode survived, earned each
    time, plus whatever more the best final decision paid. The floor mirrors it.
    """

    declared: DeclaredBounds
    repeat: int
    discount: float = 1.0
    """Of one raw step."""
    top_step: float = -math.inf
    best_exit: float = 0.0
    worst_step: float = 0.0
    worst_exit: float = 0.0
    total_size: float = 0.0
    count: int = 0
    least: float = math.inf
    """The lowest reward, or at most 0 once an episode has terminated."""

    def update(self, new: Batch) -> None:
        steps, exits = new.rewards[new.alive > 0].tolist(), new.rewards[new.alive == 0].tolist()
        self.top_step, self.best_exit = max([self.top_step, *steps]), max([self.best_exit, *exits])
        self.worst_step = min([self.worst_step, *steps])
        self.worst_exit = min([self.worst_exit, *exits])
        self.total_size += new.rewards.abs().sum().item()
        self.count += new.size
        self.least = min([self.least, *(new.rewards * (new.alive > 0)).tolist()])

    @property
    def best_step(self) -> float:
        return max(self.top_step, 0.0)

    def step_penalty(self, share: float) -> float:
        """What must be added to the cheapest step's cost to make it `share` of the final reward.

        If waiting costs nothing, its bonus makes it look better than taking the final reward.
        """
        return max(share * self.best_exit + self.top_step, 0.0) if self.top_step <= 0 else 0.0

    @property
    def reward_scale(self) -> float:
        """The mean absolute reward, after removing a constant that every step earns.

        While all rewards are 0, any positive number will do.
        """
        return self.total_size / self.count - self._reward_offset if self.total_size else 1.0

    @property
    def _reward_offset(self) -> float:
        """A part of every reward that no choice affects, as long as no episode has terminated."""
        spread = self.best_step - self.least
        return max(self.least - spread, 0.0) if spread > 1e-9 * self.least else 0.0

    @property
    def estimated(self) -> bool:
        return self.declared.max_value is None and self.declared.max_reward is None

    def worth(self, decisions: int) -> float:
        """Of earning 1 at each of so many decisions."""
        return self._worth(decisions, self.repeat)

    def _worth(self, count: int, steps: int) -> float:
        factor = self.discount**steps
        return count if factor == 1 else (1 - factor**count) / (1 - factor)

    def _at_last(self, left: int, step: float, last: float) -> float:
        """The value of earning `step` at each decision, and `last` at the final one."""
        earlier = max(left - 1, 0)
        return self.worth(earlier) * step + self.discount ** (earlier * self.repeat) * last

    def ceiling(self, left: int) -> float:
        known = []
        if self.declared.max_value is not None:
            known.append(self.declared.max_value)
        if self.declared.max_reward is not None:
            known.append(self._worth(left * self.repeat, 1) * max(self.declared.max_reward, 0.0))
        guess = max(
            self._at_last(left, self.best_step, max(self.best_step, self.best_exit)), self.best_exit
        )
        return (
            min(known, default=guess if self.total_size else self.worth(left) * self.reward_scale)
            if left
            else 0.0
        )

    def floor(self, left: int) -> float:
        known = []
        if self.declared.min_value is not None:
            known.append(self.declared.min_value)
        if self.declared.min_reward is not None:
            known.append(self._worth(left * self.repeat, 1) * min(self.declared.min_reward, 0.0))
        guess = min(
            self._at_last(left, self.worst_step, min(self.worst_step, self.worst_exit)),
            self.worst_exit,
        )
        return min(max(known, default=guess), self.ceiling(left)) if left else 0.0


@dataclass
class Probe:
    """A period of extra optimism, to find a reward that lies behind a run of small costs.

    An agent that earns its whole estimated ceiling has no reason left to pay for exploring. If that
    happens before it has paid for a few episodes of it, each decision's ceiling rises by a `margin`
    far above the cost of a step, until it finds a better reward or stops reaching new states.
    """

    margin: float = 0.0
    goal: float = 0.0
    plans: int = 0
    plans_without_news: int = 0

    def update(
        self, data: Batch, bounds: ValueBounds, depth: int, novelty: Callable[[], float]
    ) -> None:
        """`novelty()` is the largest std that the last plan had at the decisions made since."""
        if self.margin:
            self.plans += 1
            news = novelty() > constants.PROBE_NOVEL_STD
            self.plans_without_news = 0 if news else self.plans_without_news + 1
            exhausted = self.plans_without_news >= constants.PROBE_PLANS_WITHOUT_NEWS
            found = bounds.ceiling(depth) > self.goal
            if found or exhausted or self.plans >= constants.PROBE_PLANS:
                self.margin = 0.0
        elif not self.plans and (cost := _cost_that_deters(data, bounds, depth)):
            self.margin = constants.PROBE_MARGIN * cost
            self.goal = bounds.ceiling(depth) + depth * cost


def _cost_that_deters(data: Batch, bounds: ValueBounds, depth: int) -> float:
    """The typical cost of a step, if the last episode paid at most one such; else 0."""
    costs, starts = bounds.best_step - data.rewards, (data.stages == 0).nonzero()
    costly = (costs > 1e-9 * bounds.reward_scale) & (data.alive > 0)
    longest = data.stages.max().item() + 1 if data.size else 0
    if not 0 < costly.sum() <= constants.PROBE_UNLESS_PAID * longest or not len(starts):
        return 0.0
    cost, episode = costs[costly].median().item(), slice(starts[-1].item(), None)
    count = len(costs[episode])
    weights = bounds.discount ** (bounds.repeat * torch.arange(count).to(costs))
    shortfall = bounds.ceiling(count) - (weights * data.rewards[episode]).sum().item()
    satisfied = costly[episode].sum() <= 1 and shortfall <= 1.5 * cost
    return cost if satisfied and bounds.best_exit < 2 * depth * cost else 0.0
