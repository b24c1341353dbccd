"""What `validate` tells the user: errors, step responses, the range of the data, and a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from kgp_rl.core.arrays import Array
from kgp_rl.model import plots
from kgp_rl.model.responses import STEP_SIZE, Modes, Responses
from kgp_rl.model.series import Series
from kgp_rl.model.validation import FIGURES, Validation
from kgp_rl.storage.atomic import PathLike, replacing

FEWEST_MOVES = 3
"""An action must move so often, and both ways. With fewer moves, a block that is held out takes
most of the evidence with it, and a disturbance cannot be told from the action's effect."""
KNOWN_EFFECT = 0.5
"""A controller needs some response to each action to be known within this share of its size."""
UNEXPLAINED = 0.7
"""A model is of no use if its free runs are wrong by this share of every sensor's std."""


@dataclass
class Names:
    """The titles of a log's columns, by their role."""

    sensors: list[str]
    disturbances: list[str]
    actions: list[str]
    seconds: float | None
    """The length of a step, if the log has times."""

    @property
    def inputs(self) -> list[str]:
        return self.disturbances + self.actions


class Report:
    """Print it. The same figures are its attributes, each a dictionary by the sensor's name.

    Attributes:
        one_step, free_run, linear_one_step, linear_free_run: rms errors on held-out rows.
        coverage: the share of the free run's readings in its 95% band.
        gains, dead_times, settling_times: by (input, sensor), where the data show an effect.
            Times are in seconds if the log has them, and else in steps. A gain is infinite if the
            sensor runs away, and is left out if the log is too short to show it.
        gain_bands: half the width of each finite gain's 95% band.
        poles: those of the linearised model, in discrete time, with the largest first.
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
        *,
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
        self._unit = "s" if names.seconds else "steps"
        for key in FIGURES:
            figures = getattr(validation, key).tolist()
            setattr(self, key, dict(zip(names.sensors, figures, strict=True)))
        signals = names.sensors + names.inputs
        self.ranges = dict(zip(signals, map(tuple, ranges.T.tolist()), strict=True))
        self.gains: dict[tuple[str, str], float] = {}
        self.gain_bands: dict[tuple[str, str], float] = {}
        self.poles = responses.modes.poles if responses else np.zeros(0, complex)
        self.dead_times: dict[tuple[str, str], float] = {}
        self.settling_times: dict[tuple[str, str], float] = {}
        if responses:
            seconds = names.seconds or 1
            # A response whose band is wider than itself may be none at all, and is not shown.
            for i, j in np.argwhere(responses.uncertainties < 1):
                pair = (names.inputs[i], names.sensors[j])
                self.dead_times[pair] = float(responses.dead_times[i, j] * seconds)
                gain = float(responses.gains[i, j])
                band = float(responses.gain_bands[i, j])
                if np.isfinite(gain):
                    if band > np.abs(responses.curves[:, i, j]).max():
                        continue
                    self.gain_bands[pair] = band
                self.gains[pair] = gain
                self.settling_times[pair] = float(responses.settling_times[i, j] * seconds)
        self.problems = list(self._problems(series))

    def plot(self, folder: PathLike) -> list[Path]:
        """Write `free_run.png` and `step_responses.png`, and return their paths."""
        names = self._names
        images = {Path(folder, "free_run.png"): plots.free_run(self._validation, names.sensors)}
        if self._responses:
            image = plots.steps(self._responses, names.inputs, names.sensors, names.seconds)
            images[Path(folder, "step_responses.png")] = image
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, image in images.items():
            with replacing(path) as file:
                file.write(image)
        return list(images)

    def __repr__(self) -> str:
        seconds = self._names.seconds
        step = f" of {seconds:.4g} s" if seconds else ""
        sections = [f"The model keeps {self._history} past steps{step}.", self._error_table()]
        if self._responses:
            sections.append(self._response_table(self._responses))
        ranges = [[name, f"{low:.5g}", f"{high:.5g}"] for name, (low, high) in self.ranges.items()]
        sections += [_table("The data cover:", ["signal", "from", "to"], ranges), self._verdict()]
        return "\n\n".join(sections)

    @property
    def advice(self) -> str:
        """The experiment that would support control."""
        times = [time for time in self.settling_times.values() if np.isfinite(time)]
        longest = "as long as the plant takes to settle"
        if times:
            longest = f"about {max(times):.3g} {self._unit}"
        return (
            f"Log at least 8 steps of {' and of '.join(self._names.actions)}, up and down and at "
            "times that do not depend on the readings, over the range in which you will control. "
            f"Make them several times the noise, and hold some briefly and some for {longest}."
        )

    def _error_table(self) -> str:
        errors = [self.one_step, self.linear_one_step, self.free_run, self.linear_free_run]
        rows = []
        for sensor in self._names.sensors:
            cells = [f"{error[sensor]:.3g}" for error in errors]
            rows.append([sensor, *cells, f"{self.coverage[sensor]:.0%}"])
        return _table(
            f"Errors (rms) of {self._validation.method}:",
            ["sensor", "one step", "linear model", "free run", "linear model", "in the 95% band"],
            rows,
        )

    def _response_table(self, responses: Responses) -> str:
        rows = []
        for pair in product(self._names.inputs, self._names.sensors):
            rows.append([*pair, *self._response_cells(pair, responses.modes)])
        table = _table(
            "Responses of the linearised model to a step, in the middle of the data:",
            ["input", "sensor", "gain (95%)", "dead time", "settles to 5% in"],
            rows,
        )
        return "\n".join([table, *self._remarks(responses.modes)])

    def _response_cells(self, pair: tuple[str, str], modes: Modes) -> list[str]:
        """The gain, the dead time and the settling time, as text."""
        if pair not in self.dead_times:
            return ["no clear effect", "", ""]
        dead_time = f"{self.dead_times[pair]:.4g} {self._unit}"
        if pair not in self.gains:
            return ["the log is too short", dead_time, ""]
        gain = self.gains[pair]
        if np.isinf(gain):
            kind = "unstable" if modes.is_unstable else "integrating"
            return [f"{kind}: keeps {'rising' if gain > 0 else 'falling'}", dead_time, "never"]
        time = self.settling_times[pair]
        settling_time = "it rings" if np.isinf(time) else f"{time:.4g} {self._unit}"
        return [f"{gain:.3g} +- {self.gain_bands[pair]:.2g}", dead_time, settling_time]

    def _remarks(self, modes: Modes) -> Iterator[str]:
        if modes.is_unstable:
            doubling = np.log(2) / np.log(abs(modes.poles[0])) * (self._names.seconds or 1)
            yield (
                f"The plant is unstable: without feedback a deviation doubles in {doubling:.3g} "
                f"{self._unit}. So its free runs are kept short."
            )
        elif modes.integrates:
            yield "The plant is integrating, or settles too slowly for this log to show it."
        if len(self.gains) < len(self.dead_times):
            yield (
                "The log is too short to show a steady gain: a slow part of the response could be "
                "of any size. Hold some steps for longer."
            )

    def _verdict(self) -> str:
        if not self.problems:
            return "The data can support control within these ranges."
        problems = [f"- {problem}" for problem in self.problems]
        return "\n".join(["The log cannot support control:", *problems, self.advice])

    def _problems(self, series: Series) -> Iterator[str]:
        names = self._names
        for i, name in enumerate(names.actions, len(names.disturbances)):
            too_few_moves = _too_few_moves(series.values[:, len(names.sensors) + i])
            if too_few_moves:
                yield f"{name} {too_few_moves}."
            elif self._responses and self._responses.uncertainties[i].min() > KNOWN_EFFECT:
                yield (
                    f"The effect of {name} is not known to within half its size. Its moves are "
                    "small beside the noise, or follow from other signals, as in closed loop."
                )
        if (self._validation.free_run >= UNEXPLAINED * self._validation.spreads).all():
            yield (
                "Free runs are wrong by about as much as the readings vary. A disturbance may be "
                "missing, or a dead time too long for this sampling."
            )


def _too_few_moves(actions: Array) -> str | None:
    """What an action does, if it does not move by over STEP_SIZE often enough and both ways."""
    actions = actions[~np.isnan(actions)]
    least = STEP_SIZE * np.ptp(actions)
    last = actions[0]
    upward = []
    for action in actions.tolist():
        if abs(action - last) > least:
            upward.append(action > last)
            last = action
    if len(upward) < FEWEST_MOVES:
        return ["never moves", "makes only one step", "moves only twice"][len(upward)]
    return "moves only one way" if len(set(upward)) == 1 else None


def _table(heading: str, titles: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in (titles, *rows)]
    return "\n".join([heading, *lines])
