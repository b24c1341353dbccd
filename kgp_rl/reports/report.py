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
from kgp_rl.reports import curves, statistics, tables
from kgp_rl.reports.groups import Group, find_groups

ALPHA = 0.05
METRICS = ("final_regret", "regret_slope", "mean_return")
COMPARISON = ("first", "second", "metric", "difference", "lower", "upper", "verdict")


def write_report(paths: Iterable[Path], out: Path) -> str:
    """Write the report's files into `out`, and return its text."""
    groups, notes = find_groups(paths)
    if (out / "config.json").exists():
        raise InputError(f"{out} holds a run. Choose another folder for --out.")
    records, comparisons = [_record(group) for group in groups], compare(groups)
    summary = [["group", "runs", "episodes", *(name.replace("_", " ") for name in METRICS)]]
    summary += [
        [
            r["group"],
            str(r["runs"]),
            str(r["episodes"]),
            *(_with_error(r[m], r[f"{m}_se"]) for m in METRICS),
        ]
        for r in records
    ]
    sections = {"Mean ± standard error over runs": summary}
    if comparisons:
        title = (
            f"First minus second, with {1 - ALPHA:.0%} bootstrap intervals, Bonferroni-corrected "
            f"for {len(comparisons)} comparison(s)"
        )
        cells = [[_cell(row[key]) for key in COMPARISON] for row in comparisons]
        sections[title] = [list(COMPARISON), *cells]

    out.mkdir(parents=True, exist_ok=True)
    _write_csv(out / "summary.csv", list(records[0]), records)
    _write_csv(out / "differences.csv", list(COMPARISON), comparisons)
    page = [f"{title}:\n\n{tables.markdown(rows)}" for title, rows in sections.items()]
    page += [f"- {tables.markdown_text(note)}" for note in notes]
    (out / "summary.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    (out / "summary.tex").write_text(tables.latex(summary) + "\n", encoding="utf-8")
    figure = curves.figure_of(groups)
    for name in ("curves.png", "curves.pdf"):
        figure.savefig(out / name, dpi=150)
    curves.write_events(groups, out / "tensorboard")
    text = [f"{title}:\n{tables.plain(rows)}" for title, rows in sections.items()]
    return "\n\n".join([*text, *notes, f"Tables, curves and TensorBoard events are in {out}"])


def metrics(group: Group) -> dict[str, Array]:
    """One value per run, for each metric that the group has."""
    regrets, returns = group.curves("cumulative_regret"), group.curves("return")
    values = {} if returns is None else {"mean_return": returns.mean(1)}
    if regrets is not None:
        values["final_regret"] = regrets[:, -1]
        if group.episodes > 1:
            values["regret_slope"] = np.array([statistics.regret_slope(row) for row in regrets])
    return values


def compare(groups: list[Group]) -> list[dict[str, Any]]:
    """Every pair of groups with the same task and length, on regret or else on return."""
    pairs = [
        (a, b)
        for a, b in itertools.combinations(groups, 2)
        if (a.task, a.episodes) == (b.task, b.episodes)
    ]
    rows = []
    for a, b in pairs:
        first, second = metrics(a), metrics(b)
        metric = "final_regret" if "final_regret" in first.keys() & second else "mean_return"
        x, y = first[metric], second[metric]
        difference = float(x.mean() - y.mean())
        ends: tuple[Any, Any] = None, None
        verdict = f"too few runs to tell from noise ({statistics.MIN_RUNS} each are needed)"
        if min(len(x), len(y)) >= statistics.MIN_RUNS:
            margin = statistics.difference_margin(x, y, ALPHA / len(pairs))
            better = "first" if (difference < 0) == (metric == "final_regret") else "second"
            clear = abs(difference) > margin + 1e-9 * np.abs(x).max()
            verdict = f"{better} is better" if clear else "within noise"
            ends = difference - margin, difference + margin
        rows.append(
            dict(
                zip(COMPARISON, (a.label, b.label, metric, difference, *ends, verdict), strict=True)
            )
        )
    return rows


def _record(group: Group) -> dict[str, Any]:
    """A label starts with the name of an option, so no spreadsheet takes it for a formula."""
    record: dict[str, Any] = {
        "group": group.label,
        "runs": len(group.runs),
        "episodes": group.episodes,
    }
    values = metrics(group)
    for name in METRICS:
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
