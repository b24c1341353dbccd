"""One score over several tasks, for each setting that was run on all of them."""

from typing import Any

import numpy as np
from scipy import stats

from kgp_rl.reports.groups import Group, describe
from kgp_rl.reports.questions import LOWER_IS_BETTER, Question
from kgp_rl.reports.statistics import welch_error

COLUMNS = ("setting", "tasks", "score", "lower", "upper")
OF_THE_TASK = ("env.", "episodes", "planned_episodes", "data", "log.", "agent.discount")


def aggregate(groups: list[Group], question: Question, alpha: float) -> list[dict[str, Any]]:
    """On each task the worst setting's mean scores 0 and the best 1. Tasks count equally.

    The interval is for the seeds' noise on these tasks, with those two means taken as given.
    """
    tasks = list(dict.fromkeys((group.task, group.episodes) for group in groups))
    settings: dict[str, dict[Any, Group]] = {}
    for group in groups:
        own = {k: v for k, v in group.options.items() if not k.startswith(OF_THE_TASK)}
        settings.setdefault(repr(sorted(own.items())), {})[group.task, group.episodes] = group
    everywhere = [own for own in settings.values() if len(own) == len(tasks)]
    if len(tasks) < 2 or len(everywhere) < 2:
        return []
    by_task = [_scores([own[task] for own in everywhere], question) for task in tasks]
    firsts = [own[tasks[0]].options for own in everywhere]
    rows = []
    for options, scores in zip(firsts, zip(*by_task, strict=True), strict=True):
        shown = {k: v for k, v in options.items() if any(o.get(k, v) != v for o in firsts)}
        mean = float(np.mean([x.mean() for x in scores]))
        ends = (None, None)
        if min(map(len, scores)) > 1:
            half = _margin(scores, alpha)
            ends = mean - half, mean + half  # type: ignore[assignment]
        rows.append(dict(zip(COLUMNS, (describe(shown), len(tasks), mean, *ends), strict=True)))
    return sorted(rows, key=lambda row: -row["score"])


def _scores(groups: list[Group], question: Question) -> list[Any]:
    """Settings that tie on a task all score 1 there."""
    metrics = list(map(question.metrics, groups))
    name = question.compared(metrics)
    values = [own[name] * (-1 if name in LOWER_IS_BETTER else 1) for own in metrics]
    means = [x.mean() for x in values]
    return [1 + (x - max(means)) / (np.ptp(means) or np.inf) for x in values]


def _margin(scores: Any, alpha: float) -> float:
    """Of a mean of means, with Satterthwaite's degrees of freedom."""
    variances = np.array([x.var(ddof=1) for x in scores])
    sizes = np.array([list(map(len, scores))])
    error, freedom = welch_error(variances, sizes)
    return float(stats.t.ppf(1 - alpha / 2, freedom[0]) * error[0] / len(scores))
