"""The range of the values: what the user declared, or else what the rewards seen suggest."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from kgp_rl.planning.batch import Batch
from kgp_rl.planning.config import DeclaredBounds


@dataclass
class ValueBounds:
    """The floor and the ceiling of V with some decisions left.

    The estimated ceiling is the best reward of a decision that the episode survived, earned each
    time, plus whatever more the best final decision paid. The floor mirrors it.
    """

    declared: DeclaredBounds
    repeat: int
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
        self.least = min([self.least, *(new.rewards * new.alive).tolist()])

    @property
    def best_step(self) -> float:
        return max(self.top_step, 0.0)

    def toll(self, share: float) -> float:
        """What must be added to the cheapest step's cost to make it `share` of the final reward.

        Where waiting is free, optimism makes it pay, and the reward is put off until it is missed.
        """
        return max(share * self.best_exit + self.top_step, 0.0) if self.top_step <= 0 else 0.0

    @property
    def reward_scale(self) -> float:
        """The mean absolute reward, less any wage. While all are 0, any positive number will do."""
        return self.total_size / self.count - self._wage if self.total_size else 1.0

    @property
    def _wage(self) -> float:
        """A part of every reward that no choice affects, as long as no episode has terminated."""
        spread = self.best_step - self.least
        return max(self.least - spread, 0.0) if spread > 1e-9 * self.least else 0.0

    @property
    def estimated(self) -> bool:
        return self.declared.max_value is None and self.declared.max_reward is None

    def ceiling(self, left: int) -> float:
        known = []
        if self.declared.max_value is not None:
            known.append(self.declared.max_value)
        if self.declared.max_reward is not None:
            known.append(left * self.repeat * max(self.declared.max_reward, 0.0))
        guess = (left - 1) * self.best_step + max(self.best_step, self.best_exit)
        return (
            min(known, default=guess if self.total_size else left * self.reward_scale)
            if left
            else 0.0
        )

    def floor(self, left: int) -> float:
        known = []
        if self.declared.min_value is not None:
            known.append(self.declared.min_value)
        if self.declared.min_reward is not None:
            known.append(left * self.repeat * min(self.declared.min_reward, 0.0))
        guess = (left - 1) * self.worst_step + min(self.worst_step, self.worst_exit)
        return min(max(known, default=guess), self.ceiling(left)) if left else 0.0


@dataclass
class Probe:
    """One spell of extra optimism, to look behind a run of small costs.

    An agent that earns its whole estimated ceiling has no reason left to pay for exploring. If that
    happens before it has paid for a few episodes of it, each decision's ceiling rises by a `margin`
    that dwarfs the cost of a step, until a better reward turns up or nothing new does.
    """

    margin: float = 0.0
    goal: float = 0.0
    plans: int = 0
    dull: int = 0

    COSTS_PER_MARGIN = 100
    EPISODES_PAID = 5
    MAX_PLANS = 20
    MAX_DULL = 2
    NOVEL_STD = 0.3

    def update(
        self, data: Batch, bounds: ValueBounds, depth: int, novelty: Callable[[], float]
    ) -> None:
        """`novelty()` is the largest std that the last plan had at the decisions made since."""
        if self.margin:
            self.plans += 1
            self.dull = 0 if novelty() > self.NOVEL_STD else self.dull + 1
            found = bounds.ceiling(depth) > self.goal
            if found or self.dull >= self.MAX_DULL or self.plans >= self.MAX_PLANS:
                self.margin = 0.0
        elif not self.plans and (cost := _cost_that_deters(data, bounds, depth)):
            self.margin = self.COSTS_PER_MARGIN * cost
            self.goal = bounds.ceiling(depth) + depth * cost


def _cost_that_deters(data: Batch, bounds: ValueBounds, depth: int) -> float:
    """The typical cost of a step, if the last episode paid at most one such; else 0."""
    costs, starts = bounds.best_step - data.rewards, (data.stages == 0).nonzero()
    costly = (costs > 1e-9 * bounds.reward_scale) & (data.alive > 0)
    longest = data.stages.max().item() + 1
    if not 0 < costly.sum() <= Probe.EPISODES_PAID * longest or not len(starts):
        return 0.0
    cost, episode = costs[costly].median().item(), slice(starts[-1].item(), None)
    shortfall = bounds.ceiling(len(costs[episode])) - data.rewards[episode].sum().item()
    content = costly[episode].sum() <= 1 and shortfall <= 1.5 * cost
    return cost if content and bounds.best_exit < 2 * depth * cost else 0.0
