"""From runs to tables, comparisons and figures."""

import csv
import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from kgp_rl.core.arrays import Array
from kgp_rl.errors import InputError
from kgp_rl.reports import aggregate, curves, statistics, tables
from kgp_rl.reports.groups import Group, find_groups
from kgp_rl.reports.questions import LOWER_IS_BETTER, USUAL, Question

ALPHA = 0.05
"""The chance that any of a report's intervals for differences misses the true one."""
COMPARISON = (
    "first",
    "second",
    "metric",
    "difference",
    "lower",
    "upper",
    "verdict",
    "seeds_needed",
    "paired_seeds",
)
"""The columns of `differences.csv`."""

Row = dict[str, Any]


def write_report(
    paths: Iterable[Path], out: Path, question: Question, *, against_steps: bool = False
) -> str:
    """Write the report's files into `out`, and return its text."""
    groups, notes = find_groups(paths)
    if (out / "config.json").exists():
        raise InputError(f"{out} holds a run. Choose another folder for --out.")
    names = [*USUAL, question.metric] if question.metric else [*USUAL]
    records = [_record(group, question.metrics(group), names) for group in groups]
    comparisons = compare(groups, question)
    scores = aggregate.aggregate(groups, question, ALPHA)
    notes += [note for group in groups for note in question.notes(group)]

    summary = _summary_table(records, names)
    sections = {"Mean ± standard error over runs": summary}
    if comparisons:
        title = (
            f"First minus second, with {1 - ALPHA:.0%} intervals, Bonferroni-corrected for "
            f"{len(comparisons)} comparison(s)"
        )
        sections[title] = _table(comparisons)
    if scores:
        title = "Over all tasks, with 0 for each task's worst setting and 1 for its best"
        sections[title] = _table(scores)

    out.mkdir(parents=True, exist_ok=True)
    _write_csv(out / "summary.csv", list(records[0]), records)
    _write_csv(out / "differences.csv", list(COMPARISON), comparisons)
    _write_csv(out / "aggregate.csv", list(aggregate.COLUMNS), scores)
    page = [f"{title}:\n\n{tables.markdown(rows)}" for title, rows in sections.items()]
    page += [f"- {tables.markdown_text(note)}" for note in notes]
    (out / "summary.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    (out / "summary.tex").write_text(tables.latex(summary) + "\n", encoding="utf-8")
    curves.write_figures(groups, out, against_steps)
    curves.write_events(groups, out / "tensorboard")
    text = [f"{title}:\n{tables.plain(rows)}" for title, rows in sections.items()]
    return "\n\n".join([*text, *notes, f"Tables, curves and TensorBoard events are in {out}"])


def compare(groups: list[Group], question: Question) -> list[Row]:
    """Every pair of groups with the same task and length."""
    pairs = [
        (a, b)
        for a, b in itertools.combinations(groups, 2)
        if (a.task, a.episodes) == (b.task, b.episodes)
    ]
    return [_comparison(a, b, question, ALPHA / len(pairs)) for a, b in pairs]


def _comparison(a: Group, b: Group, question: Question, alpha: float) -> Row:
    metric, (x, y) = question.compared([a, b])
    terms = statistics.terms_of_difference(
        dict(zip(a.runs, x, strict=True)), dict(zip(b.runs, y, strict=True))
    )
    difference = float(sum(term.mean() for term in terms))
    row: Row = dict.fromkeys(COMPARISON)
    row |= {"first": a.label, "second": b.label, "metric": metric, "difference": difference}
    runs = min(map(len, terms))
    row["paired_seeds"] = runs if len(terms) == 1 else 0
    if runs < statistics.MIN_RUNS:
        row["verdict"] = f"too few runs to tell from noise ({statistics.MIN_RUNS} each are needed)"
        return row
    margin = statistics.margin_of_sum(terms, alpha)
    row |= {"lower": difference - margin, "upper": difference + margin}
    rounding = 1e-9 * np.abs(x).max()
    if abs(difference) <= margin + rounding:
        row["verdict"] = "within noise"
        needed = statistics.seeds_needed(terms, alpha)
        row["seeds_needed"] = max(needed, runs + 1) if needed else f"over {statistics.MOST_SEEDS}"
    else:
        first_is_better = difference < 0 if metric in LOWER_IS_BETTER else difference > 0
        row["verdict"] = "first is better" if first_is_better else "second is better"
    return row


def _record(group: Group, values: dict[str, Array], names: list[str]) -> Row:
    """The group's row of `summary.csv`, with the mean and the standard error of each metric.

    A label starts with the name of an option, so no spreadsheet takes it for a formula.
    """
    record: Row = {"group": group.label, "runs": len(group.runs), "episodes": group.episodes}
    for name in names:
        runs = values.get(name, np.zeros(0))
        record[name] = float(np.mean(runs)) if len(runs) else None
        record[f"{name}_se"] = float(stats.sem(runs)) if len(runs) > 1 else None
    return record


def _summary_table(records: list[Row], names: list[str]) -> tables.Rows:
    rows = [["group", "runs", "episodes", *(name.replace("_", " ") for name in names)]]
    for record in records:
        means = [_with_error(record[name], record[f"{name}_se"]) for name in names]
        rows.append([record["group"], str(record["runs"]), str(record["episodes"]), *means])
    return rows


def _table(rows: list[Row]) -> tables.Rows:
    header = [name.replace("_", " ") for name in rows[0]]
    return [header, *([_cell(value) for value in row.values()] for row in rows)]


def _with_error(mean: float | None, error: float | None) -> str:
    """To two digits of the error, and to at most five of the mean."""
    if mean is None or error is None:
        return _cell(mean)
    scale = max(error, abs(mean) * 1e-3) or 1
    digits = max(1 - math.floor(math.log10(scale)), 0)
    return f"{mean:.{digits}f} ± {error:.{digits}f}"


def _cell(value: Any) -> str:
    if value is None:
        return "n/a"
    return value if isinstance(value, str) else f"{value:.4g}"


def _write_csv(path: Path, header: list[str], rows: list[Row]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, header, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
