"""Plots of a validation, as PNG images."""

import numpy as np

from kgp_rl.model.held_out import Z
from kgp_rl.model.responses import Responses
from kgp_rl.model.validation import Validation
from kgp_rl.utils.drawing import panels, with_legend

MOST_ROWS = 2000
"""Only the last rows of a longer log are shown, so that single steps can be seen."""
MOST_PANELS = 8
"""Only the first sensors and inputs of more are shown, so that the image can be read."""


def free_run(validation: Validation, sensors: list[str]) -> bytes:
    """A panel for each sensor: its readings, and the free runs with their band."""
    figure, plots = panels(sensors[:MOST_PANELS], width=9, height=2)
    rows = np.arange(len(validation.measured))[-MOST_ROWS:]
    for j, plot in enumerate(plots):
        plot.plot(rows, validation.measured[rows, j], "k.", ms=2.5, label="measured")
        low, high = plot.get_ylim()
        for run in validation.runs:
            times = run.start + np.arange(len(run.means))
            shown = times >= rows[0]
            if not shown.any():
                continue
            times = times[shown]
            mean = run.means[shown, j]
            half = Z * run.stds[shown, j]
            plot.plot(times, mean, "C0", label="free run, not fitted to these rows")
            plot.fill_between(
                times, mean - half, mean + half, color="C0", alpha=0.25, lw=0, label="95% band"
            )
        # A run that diverges must not squeeze the readings into a line.
        margin = 0.3 * (high - low)
        plot.set_ylim(np.clip(plot.get_ylim(), low - margin, high + margin))
    return with_legend(figure)


def steps(
    responses: Responses, inputs: list[str], sensors: list[str], seconds: float | None
) -> bytes:
    """A panel for each sensor and input: the response to a step, with its band."""
    from matplotlib.figure import Figure

    inputs = inputs[:MOST_PANELS]
    sensors = sensors[:MOST_PANELS]
    figure = Figure((2 + 3.2 * len(inputs), 1 + 2 * len(sensors)), dpi=100, layout="constrained")
    grid = figure.subplots(len(sensors), len(inputs), sharex=True, sharey="row", squeeze=False)
    times = responses.times * (seconds or 1)
    for (j, i), plot in np.ndenumerate(grid):
        size = responses.sizes[i]
        curve = size * responses.curves[:, i, j]
        half = abs(size) * responses.bands[:, i, j]
        plot.axhline(0, color="0.7", lw=0.8)
        plot.plot(times, curve, label="response")
        plot.fill_between(times, curve - half, curve + half, alpha=0.25, lw=0, label="95% band")
        grid[0, i].set_title(f"{inputs[i]} {size:+.3g}", parse_math=False)
        grid[j, 0].set_ylabel(f"change of {sensors[j]}", parse_math=False)
        grid[-1, i].set_xlabel("seconds" if seconds else "steps")
    for j, plot in enumerate(grid[:, 0]):  # a wide band must not squeeze the responses
        reach = 3 * np.abs(responses.sizes * responses.curves[..., j]).max() or 1.0
        plot.set_ylim(np.clip(plot.get_ylim(), -reach, reach))
    return with_legend(figure)
