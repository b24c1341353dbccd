"""What `validate` tells the user: errors, step responses, the range of the data, and a verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import plots
from kgp_rl.model.responses import Responses
from kgp_rl.model.series import Series
from kgp_rl.model.validation import FIGURES, Validation
from kgp_rl.storage.atomic import PathLike, replacing

FEWEST_MOVES, MOVE = 3, 0.1
"""An action must move 3 times by a tenth of its range, and both ways: with fewer, a block that is
held out takes most of the evidence with it, and a load cannot be told from the action's effect."""
KNOWN_EFFECT, CLEAR_EFFECT = 0.5, 1.0
"""A controller needs some response to each action within half its size. One whose band is wider
than itself is not shown."""
UNEXPLAINED = 0.7
"""A model is of no use if its free runs miss by this share of a sensor's spread."""


@dataclass
class Names:
    sensors: list[str]
    disturbances: list[str]
    actions: list[str]
    seconds: float | None
    """Of a step."""

    @property
    def inputs(self) -> list[str]:
        return self.disturbances + self.actions


class Report:
    """Print it. The same figures are its attributes, each a dictionary by the sensor's name.

    Attributes:
        one_step, free_run, linear_one_step, linear_free_run: rms errors on held-out rows.
        coverage: the share of the free run's readings in its 95% band.
        gains, dead_times, settling_times: by (input, sensor), where the data show an effect.
            Times are in seconds if the log has them, and else in steps.
        ranges: the least and the most of each signal in the data that the model was fitted to.
        problems: a sentence for each reason why those data cannot support control.
    """

    one_step: dict[str, float]
    linear_one_step: dict[str, float]
    free_run: dict[str, float]
    linear_free_run: dict[str, float]
    coverage: dict[str, float]

    def __init__(
        self,
        names: Names,
        history: int,
        validation: Validation,
        responses: Responses | None,
        series: Series,
        ranges: Array,
    ) -> None:
        self._names = names
        self._history = history
        self._validation = validation
        self._responses = responses
        for key in FIGURES:
            setattr(
                self, key, dict(zip(names.sensors, getattr(validation, key).tolist(), strict=True))
            )
        signals = names.sensors + names.inputs
        self.ranges = dict(zip(signals, map(tuple, ranges.T.tolist()), strict=True))
        self.gains: dict[tuple[str, str], float] = {}
        self.dead_times: dict[tuple[str, str], float] = {}
        self.settling_times: dict[tuple[str, str], float] = {}
        if responses:
            for i, j in np.argwhere(responses.doubts < CLEAR_EFFECT):
                pair = (names.inputs[i], names.sensors[j])
                seconds = names.seconds or 1
                self.gains[pair] = float(responses.gains[i, j])
                self.dead_times[pair] = float(responses.dead_times[i, j] * seconds)
                self.settling_times[pair] = float(responses.settling_times[i, j] * seconds)
        self.problems = list(self._problems(series))

    def plot(self, folder: PathLike) -> list[Path]:
        """Write `free_run.png` and `step_responses.png`, and return their paths."""
        images = {"free_run": plots.free_run(self._validation, self._names.sensors)}
        if self._responses:
            names = self._names
            images["step_responses"] = plots.steps(
                self._responses, names.inputs, names.sensors, names.seconds
            )
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, png in images.items():
            with replacing(Path(folder, f"{name}.png")) as file:
                file.write(png)
        return [Path(folder, f"{name}.png") for name in images]

    def __repr__(self) -> str:
        names = self._names
        errors = [getattr(self, key) for key in FIGURES[:-1]]
        step = f" of {names.seconds:.4g} s" if names.seconds else ""
        lines = [f"The model keeps {self._history} past steps{step}.", ""]
        lines += [f"Errors (rms) of {self._validation.method}:"]
        lines += _table(
            ["sensor", "one step", "linear model", "free run", "linear model", "in the 95% band"],
            [
                [s, *(f"{e[s]:.3g}" for e in errors), f"{self.coverage[s]:.0%}"]
                for s in names.sensors
            ],
        )
        if self._responses:
            lines += ["", "Responses to a step, from the middle of the data:"]
            lines += _table(
                ["input", "sensor", "gain (95%)", "dead time", "settles to 5% in"],
                [self._response(i, j) for i, j in np.ndindex(self._responses.gains.shape)],
            )
        lines += ["", "The data cover:"]
        lines += _table(
            ["signal", "from", "to"],
            [[s, *(f"{x:.5g}" for x in own)] for s, own in self.ranges.items()],
        )
        if not self.problems:
            return "\n".join([*lines, "", "The data can support control within these ranges."])
        problems = [f"- {problem}" for problem in self.problems]
        return "\n".join([*lines, "", "The log cannot support control:", *problems, self.advice])

    @property
    def advice(self) -> str:
        """The experiment that would support control."""
        times = [t for t in self.settling_times.values() if np.isfinite(t)]
        hold = (
            f"about {max(times):.3g} {self._unit}"
            if times
            else "as long as the plant takes to settle"
        )
        return (
            f"Log at least 8 steps of {' and of '.join(self._names.actions)}, up and down and at "
            "times that do not depend on the readings, over the range in which you will control. "
            f"Make them several times the noise, and hold some briefly and some for {hold}."
        )

    @property
    def _unit(self) -> str:
        return "s" if self._names.seconds else "steps"

    def _response(self, i: int, j: int) -> list[str]:
        assert self._responses
        pair = self._names.inputs[i], self._names.sensors[j]
        if pair not in self.gains:
            return [*pair, "no clear effect", "", ""]
        dead = f"{self.dead_times[pair]:.4g} {self._unit}"
        if np.isinf(self.gains[pair]):
            return [
                *pair,
                "keeps rising" if self.gains[pair] > 0 else "keeps falling",
                dead,
                "never",
            ]
        gain = f"{self.gains[pair]:.3g} +- {self._responses.bands[-1, i, j]:.2g}"
        settling = f"{self.settling_times[pair]:.4g} {self._unit}"
        return [*pair, gain, dead, "it rings" if np.isinf(self.settling_times[pair]) else settling]

    def _problems(self, series: Series) -> Iterator[str]:
        names = self._names
        for i, name in enumerate(names.inputs[len(names.disturbances) :], len(names.disturbances)):
            ups, downs = _moves(series, len(names.sensors) + i)
            if ups + downs < FEWEST_MOVES or not (ups and downs):
                moved = {0: "never moves", 1: "makes only one step", 2: "moves only twice"}
                yield f"{name} {moved.get(ups + downs, 'moves only one way')}."
            elif self._responses and self._responses.doubts[i].min() > KNOWN_EFFECT:
                yield (
                    f"The effect of {name} is not known to within half its size. Its moves are "
                    "small beside the noise, or follow from other signals, as in closed loop."
                )
        spreads = np.nanstd(self._validation.measured, axis=0)
        unstable = np.isinf(
            list(self.gains.values())
        ).any()  # then free runs must part from the log
        if (self._validation.free_run >= UNEXPLAINED * spreads).all() and not unstable:
            yield (
                "Free runs miss by about as much as the readings vary. A disturbance may be "
                "missing, or a dead time too long for this sampling."
            )


def _moves(series: Series, column: int) -> tuple[int, int]:
    """How often an input has gone up, and down, by `MOVE` of its range since its last move."""
    values = series.values[:, column][~np.isnan(series.values[:, column])]
    last = values[0]
    least = MOVE * np.ptp(values)
    counts = [0, 0]
    for value in values.tolist():
        if abs(value - last) > least:
            counts[int(value < last)] += 1
            last = value
    return counts[0], counts[1]


def _table(titles: list[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in (titles, *rows)]
