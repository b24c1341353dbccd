"""Pictures of the first stage's value, policy and uncertainty, for 1-D and 2-D states."""

from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.evaluation.oracle import Oracle
from kgp_rl.utils.drawing import png

POINTS = {1: 200, 2: 41}
MAX_CATEGORIES = 2500


def draw(
    agent: Agent, oracle: Oracle | None, visited: Array, kept: dict[str, Any]
) -> dict[str, bytes]:
    """PNG images by name; none if the states cannot be drawn. `visited` bounds unbounded ones.

    Plots are left in `kept` for the next call, since making them costs as much as drawing them.
    """
    axes = _axes(agent, visited)
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes)) if axes else None
    if points is None or (maps := agent.learner.maps(points)) is None:
        return {}
    value, action, std = maps
    values = {"V as planned": value}
    actions = {"greedy": action}
    if oracle:
        best = oracle.q(points, 0)
        values["V*"] = best.max(1)
        actions["optimal"] = agent.task.actions.low + best.argmax(1)[:, None]
    shown, index = np.unique(np.concatenate(list(actions.values())), axis=0, return_inverse=True)
    actions = dict(zip(actions, index.reshape(len(actions), -1), strict=True))
    names = [f"obs_{name}" for name in agent.columns.observations.names]
    labels = [", ".join(f"{x:.4g}" for x in row) for row in shown]

    def picture(fields: dict[str, Array], unit: str, labels: Any = None) -> bytes:
        if len(axes) == 1:
            plots = kept[unit] = kept[unit] if unit in kept else _panels(1, names)
            _curves(plots[0], axes[0], fields)
            scale = plots[0].yaxis
        else:
            plots = _panels(len(fields), names)
            scale = _maps(plots, axes, fields, labels)
        scale.set_label_text(unit)
        if labels:
            ticks = range(0, len(labels), len(labels) // 10 + 1)
            scale.set_ticks(ticks, [labels[i] for i in ticks])
        return png(plots[0].figure)

    return {
        "value": picture(values, "value"),
        "policy": picture(actions, "action", labels),
        "uncertainty": picture({"std of the greedy action": std}, "std"),
    }


def _axes(agent: Agent, visited: Array) -> list[Array]:
    layout = agent.columns.observations
    axes = []
    if (
        agent.history
        or layout.size > 2
        or np.prod((layout.high - layout.low)[layout.categorical] + 1) > MAX_CATEGORIES
    ):
        return []
    for low, high, categorical, seen in zip(
        layout.low, layout.high, layout.categorical, visited.T, strict=True
    ):
        if categorical:
            axes.append(np.arange(low, high + 1))
            continue
        # Bounds that are far wider than the states seen would squeeze them into a few pixels.
        if not high / 20 - low / 20 <= np.ptp(seen) and (np.ptp(seen) or high - low > 1e30):
            low = seen.min()
            high = seen.max()
        axes.append(np.linspace(low, high if high > low else low + 1, POINTS[layout.size]))
    return axes


def _curves(plot: Any, states: Array, fields: dict[str, Array]) -> None:
    for line in list(plot.lines):
        line.remove()
    plot.relim()
    for (title, field), style in zip(fields.items(), ("C0-", "C1--"), strict=False):
        plot.plot(states, field, style, label=title, drawstyle="steps-mid")
    plot.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _maps(plots: Any, axes: list[Array], fields: dict[str, Array], labels: Any) -> Any:
    """Returns the axis of the colour bar."""
    from matplotlib import colormaps

    everything = np.concatenate(list(fields.values()))
    low, high = (-0.5, len(labels) - 0.5) if labels else (everything.min(), everything.max())
    colours = colormaps["viridis"].resampled(len(labels) if labels else 256)
    for plot, (title, field) in zip(plots, fields.items(), strict=True):
        grid = field.reshape(len(axes[1]), -1)
        mesh = plot.pcolormesh(*axes, grid, vmin=low, vmax=high, cmap=colours)
        plot.set_title(title)
    return plots[0].figure.colorbar(mesh, ax=plots).ax.yaxis


def _panels(count: int, names: list[str]) -> Any:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1.4 + 3.6 * count, 3.6), dpi=100)
    figure.subplots_adjust(0.75 / figure.get_figwidth(), 0.14, 0.95, 0.9, wspace=0.08)
    plots = figure.subplots(1, count, squeeze=False, sharey=True)[0]
    for plot in plots:
        plot.set_xlabel(names[0], parse_math=False)
    plots[0].set_ylabel(names[-1], parse_math=False)
    return plots
