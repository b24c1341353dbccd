"""Plots of an episode: what happened, how well the model predicts, and what it relies on."""

from typing import Any

import numpy as np

from kgp_rl.agents.agent import Agent
from kgp_rl.core.arrays import Array
from kgp_rl.core.learner import Insight
from kgp_rl.core.task import Task
from kgp_rl.core.transitions import STEP, continues
from kgp_rl.data.gaps import complete
from kgp_rl.logs.config import LogConfig
from kgp_rl.utils.drawing import panels, with_legend

MOST_STEPS = 1000
"""Of a longer episode, only the last steps are shown."""
MOST_PANELS = 8
"""Of more sensors than this, only the first are shown, and likewise of the actuators."""


def draw(agent: Agent, names: LogConfig) -> dict[str, bytes]:
    """PNG images of the latest episode, by name."""
    columns = agent.columns
    latest = agent.data.rows[-MOST_STEPS:]
    start = np.flatnonzero(~continues(latest))[-1]
    rows = latest[start:]
    sensors = _titles(names.observations, columns.names[columns.state])
    actuators = _titles(names.actions, columns.names[columns.action])
    as_learned = agent.view.rows(agent.data, agent.data.size - len(rows))
    insight = agent.learner.insight(as_learned) or Insight()
    images = {"episode": _episode(agent, rows, sensors, actuators, insight)}

    state_names = np.array(agent.view.names(sensors, actuators))[agent.view.columns].tolist()
    predicted = state_names[: agent.task.sensors]
    if validation := agent.learner.validation():
        from kgp_rl.model.plots import free_run

        images["prediction"] = free_run(validation, predicted)
    if insight.influence is not None:
        shares = insight.influence[: len(predicted)]
        images["influence"] = _influence(shares, [*state_names, *actuators], predicted)
    return images


def _titles(from_log: Any, default: list[str]) -> list[str]:
    return np.ravel(default if from_log is None else from_log).astype(str).tolist()


def _episode(
    agent: Agent, rows: Array, sensors: list[str], actuators: list[str], insight: Insight
) -> bytes:
    """A panel for each sensor and each actuator."""
    baseline = insight.baseline
    columns = agent.columns
    states = np.vstack([rows[:1, columns.state], rows[:, columns.next_state]])
    steps = rows[0, STEP] + np.arange(len(states))
    sensors = sensors[:MOST_PANELS]
    figure, plots = panels([*sensors, *actuators[:MOST_PANELS]])
    for j, plot in enumerate(plots[: len(sensors)]):
        _sensor(plot, agent.task, steps, states, j)
    for j, plot in enumerate(plots[len(sensors) :]):
        plot.stairs(rows[:, columns.action][:, j], steps, baseline=None, lw=1.5)
        if baseline is not None:
            look = {"ls": "--", "color": "C1", "lw": 1.5, "label": "the baseline would have"}
            plot.stairs(baseline[:, j], steps, baseline=None, **look)
    if insight.plan:
        row, plan = insight.plan
        times = steps[row] + agent.repeat * np.arange(len(plan.actions) + 1)
        predicted = [j for j in range(states.shape[1]) if j not in agent.task.exogenous]
        look = {"color": "C2", "label": f"the plan at step {times[0]:.0f}"}
        for j, mean, std in zip(predicted, plan.sensors.T, plan.stds.T, strict=True):
            if j < len(sensors):
                plots[j].set_ylim(plots[j].get_ylim())  # a wide band must not squeeze the rest
                plots[j].plot(times[1:], mean, **look)
                band = mean - 2 * std, mean + 2 * std
                plots[j].fill_between(times[1:], *band, color="C2", alpha=0.2, lw=0)
        for plot, actions in zip(plots[len(sensors) :], plan.actions.T, strict=False):
            plot.stairs(actions, times, baseline=None, lw=1.5, **look)
    return with_legend(figure)


def _sensor(plot: Any, task: Task, steps: Array, states: Array, j: int) -> None:
    """State j, with its set-point and its limits."""
    plot.plot(steps, states[:, j], label="happened")
    tracking = task.tracking
    if tracking and j in tracking.sensors:
        place = tracking.sensors.index(j)
        if tracking.setpoints:
            setpoint = states[:-1, tracking.setpoints[place]]
        else:
            setpoint = np.full(len(states) - 1, tracking.targets[place])
        plot.stairs(setpoint, steps, baseline=None, color="k", ls=":", label="set-point")
    measured = complete(states)
    if task.limited and measured.sum() > 1:
        _shade_limits(plot, task.margins, steps[measured], states[measured], j)


def _shade_limits(plot: Any, constraints: Any, steps: Array, states: Array, j: int) -> None:
    """Where state j would have broken a limit, with the others as they were."""
    low, high = plot.get_ylim()
    levels = np.linspace(low - 3 * (high - low), high + 3 * (high - low), 281)
    varied = np.tile(states, (len(levels), 1, 1))
    varied[..., j] = levels[:, None]
    margins = constraints(varied.reshape(-1, states.shape[1])).reshape(*varied.shape[:2], -1)
    depend_on_j = np.ptp(margins, axis=0).max(0) > 0
    if not depend_on_j.any():
        return
    least = margins[..., depend_on_j].min(-1)
    if least.min() < 0:
        plot.contourf(steps, levels, least, [least.min(), 0], colors="C3", alpha=0.25)
        plot.fill([], [], "C3", alpha=0.25, lw=0, label="beyond a limit")
        edges = levels[1:][np.diff(least < 0, axis=0).any(1)]
        low = edges.min(initial=low)
        high = edges.max(initial=high)
        plot.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))


def _influence(shares: Array, inputs: list[str], outputs: list[str]) -> Any:
    from matplotlib.figure import Figure

    size = max(6, 3 + 0.3 * len(inputs)), 2.2 + 0.3 * len(outputs)
    figure = Figure(size, dpi=100, layout="constrained")
    plot = figure.subplots()
    cells = plot.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    plot.set_xticks(range(len(inputs)), inputs, rotation=45, ha="right", parse_math=False)
    plot.set_yticks(range(len(outputs)), outputs, parse_math=False)
    plot.set_title("What drives the change of each observation")
    figure.colorbar(cells, label="share")
    return with_legend(figure)
