"""One score over several tasks, for each setting that was run on all of them."""

from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.reports.groups import Group
from kgp_rl.reports.labels import labels
from kgp_rl.reports.questions import LOWER_IS_BETTER, Question
from kgp_rl.reports.statistics import margin_of_sum

COLUMNS = ("setting", "tasks", "score", "lower", "upper")
OF_THE_TASK = ("env.", "episodes", "planned_episodes", "data", "log.", "agent.discount")
"""Options that start like this describe the task. The others make a setting."""


def aggregate(groups: list[Group], question: Question, alpha: float) -> list[dict[str, Any]]:
    """On each task the worst setting's mean scores 0 and the best 1. Tasks count equally.

    The interval is for the seeds' noise on these tasks, with those two means taken as given.
    """
    tasks = list(dict.fromkeys((group.task, group.episodes) for group in groups))
    settings: dict[str, dict[Any, Group]] = {}
    for group in groups:
        setting = {k: v for k, v in group.given.items() if not k.startswith(OF_THE_TASK)}
        by_task = settings.setdefault(repr(sorted(setting.items())), {})
        by_task[group.task, group.episodes] = group
    complete = [by_task for by_task in settings.values() if len(by_task) == len(tasks)]
    if len(tasks) < 2 or len(complete) < 2:
        return []
    task_scores = [_scores([by_task[task] for by_task in complete], question) for task in tasks]
    names = labels([by_task[tasks[0]].used for by_task in complete])
    rows = [
        _row(label, [on_task[i] for on_task in task_scores], alpha) for i, label in enumerate(names)
    ]
    return sorted(rows, key=lambda row: -row["score"])


def _scores(groups: list[Group], question: Question) -> list[Array]:
    """For each group on one task, the scores of its runs. If the groups tie, all score 1."""
    name, values = question.compared(groups)
    if name in LOWER_IS_BETTER:
        values = [-x for x in values]
    means = [x.mean() for x in values]
    return [1 + (x - max(means)) / (np.ptp(means) or np.inf) for x in values]


def _row(setting: str, scores: list[Array], alpha: float) -> dict[str, Any]:
    """`scores` has those of the setting's runs on each task."""
    mean = float(np.mean([x.mean() for x in scores]))
    row = {"setting": setting, "tasks": len(scores), "score": mean, "lower": None, "upper": None}
    if min(map(len, scores)) > 1:
        margin = margin_of_sum(scores, alpha) / len(scores)
        row |= {"lower": mean - margin, "upper": mean + margin}
    return row
