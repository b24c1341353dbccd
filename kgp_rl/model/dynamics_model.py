"""The model of a plant as its user gets it, from `identify`, `load_model` or an agent."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.arrays import Array, without_tensors
from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.errors import DataWarning, InputError
from kgp_rl.model.constants import KNOWN_ROWS
from kgp_rl.model.linearisation import StateSpace, linearised
from kgp_rl.model.logs import Source
from kgp_rl.model.normaliser import ActionNormaliser
from kgp_rl.model.plant import Plant
from kgp_rl.model.report import Report
from kgp_rl.model.responses import Responses, step_responses
from kgp_rl.model.selection import without_input_selection
from kgp_rl.model.simulation import simulate
from kgp_rl.model.torch_plant import TorchPlant
from kgp_rl.model.validation import Experiment, on_blocks, on_series
from kgp_rl.storage import files
from kgp_rl.storage.atomic import PathLike
from kgp_rl.storage.schemas import pack, unpack
from kgp_rl.storage.spaces import describe, restore
from kgp_rl.utils.modes import in_default_modes
from kgp_rl.utils.options import check
from kgp_rl.utils.threads import single_threaded_numpy


class DynamicsModel(TorchPlant):
    """A GPyTorch model of a plant that can also be run through a log, validated and saved.

    `simulate` and `validate` read a log as `identify` read its own. Keywords change that.
    """

    def __init__(
        self, plant: Plant, actions: Actions, experiment: Experiment, source: Source
    ) -> None:
        super().__init__(plant, ActionNormaliser(actions))
        self._plant = plant
        self._actions = actions
        self._experiment = experiment
        self._source = source

    @property
    def history(self) -> int:
        """The number of past steps that the model reads."""
        return self._plant.window.history

    @in_default_modes
    def simulate(self, log: Any, known: int | None = None, **options: Any) -> tuple[Array, Array]:
        """The mean and the std (rows, sensors) of a free run after the first `known` rows.

        Those are 20 unless the history needs more, and come back as they were read. Later readings
        are not looked at, and may be empty. It starts again after a gap in time or in an input.
        """
        series = self._source.read(log, options, screened=False)
        known = self._known(known)
        with single_threaded_numpy():
            result = simulate(self._plant, self._normaliser, series, known)
        if not result.predicted.any():
            raise InputError(f"The log has no row that follows {known} whole ones. Lower known.")
        missing = np.isnan(result.mean).any(1).sum()
        if missing:
            warnings.warn(
                f"{missing:,} rows are NaN: they have no reading, and no free run reaches them.",
                DataWarning,
                stacklevel=3,
            )
        return result.mean, result.std

    @in_default_modes
    def validate(self, log: Any = None, known: int | None = None, **options: Any) -> Report:
        """A report on another `log` or, without one, on held-out blocks of the model's own data."""
        experiment = self._experiment
        with single_threaded_numpy():
            if log is None:
                result = on_blocks(self._plant, self._normaliser, experiment)
            else:
                series = self._source.read(log, options)
                result = on_series(
                    self._plant, self._normaliser, experiment, series, self._known(known)
                )
            return Report(
                names=self._source.names,
                history=self.history,
                validation=result,
                responses=self._responses,
                series=experiment.series,
                ranges=self._source.ranges,
            )

    def linearise(self, observation: Any, action: Any) -> StateSpace:
        """(a, b, c, d) in discrete time, for deviations from a plant that stands at these values.

        `observation` has the sensors and then the disturbances. The inputs are the actions and
        then the disturbances, and the outputs are the sensors. The first states are the sensors
        too, with any angles last. `scipy.signal.dlti` and `control.ss` take the result.
        """
        window = self._plant.window
        if window.discrete:
            raise InputError("Discrete actions have no slopes, so this model cannot be linearised.")
        seen = _vector("observation", observation, window.observed)
        control = self._normaliser.encode(_vector("action", action, window.actions))
        return linearised(self._plant, np.r_[window.at_rest(seen, control), control])

    def save(self, path: PathLike) -> None:
        """Write the model, with the rows that it was fitted to. `load_model` reads it."""
        parts = {"plant": self._plant, "experiment": self._experiment, "source": self._source}
        content = {name: pack(part) for name, part in parts.items()}
        files.write(path, "model", content | {"action_space": describe(self._actions.space)})

    @cached_property
    def _responses(self) -> Responses | None:
        if self._normaliser.discrete:
            return None
        fitter = self._experiment.fitter(self._plant, self._normaliser)
        cautious = without_input_selection(fitter, self._plant)
        return step_responses(self._plant, cautious, fitter.steps)

    def _known(self, known: int | None) -> int:
        if known is None:
            return max(KNOWN_ROWS, self.history + 1)
        if check("known", known, int, least=1) <= self.history:
            warnings.warn(
                f"The model reads {self.history + 1} rows, and only {known} are known. The plant "
                "is taken to have been at rest before them.",
                DataWarning,
                stacklevel=4,
            )
        return known


def _vector(name: str, value: Any, size: int) -> Array:
    layout = Layout(Box(-np.inf, np.inf, (size,), np.float64), name)
    return np.array(layout.encode(np.ravel(without_tensors(value)), name))


@in_default_modes
def load_model(path: PathLike, *, physics: Any = None) -> DynamicsModel:
    """Read a model that `save` wrote. Code is never saved: pass your `physics` again."""
    saved = files.read(path, "model")
    plant = unpack(saved["plant"])
    if plant.physics and physics is None:
        raise InputError("It was saved with your own physics. Pass it as physics=.")
    if physics is not None and not plant.physics:
        raise InputError("It was not saved with your own physics. Leave that out.")
    if plant.physics:
        plant.physics.attach(physics)
    actions = Actions(restore(saved["action_space"]))
    return DynamicsModel(plant, actions, unpack(saved["experiment"]), unpack(saved["source"]))
