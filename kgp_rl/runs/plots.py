"""Plots of an episode: what happened, how well the model predicts, and what it relies on."""

from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.core.learner import Insight
from kgp_rl.core.task import LogConfig
from kgp_rl.core.transitions import continues
from kgp_rl.data.gaps import whole
from kgp_rl.utils.drawing import panels, with_legend

MOST_STEPS, MOST_PANELS = 1000, 8
"""The last steps of a long episode are shown, and the first sensors and actuators of many."""


def draw(agent: Agent, names: LogConfig) -> dict[str, bytes]:
    """PNG images of the latest episode, by name."""
    task = agent.task
    columns = agent.columns
    latest = agent.data.rows[-MOST_STEPS:]
    rows = latest[(~continues(latest)).nonzero()[0][-1] :]
    sensors, actuators = (
        np.ravel(columns.names[part] if given is None else given).astype(str).tolist()
        for given, part in ((names.observations, columns.state), (names.actions, columns.action))
    )
    states = np.vstack([rows[:1, columns.state], rows[:, columns.next_state]])
    insight = agent.learner.insight(agent.view.rows(agent.data, agent.data.size - len(rows)))
    insight = insight or Insight()
    steps = rows[0, 1] + np.arange(len(states))

    figure, plots = panels([*sensors[:MOST_PANELS], *actuators[:MOST_PANELS]])
    for j, plot in enumerate(plots[: len(sensors[:MOST_PANELS])]):
        plot.plot(steps, states[:, j], label="happened")
        if task.tracking and j in (tracked := task.tracking.sensors):
            own = tracked.index(j)
            given = task.tracking.setpoints
            wanted = states[:-1, given[own]] if given else [task.tracking.targets[own]] * len(rows)
            plot.stairs(wanted, steps, baseline=None, color="k", ls=":", label="set-point")
        if task.limited and (read := whole(states)).sum() > 1:
            _shade_limits(plot, task.margins, steps[read], states[read], j)
    for j, plot in enumerate(plots[len(sensors[:MOST_PANELS]) :]):
        plot.stairs(rows[:, columns.action][:, j], steps, baseline=None, lw=1.5)
        if insight.baseline is not None:
            plot.stairs(
                insight.baseline[:, j],
                steps,
                baseline=None,
                ls="--",
                color="C1",
                lw=1.5,
                label="the baseline would have",
            )
    images = {"episode": with_legend(figure)}

    in_model = np.array(agent.view.names(sensors, actuators))[agent.view.columns].tolist()
    if validation := agent.learner.validation():
        from kgp_rl.model.plots import free_run

        images["prediction"] = free_run(validation, in_model[: task.sensors])
    if insight.influence is not None:
        inputs = [*in_model, *actuators]
        own = in_model[: task.sensors]
        images["influence"] = _influence(insight.influence[: len(own)], inputs, own)
    return images


def _shade_limits(plot: Any, constraints: Any, steps: Array, states: Array, j: int) -> None:
    """Where state j would have broken a limit, with the others as they were."""
    low, high = plot.get_ylim()
    levels = np.linspace(low - 3 * (high - low), high + 3 * (high - low), 281)
    varied = np.tile(states, (len(levels), 1, 1))
    varied[..., j] = levels[:, None]
    margins = constraints(varied.reshape(-1, states.shape[1])).reshape(*varied.shape[:2], -1)
    own = np.ptp(margins, axis=0).max(0) > 0
    if own.any() and (margins := margins[..., own].min(-1)).min() < 0:
        plot.contourf(steps, levels, margins, [margins.min(), 0], colors="C3", alpha=0.25)
        plot.fill([], [], "C3", alpha=0.25, lw=0, label="beyond a limit")
        edges = levels[1:][np.diff(margins < 0, axis=0).any(1)]
        low = edges.min(initial=low)
        high = edges.max(initial=high)
        plot.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def _influence(shares: Array, inputs: list[str], outputs: list[str]) -> Any:
    from matplotlib.figure import Figure

    size = max(6, 3 + 0.3 * len(inputs)), 2.2 + 0.3 * len(outputs)
    plot = (figure := Figure(size, dpi=100, layout="constrained")).subplots()
    cells = plot.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    plot.set_xticks(range(len(inputs)), inputs, rotation=45, ha="right", parse_math=False)
    plot.set_yticks(range(len(outputs)), outputs, parse_math=False)
    plot.set_title("What drives the change of each observation")
    figure.colorbar(cells, label="share")
    return with_legend(figure)
