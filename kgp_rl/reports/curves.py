"""Mean learning curves with their standard errors, as figures and as TensorBoard events."""

import math
import re
import textwrap
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from kgp_rl.core.arrays import Array
from kgp_rl.reports.groups import Curves, Group

COLUMNS = ("cumulative_regret", "return", "eval_return")
THEORY = (
    "information_gain",
    "radius",
    "ball_binds",
    "ridge",
    "lengthscale",
    "coverage",
    "optimism_failures",
)
ACROSS = 3
"""The most panels side by side."""
STYLES = ("-", "--", ":", "-.")
EARLY = 0.1
"""The first tenth of a curve may leave the plot, if it would squash the rest."""


def write_figures(groups: list[Group], folder: Path, against_steps: bool) -> None:
    for name, columns in ("curves", COLUMNS), ("theory", THEORY):
        figure = figure_of(groups, columns, against_steps)
        for path in folder / f"{name}.png", folder / f"{name}.pdf":
            if figure:
                figure.savefig(path, dpi=150)
            else:  # it would be of an earlier report
                path.unlink(missing_ok=True)


def figure_of(groups: list[Group], wanted: Sequence[str], against_steps: bool) -> Figure | None:
    """For each task, a panel for each of the `wanted` columns that it has, and a legend."""
    tasks = {group.task: [g for g in groups if g.task == group.task] for group in groups}
    panels = {
        task: columns
        for task, members in tasks.items()
        if (columns := [column for column in wanted if any(g.curves(column) for g in members)])
    }
    if not panels:
        return None
    heights = [1 + 2.4 * _rows(panels[task]) + 0.2 * len(tasks[task]) for task in panels]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for part, (task, columns) in zip(parts, panels.items(), strict=True):
        lines: dict[str, Any] = {}
        for number, column in enumerate(columns, 1):
            plot = part.add_subplot(_rows(columns), min(len(columns), ACROSS), number)
            _draw(plot, tasks[task], column, against_steps)
            lines |= {line.get_label(): line for line in plot.lines}
        part.suptitle(f"{task.removeprefix('env.id=')}: mean ± standard error", parse_math=False)
        legend = part.legend(handles=[*lines.values()], loc="outside lower center", frameon=False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _rows(columns: list[str]) -> int:
    return math.ceil(len(columns) / ACROSS)


def _draw(plot: Any, groups: list[Group], column: str, against_steps: bool) -> None:
    late: list[float] = []  # all that the bands cover after their early part
    for i, group in enumerate(groups):
        curves = group.curves(column)
        if curves is None:
            continue
        if against_steps:
            x, values = _by_steps(group, curves)
        else:
            x = curves.episodes.astype(float) + 1
            values = curves.values
        label = textwrap.fill(f"{group.label} (n = {len(values)})", 110)
        look = {"color": f"C{i}", "lw": 1.3, "marker": "." if len(x) < 10 else ""}
        plot.plot(x, values.mean(0), STYLES[i // 10 % 4], label=label, **look)
        plot.fill_between(x, *_bands(values)[1:], color=f"C{i}", alpha=0.2, lw=0)
        count = len(curves.episodes)
        early = math.ceil(EARLY * count) if count > 3 else 0
        late.extend(_bands(curves.values)[:, early:].ravel())
    plot.set(
        xlabel="environment steps" if against_steps else "episode", ylabel=column.replace("_", " ")
    )
    plot.spines[["top", "right"]].set_visible(False)
    if column.endswith("return"):
        _zoom_in(plot, late)


def _zoom_in(plot: Any, late: list[float]) -> None:
    """Cut off the early part of the curves, if it lies far below all their `late` values."""
    width = np.ptp(late) or 0.1 * abs(late[0])
    lowest = plot.dataLim.y0
    if 0 < 2 * width < min(late) - lowest:
        plot.set_ylim(min(late) - width / 2, max(plot.dataLim.y1, max(late)) + width / 10)
        plot.set_title(f"the first episodes go down to {lowest:.4g}", loc="left", size=8)


def _bands(values: Array) -> Array:
    """The mean, and one standard error below and above it."""
    mean = values.mean(0)
    error = stats.sem(values) if len(values) > 1 else 0.0
    return np.stack([mean, mean - error, mean + error])


def _by_steps(group: Group, curves: Curves) -> tuple[Array, Array]:
    """Each run is interpolated onto the steps that all of them cover."""
    episodes, values = curves
    steps = group.steps()[:, episodes]
    last = steps[:, -1].min()
    grid = np.unique(np.linspace(min(steps[:, 0].max(), last), last, len(episodes)))
    return grid, np.array([np.interp(grid, *run) for run in zip(steps, values, strict=True)])


def write_events(groups: list[Group], folder: Path) -> None:
    """Each group is a run, whose bands are on TensorBoard's Custom Scalars tab."""
    from kgp_rl.runs.board import Board

    for stale in folder.glob("*/events.out.tfevents.*.kgp-rl"):
        stale.unlink()
    tags = {
        column: [f"{column}/{part}" for part in ("mean", "lower", "upper")]
        for column in COLUMNS
        if any(group.curves(column) for group in groups)
    }
    for number, group in enumerate(groups):
        name = re.sub(r"[^A-Za-z0-9=.-]+", "_", group.label)[:80]
        path = folder / f"{number}_{name}"
        path.mkdir(parents=True, exist_ok=True)
        with closing(Board(path)) as board:
            board.margins(tags)
            for column in tags:
                curves = group.curves(column)
                if curves is None:
                    continue
                bands = _bands(curves.values).T
                for episode, band in zip(curves.episodes.tolist(), bands, strict=True):
                    board.scalars(episode, dict(zip(tags[column], band, strict=True)))
