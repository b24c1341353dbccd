"""A log as the signals of a plant, where there are no spaces to read it by."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from kgp_rl.core.spaces import Actions, Layout
from kgp_rl.core.task import ENDLESS, LogConfig
from kgp_rl.core.transitions import Columns, as_series
from kgp_rl.errors import InputError
from kgp_rl.logs.cells import Cells
from kgp_rl.logs.layouts import listed, read_tags
from kgp_rl.logs.loading import read_record
from kgp_rl.logs.readings import Readings, Roles, readings_of
from kgp_rl.logs.sheet import normal
from kgp_rl.logs.text import Text, text_of


class Signals(NamedTuple):
    readings: Readings
    sensors: list[str]
    disturbances: list[str]
    actions: list[str]


def read_signals(source: Any, config: LogConfig, disturbances: Any, screened: bool) -> Signals:
    groups = list(map(listed, (config.observations, disturbances, config.actions)))
    if not any(groups):
        return _of_transitions(source, config)
    if not (groups[0] and groups[2]):
        raise InputError(
            "Name the sensors' columns as observations, and the actuators' as actions."
        )
    tags = read_tags(source, [name for group in groups for name in group], config)
    sensors, measured, count = np.cumsum(list(map(len, groups))).tolist()
    roles = Roles(sensors, measured, np.zeros(count, bool), screened)
    names = tags.names
    readings = readings_of(tags, roles, config.sampling)
    return Signals(readings, names[:sensors], names[sensors:measured], names[measured:])


def _of_transitions(source: Any, config: LogConfig) -> Signals:
    """The titles show how many observations and actions a `transitions.csv` has."""
    text = Text.of_frame(source) if isinstance(source, pd.DataFrame) else text_of(source, config)
    try:
        titles = list(map(normal, Cells(text, ["obs_0", "action_0", "next_obs_0"], 3).titles))
    except InputError:
        first = next(filter(str.strip, text.lines()), "").strip()[:200]
        raise InputError(
            "Name the sensors' columns as observations, and the actuators' as actions. "
            f"{text.name} starts with {first!r}."
        ) from None
    seen, taken = (
        sum(bool(re.fullmatch(rf"{x}_\d+", t)) for t in titles) for x in ("obs", "action")
    )
    spaces = [Box(-1e12, 1e12, (size,), np.float64) for size in (seen, taken)]
    columns = Columns(Layout(spaces[0], "observation"), Actions(spaces[1]))
    log = read_record(text, columns, ENDLESS)
    values, linked = as_series(log.rows, columns, seen)
    readings = Readings(
        values, linked[:-1], np.zeros(0, int), None, log.summary[:-1], notices=log.notices
    )
    return Signals(readings, columns.names[columns.state], [], columns.names[columns.action])
