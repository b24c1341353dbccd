"""What a report compares: one number for each run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kgp_rl.core.arrays import Array, Mask
from kgp_rl.errors import InputError
from kgp_rl.reports.groups import Curves, Group
from kgp_rl.reports.statistics import regret_slope
from kgp_rl.utils.options import check

USUAL = ("final_regret", "regret_slope", "mean_return")
LOWER_IS_BETTER = ("final_regret", "steps_to_threshold")
WINDOW = 5
"""A threshold is reached by the mean of so many episodes in a row, unless `last` says otherwise."""


@dataclass(frozen=True)
class Question:
    """With nothing set, it is the regret of the whole run or, without one, its mean return."""

    last: int | None = None
    evaluation: bool = False
    threshold: float | None = None

    def __post_init__(self) -> None:
        check("--last", self.last, int | None, least=1)
        check("--threshold", self.threshold, float | None)

    @property
    def metric(self) -> str | None:
        """The name of the number asked for, if it is not one of the usual."""
        if self.threshold is not None:
            return "steps_to_threshold"
        if self.last:
            return f"last_{self.last}_{self.column}"
        return "mean_eval_return" if self.evaluation else None

    @property
    def column(self) -> str:
        return "eval_return" if self.evaluation else "return"

    def metrics(self, group: Group) -> dict[str, Array]:
        """One value per run, for each metric that the group has."""
        values = {}
        if returns := group.curves("return"):
            values["mean_return"] = returns.values.mean(1)
        if regrets := group.curves("cumulative_regret"):
            values["final_regret"] = regrets.values[:, -1]
            if group.episodes > 1:
                values["regret_slope"] = np.array([regret_slope(run) for run in regrets.values])
        if self.threshold is not None:
            values["steps_to_threshold"] = self._steps_to_threshold(group)[0]
        elif self.metric:
            first = -self.last if self.last else 0
            values[self.metric] = self._curves(group).values[:, first:].mean(1)
        return values

    def compared(self, groups: Sequence[Group]) -> tuple[str, list[Array]]:
        """The metric on which the groups are compared, and its values for each group's runs."""
        metrics = [self.metrics(group) for group in groups]
        have_regrets = all("final_regret" in own for own in metrics)
        name = self.metric or ("final_regret" if have_regrets else "mean_return")
        return name, [own[name] for own in metrics]

    def notes(self, group: Group) -> Iterator[str]:
        if self.threshold is not None:
            _, reached = self._steps_to_threshold(group)
            if not reached.all():
                yield (
                    f"{(~reached).sum()} of {len(reached)} runs of {group.label} never reached the "
                    "threshold. They count with all their steps, so that mean is a lower bound."
                )

    def _curves(self, group: Group) -> Curves:
        curves = group.curves(self.column)
        if curves is None:
            raise InputError(
                f"The runs of {group.label} have no evaluations in common. Run them with one "
                "eval_every."
            )
        count = len(curves.episodes)
        if self.last and self.last > count:
            what = "evaluations" if self.evaluation else "episodes"
            raise InputError(f"The runs of {group.label} have only {count} {what}. Lower --last.")
        return curves

    def _steps_to_threshold(self, group: Group) -> tuple[Array, Mask]:
        """Each run's steps up to the end of the first window that is good enough, and if any is."""
        episodes, values = self._curves(group)
        window = self.last or (1 if self.evaluation else min(WINDOW, len(episodes)))
        means = np.lib.stride_tricks.sliding_window_view(values, window, 1).mean(-1)
        good = means >= self.threshold
        reached = good.any(1)
        first_good = episodes[window - 1 + good.argmax(1)]
        last_episode = np.where(reached, first_good, -1)
        return group.steps()[np.arange(len(values)), last_episode], reached
