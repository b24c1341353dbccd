"""Pictures of the first stage's value, policy and uncertainty, for 1-D and 2-D states."""

from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.evaluation.oracle import Oracle
from kgp_rl.utils.drawing import png

POINTS = {1: 200, 2: 41}
"""For states of one and of two dimensions, the points along each axis."""
MAX_CATEGORIES = 2500
"""More discrete states than this are not drawn: a picture has too few pixels for them."""


class Pictures:
    def __init__(self, agent: Agent, oracle: Oracle | None) -> None:
        self._agent = agent
        self._oracle = oracle
        self._names = [f"obs_{name}" for name in agent.columns.observations.names]
        self._curve_plots: dict[str, Any] = {}
        """They are used again, since making a plot costs as much as drawing it."""

    def draw(self) -> dict[str, bytes]:
        """PNG images by name; none if the states cannot be drawn."""
        axes = self._axes()
        if not axes:
            return {}
        points = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))
        maps = self._agent.learner.maps(points)
        if maps is None:
            return {}
        value, action, std = maps
        values = {"V as planned": value}
        actions = {"greedy": action}
        if self._oracle:
            optimal_q = self._oracle.q(points, 0)
            values["V*"] = optimal_q.max(1)
            actions["optimal"] = self._agent.task.actions.low + optimal_q.argmax(1)[:, None]
        # Actions are drawn as their numbers among the distinct ones that occur.
        distinct, numbers = np.unique(np.vstack([*actions.values()]), axis=0, return_inverse=True)
        actions = dict(zip(actions, numbers.reshape(len(actions), -1), strict=True))
        labels = [", ".join(f"{x:.4g}" for x in row) for row in distinct]
        return {
            "value": self._picture(axes, values, "value"),
            "policy": self._picture(axes, actions, "action", labels),
            "uncertainty": self._picture(axes, {"std of the greedy action": std}, "std"),
        }

    def _axes(self) -> list[Array]:
        """The points along each dimension of the state, or no axes if it cannot be drawn."""
        layout = self._agent.columns.observations
        if self._agent.history or layout.size not in POINTS:
            return []
        if np.prod((layout.high - layout.low)[layout.categorical] + 1) > MAX_CATEGORIES:
            return []
        axes = []
        for j in range(layout.size):
            if layout.categorical[j]:
                axes.append(np.arange(layout.low[j], layout.high[j] + 1))
            else:
                visited = self._agent.data.states[:, j]
                low, high = _shown_range(layout.low[j], layout.high[j], visited)
                axes.append(np.linspace(low, high if high > low else low + 1, POINTS[layout.size]))
        return axes

    def _picture(
        self, axes: list[Array], fields: dict[str, Array], unit: str, labels: Any = None
    ) -> bytes:
        """Curves in one plot or, in two dimensions, a map for each field. `labels` name levels."""
        if len(axes) == 1:
            if unit not in self._curve_plots:
                self._curve_plots[unit] = _panels(1, self._names)
            plots = self._curve_plots[unit]
            _curves(plots[0], axes[0], fields)
            scale = plots[0].yaxis
        else:
            plots = _panels(len(fields), self._names)
            scale = _maps(plots, axes, fields, labels)
        scale.set_label_text(unit)
        if labels:
            ticks = range(0, len(labels), len(labels) // 10 + 1)
            scale.set_ticks(ticks, [labels[i] for i in ticks])
        return png(plots[0].figure)


def _shown_range(low: float, high: float, visited: Array) -> tuple[float, float]:
    """The space's bounds, unless they would squeeze the visited states into a few pixels."""
    width = np.nanmax(visited) - np.nanmin(visited)
    fills_enough = width >= high / 20 - low / 20  # divided first, so that it cannot overflow
    if fills_enough or (width == 0 and high - low <= 1e30):
        return low, high
    return np.nanmin(visited), np.nanmax(visited)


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
