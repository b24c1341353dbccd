"""Mean learning curves with their standard errors, as figures and as TensorBoard events."""

import re
import textwrap
from contextlib import closing
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from kgp_rl.reports.groups import Group
from kgp_rl.reports.statistics import mean_and_error

COLUMNS = ("cumulative_regret", "return")
STYLES = ("-", "--", ":", "-.")


def figure_of(groups: list[Group]) -> Figure:
    """One row of panels for each task, with the legend under it."""
    tasks = {group.task: [g for g in groups if g.task == group.task] for group in groups}
    heights = [3.4 + 0.2 * len(members) for members in tasks.values()]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(tasks), squeeze=False, height_ratios=heights)[:, 0]
    for row, (task, members) in zip(rows, tasks.items(), strict=True):
        columns = [column for column in COLUMNS if members[0].curves(column) is not None]
        for plot, column in zip(
            row.subplots(1, len(columns), squeeze=False)[0], columns, strict=True
        ):
            for i, group in enumerate(members):
                curves = group.curves(column)
                assert curves is not None
                (mean, error), x = mean_and_error(curves), np.arange(1, group.episodes + 1)
                label = textwrap.fill(f"{group.label} (n = {len(curves)})", 110)
                plot.plot(x, mean, STYLES[i // 10 % 4], color=f"C{i}", linewidth=1.3, label=label)
                if error is not None:
                    plot.fill_between(x, mean - error, mean + error, color=f"C{i}", alpha=0.2, lw=0)
            plot.set(xlabel="episode", ylabel=column.replace("_", " "))
            plot.spines[["top", "right"]].set_visible(False)
        row.suptitle(f"{task.removeprefix('env.id=')}: mean ± standard error", parse_math=False)
        legend = row.legend(handles=plot.lines, loc="outside lower center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def write_events(groups: list[Group], folder: Path) -> None:
    """Each group is a run, whose bands are on TensorBoard's Custom Scalars tab."""
    from kgp_rl.runs.board import Board

    for stale in folder.glob("*/events.out.tfevents.*.kgp-rl"):
        stale.unlink()
    parts = ("mean", "lower", "upper")
    for number, group in enumerate(groups):
        path = folder / f"{number}_{re.sub(r'[^A-Za-z0-9=.-]+', '_', group.label)[:80]}"
        path.mkdir(parents=True, exist_ok=True)
        with closing(Board(path)) as board:
            board.margins({column: [f"{column}/{part}" for part in parts] for column in COLUMNS})
            for column in COLUMNS:
                if (curves := group.curves(column)) is None:
                    continue
                mean, error = mean_and_error(curves)
                bands = mean + np.outer([0, -1, 1], 0 * mean if error is None else error)
                for step, values in enumerate(bands.T):
                    board.scalars(
                        step, {f"{column}/{p}": v for p, v in zip(parts, values, strict=True)}
                    )
