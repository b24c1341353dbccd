"""From runs to tables, comparisons and figures."""

import csv
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.reports import aggregate, curves, statistics, tables
from kgp_rl.reports.groups import Group, find_groups
from kgp_rl.reports.questions import LOWER_IS_BETTER, USUAL, Question

ALPHA = 0.05
COMPARISON = (
    "first",
    "second",
    "metric",
    "difference",
    "lower",
    "upper",
    "verdict",
    "seeds_needed",
)


def write_report(
    paths: Iterable[Path], out: Path, question: Question, *, against_steps: bool = False
) -> str:
    """Write the report's files into `out`, and return its text."""
    groups, notes = find_groups(paths)
    if (out / "config.json").exists():
        raise InputError(f"{out} holds a run. Choose another folder for --out.")
    names = [*USUAL, *filter(None, [question.metric])]
    records = [_record(group, question.metrics(group), names) for group in groups]
    comparisons = compare(groups, question)
    scores = aggregate.aggregate(groups, question, ALPHA)
    notes += [note for group in groups for note in question.notes(group)]
    summary = [["group", "runs", "episodes", *(name.replace("_", " ") for name in names)]]
    for r in records:
        means = (_with_error(r[name], r[f"{name}_se"]) for name in names)
        summary.append([r["group"], str(r["runs"]), str(r["episodes"]), *means])
    sections = {"Mean ± standard error over runs": summary}
    pairs = (
        f"First minus second, with Welch's {1 - ALPHA:.0%} intervals, Bonferroni-corrected for "
        f"{len(comparisons)} comparison(s)"
    )
    overall = "Over all tasks, with 0 for each task's worst setting and 1 for its best"
    for title, rows in ((pairs, comparisons), (overall, scores)):
        if rows:
            header = [name.replace("_", " ") for name in rows[0]]
            sections[title] = [header, *(list(map(_cell, row.values())) for row in rows)]

    out.mkdir(parents=True, exist_ok=True)
    _write_csv(out / "summary.csv", list(records[0]), records)
    _write_csv(out / "differences.csv", list(COMPARISON), comparisons)
    _write_csv(out / "aggregate.csv", list(aggregate.COLUMNS), scores)
    page = [f"{title}:\n\n{tables.markdown(rows)}" for title, rows in sections.items()]
    page += [f"- {tables.markdown_text(note)}" for note in notes]
    (out / "summary.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    (out / "summary.tex").write_text(tables.latex(summary) + "\n", encoding="utf-8")
    figure = curves.figure_of(groups, against_steps)
    for name in ("curves.png", "curves.pdf"):
        figure.savefig(out / name, dpi=150)
    curves.write_events(groups, out / "tensorboard")
    text = [f"{title}:\n{tables.plain(rows)}" for title, rows in sections.items()]
    return "\n\n".join([*text, *notes, f"Tables, curves and TensorBoard events are in {out}"])


def compare(groups: list[Group], question: Question) -> list[dict[str, Any]]:
    """Every pair of groups with the same task and length."""
    pairs = [
        (a, b)
        for a, b in itertools.combinations(groups, 2)
        if (a.task, a.episodes) == (b.task, b.episodes)
    ]
    rows = []
    alpha = ALPHA / max(len(pairs), 1)
    for a, b in pairs:
        first = question.metrics(a)
        second = question.metrics(b)
        metric = question.compared([first, second])
        x = first[metric]
        y = second[metric]
        difference = float(x.mean() - y.mean())
        runs = min(len(x), len(y))
        ends: tuple[Any, Any] = None, None
        verdict = f"too few runs to tell from noise ({statistics.MIN_RUNS} each are needed)"
        needed: Any = None
        if runs >= statistics.MIN_RUNS:
            margin = statistics.difference_margin(x, y, alpha)
            better = "first" if (difference < 0) == (metric in LOWER_IS_BETTER) else "second"
            verdict = f"{better} is better"
            ends = (difference - margin, difference + margin)
            if abs(difference) <= margin + 1e-9 * np.abs(x).max():
                verdict = "within noise"
                needed = statistics.seeds_needed(x, y, alpha)
                needed = max(needed, runs + 1) if needed else f"over {statistics.MOST_SEEDS}"
        cells = a.label, b.label, metric, difference, *ends, verdict, needed
        rows.append(dict(zip(COMPARISON, cells, strict=True)))
    return rows


def _record(group: Group, values: dict[str, Array], names: list[str]) -> dict[str, Any]:
    """A label starts with the name of an option, so no spreadsheet takes it for a formula."""
    record: dict[str, Any] = {
        "group": group.label,
        "runs": len(group.runs),
        "episodes": group.episodes,
    }
    for name in names:
        pair = statistics.mean_and_error(values[name]) if name in values else (None, None)
        record[name], record[f"{name}_se"] = (None if x is None else float(x) for x in pair)
    return record


def _with_error(mean: float | None, error: float | None) -> str:
    """To two digits of the error, and to at most five of the mean."""
    if mean is None or error is None:
        return _cell(mean)
    digits = max(1 - math.floor(math.log10(max(error, abs(mean) * 1e-3) or 1)), 0)
    return f"{mean:.{digits}f} ± {error:.{digits}f}"


def _cell(value: Any) -> str:
    return "n/a" if value is None else value if isinstance(value, str) else f"{value:.4g}"


def _write_csv(path: Path, header: list[str], rows: list[dict[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, header, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
