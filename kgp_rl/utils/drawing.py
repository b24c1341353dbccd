"""What all plots share. Matplotlib is imported only when something is drawn."""

import io
from typing import Any

import numpy as np
from PIL import Image


def panels(names: list[str], width: float = 7, height: float = 1.4) -> tuple[Any, Any]:
    """A figure with one plot over the steps for each name.

    Its margins are fixed, in inches, since a layout engine would double the time to draw it.
    """
    from matplotlib.figure import Figure

    total = 1.1 + height * len(names)
    figure = Figure((width, total), dpi=100)
    figure.subplots_adjust(1 / width, 0.5 / total, 1 - 0.2 / width, 1 - 0.6 / total, hspace=0.17)
    plots = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for plot, name in zip(plots, names, strict=True):
        plot.set_ylabel(name, parse_math=False)
    plots[-1].set_xlabel("step")
    return figure, plots


def with_legend(figure: Any) -> bytes:
    """The figure as a PNG, with one legend for all its plots."""
    marks = {
        label: mark
        for plot in figure.axes
        for mark, label in zip(*plot.get_legend_handles_labels(), strict=True)
    }
    if len(marks) > 1:
        figure.legend(marks.values(), marks, loc="outside upper center", ncols=3, frameon=False)
    return png(figure)


def png(figure: Any) -> bytes:
    """The figure as a PNG. `savefig` would draw a figure with a layout engine twice."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    drawn_before = isinstance(figure.canvas, FigureCanvasAgg)
    file = io.BytesIO()
    canvas = figure.canvas if drawn_before else FigureCanvasAgg(figure)
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    pixels.convert("RGB").save(file, "png", compress_level=3)
    return file.getvalue()
