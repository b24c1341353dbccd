"""A log as the signals of a plant, where there are no spaces to read it by."""

import re
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.core.task import ENDLESS
from kgp_rl.core.transitions import Columns
from kgp_rl.data.series import as_series
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells
from kgp_rl.logs.config import LogConfig
from kgp_rl.logs.layouts import listed, read_tags
from kgp_rl.logs.loading import read_record
from kgp_rl.logs.readings import Readings, Roles, readings_of
from kgp_rl.logs.sheet import normal
from kgp_rl.logs.text import text_of

NAME_COLUMNS = "Name the sensors' columns as observations, and the actuators' as actions."


class Signals(NamedTuple):
    """The readings, and the names of their columns."""

    readings: Readings
    sensors: list[str]
    disturbances: list[str]
    actions: list[str]


def read_signals(source: Any, config: LogConfig, disturbances: Any, screened: bool) -> Signals:
    """Read a historian's export or, if no columns are named, a log of transitions."""
    sensors = listed(config.observations)
    measured = sensors + listed(disturbances)
    actuators = listed(config.actions)
    if not (measured or actuators):
        return _of_transitions(source, config)
    if not (sensors and actuators):
        raise InputError(NAME_COLUMNS)
    tags = read_tags(source, measured + actuators, config)
    names = tags.names
    roles = Roles(len(sensors), len(measured), np.zeros(len(names), bool), screened)
    return Signals(
        readings_of(tags, roles, config),
        sensors=names[: roles.sensors],
        disturbances=names[roles.sensors : roles.measured],
        actions=names[roles.measured :],
    )


def _of_transitions(source: Any, config: LogConfig) -> Signals:
    """The titles show how many observations and actions a `transitions.csv` has."""
    text = text_of(source, config)
    try:
        titles = list(map(normal, Cells(text, ["obs_0", "action_0", "next_obs_0"], 3).titles))
    except InputError:
        first = next(filter(str.strip, text.lines()), "").strip()[:200]
        raise InputError(f"{NAME_COLUMNS} {text.name} starts with {first!r}.") from None

    def space_of(prefix: str) -> Box:
        size = sum(bool(re.fullmatch(rf"{prefix}_\d+", title)) for title in titles)
        return Box(-1e12, 1e12, (size,), np.float64)

    columns = Columns(Layout(space_of("obs"), "observation"), Actions(space_of("action")))
    log = read_record(text, columns, ENDLESS)
    values, linked = as_series(log.rows, columns, columns.observations.size)
    readings = Readings(
        values, linked[:-1], np.zeros(0, int), None, log.summary[:-1], notices=log.notices
    )
    return Signals(readings, columns.names[columns.state], [], columns.names[columns.action])
